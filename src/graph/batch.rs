//! Many graphs as one.

use super::{Graph, check_count};
use crate::base::{Error, Result};

/// Graphs side by side, with their vertices and edges in the order given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// All the graphs as one.
    pub graph: Graph,
    /// An edge from each vertex to its graph, for pooling.
    pub membership: Graph,
}

impl Graph {
    /// Joins graphs into one that has no edge between them.
    ///
    /// ```
    /// # use sunstar::*;
    /// let Batch { graph, membership, .. } = Graph::batch(&[Graph::new(2, [(0, 1)])?, Graph::new(2, [(1, 0)])?])?;
    /// assert!(graph.edges().eq([(0, 1), (3, 2)]));
    /// assert!(membership.edges().eq([(0, 0), (1, 0), (2, 1), (3, 1)]));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn batch<'a>(graphs: impl IntoIterator<Item = &'a Graph>) -> Result<Batch> {
        let (mut src, mut dst, mut owners, mut count) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for graph in graphs {
            let (first, vertices) = (owners.len(), graph.source_count());
            if vertices != graph.destination_count() {
                return Err(Error::input(format!("graph {count} of the batch is bipartite: {graph:?}")));
            }
            check_count(first + vertices, "vertices")?;
            check_count(src.len() + graph.edge_count(), "edges")?;
            src.extend(graph.edges().map(|(u, _)| (first + u) as u32));
            dst.extend(graph.edges().map(|(_, v)| (first + v) as u32));
            owners.resize(first + vertices, count as u32);
            count += 1;
            check_count(count, "graphs")?;
        }
        let vertices = owners.len();
        let membership = Self::from_checked(vertices, count, (0..vertices as u32).collect(), owners);
        Ok(Batch { graph: Self::from_checked(vertices, vertices, src, dst), membership })
    }
}
