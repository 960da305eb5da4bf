//! What a kernel is given.

use crate::base::DType;
use crate::ir::{MapId, NodeId, SetId};

/// One 64-bit word of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arg {
    Read(NodeId, DType),
    Write(NodeId, DType),
    Count(SetId),
    Targets(MapId),
    Offsets(MapId),
    /// The rows of a map, sorted by target.
    Order(MapId),
    /// The targets under `of`, with rows sorted by their targets under `by`.
    Column {
        by: MapId,
        of: MapId,
    },
    /// The two words that this step's dropout follows from.
    Key,
}
