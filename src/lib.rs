//! A compiler for graph neural networks. Write what one vertex does with its neighbours, and Sunstar differentiates it,
//! fuses it, and runs it as CUDA kernels or as vectorised C.
//!
//! ```
//! use sunstar::*;
//!
//! let program = Program::trace(|t| {
//!     let people = t.vertices("people");
//!     let (follows, age) = (t.edges("follows", people, people), people.input("age", [1]));
//!     t.output("followers' age", follows.update(|v| v.in_neighbors().map(|u| u.get(age)).mean()));
//! })?;
//! let device = Device::cpu();
//! let inputs = Inputs::new()
//!     .graph("follows", &Graph::new(3, [(0, 2), (1, 2)])?)
//!     .tensor("age", &Tensor::new(&device, [3, 1], &[20.0f32, 30.0, 40.0])?);
//! let ages = program.run(&program.init(&device, 0)?, &inputs, "followers' age")?;
//! assert_eq!(ages.to_vec::<f32>()?, [0.0, 0.0, 25.0]);
//! # Ok::<(), Error>(())
//! ```
//!
//! | to | start at |
//! |---|---|
//! | Declare sets, inputs and parameters | [`Program::trace`], [`Scope`] |
//! | Write a layer | [`Edges::update`], [`Each`], [`Value`] |
//! | Use PyG's layers, losses and optimisers | [`nn`] |
//! | Train and serve | [`Program::step`], [`Program::run`], [`State`], [`Inputs`] |
//! | Train on many graphs, or in mini-batches | [`Graph::batch`], [`Sampler`] |
//! | Train on several kinds of vertex, on links, or in time | [`HeteroSampler`], [`nn::Blocks`], [`Scope::table`] |
//! | Work on atoms and point clouds | [`NeighborList`], [`Value::tensor_product`], [`nn::TensorProductConv`] |
//! | See what is fused, and where time goes | [`Plan`], [`Profile`] |
//! | Serve without the model's code or a compiler | [`Program::save`], [`Program::load`] |
//! | Put a layer into another framework | [`Program::vjp`] |
//!
//! # Features
//!
//! The default ones include the `sunstar` command and all that it needs. A program builds several times sooner with
//! `default-features = false`, which leaves the compiler and the CPU, and then those of these that it uses.
//!
//! | feature | what it adds |
//! |---|---|
//! | `cuda-13000` | The CUDA device, for CUDA 12 and 13. If another crate chooses cudarc's version, use `cuda` |
//! | `safetensors` | Saving and loading a [`State`] |
//! | `ndarray` | Conversions between tensors and the arrays of `ndarray` 0.17. Another version would get its own feature |
//! | `data`, `download` | File readers, and fetching Cora, Citeseer and Pubmed |
//! | `parquet` | Parquet files, wherever a text table is read. It is not a default |
//! | `partition` | Cutting a data set into parts, with METIS |
//! | `cli` | The command |
//! | `mpi` | The transport with which `mpi::World` trains on several machines. It is not a default |

#![deny(unsafe_code)]

mod artifact;
#[allow(unsafe_code)]
mod backend;
mod base;
mod codegen;
#[cfg(feature = "data")]
pub mod data;
mod dsl;
mod graph;
mod ir;
#[cfg_attr(not(feature = "partition"), allow(dead_code, reason = "only a partition's ranks open one"))]
mod link;
#[cfg(feature = "partition")]
pub mod mpi;
pub mod nn;
mod passes;
mod runtime;
mod schedule;
mod target;

pub use backend::Matmul;
pub use base::{DType, Error, ErrorKind, Init, Result};
pub use dsl::{Each, Edges, Ends, Items, Neighbor, Operand, Scope, Value, Values, Vertex, Vertices, concat, einsum};
pub use graph::{
    Batch, Graph, HeteroGraph, HeteroSample, HeteroSampler, Lattice, Loader, NeighborList, Sample, Sampler, Targets,
};
pub use runtime::{
    Device, Element, Export, Inputs, Mode, Names, Plan, Profile, Program, Pullback, Span, State, Tensor, Tuning, Vjp,
};
#[cfg(feature = "safetensors")]
pub use runtime::{Saved, Unmatched};

/// Writes a program a call at a time, for a binding to another language. Not part of the API: it may change in any
/// release, so a binding depends on one exact version.
///
/// Inside [`Builder::call`](binding::Builder::call) the whole language is at hand. Between calls, the binding holds
/// [`Handle`](binding::Handle)s. Where the other language has no closure to pass, as in a generator expression,
/// `begin_*` and `end_*` stand around the calls that would be its body.
///
/// A call runs on the other framework's memory, stream and threads if `Inputs::lend` gives it a
/// [`Loan`](binding::Loan). `Tensor::lent` reads that framework's tables where they lie.
#[doc(hidden)]
pub mod binding {
    pub use crate::backend::{Block, Loan, Threads};
    pub use crate::dsl::{Builder, Handle, begin_loop, begin_update, end_loop, end_update, loop_item};
}

/// The cubin and the PTX of a handwritten kernel, for the benchmarks' baselines. Not part of the API.
#[cfg(all(feature = "testing", feature = "cuda"))]
#[doc(hidden)]
pub fn compile_cuda(source: &str, arch: u32) -> Result<(Vec<u8>, String)> {
    backend::cuda::nvrtc::compile(source, arch).map(|image| (image.cubin, image.ptx))
}

/// Runs the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/language.md")]
#[doc = include_str!("../docs/links.md")]
#[doc = include_str!("../docs/potentials.md")]
struct Manual;
