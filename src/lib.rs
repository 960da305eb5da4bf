//! A compiler for graph neural networks.

mod backend;
mod base;
mod codegen;
#[cfg(feature = "data")]
pub mod data;
mod dsl;
mod graph;
mod ir;
mod passes;
mod runtime;
mod schedule;

pub use base::{DType, Error, ErrorKind, Init, Result};
pub use dsl::{Each, Edges, Ends, Items, Neighbor, Operand, Scope, Value, Values, Vertex, Vertices, concat};
pub use graph::Graph;
pub use runtime::{Device, Element, Inputs, Mode, Names, Plan, Program, Pullback, State, Tensor, Vjp};
