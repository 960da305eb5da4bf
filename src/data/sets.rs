//! A data set as several kinds of vertex and of edge.

use super::dataset::Dataset;
use super::parts::VertexSet;
use super::text::times::ALWAYS;
use crate::base::Result;
use crate::graph::{Graph, HeteroGraph};

impl Dataset {
    /// The kinds of vertex: those of a description, a bipartite graph's `source` and `target`, or else just `vertex`.
    pub fn vertex_sets(&self) -> Vec<VertexSet> {
        let (all, features) = (self.vertex_count(), self.features().cloned());
        let set = |name: &str, vertices, features| VertexSet { name: name.into(), vertices, features };
        match (&self.parts.sets[..], self.parts.destinations) {
            ([], Some(count)) => vec![set("source", 0..all - count, None), set("target", all - count..all, None)],
            ([], None) => vec![set("vertex", 0..all, features)],
            ([only], _) => vec![set(&only.name, 0..all, features)],
            (sets, _) => sets.to_vec(),
        }
    }

    /// The relations between those, in the order of [`Dataset::relation_names`], or else just `edge`. Each has its edges
    /// in the order of [`Dataset::graph`], with their times, and vertices are numbered from 0 in each set.
    pub fn hetero_graph(&self) -> Result<HeteroGraph> {
        let (sets, is_bipartite) = (self.vertex_sets(), self.parts.destinations.is_some());
        let mut members = vec![Vec::new(); self.relation_names().len().max(1)];
        for (edge, ends) in self.graph().edges().enumerate() {
            members[self.relations().map_or(0, |all| all[edge] as usize)].push((edge, ends));
        }
        let mut graph = HeteroGraph::new();
        for (relation, edges) in members.into_iter().enumerate() {
            let ends = self.parts.relation_sets.get(relation).copied().unwrap_or([0, usize::from(is_bipartite)]);
            let [src, dst] = ends.map(|end| &sets[end]);
            let [u0, v0] = [src, dst].map(|set| if is_bipartite { 0 } else { set.vertices.start });
            let pairs = edges.iter().map(|&(_, (u, v))| (u - u0, v - v0));
            let name = self.relation_names().get(relation).map_or("edge", String::as_str);
            graph = graph.relation(
                &src.name,
                name,
                &dst.name,
                &Graph::bipartite(src.vertices.len(), dst.vertices.len(), pairs)?,
            )?;
            let times: Vec<i64> =
                self.edge_times().iter().flat_map(|all| edges.iter().map(|edge| all[edge.0])).collect();
            if times.iter().any(|&time| time != ALWAYS) {
                graph = graph.times(name, &times)?;
            }
        }
        Ok(graph)
    }
}
