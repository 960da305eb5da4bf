//! What a kernel can be asked to compute and store.

use super::kernel::Domain;
use crate::ir::{Ir, NodeId, Op};

/// A root, or one piece of a concatenation, whose pieces may have unlike shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Output {
    pub root: NodeId,
    /// The operand, and where along the axis it starts.
    pub piece: Option<(NodeId, usize)>,
}

impl Output {
    pub fn value(self) -> NodeId {
        self.piece.map_or(self.root, |(value, _)| value)
    }

    /// The domain of a kernel that does nothing else.
    pub fn domain(self, ir: &Ir) -> Domain {
        match ir[self.root].op {
            Op::Aggregate(_, map) => Domain::Sweep(map),
            _ => Domain::Rows(ir[self.root].ty.set),
        }
    }
}
