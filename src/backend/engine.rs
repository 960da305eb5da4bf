//! What the CPU and CUDA each supply to run an artifact, and the launches with plain addresses that they are given.

use super::device::Backend;
use super::loan::Loan;
use super::matmul::Matmul;
use super::memory::Memory;
use crate::artifact::{Artifact, GemmStep};
use crate::base::{DType, Error, Result};
use crate::codegen;
use crate::graph::{Indices, Waves, WorkList};
use crate::schedule::{BufferId, GemmKind};
use crate::target::Choices;
use std::ops::Range;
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

    /// The memory that a launch needs only while it runs, beside its slots.
    fn working_bytes(&self, _launch: &Launch<'_, Self::Kernel>, _choices: &Choices, _loan: &Loan) -> usize {
        0
    }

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
    /// What a pass over an edge network takes.
    Sequence(Vec<Launch<'a, K>>),
    Clear {
        address: u64,
        bytes: usize,
    },
    Scatter(Scatter<'a, K>),
    Tiles(Tiles<'a, K>),
}

/// Adds a wave's `rows` of a table to the rows of their targets in another.
pub(super) struct Scatter<'a, K> {
    pub kernel: &'a K,
    /// As `kernels/scatter.cu` takes them.
    pub words: [u64; 8],
    pub width: usize,
    pub groups: usize,
    pub rows: usize,
}

/// All of a pass's waves that have tiles.
pub(super) struct Tiles<'a, K> {
    pub waves: Arc<Waves>,
    pub offsets: Arc<Indices>,
    pub steps: Vec<TileStep<'a, K>>,
    /// What follows each wave.
    pub scatters: Vec<Vec<Scatter<'a, K>>>,
    /// The place among the pass's own steps of each step here, and then of each scatter.
    pub places: Vec<usize>,
    /// The scratch memory for each row of a tile.
    pub row_bytes: usize,
}

pub(super) enum TileStep<'a, K> {
    Kernel { kernel: &'a K, launch: &'a codegen::Launch<BufferId>, words: Vec<TiledTable> },
    Gemm { kernel: &'a K, gemm: &'a GemmStep, tables: [TiledTable; 3] },
}

/// A word that is the same for all tiles, or a table in the scratch memory of a wave or of a thread.
pub(super) enum TiledTable {
    Fixed(u64),
    InWave { start: u64, row_bytes: usize },
    InTile { offset: usize, row_bytes: usize },
}

/// What the launches of one phase have in common.
pub(super) struct Batch<'a, H> {
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU replays launches"))]
    pub history: &'a H,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU has tensor cores"))]
    pub matmul: Matmul,
    pub choices: &'a Choices,
    pub loan: &'a Loan,
    /// Room for the partial states of any one sweep.
    pub slots: u64,
    /// Room for the most [`Engine::working_bytes`] of any of them.
    pub working: u64,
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
    /// Whether it is added to `c`.
    pub adds: bool,
}

impl Product {
    /// That of some rows and their `matrix`. The tables are the step's operands and its result.
    pub fn of(gemm: &GemmStep, [a, b, c]: [u64; 3], matrix: usize, rows: &Range<u32>) -> Self {
        let ([first, second], begin, rows) = (gemm.widths, rows.start as usize * gemm.stack, rows.len() * gemm.stack);
        let at = |base: u64, elements: usize| base.wrapping_add((elements * gemm.dtype.size()) as u64);
        let (a, matrix) = (at(a, begin * first), matrix * first * second);
        let (sizes, a, b, c) = match gemm.kind {
            GemmKind::Product { transposed } => {
                ([rows, second, first], (a, false), (at(b, matrix), transposed), at(c, begin * second))
            }
            GemmKind::Outer => ([first, second, rows], (a, true), (at(b, begin * second), false), at(c, matrix)),
        };
        Self { sizes, a, b, c, adds: false }
    }
}

pub(super) struct Timing {
    pub start: Instant,
    pub time: Duration,
    pub shares: Shares,
}

/// How a launch's time divides, where a device can tell.
#[derive(Default)]
pub(super) struct Shares {
    /// The busiest thread's time over the mean.
    pub imbalance: Option<f64>,
    /// The time of a pass's own steps, each with its place.
    pub parts: Vec<(usize, Duration)>,
}
