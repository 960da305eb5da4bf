//! Which nodes need `f64` in a program that is otherwise `f32`.
//!
//! Numbers that an `f32` cannot hold come from `F64` values and large whole numbers. Whatever is computed from them is
//! *double*, until a cast or a comparison narrows it. This follows from the graph alone, and rewrites keep it so.

use super::{Ir, Node, NodeId, Op, Role};
use crate::base::DType;

impl Ir {
    /// The type in which a node is computed.
    pub fn arithmetic(&self, node: NodeId) -> DType {
        if self.reads_double(node) { DType::F64 } else { self.declared.real }
    }

    /// The element type that a node has in memory.
    pub fn storage(&self, node: NodeId) -> DType {
        match self[node].op {
            Op::Leaf(leaf) => self.leaf(leaf).dtype,
            Op::Cast(dtype) => dtype,
            Op::Exchange(_) => self.storage(self[node].args[0]),
            _ => self.precision(node),
        }
    }

    /// The type that a node's users need to hold it.
    pub fn precision(&self, node: NodeId) -> DType {
        if self.is_double(node) { DType::F64 } else { self.declared.real }
    }

    pub fn is_double(&self, node: NodeId) -> bool {
        self.reads_double(node) && self[node].op.keeps_double()
    }

    /// Whether a node is double in a program that is not.
    pub fn is_wider_than_program(&self, node: NodeId) -> bool {
        self.precision(node) != self.declared.real
    }

    pub fn reads_double(&self, node: NodeId) -> bool {
        self.reads_double[node.index()]
    }

    pub(super) fn will_read_double(&self, node: &Node) -> bool {
        match node.op {
            Op::Leaf(leaf) => match (self.leaf(leaf).role, self.leaf(leaf).dtype) {
                (Role::Ids(bound), _) => bound > 1 << f32::MANTISSA_DIGITS,
                (role, dtype) => dtype == DType::F64 || (role, dtype) == (Role::Input, DType::I64),
            },
            op => op == Op::Cast(DType::F64) || node.args.iter().any(|&arg| self.is_double(arg)),
        }
    }
}

impl Op {
    /// Whether the result is double if an operand is.
    pub fn keeps_double(self) -> bool {
        match self {
            Self::Cast(dtype) => matches!(dtype, DType::F64 | DType::I64),
            Self::Binary(f) => !f.is_comparison(),
            _ => true,
        }
    }
}
