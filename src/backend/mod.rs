//! Runs artifacts: memory, the kernel cache and launches, for the CPU and CUDA; and interprets graphs, for the reference.
//!
//! Every unsafe operation on memory is made here. `Reader::memory_map` is `unsafe` only to pass a duty on to its caller.
//!
//! Invariant: a kernel is launched only on buffers that are as large as its tables, and on index maps that were checked
//! when they were built, so no safe call can make it leave them.

mod ahead;
mod budget;
mod cache;
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod device;
mod engine;
mod evaluate;
mod exchange;
mod host;
mod instance;
mod loaded;
mod loan;
#[cfg(feature = "data")]
pub(crate) mod mapped;
mod matmul;
mod memory;
mod reference;
mod renumber;
mod resolve;
#[cfg(feature = "testing")]
mod rounding;
pub(crate) mod tuned;
mod waves;

pub use loan::{Block, Loan, Threads};
pub use matmul::Matmul;

pub(crate) use ahead::compile_ahead;
pub(crate) use budget::Limits;
#[cfg(not(feature = "cuda"))]
pub(crate) use device::built_without_cuda;
pub(crate) use device::{Backend, Call, Runnable, Source};
pub(crate) use memory::Memory;
pub(crate) use reference::Reference;
#[cfg(feature = "testing")]
pub(crate) use rounding::Rounding;
