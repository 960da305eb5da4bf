//! The reference: a plain interpreter of the unoptimised graph.

use super::device::{Backend, Call, Runnable, Source};
use super::evaluate::{Table, evaluate};
use super::host::HostHeap;
use super::memory::{Memory, Pool};
use crate::artifact::Signature;
use crate::base::Result;
use crate::ir::NodeId;
use crate::passes::Goal;
use crate::schedule::Phase;
use ndarray::IxDyn;
use std::sync::Arc;

pub(crate) struct Reference {
    pool: Arc<Pool>,
    #[cfg(feature = "testing")]
    pub rounding: Option<super::Rounding>,
}

impl Reference {
    pub fn new() -> Self {
        Self {
            pool: Pool::new(HostHeap),
            #[cfg(feature = "testing")]
            rounding: None,
        }
    }
}

impl Backend for Reference {
    fn name(&self) -> String {
        "reference".into()
    }

    fn compiler(&self) -> Result<String> {
        Ok("an interpreter".into())
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    fn prepare(self: Arc<Self>, source: &dyn Source) -> Result<Box<dyn Runnable>> {
        let (goal, signature) = source.unoptimized()?;
        Ok(Box::new(Interpreter { device: self, goal, signature }))
    }
}

struct Interpreter {
    device: Arc<Reference>,
    goal: Goal,
    signature: Signature,
}

impl Runnable for Interpreter {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run(&self, phase: Phase, call: &mut Call) -> Result<Vec<Memory>> {
        let (ir, (early, late)) = (&self.goal.ir, self.goal.results.split_at(self.signature.early));
        let results = if phase == Phase::Main { early } else { late };
        let live = ir.ancestors(results.iter().copied());
        let mut uses = ir.use_counts(&live, results);
        let mut tables = vec![Table::default(IxDyn(&[0])); ir.nodes.len()];
        #[cfg(feature = "testing")]
        let mut magnitudes = vec![None; ir.nodes.len()];
        for node in ir.ids().filter(|node| live[node.index()]) {
            let args: Vec<&Table> = ir[node].args.iter().map(|arg| &tables[arg.index()]).collect();
            let table = evaluate(ir, node, &args, call)?;
            #[cfg(feature = "testing")]
            let table = match self.device.rounding {
                Some(rounding) => rounding.apply(ir, node, &args, table, &mut magnitudes, call)?,
                None => table,
            };
            tables[node.index()] = table;
            for arg in &ir[node].args {
                uses[arg.index()] -= 1;
                if uses[arg.index()] == 0 {
                    tables[arg.index()] = Table::default(IxDyn(&[0]));
                }
            }
        }
        let store = |&node: &NodeId| {
            let (table, dtype) = (&tables[node.index()], ir.storage(node));
            self.device.upload(table.len() * dtype.size(), &mut |bytes| {
                table
                    .iter()
                    .zip(bytes.chunks_mut(dtype.size()))
                    .for_each(|(&number, bytes)| dtype.write(number, bytes));
            })
        };
        results.iter().map(store).collect()
    }
}
