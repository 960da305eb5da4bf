//! The CPU: kernels built by the system's C compiler, run on threads in pieces that the graph alone decides.

pub(super) mod compiler;
mod gemm;
mod threads;
mod tiles;
mod workers;

pub(crate) use compiler::Processor;

use super::device::{Backend, Runnable, Source};
use super::engine::{Batch, Engine, Launch, Shares, Timing};
use super::host::{self, HostHeap};
use super::instance::Instance;
use super::loan::{Loan, Threads};
use super::memory::{Memory, Pool};
use crate::artifact::Artifact;
use crate::base::Result;
use crate::codegen::{self, Arg};
use crate::graph::{Indices, NONE, WorkList};
use crate::schedule::BufferId;
use crate::target::Choices;
use compiler::Library;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use threads::OwnThreads;
use workers::Workers;

pub(crate) struct Cpu {
    pool: Arc<Pool>,
    threads: OwnThreads,
}

impl Cpu {
    /// A CPU with this many threads, or one for each core.
    pub fn new(threads: Option<usize>) -> Self {
        Self { pool: Pool::new(HostHeap), threads: OwnThreads::new(threads) }
    }

    fn workers<'a>(&'a self, choices: &'a Choices, loan: &'a Loan, timed: bool) -> Workers<'a> {
        Workers::new(loan.threads.as_deref().unwrap_or(&self.threads), &choices.work, timed)
    }

    /// Shares pieces that are each worth waking a thread for.
    fn share(&self, pieces: usize, work: &(dyn Fn(usize) + Sync)) {
        let next = AtomicUsize::new(0);
        let worker = || {
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&piece| piece < pieces)
                .for_each(work)
        };
        match pieces.min(self.threads.count) {
            ..=1 => worker(),
            workers => self.threads.run(workers, &worker),
        }
    }
}

fn working_bytes(launch: &Launch<'_, Library>, workers: &Workers<'_>) -> usize {
    match launch {
        Launch::Kernel { launch, .. } => launch.scratch_bytes.next_multiple_of(64).saturating_mul(workers.count),
        Launch::Gemm { dtype, products, .. } => gemm::working_bytes(products, *dtype, workers.choices),
        Launch::Sequence(all) => all.iter().map(|one| working_bytes(one, workers)).max().unwrap_or(0),
        Launch::Tiles(all) => tiles::Room::of(all, workers).bytes(),
        Launch::Clear { .. } | Launch::Scatter(_) => 0,
    }
}

/// # Safety
/// As for [`Engine::execute`].
unsafe fn run(launch: &Launch<'_, Library>, workers: &Workers<'_>, batch: &Batch<'_, ()>) -> Shares {
    // SAFETY: the caller vouches for each kind of launch, and for the working memory.
    let imbalance = unsafe {
        match launch {
            Launch::Kernel { kernel, launch, words, rows, work } => {
                run_kernel(kernel, launch, words, *rows, work.as_ref().map(|(list, _)| &**list), workers, batch)
            }
            Launch::Gemm { kernel, dtype, products } => {
                gemm::multiply(kernel.expect("a CPU's matmul has its kernel"), products, *dtype, workers, batch.working)
            }
            Launch::Sequence(all) => {
                let all = all.iter().map(|one| run(one, workers, batch));
                return all.max_by_key(|shares| shares.parts.len()).unwrap_or_default();
            }
            Launch::Tiles(all) => return tiles::run(all, &batch.key.unwrap_or_default(), workers, batch.working),
            Launch::Scatter(scatter) => tiles::scatter(scatter, workers),
            &Launch::Clear { address, bytes } => {
                std::ptr::write_bytes(address as *mut u8, 0, bytes);
                None
            }
        }
    };
    Shares { imbalance, parts: Vec::new() }
}

