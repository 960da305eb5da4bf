//! Calls whose inputs hold a partitioned graph. Such a call succeeds on all ranks or fails on all.

use super::inputs::Inputs;
use super::state::State;
use crate::artifact::Signature;
use crate::backend::{Call, Memory, Runnable};
use crate::base::{Error, Result};
use crate::graph::{Binding, Graph, Halo};
use crate::ir::{End, SetId, Sets};
use crate::link::digest;
use crate::schedule::Phase;
use std::sync::Arc;

impl Inputs {
    pub(super) fn halo(&self) -> Option<&Arc<Halo>> {
        self.graphs.values().find_map(Graph::halo)
    }

    /// Tells the other ranks, if there are any, of an error.
    pub(super) fn reported<T>(&self, result: Result<T>) -> Result<T> {
        if let Some(halo) = self.halo() { halo.link.reported(result) } else { result }
    }
}

impl State {
    fn origin(&self) -> Result<u64> {
        if let Some(&known) = self.origin.get() {
            return Ok(known);
        }
        let all = self.entries.values().try_fold(0, |all, (_, tensor)| tensor.read(|bytes| digest((all, bytes))))?;
        Ok(*self.origin.get_or_init(|| all))
    }
}

/// Checks that all ranks are about to make a call, with equal states.
pub(super) fn agree_on(state: &State, halo: &Halo) -> Result<()> {
    halo.link.meet("call")?;
    // A GPU rounds and checks a step otherwise, so the weights would drift apart.
    halo.link.roll_call(state.device.is_host(), "differ in whether they use a GPU")?;
    halo.link.roll_call(state.origin()?, "start from different weights, or have not changed them alike")
}

/// The one set of vertices that all graphs of a call are parts of.
pub(super) fn divided_vertices(sets: &Sets, binding: &Binding) -> Result<SetId> {
    let part =
        binding.graphs.iter().find_map(|(edges, graph)| Some((*edges, graph.halo()?, sets.end(*edges, End::Dst)?)));
    let (first, halo, vertices) = part.ok_or_else(|| Error::internal("no graph is partitioned"))?;
    if let Some(table) = (0..sets.set_count()).map(SetId::new).find(|&set| sets.table_rows(set).is_some()) {
        return Err(
            Error::input(format!("ranks cannot share {}", sets.name(table))).help("declare that table with `param`")
        );
    }
    for (edges, graph) in &binding.graphs {
        let [first, name, among] = [first, *edges, vertices].map(|set| sets.name(set));
        if !graph.halo().is_some_and(|other| Arc::ptr_eq(halo, other)) {
            return Err(Error::input(format!("the graph {first} is a rank's part, and {name} is not of that part"))
                .help("across ranks, all graphs of a call must come from one `Part`"));
        } else if [End::Src, End::Dst].iter().any(|&end| sets.end(*edges, end) != Some(vertices)) {
            return Err(Error::input(format!(
                "the graph {name} is partitioned, but does not lead from {among} to {among}"
            ))
            .help("across ranks, a call has one set of vertices"));
        }
    }
    Ok(vertices)
}

/// Runs a program between two roll calls: that all ranks are to run the same one, and that all have.
pub(super) struct InStep(pub Box<dyn Runnable>);

impl Runnable for InStep {
    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn rehearse(&self, call: &Call) -> Result<Option<usize>> {
        self.0.rehearse(call)
    }

    fn run(&self, phase: Phase, call: &mut Call) -> Result<Vec<Memory>> {
        let halo = call.binding.halo()?.clone();
        let purpose = (self.signature().digest, halo.identity, phase as u8, call.key);
        halo.link.roll_call(purpose, "differ in their program, outputs, seed or step")?;
        let results = halo.link.reported(self.0.run(phase, call))?;
        halo.link.meet("ran").map(|()| results)
    }
}
