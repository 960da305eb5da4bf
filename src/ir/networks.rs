//! Finds the sets of edges that have a network on them: a matmul on each edge. Their work runs in waves.

use super::Ir;
use super::ids::NodeId;
use super::op::{Op, Reduction};
use super::sets::{End, MapKind, SetId};
use std::collections::{BTreeMap, BTreeSet};

impl Ir {
    /// Each such set, with the end that its waves are cut by: the destinations, unless only the sources take more
    /// than sums. Edges that only ever meet their own inputs may have no graph, and so have no waves.
    pub fn edge_networks(&self, results: &[NodeId]) -> BTreeMap<SetId, End> {
        let (live, varies) = (self.ancestors(results.iter().copied()), self.varies());
        let (mut multiplied, mut walked, mut folded) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for node in self.ids().filter(|node| live[node.index()]) {
            let op = self[node].op;
            match (op, op.map().map(|map| self.sets().map(map).kind)) {
                (Op::Matmul { .. } | Op::Outer(_), Some(MapKind::All(set))) if varies[node.index()] => {
                    multiplied.insert(set);
                }
                (_, Some(MapKind::End(edges, end))) => {
                    walked.insert(edges);
                    if matches!(op, Op::Aggregate(reduction, _) if reduction != Reduction::SUM) {
                        folded.push((edges, end));
                    }
                }
                _ => {}
            }
        }
        let by_sources = |edges| folded.contains(&(edges, End::Src)) && !folded.contains(&(edges, End::Dst));
        multiplied
            .intersection(&walked)
            .map(|&edges| (edges, if by_sources(edges) { End::Src } else { End::Dst }))
            .collect()
    }
}