/// # Safety
/// As for [`Engine::execute`].
unsafe fn run_kernel(
    kernel: &Library,
    launch: &codegen::Launch<BufferId>,
    words: &[u64],
    rows: usize,
    list: Option<&WorkList>,
    workers: &Workers<'_>,
    batch: &Batch<'_, ()>,
) -> Option<f64> {
    let (key, slots, working) = (batch.key.unwrap_or_default(), batch.slots, batch.working);
    let word = |(arg, &word): (&Arg<BufferId>, &u64)| if *arg == Arg::Key { key.as_ptr() as u64 } else { word };
    let words: smallvec::SmallVec<[u64; 32]> = launch.args.iter().zip(words).map(word).collect();
    let call = |worker: usize, item: &[u32], merging: bool| {
        let scratch = working + (worker * launch.scratch_bytes.next_multiple_of(64)) as u64;
        // SAFETY: the caller vouches for the words and slots. Items write disjoint rows and slots, and each worker has
        // its own scratch.
        unsafe { (kernel.entry)(words.as_ptr(), item.as_ptr(), merging.into(), slots, scratch) }
    };
    let cost = rows.saturating_mul(launch.cost);
    let Some(list) = list else {
        let units = launch.shared_groups.unwrap_or(rows);
        let piece = units.div_ceil((cost / workers.choices.piece_cost).max(1)).max(1);
        let rows = |at: usize| [0, (at * piece) as u32, units.min((at + 1) * piece) as u32, NONE];
        return workers.share(units.div_ceil(piece), cost, |worker, at| call(worker, &rows(at), false));
    };
    let mut imbalance = None;
    for (level, items) in list.levels.iter().enumerate() {
        let cost = if level == 0 { cost } else { list.slots * launch.cost };
        let run = |worker, at: usize| call(worker, &items[at * WorkList::ITEM_WORDS..], level > 0);
        imbalance = imbalance.or(workers.share(items.len() / WorkList::ITEM_WORDS, cost, run));
    }
    imbalance
}

impl Backend for Cpu {
    fn name(&self) -> String {
        format!("cpu ({} thread{})", self.threads.count, if self.threads.count == 1 { "" } else { "s" })
    }

    fn compiler(&self) -> Result<String> {
        Ok(format!("{}, for {}", compiler::find()?.display(), Processor::chosen()?.name))
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    fn take_rows(&self, table: &Memory, row_bytes: usize, rows: &[usize]) -> Result<Memory> {
        host::take_rows(&self.pool, table, row_bytes, rows, &|pieces, work| self.share(pieces, work))
    }

    fn put_rows(&self, table: &mut Memory, rows: &[usize], from: &Memory) -> Result<()> {
        host::put_rows(table, rows, from, &|pieces, work| self.share(pieces, work));
        Ok(())
    }

    fn prepare(self: Arc<Self>, source: &dyn Source) -> Result<Box<dyn Runnable>> {
        self.load(source.artifact(Processor::chosen()?.target)?)
    }

    fn targets(&self) -> Result<Vec<String>> {
        Ok(Processor::chosen()?.and_below().map(Processor::full_name).collect())
    }

    fn load(self: Arc<Self>, artifact: Artifact) -> Result<Box<dyn Runnable>> {
        Instance::load(self, artifact)
    }
}

impl Engine for Cpu {
    type Kernel = Library;
    type History = ();

    const ALIGNMENT: u64 = 1;

    fn load_kernels(&self, artifact: &Artifact) -> Result<Vec<Arc<Library>>> {
        compiler::load(Processor::of(&artifact.target)?, &artifact.kernels)
    }

    fn address_of(&self, indices: &Indices) -> Result<u64> {
        Ok(indices.as_ptr() as u64)
    }

    fn working_bytes(&self, launch: &Launch<'_, Library>, choices: &Choices, loan: &Loan) -> usize {
        working_bytes(launch, &self.workers(choices, loan, false))
    }

    unsafe fn execute(&self, launches: &[Launch<'_, Library>], batch: &Batch<'_, ()>) -> Result<Vec<Timing>> {
        let (workers, mut timings) = (self.workers(batch.choices, batch.loan, batch.timed), Vec::new());
        for launch in launches {
            let start = batch.timed.then(Instant::now);
            // SAFETY: the caller vouches for every launch.
            let shares = unsafe { run(launch, &workers, batch) };
            timings.extend(start.map(|start| Timing { start, time: start.elapsed(), shares }));
        }
        Ok(timings)
    }
}
