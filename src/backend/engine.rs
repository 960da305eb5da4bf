//! What the CPU and CUDA each supply to run an artifact, and the launches with plain addresses that they are given.

use super::device::Backend;
use super::loan::Loan;
use super::memory::Memory;
use crate::artifact::Artifact;
use crate::base::{DType, Error, Result};
use crate::codegen;
use crate::graph::{Indices, WorkList};
use crate::schedule::BufferId;
use crate::target::Choices;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A device that runs compiled kernels.
pub(super) trait Engine: Backend + Sized + 'static {
    type Kernel: Send + Sync;
    /// What it remembers of one artifact's earlier launches.
    type History: Default + Send + Sync;

    /// What a table's address must be a multiple of, beside its element's size.
    const ALIGNMENT: u64;

    /// The artifact's kernels, in order. Those that are still source are compiled.
    fn load_kernels(&self, artifact: &Artifact) -> Result<Vec<Arc<Self::Kernel>>>;

    /// Where kernels find these indices, for as long as they live.
    fn address_of(&self, indices: &Indices) -> Result<u64>;

    /// Copies the start of `memory` to the host. A device that uses the host's memory is never asked.
    fn fetch(&self, _memory: &Memory, _bytes: &mut [u8]) -> Result<()> {
        Err(staged_on_host())
    }

    /// The other way: copies bytes from the host to the start of `memory`.
    ///
    /// # Safety
    /// Nobody else may be reading `memory`.
    unsafe fn overwrite(&self, _memory: &Memory, _bytes: &[u8]) -> Result<()> {
        Err(staged_on_host())
    }

    /// Copies a table to a buffer of its length. A device that takes any alignment is never asked.
    ///
    /// # Safety
    /// Nobody else may be reading `to`.
    unsafe fn copy(&self, _from: &Memory, _to: &Memory) -> Result<()> {
        Err(staged_on_host())
    }

    /// Runs launches in order, and times each if asked.
    ///
    /// # Safety
    /// The launches' words and products must describe live memory of the sizes that their kernels assume.
    unsafe fn execute(
        &self,
        launches: &[Launch<'_, Self::Kernel>],
        batch: &Batch<'_, Self::History>,
    ) -> Result<Vec<Timing>>;
}

fn staged_on_host() -> Error {
    Error::internal("host memory was staged")
}

pub(super) enum Launch<'a, K> {
    /// `rows` counts what the kernel loops over. A sweep has a work list, with the address of each of its levels.
    Kernel {
        kernel: &'a K,
        launch: &'a codegen::Launch<BufferId>,
        words: Vec<u64>,
        rows: usize,
        work: Option<(Arc<WorkList>, Vec<u64>)>,
    },
    Gemm {
        kernel: Option<&'a K>,
        dtype: DType,
        products: Vec<Product>,
    },
}

/// What the launches of one phase have in common.
pub(super) struct Batch<'a, H> {
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU replays launches"))]
    pub history: &'a H,
    pub choices: &'a Choices,
    pub loan: &'a Loan,
    /// Room for the partial states of any one sweep.
    pub slots: u64,
    /// The key, if a kernel draws from it. The device puts its address in the words of `Arg::Key`.
    pub key: Option<[u32; 2]>,
    pub timed: bool,
}

/// `c = a b`, all row-major: `c` is `m` by `n`, and `a` and `b`, once transposed if so marked, `m` by `k` and `k` by `n`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Product {
    pub sizes: [usize; 3],
    pub a: (u64, bool),
    pub b: (u64, bool),
    pub c: u64,
}

pub(super) struct Timing {
    pub start: Instant,
    pub time: Duration,
    pub imbalance: Option<f64>,
}
