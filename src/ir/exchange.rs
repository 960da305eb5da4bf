//! The operators that move rows between ranks.

use super::{Fold, SetKind, Sets, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Exchange {
    /// Appends the halo's rows, from their owners, to a table of owned vertices.
    Halo,
    /// The transpose of `Halo`: sends the halo's rows to their owners, who fold them into their own.
    Return(Fold),
    /// Folds all ranks' copies of a table.
    AllReduce(Fold),
}

impl Exchange {
    /// `result`, if this exchange can make it from `operand`.
    pub(super) fn infer(self, sets: &Sets, operand: Type, result: Type) -> Option<Type> {
        let fits = match self {
            Self::Halo => *sets.set(result.set) == SetKind::Halo(operand.set),
            Self::Return(_) => *sets.set(operand.set) == SetKind::Halo(result.set),
            Self::AllReduce(_) => operand.set == result.set,
        };
        (fits && operand.shape == result.shape).then_some(result)
    }

    pub fn name(self) -> String {
        match self {
            Self::Halo => "halo".into(),
            Self::Return(fold) => format!("return.{}", fold.name()),
            Self::AllReduce(fold) => format!("allreduce.{}", fold.name()),
        }
    }
}
