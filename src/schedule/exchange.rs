//! Exchanges between ranks as steps. Like a GEMM, one works on operands in memory and fuses with nothing.

use super::buffers::{self, Buffer, BufferId};
use super::roots;
use super::step::{Exchanges, Step};
use crate::ir::{Exchange, Ir, NodeId, Op};
use rustc_hash::{FxHashMap, FxHashSet};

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
