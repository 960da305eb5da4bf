//! A compiler for graph neural networks.

mod base;
mod codegen;
mod dsl;
mod graph;
mod ir;
mod passes;
mod schedule;

pub use base::{DType, Error, ErrorKind, Init, Result};
pub use dsl::{Each, Edges, Ends, Items, Neighbor, Operand, Scope, Value, Values, Vertex, Vertices, concat};
pub use graph::Graph;
