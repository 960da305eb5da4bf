//! What every format's reader fills in.

use super::edges::Edges;
use super::features::Features;
use super::ids::Ids;
use super::labels::Labels;
use super::split::Masks;
use std::ops::Range;

/// One kind of vertex of a [`Dataset`](super::Dataset).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VertexSet {
    /// What the description calls it.
    pub name: String,
    /// Which of the data set's vertices it has.
    pub vertices: Range<usize>,
    /// A row for each of those.
    pub features: Option<Features>,
}

/// Invariant: ends are below their counts, and each table has a row for every vertex, edge or graph.
#[derive(Clone, Default)]
pub struct Parts {
    pub format: &'static str,
    pub vertices: usize,
    /// For a bipartite graph, how many of the vertices are destinations. They come last.
    pub destinations: Option<usize>,
    /// Whether the vertices are just the ids that edges name, in rising order if they are numbers.
    pub only_ends: bool,
    pub edges: Edges,
    pub relation_names: Vec<String>,
    /// A description's sets, and which of them each relation joins.
    pub sets: Vec<VertexSet>,
    pub relation_sets: Vec<[usize; 2]>,
    pub ids: Ids,
    pub features: Option<Features>,
    pub labels: Option<Labels>,
    pub masks: Option<Masks>,
    /// For one rank's part, whether any part has a training vertex.
    pub whole_has_training: bool,
    pub collection: Option<Collection>,
    pub notes: Vec<String>,
}

/// How a set of many graphs divides the vertices.
#[derive(Clone, Default)]
pub struct Collection {
    pub graphs: usize,
    pub ids: Ids,
    pub membership: Vec<i64>,
    pub labels: Option<Labels>,
    /// Numbers to predict, with NaN for a missing one, and how many each graph has.
    pub values: Option<(Vec<f32>, usize)>,
    pub masks: Option<Masks>,
}
