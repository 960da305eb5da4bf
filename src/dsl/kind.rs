//! What a traced value's elements are, and what mixing two kinds gives.

use crate::base::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    /// Whole numbers, below a bound if they are ids.
    Whole(Option<usize>),
    /// Made of literals and whole numbers alone. It takes the type of whatever it meets.
    Loose,
    Float(DType),
}

impl Kind {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            DType::I64 => Self::Whole(None),
            float => Self::Float(float),
        }
    }

    pub fn dtype(self, real: DType) -> DType {
        match self {
            Self::Bool => DType::Bool,
            Self::Whole(_) => DType::I64,
            Self::Loose => real,
            Self::Float(dtype) => dtype,
        }
    }

    /// The kind that arithmetic on this one gives.
    pub fn real(self) -> Self {
        if matches!(self, Self::Float(_)) { self } else { Self::Loose }
    }

    /// The kind that holds both. Rows outrank shared values, so `F32` weights leave half-precision rows halved.
    pub fn join((a, a_shared): (Self, bool), (b, b_shared): (Self, bool)) -> Self {
        match (a, b) {
            _ if a == b => a,
            (Self::Float(_), Self::Float(_)) if a_shared != b_shared => [a, b][usize::from(a_shared)],
            (Self::Float(DType::F64), _) | (_, Self::Float(DType::F64)) => Self::Float(DType::F64),
            (Self::Float(_), Self::Float(_)) => Self::Float(DType::F32),
            (Self::Float(_), _) => a,
            (_, Self::Float(_)) => b,
            (Self::Whole(_), Self::Whole(_)) => Self::Whole(None),
            _ => Self::Loose,
        }
    }
}
