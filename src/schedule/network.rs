//! A set of edges whose work runs in waves.

use crate::ir::{End, Ir, MapId, MapKind, NodeId, SetId, SetKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Network {
    pub edges: SetId,
    /// To the end whose vertices a wave has whole, and to the other.
    pub by: MapId,
    pub other: MapId,
    /// From an edge to its place when all are sorted `by` that end. The network's own tables are in this order.
    pub position: MapId,
}

impl Network {
    pub(super) fn new(ir: &mut Ir, edges: SetId, end: End) -> Self {
        let sets = &mut ir.declared.sets;
        let [by, other] = [end, end.other()].map(|end| sets.intern_map(MapKind::End(edges, end)));
        let sorted = sets.intern_set(SetKind::Sorted(by));
        let unsort = sets.intern_map(MapKind::Unsort(sorted));
        Self { edges, by, other, position: sets.intern_map(MapKind::Inverse(unsort)) }
    }
}

pub(super) fn networks(ir: &mut Ir, results: &[NodeId]) -> Vec<Network> {
    ir.edge_networks(results).into_iter().map(|(edges, end)| Network::new(ir, edges, end)).collect()
}
