//! A compiler for graph neural networks.

mod base;
mod graph;
mod ir;

pub use base::{DType, Error, ErrorKind, Init, Result};
pub use graph::Graph;
