//! A compiler for graph neural networks.

mod backend;
mod base;
mod codegen;
#[cfg(feature = "data")]
pub mod data;
mod dsl;
mod graph;
mod ir;
#[cfg(feature = "mpi")]
mod link;
#[cfg(feature = "mpi")]
pub mod mpi;
pub mod nn;
mod passes;
mod runtime;
mod schedule;

pub use base::{DType, Error, ErrorKind, Init, Result};
pub use dsl::{Each, Edges, Ends, Items, Neighbor, Operand, Scope, Value, Values, Vertex, Vertices, concat};
pub use graph::{Batch, Graph, Loader, Sample, Sampler};
pub use runtime::{Device, Element, Inputs, Mode, Names, Plan, Profile, Program, Pullback, Span, State, Tensor, Vjp};
