//! Runs schedules: memory, the compile cache and launches, for the reference, the CPU and CUDA.
//!
//! Every unsafe operation on memory is made here. `Reader::memory_map` is `unsafe` only to pass a duty on to its caller.
//!
//! Invariant: a kernel is launched only on buffers that are as large as its tables, and on index maps that were checked
//! when they were built, so no safe call can make it leave them.

mod cache;
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod exchange;
mod executable;
mod host;
#[cfg(feature = "data")]
pub(crate) mod mapped;
mod memory;
mod reference;
#[cfg(feature = "testing")]
mod rounding;

pub(crate) use memory::{Memory, Pool};
pub(crate) use reference::Reference;
#[cfg(feature = "testing")]
pub(crate) use rounding::Rounding;

use crate::base::Result;
use crate::graph::Binding;
use crate::passes::Goal;
use crate::schedule::{Phase, Schedule};
use crate::target::Fusion;
use std::sync::Arc;

/// A device.
pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> String;

    /// What compiles its kernels, for a person to read.
    fn compiler(&self) -> Result<String>;

    fn pool(&self) -> &Arc<Pool>;

    /// Makes a program ready to run.
    fn prepare(self: Arc<Self>, source: &dyn Source) -> Result<Box<dyn Runnable>>;

    /// New memory of `bytes` bytes, all of which `fill` writes.
    fn upload(&self, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<Memory> {
        host::filled(self.pool(), bytes, fill)
    }

    /// Shows `read` the content of `memory`, once all work on it has ended.
    fn download(&self, memory: &Memory, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        read(memory.on_host());
        Ok(())
    }

    /// A table of these rows of another. Each must be within it.
    fn take_rows(&self, table: &Memory, row_bytes: usize, rows: &[usize]) -> Result<Memory> {
        host::take_rows(self.pool(), table, row_bytes, rows)
    }

    /// Waits for all work to end.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

/// The forms of a program that a device may ask for.
pub(crate) trait Source {
    /// With gradients expanded, and nothing rewritten; and how many results belong to the main phase.
    fn unoptimized(&self) -> Result<(Goal, usize)>;

    fn schedule(&self, choices: &Fusion) -> Result<Arc<Schedule>>;
}

pub(crate) trait Runnable: Send + Sync {
    /// The graph that is run, from which the caller learns what it must be given.
    fn goal(&self) -> (&crate::ir::Ir, &[crate::ir::NodeId]);

    /// Builds the adjacency and work lists that a call with this binding will need, on the device.
    fn warm(&self, _: &Binding) -> Result<()> {
        Ok(())
    }

    /// Runs the main or the late phase, and returns that phase's results.
    fn run(&self, phase: Phase, call: &mut Call) -> Result<Vec<Memory>>;
}

/// One call's arguments, and what its main phase keeps for the late one.
#[derive(Clone, Default)]
pub(crate) struct Call {
    pub binding: Binding,
    /// The memory of each leaf that is needed.
    pub leaves: Vec<Option<Memory>>,
    pub key: [u32; 2],
    pub kept: Vec<Option<Memory>>,
}

/// Locks a mutex of a GPU's, whose content stays valid even if a holder panicked.
#[cfg(feature = "cuda")]
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
