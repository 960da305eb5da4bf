//! The shape of one row of a table.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A row's shape. No axis is empty, and the element count fits an `i32`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Vec<usize>", try_from = "Vec<usize>")]
pub(crate) struct Shape {
    dims: [u32; Self::MAX_RANK],
    rank: u8,
}

impl Shape {
    pub const MAX_RANK: usize = 6;
    pub const MAX_SIZE: usize = i32::MAX as usize;
    pub const ONE: Self = Self { dims: [1; Self::MAX_RANK], rank: 1 };

    /// Checks a shape that a user gave. The error completes "the shape ...".
    pub fn checked(dims: &[usize]) -> Result<Self, String> {
        if dims.len() > Self::MAX_RANK {
            return Err(format!("{dims:?} has more than {} axes", Self::MAX_RANK));
        }
        match dims.iter().try_fold(1usize, |size, &dim| size.checked_mul(dim)) {
            Some(0) => Err(format!("{dims:?} has an empty axis")),
            Some(1..=Self::MAX_SIZE) => Ok(Self::new(dims)),
            _ => Err(format!("{dims:?} has more than {} elements", Self::MAX_SIZE)),
        }
    }

    /// A shape that is known to be within the limits.
    pub fn new(dims: &[usize]) -> Self {
        let mut shape = Self { rank: dims.len() as u8, ..Self::ONE };
        shape.dims.iter_mut().zip(dims).for_each(|(slot, &dim)| *slot = dim as u32);
        shape
    }

    pub fn rank(self) -> usize {
        self.rank.into()
    }

    pub fn dim(self, axis: usize) -> usize {
        self.dims[axis] as usize
    }

    pub fn dims(self) -> Vec<usize> {
        (0..self.rank()).map(|axis| self.dim(axis)).collect()
    }

    pub fn size(self) -> usize {
        self.dims.iter().fold(1usize, |size, &dim| size.saturating_mul(dim as usize))
    }

    /// The length of the last axis.
    pub fn last(self) -> usize {
        self.dim(self.rank().saturating_sub(1))
    }

    pub fn with(mut self, axis: usize, dim: usize) -> Self {
        self.dims[axis] = u32::try_from(dim).unwrap_or(u32::MAX);
        self
    }

    pub fn with_last(self, dim: usize) -> Self {
        Self { rank: self.rank.max(1), ..self }.with(self.rank().saturating_sub(1), dim)
    }

    /// The elements between neighbours along `axis`.
    pub fn stride(self, axis: usize) -> usize {
        (axis + 1..self.rank()).map(|later| self.dim(later)).product()
    }

    /// The shape of an elementwise result. Rows broadcast only at equal rank, or from one element.
    pub fn broadcast(self, other: Self) -> Option<Self> {
        if self.rank != other.rank {
            return match (self.size(), other.size()) {
                (1, 1) => Some(if self.rank > other.rank { self } else { other }),
                (1, _) => Some(other),
                (_, 1) => Some(self),
                _ => None,
            };
        }
        (0..self.rank()).try_fold(self, |shape, axis| match (self.dim(axis), other.dim(axis)) {
            (a, b) if a == b || b == 1 => Some(shape),
            (1, b) => Some(shape.with(axis, b)),
            _ => None,
        })
    }
}

impl From<Shape> for Vec<usize> {
    fn from(shape: Shape) -> Self {
        shape.dims()
    }
}

impl TryFrom<Vec<usize>> for Shape {
    type Error = String;

    fn try_from(dims: Vec<usize>) -> Result<Self, String> {
        Self::checked(&dims)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.dims())
    }
}
