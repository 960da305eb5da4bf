//! The operators.

use super::ids::LeafId;
use super::sets::MapId;
use crate::base::DType;
use serde::{Deserialize, Serialize};

/// An operator. Elementwise ones broadcast axes of length 1, a lone element, and the shared row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Op {
    Leaf(LeafId),
    /// One shared number, as the bits of an `f64`.
    Const(u64),
    /// A shared list of numbers, from `Declarations::tables`.
    Table(u32),
    /// The shared row `0, 1, 2, ...`.
    Iota,
    /// 1 in a training step, else 0. Replaced by a constant before any rewriting.
    Training,
    /// How many rows the map sends to each target.
    Degree(MapId),
    /// 1 where a draw of 24 bits reaches `threshold`, else 0.
    Keep {
        site: u32,
        threshold: u32,
    },

    Unary(Unary),
    Binary(Binary),
    /// `condition != 0 ? a : b`.
    Select,
    /// Rounds to an element type, and is stored in it.
    Cast(#[serde(with = "crate::base::StoredDType")] DType),
    /// What each element of an `I64` leaf loses on becoming an `f64`.
    Residue,

    /// Broadcasts to the node's type.
    Expand,
    Reshape,
    /// Swaps two axes.
    Transpose(u8, u8),
    Slice {
        axis: u8,
        start: u32,
    },
    Concat(u8),
    /// Reduces one axis of each row to length 1.
    Reduce(Fold, u8),

    /// Reads each row's target.
    Gather(MapId),
    /// For each row of the second operand, one id, that row of the first; or zeros if there is none.
    Pick,
    /// Reduces each target's rows. With no rows, the result is the reduction's identity.
    Aggregate(Reduction, MapId),
    /// `x W`, or `x W'`, over the last axis of `x`; each row takes the matrix of its target.
    Matmul {
        map: MapId,
        transposed: bool,
    },
    /// `a' b`, summed over each target's rows: the transpose of `Matmul`.
    Outer(MapId),
    /// Moves rows between ranks. Only the pass that divides a program among ranks makes it.
    Exchange(Exchange),

    /// The operand, with no gradient.
    Detach,
    /// The operand, a sum or difference over which a matmul may be distributed.
    Separable,
    /// The operand, kept apart from all rewriting so that it can be differentiated against.
    Anchor(u32),
    /// The gradient of the first operand, one shared number, with respect to the second.
    Grad,
}

impl Op {
    pub fn constant(value: f64) -> Self {
        Self::Const(value.to_bits())
    }

    pub fn is_elementwise(self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Select | Self::Cast(_))
    }

    /// Whether a row of the result follows from the same row of the operands.
    pub fn is_rowwise(self) -> bool {
        use Op::*;
        self.is_elementwise()
            || matches!(self, Expand | Reshape | Transpose(..) | Slice { .. } | Concat(_) | Reduce(..))
    }

    /// Whether a gradient passes from the result to any operand.
    pub fn has_gradient(self) -> bool {
        match self {
            Self::Detach
            | Self::Residue
            | Self::Aggregate(Reduction::Shift, _)
            | Self::Unary(Unary::Sign | Unary::Floor) => false,
            Self::Binary(f) => !f.is_comparison(),
            Self::Cast(dtype) => dtype.is_float(),
            _ => true,
        }
    }

    /// Whether it only says where in its one operand's row to read.
    pub fn is_view(self) -> bool {
        matches!(self, Self::Expand | Self::Reshape | Self::Slice { .. })
    }

    /// The map that the operator works through, if any.
    pub fn map(self) -> Option<MapId> {
        use Op::*;
        match self {
            Degree(map) | Gather(map) | Aggregate(_, map) | Matmul { map, .. } | Outer(map) => Some(map),
            _ => None,
        }
    }
}

/// Declares an enum of functions with the name that each has in listings and in the kernels' preludes.
macro_rules! functions {
    ($name:ident { $($variant:ident $text:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub(crate) enum $name { $($variant),* }

        impl $name {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }
        }
    };
}

pub(crate) use functions;

functions!(Unary {
    Neg "neg", Abs "abs", Sign "sign", Floor "floor", Sqrt "sqrt", Exp "exp", Expm1 "expm1", Ln "log", Ln1p "log1p",
    Sin "sin", Cos "cos", Acos "acos", Tanh "tanh", Sigmoid "sigmoid", Erf "erf", Relu "relu", Softplus "softplus",
});

// `Max` and `Min` propagate NaN. Comparisons give 0 or 1.
functions!(Binary {
    Add "add", Sub "sub", Mul "mul", Div "div", Pow "pow", Atan2 "atan2", Max "max", Min "min",
    Lt "lt", Le "le", Eq "eq", Ne "ne",
});

functions!(Fold { Sum "sum", Max "max", Min "min" });

impl Unary {
    /// Whether it is known to be finite wherever its operand is.
    pub fn keeps_finite(self) -> bool {
        use Unary::*;
        matches!(self, Neg | Abs | Sign | Floor | Sin | Cos | Tanh | Sigmoid | Erf | Relu | Softplus)
    }

    /// What the function means.
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign => {
                if x == 0.0 {
                    0.0
                } else {
                    x.signum()
                }
            }
            Self::Floor => x.floor(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Expm1 => x.exp_m1(),
            Self::Ln => x.ln(),
            Self::Ln1p => x.ln_1p(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Acos => x.acos(),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Erf => libm::erf(x),
            Self::Relu => {
                if x < 0.0 {
                    0.0
                } else {
                    x
                }
            }
            Self::Softplus => Self::Relu.apply(x) + (-x.abs()).exp().ln_1p(),
        }
    }
}

impl Binary {
    /// What the function means.
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Pow => a.powf(b),
            Self::Atan2 => a.atan2(b),
            Self::Max => {
                if a > b || a.is_nan() {
                    a
                } else {
                    b
                }
            }
            Self::Min => {
                if a < b || a.is_nan() {
                    a
                } else {
                    b
                }
            }
            Self::Lt => f64::from(a < b),
            Self::Le => f64::from(a <= b),
            Self::Eq => f64::from(a == b),
            Self::Ne => f64::from(a != b),
        }
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Eq | Self::Ne)
    }
}

impl Fold {
    pub fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }

    pub fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Max => Binary::Max,
            Self::Min => Binary::Min,
        }
    }
}

/// How an aggregate combines rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Reduction {
    Fold(Fold),
    /// What a softmax subtracts: a finite number that is at most a little below the maximum. Any such number gives
    /// the same weights, so a sweep may find it on the way and raise it seldom. It has no gradient.
    Shift,
}

impl Reduction {
    pub const SUM: Self = Self::Fold(Fold::Sum);

    pub fn name(self) -> &'static str {
        match self {
            Self::Fold(fold) => fold.name(),
            Self::Shift => "shift",
        }
    }
}

/// How rows move between ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Exchange {
    /// Appends the halo's rows, from their owners, to a table of owned vertices.
    Halo,
    /// The transpose of `Halo`: sends the halo's rows to their owners, who fold them into their own.
    Return(Fold),
    /// Folds all ranks' copies of a table.
    AllReduce(Fold),
}

impl Exchange {
    pub fn name(self) -> String {
        match self {
            Self::Halo => "halo".into(),
            Self::Return(fold) => format!("return.{}", fold.name()),
            Self::AllReduce(fold) => format!("allreduce.{}", fold.name()),
        }
    }
}
