//! Which rows a closure works on, and which of them a value stands for.
//!
//! Tracing keeps a value as narrow as what it reads: a constant in an edge's closure stays one shared row. That is
//! right for arithmetic, but not for a draw or for a batch's statistics, which first move to the closure's rows.

use crate::ir::{MapId, NodeId, SetId};

/// What a value stands for in the closure that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// A whole table, or a shared row.
    Table,
    /// The row of the vertex that this closure works on.
    Vertex { closure: u32 },
    /// The row of the neighbour that a loop has reached.
    Item(Loop),
}

/// One pass over the rows that `map` sends to a closure's vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Loop {
    pub closure: u32,
    pub map: MapId,
    pub tag: u32,
}

/// The closure of every loop over a whole table's rows.
pub(super) const WHOLE_TABLE: u32 = u32::MAX;

/// A closure that is running.
#[derive(Clone, Copy)]
pub(super) struct Closure {
    pub place: Place,
    pub set: SetId,
    /// Which rows count, if not all.
    pub mask: Option<NodeId>,
}
