//! The precision that a call asks of matmuls.

/// How many digits of its operands an `f32` matmul must keep. Sums are always in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Matmul {
    /// All 24 bits.
    #[default]
    Full,
    /// 11 bits, as NVIDIA's TensorFloat-32 has.
    Tf32,
    /// 8 bits, as `bf16` has.
    Bf16,
}
