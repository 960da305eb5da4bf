//! A compiler for graph neural networks.

mod backend;
mod base;
#[cfg(feature = "data")]
pub mod data;
mod graph;

pub use base::{DType, Error, ErrorKind, Init, Result};
pub use graph::Graph;
