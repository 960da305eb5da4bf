//! What a device must know to launch a kernel.

use super::arg::Arg;
use crate::graph::WorkStyle;
use crate::ir::NodeId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Launch<T = NodeId> {
    pub args: Vec<Arg<T>>,
    /// How a sweep's work list is cut.
    pub style: WorkStyle,
    /// The size of a slot, which holds the accumulators of one part of a long list.
    pub slot_bytes: usize,
    /// The memory that each of a CPU's threads needs, for accumulators that are too large for its stack.
    pub scratch_bytes: usize,
    /// For one shared row on a CPU, the groups of heads that threads can share out.
    pub shared_groups: Option<usize>,
    /// About how many vector operations a row takes a CPU.
    pub cost: usize,
    /// The threads of a GPU that share a row or a work item.
    pub threads_per_item: usize,
}

impl Launch {
    /// The same launch, with another name for each table.
    pub fn on<T>(self, table: impl Fn(NodeId) -> T) -> Launch<T> {
        let Self { args, style, slot_bytes, scratch_bytes, shared_groups, cost, threads_per_item } = self;
        let args = args.into_iter().map(|arg| arg.on(&table)).collect();
        Launch { args, style, slot_bytes, scratch_bytes, shared_groups, cost, threads_per_item }
    }
}
