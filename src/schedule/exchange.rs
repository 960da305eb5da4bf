//! Exchanges between ranks as steps. Like a GEMM, one works on operands in memory and fuses with nothing.

use super::{Buffer, BufferId, Step, buffers, roots};
use crate::ir::{Exchange, Ir, NodeId, Op, SetId};
use rustc_hash::{FxHashMap, FxHashSet};

/// Exchanges that travel together, each with the node whose memory holds its operand.
pub(crate) struct Exchanges {
    pub nodes: Vec<NodeId>,
    pub operands: Vec<NodeId>,
}

/// The stored operand of a node that is an exchange.
pub(super) fn operand(ir: &Ir, node: NodeId) -> Option<NodeId> {
    matches!(ir[node].op, Op::Exchange(_)).then(|| roots::aliased(ir, ir[node].args[0], false))
}

/// Plans buffers so that a table and its form with a halo are one: then an exchange copies no row that a rank owns.
pub(super) fn plan(ir: &Ir, phases: &[Vec<Step>; 3], results: &[NodeId]) -> (Vec<Buffer>, FxHashMap<NodeId, BufferId>) {
    let hosts = hosts(ir, phases, results);
    if hosts.is_empty() {
        return buffers::plan(ir, phases, results);
    }
    // The planner is shown steps that read and write each host in place of its guest.
    let hosted = |nodes: Vec<NodeId>| nodes.into_iter().map(|node| *hosts.get(&node).unwrap_or(&node)).collect();
    let shown =
        |step: &Step| Step::Exchange(Exchanges { nodes: hosted(step.writes()), operands: hosted(step.reads()) });
    let (buffers, mut buffer_of) =
        buffers::plan(ir, &phases.each_ref().map(|steps| steps.iter().map(shown).collect()), results);
    hosts.iter().for_each(|(&guest, host)| _ = buffer_of.insert(guest, buffer_of[host]));
    (buffers, buffer_of)
}

/// For tables of owned vertices, the table with a halo whose first rows they can be.
fn hosts(ir: &Ir, phases: &[Vec<Step>; 3], results: &[NodeId]) -> FxHashMap<NodeId, NodeId> {
    let mut hosts = FxHashMap::default();
    for steps in phases {
        let written: FxHashSet<NodeId> = steps.iter().flat_map(Step::writes).collect();
        for node in steps.iter().flat_map(Step::writes) {
            let (guest, host) = match (ir[node].op, operand(ir, node)) {
                (Op::Exchange(Exchange::Halo), Some(operand)) => (operand, node),
                // Nothing else reads this operand, so it may be folded into.
                (Op::Exchange(Exchange::Return(_)), Some(operand)) => (node, operand),
                _ => continue,
            };
            // A result becomes a tensor, which has no rows to spare.
            if written.contains(&guest) && written.contains(&host) && !results.contains(&guest) {
                hosts.entry(guest).or_insert(host);
            }
        }
    }
    hosts
}

impl Exchanges {
    pub fn kinds<'a>(&'a self, ir: &'a Ir) -> impl Iterator<Item = Exchange> + 'a {
        self.nodes.iter().filter_map(|&node| if let Op::Exchange(kind) = ir[node].op { Some(kind) } else { None })
    }

    /// The bytes of the halos and totals.
    pub(super) fn bytes(&self, ir: &Ir, count: &dyn Fn(SetId) -> usize) -> f64 {
        let bytes = |(kind, &node): (Exchange, &NodeId)| {
            let [after, before] = [node, ir[node].args[0]].map(|node| count(ir[node].ty.set));
            let rows = if matches!(kind, Exchange::AllReduce(_)) { after } else { after.abs_diff(before) };
            rows * ir[node].ty.shape.size() * ir.storage(node).size()
        };
        self.kinds(ir).zip(&self.nodes).map(bytes).sum::<usize>() as f64
    }

    pub(super) fn title(&self, ir: &Ir) -> String {
        let each = self
            .kinds(ir)
            .zip(&self.nodes)
            .map(|(kind, &node)| format!("{} {}", kind.name(), ir[node].ty.shape.size()));
        format!("exchange {}", each.collect::<Vec<_>>().join(", "))
    }
}
