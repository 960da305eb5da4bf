//! The CPU: kernels built by the system's C compiler, run on threads in pieces that the graph alone decides.

pub(super) mod compiler;
mod gemm;
mod threads;
mod workers;

pub(crate) use compiler::Processor;

use super::device::{Backend, Runnable, Source};
use super::engine::{Batch, Engine, Launch, Timing};
use super::host::HostHeap;
use super::instance::Instance;
use super::memory::Pool;
use crate::artifact::Artifact;
use crate::base::Result;
use crate::codegen::Arg;
use crate::graph::{Indices, NONE, WorkList};
use crate::schedule::BufferId;
use compiler::Library;
use std::sync::Arc;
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

    /// # Safety
    /// As for [`Engine::execute`].
    unsafe fn launch(
        &self,
        launch: &Launch<'_, Library>,
        workers: &Workers<'_>,
        batch: &Batch<'_, ()>,
    ) -> Result<Option<f64>> {
        let allocate = |bytes| batch.loan.allocate(&self.pool, bytes);
        let (kernel, launch, words, rows, work) = match launch {
            Launch::Gemm { kernel, dtype, products } => {
                let kernel = kernel.expect("a CPU's matmul has its kernel");
                // SAFETY: the caller vouches for the products.
                return unsafe { gemm::multiply(kernel, products, *dtype, workers, &allocate) };
            }
            Launch::Kernel { kernel, launch, words, rows, work } => (kernel, launch, words, *rows, work),
        };
        let key = batch.key.unwrap_or_default();
        let word = |(arg, &word): (&Arg<BufferId>, &u64)| if *arg == Arg::Key { key.as_ptr() as u64 } else { word };
        let words: smallvec::SmallVec<[u64; 32]> = launch.args.iter().zip(words).map(word).collect();
        let scratch_bytes = launch.scratch_bytes.next_multiple_of(64);
        let scratch =
            if scratch_bytes > 0 { Some(allocate(scratch_bytes.saturating_mul(workers.count))?) } else { None };
        let slots = batch.slots;
        let call = |worker: usize, item: &[u32], merging: bool| {
            let scratch = scratch.as_ref().map_or(0, |scratch| scratch.address() + (worker * scratch_bytes) as u64);
            // SAFETY: the caller vouches for the words and slots. Items write disjoint rows and slots, and each
            // worker has its own scratch.
            unsafe { (kernel.entry)(words.as_ptr(), item.as_ptr(), merging.into(), slots, scratch) }
        };
        let cost = rows.saturating_mul(launch.cost);
        let Some((list, _)) = work else {
            let units = launch.shared_groups.unwrap_or(rows);
            let piece = units.div_ceil((cost / workers.choices.piece_cost).max(1)).max(1);
            let rows = |at: usize| [0, (at * piece) as u32, units.min((at + 1) * piece) as u32, NONE];
            return Ok(workers.share(units.div_ceil(piece), cost, |worker, at| call(worker, &rows(at), false)));
        };
        let mut imbalance = None;
        for (level, items) in list.levels.iter().enumerate() {
            let cost = if level == 0 { cost } else { list.slots * launch.cost };
            let run = |worker, at: usize| call(worker, &items[at * WorkList::ITEM_WORDS..], level > 0);
            imbalance = imbalance.or(workers.share(items.len() / WorkList::ITEM_WORDS, cost, run));
        }
        Ok(imbalance)
    }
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

    unsafe fn execute(&self, launches: &[Launch<'_, Library>], batch: &Batch<'_, ()>) -> Result<Vec<Timing>> {
        let threads = batch.loan.threads.as_deref().unwrap_or(&self.threads);
        let (workers, mut timings) = (Workers::new(threads, &batch.choices.work, batch.timed), Vec::new());
        for launch in launches {
            let start = batch.timed.then(Instant::now);
            // SAFETY: the caller vouches for every launch.
            let imbalance = unsafe { self.launch(launch, &workers, batch) }?;
            timings.extend(start.map(|start| Timing { start, time: start.elapsed(), imbalance }));
        }
        Ok(timings)
    }
}
