//! What another framework may lend to a call: memory, a stream and threads. Whatever it does not lend is the device's.

use super::memory::{Memory, Pool};
use crate::base::{Error, ErrorKind, Result};
use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// Memory that belongs to the caller.
pub struct Block {
    address: u64,
    bytes: usize,
    owner: Arc<dyn Any + Send + Sync>,
}

impl Block {
    /// `bytes` bytes at `address`. Sunstar drops `owner` once it will start no more work on them.
    ///
    /// # Safety
    /// The memory must be that of the device it is used with, and stay in place while `owner` lives. Nobody else may
    /// write it meanwhile. A tensor's must be initialised, and an allocator's must be writable. On a GPU, its last
    /// writer must have ended or be in the lent stream, and its next user must be in that stream or wait for the device.
    pub unsafe fn new(address: u64, bytes: usize, owner: impl Any + Send + Sync) -> Self {
        Self { address, bytes, owner: Arc::new(owner) }
    }

    pub(crate) fn into_memory(self, pool: &Arc<Pool>) -> Memory {
        Memory::lent(pool, self.address, self.bytes, self.owner)
    }
}

/// A caller's pool of threads.
pub trait Threads: Send + Sync {
    /// How many can work at once.
    fn count(&self) -> usize;

    /// Calls `work` on up to `workers` threads, and returns once those calls have. However few take part, the work
    /// gets done, and with the same bits.
    fn run(&self, workers: usize, work: &(dyn Fn() + Sync));
}

type Allocator = dyn Fn(usize) -> Option<Block> + Send + Sync;

/// What a call runs on. A backward call runs on its forward call's.
#[derive(Clone, Default)]
#[must_use]
pub struct Loan {
    allocator: Option<Arc<Allocator>>,
    pub(super) stream: Option<u64>,
    pub(super) threads: Option<Arc<dyn Threads>>,
}

impl Loan {
    /// Takes results and scratch memory from `allocate`, which gives a block of that many bytes or else `None`.
    /// What is kept from call to call, such as sorted graphs, stays in the device's own memory.
    pub fn allocator(self, allocate: impl Fn(usize) -> Option<Block> + Send + Sync + 'static) -> Self {
        Self { allocator: Some(Arc::new(allocate)), ..self }
    }

    /// Orders a GPU's work after what is in this stream, and before what is put there once the call has returned.
    ///
    /// # Safety
    /// It must be 0, or a stream of the GPU's primary context that outlives the loan.
    pub unsafe fn stream(self, stream: u64) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Shares a CPU's work among these threads, and not the device's.
    pub fn threads(self, threads: Arc<dyn Threads>) -> Self {
        Self { threads: Some(threads), ..self }
    }

    pub(super) fn has_allocator(&self) -> bool {
        self.allocator.is_some()
    }

    /// The same, but for the memory: for what outlives the call.
    pub(super) fn without_allocator(&self) -> Self {
        Self { allocator: None, ..self.clone() }
    }

    /// Memory that is aligned as the pool's is, wherever it comes from.
    pub(super) fn allocate(&self, pool: &Arc<Pool>, bytes: usize) -> Result<Memory> {
        let Some(allocator) = &self.allocator else { return pool.allocate(bytes) };
        let alignment = pool.alignment();
        // Room to move the start is asked for only of an allocator that turns out to need it.
        for asked in [bytes.max(1), bytes.saturating_add(alignment)] {
            let Some(block) = allocator(asked).filter(|block| block.bytes >= asked) else { break };
            let address = block.address.next_multiple_of(alignment as u64);
            if (address - block.address) as usize + bytes <= asked {
                return Ok(Memory::lent(pool, address, bytes, block.owner));
            }
        }
        Err(Error::new(ErrorKind::OutOfMemory, format!("the caller's allocator has no block of {bytes} bytes")))
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (allocator, threads) = (self.allocator.is_some(), self.threads.as_ref().map(|threads| threads.count()));
        write!(f, "Loan(allocator: {allocator}, stream: {:?}, threads: {threads:?})", self.stream)
    }
}
