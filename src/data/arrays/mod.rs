//! Formats made of NumPy arrays.

mod array;
pub mod npy;
pub mod npz;
mod pickle;
pub mod planetoid;
mod sparse;
