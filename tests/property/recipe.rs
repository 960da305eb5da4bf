//! Draws random programs as lists of steps. Any list is valid, so a failing one shrinks by dropping steps.

use sunstar::DType;

#[derive(Clone, Debug)]
pub struct Recipe {
    pub seed: u64,
    pub dtype: DType,
    /// The first input's row.
    pub shape: Vec<usize>,
    pub steps: Vec<Step>,
    /// Whether inputs may hold hard values.
    pub is_hard: bool,
}

/// A mistake that a compiler might make, written into the program to show that the tests would see it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    SplitsADifference,
    DividesAfterTheSum,
    WrongSlope,
    MasksByMultiplying,
    LosesFiveBits,
}

/// An operation, and the seed of its choices.
#[derive(Clone, Copy, Debug)]
pub struct Step(pub Kind, pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unary,
    Binary,
    Gather,
    Aggregate,
    Attend,
    Normalize,
    Difference,
    Mask,
    Cast,
    Reduce,
    Rearrange,
    Concat,
    Matmul,
    Lookup,
    Total,
    Dropout,
    Grad,
    Pick,
    Double,
    Network,
    Heads,
}

impl Recipe {
    pub fn random(seed: u64) -> Self {
        use Kind::*;
        let mut rng = fastrand::Rng::with_seed(seed);
        let kinds = [
            Unary, Unary, Binary, Binary, Binary, Binary, Gather, Gather, Aggregate, Aggregate, Aggregate, Attend,
            Reduce, Rearrange, Concat, Matmul, Matmul, Lookup, Total, Dropout, Grad, Attend, Attend, Normalize,
            Difference, Mask, Cast,
        ];
        let length = if rng.u8(..10) == 0 { rng.usize(8..16) } else { rng.usize(2..7) };
        let width = [1, 2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 16, 17, 33, 40, 67][rng.usize(..16)];
        let shape = match rng.u8(..100) {
            0 => vec![rng.usize(1..3), [257, 1031, 4099, 4100][rng.usize(..4)]],
            1..15 => vec![width],
            15..30 => vec![rng.usize(1..4), rng.usize(1..5), width.min(17)],
            30..35 => vec![2, rng.usize(1..4), rng.usize(1..3), width.min(8)],
            _ => vec![[1, 1, 2, 3, 4, 8, 11][rng.usize(..7)], width],
        };
        let dtype = [DType::F16, DType::BF16, DType::F64, DType::F64].get(rng.usize(..12)).copied();
        let mut steps: Vec<_> = (0..length).map(|_| Step(kinds[rng.usize(..kinds.len())], rng.u64(..))).collect();
        let is_hard = rng.u8(..4) > 0;
        for kind in [Pick, Double, Double, Network, Network, Heads] {
            if rng.u8(..6) == 0 {
                steps.insert(rng.usize(..=steps.len()), Step(kind, rng.u64(..)));
            }
        }
        Self { seed, dtype: dtype.unwrap_or(DType::F32), shape, steps, is_hard }
    }
}
