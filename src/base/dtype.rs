//! Element types.

use half::{bf16, f16};
use std::fmt;

/// How a tensor's elements are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE half precision. Storage only: arithmetic is `F32`.
    F16,
    /// Brain floating point. Storage only: arithmetic is `F32`.
    BF16,
    /// Single precision, the default.
    F32,
    /// Double precision.
    F64,
    /// Ids and counts.
    I64,
    /// Masks and the results of comparisons, a byte each.
    Bool,
}

impl DType {
    /// Bytes an element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        !matches!(self, Self::I64 | Self::Bool)
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The value that `x` has once it is stored in this type.
    pub(crate) fn round(self, x: f64) -> f64 {
        let mut bytes = [0; 8];
        self.write(x, &mut bytes[..self.size()]);
        self.read(&bytes[..self.size()])
    }

    /// Decodes one element from exactly `size()` bytes.
    pub(crate) fn read(self, bytes: &[u8]) -> f64 {
        use bytemuck::pod_read_unaligned as read;
        match self {
            Self::F16 => f16::from_bits(read(bytes)).to_f64(),
            Self::BF16 => bf16::from_bits(read(bytes)).to_f64(),
            Self::F32 => f64::from(read::<f32>(bytes)),
            Self::F64 => read(bytes),
            Self::I64 => read::<i64>(bytes) as f64,
            Self::Bool => f64::from(bytes[0] != 0),
        }
    }

    pub(crate) fn are_finite(self, bytes: &[u8]) -> bool {
        match self {
            // With no early exit, the loop is vectorised.
            Self::F32 => bytes.as_chunks().0.iter().fold(true, |all, &x| all & f32::from_ne_bytes(x).is_finite()),
            _ => bytes.chunks_exact(self.size()).all(|x| self.read(x).is_finite()),
        }
    }

    /// Encodes one element into exactly `size()` bytes. Halves go through `f32`, as they do in kernels.
    pub(crate) fn write(self, x: f64, bytes: &mut [u8]) {
        match self {
            Self::F16 => bytes.copy_from_slice(&f16::from_f32(x as f32).to_ne_bytes()),
            Self::BF16 => bytes.copy_from_slice(&bf16::from_f32(x as f32).to_ne_bytes()),
            Self::F32 => bytes.copy_from_slice(&(x as f32).to_ne_bytes()),
            Self::F64 => bytes.copy_from_slice(&x.to_ne_bytes()),
            Self::I64 => bytes.copy_from_slice(&(x as i64).to_ne_bytes()),
            Self::Bool => bytes[0] = u8::from(x != 0.0),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I64 => "i64",
            Self::Bool => "bool",
        })
    }
}
