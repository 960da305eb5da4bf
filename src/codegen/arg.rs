//! What a kernel is given.

use crate::base::DType;
use crate::ir::{MapId, NodeId, SetId};
use serde::{Deserialize, Serialize};

/// One 64-bit word of a launch. `T` says where a table is: a node, or later its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Arg<T = NodeId> {
    Read(T, #[serde(with = "crate::base::StoredDType")] DType),
    Write(T, #[serde(with = "crate::base::StoredDType")] DType),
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
    /// A constant that differs between kernels which are otherwise the same: its instruction, and its bits.
    Number(u32, u64),
}

impl Arg {
    pub(super) fn on<T>(self, table: impl Fn(NodeId) -> T) -> Arg<T> {
        match self {
            Self::Read(node, dtype) => Arg::Read(table(node), dtype),
            Self::Write(node, dtype) => Arg::Write(table(node), dtype),
            Self::Count(set) => Arg::Count(set),
            Self::Targets(map) => Arg::Targets(map),
            Self::Offsets(map) => Arg::Offsets(map),
            Self::Order(map) => Arg::Order(map),
            Self::Column { by, of } => Arg::Column { by, of },
            Self::Key => Arg::Key,
            Self::Number(instruction, bits) => Arg::Number(instruction, bits),
        }
    }
}
