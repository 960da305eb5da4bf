//! One rank's part of a graph.

use crate::base::{Error, Result};
use crate::data::Dataset;
use crate::data::partition::piece::{Piece, Whole};
use crate::data::partition::tables::{About, Tables};
use crate::graph::{Graph, Halo, IndexMap, Numbering};
use crate::link::Link;
use std::fmt;
use std::sync::Arc;

/// The vertices that this rank owns, and the edges into them. A clone is cheap.
///
/// A call whose inputs hold its [`graph`](Self::graph) runs on all ranks together. Its tables of vertices and of
/// edges, in and out, have this part's rows. Shared values are those of the whole graph, and the same on every rank.
#[derive(Clone)]
pub struct Part {
    graph: Graph,
    vertices: Arc<IndexMap>,
    edges: Arc<IndexMap>,
}

impl Part {
    /// The part's edges. Its destinations are the owned vertices; its sources are those, and then the halo: the
    /// vertices of other ranks that its edges start from.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The whole graph's number for each owned vertex, in rising order: the rows to take of a whole table.
    pub fn vertices(&self) -> Vec<usize> {
        self.vertices.targets().iter().map(|&vertex| vertex as usize).collect()
    }

    /// The whole graph's number for each of the part's edges, in rising order.
    pub fn edges(&self) -> Vec<usize> {
        self.edges.targets().iter().map(|&edge| edge as usize).collect()
    }

    /// This part of the data set whose graph was split: the part's graph, its vertices' ids, features, labels and
    /// masks, and its edges' weights and relations.
    pub fn select(&self, whole: &Dataset) -> Result<Dataset> {
        let (given, split) =
            ([whole.vertex_count(), whole.graph().edge_count()], [self.vertices.bound(), self.edges.bound()]);
        if given != split {
            let [given, split] =
                [given, split].map(|[vertices, edges]| format!("{vertices} vertices and {edges} edges"));
            return Err(Error::input(format!("the data has {given}, but the graph that was split has {split}")));
        }
        let tables = Tables::select(whole, self.vertices.targets(), self.edges.targets());
        Ok(tables.into_dataset(whole.name().into(), About::of(whole), self.graph.clone()))
    }

    /// Joins a checked piece to those of the other ranks.
    pub(super) fn join(link: &Arc<Link>, whole: Whole, piece: Piece) -> Result<Self> {
        let mut rest = &piece.halo[..];
        let by_owner: Vec<&[u32]> =
            piece.halo_counts.iter().filter_map(|&count| rest.split_off(..count as usize)).collect();
        let halo = Halo::agree(link, whole.identity, &piece.vertices, &by_owner)?;
        let owned = piece.vertices.len();
        link.meet("count rows")?;
        let counts = link.all_gather([owned as u64, piece.edges.len() as u64]);
        if [0, 1].map(|at| counts.iter().map(|count| count[at] as usize).sum::<usize>())
            != [whole.vertices, whole.edges]
        {
            return Err(Error::input("the parts do not add up to the whole graph"));
        }
        let graph = Graph::from_checked(owned + piece.halo.len(), owned, piece.sources, piece.destinations);
        let (vertices, edges) =
            (IndexMap::new(piece.vertices, whole.vertices), IndexMap::new(piece.edges, whole.edges));
        let loopless = IndexMap::new(piece.loopless, whole.edges - whole.loops);
        graph.set_share(Arc::new(halo), Numbering { vertices: vertices.clone(), edges: edges.clone(), loopless });
        Ok(Self { graph, vertices, edges })
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (owned, halo) = (self.vertices.len(), self.graph.source_count() - self.vertices.len());
        write!(f, "Part({owned} of {} vertices, {halo} in the halo, {} edges)", self.vertices.bound(), self.edges.len())
    }
}
