//! What a device must know to launch a kernel.

use super::arg::Arg;
use crate::graph::WorkStyle;

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub args: Vec<Arg>,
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
