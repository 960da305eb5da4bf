//! Reductions chosen at run time, and pooling over whole graphs.

use crate::{Each, Edges, Value};

/// One of [`Each`]'s reductions, as an option of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregation {
    /// [`Each::sum`].
    Sum,
    /// [`Each::mean`].
    Mean,
    /// [`Each::min`].
    Min,
    /// [`Each::max`].
    Max,
    /// [`Each::var`].
    Var,
    /// [`Each::std`], but 0 up to a variance of 1e-5, as in PyG.
    Std,
}

impl Aggregation {
    /// Reduces a loop in this way.
    #[track_caller]
    pub fn reduce<'t>(self, each: Each<'t, Value<'t>>) -> Value<'t> {
        match self {
            Self::Sum => each.sum(),
            Self::Mean => each.mean(),
            Self::Min => each.min(),
            Self::Max => each.max(),
            Self::Var => each.var(),
            Self::Std => each.var().le(1e-5).select(0.0, each.std()),
        }
    }
}

/// The sum of each graph's vertices. `membership` has an edge from each vertex to its graph, as a `Batch` gives.
#[track_caller]
pub fn global_add_pool<'t>(membership: Edges<'t>, x: Value<'t>) -> Value<'t> {
    pool(Aggregation::Sum, membership, x)
}

/// The mean of each graph's vertices.
#[track_caller]
pub fn global_mean_pool<'t>(membership: Edges<'t>, x: Value<'t>) -> Value<'t> {
    pool(Aggregation::Mean, membership, x)
}

/// The maximum of each graph's vertices.
#[track_caller]
pub fn global_max_pool<'t>(membership: Edges<'t>, x: Value<'t>) -> Value<'t> {
    pool(Aggregation::Max, membership, x)
}

#[track_caller]
fn pool<'t>(how: Aggregation, membership: Edges<'t>, x: Value<'t>) -> Value<'t> {
    membership.update(|graph| how.reduce(graph.in_neighbors().map(|vertex| vertex.get(x))))
}
