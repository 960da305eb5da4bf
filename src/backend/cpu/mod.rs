//! The CPU: kernels built by the system's C compiler, run on a thread pool in pieces that the graph alone decides.

mod compiler;
mod gemm;
mod team;

pub(crate) use compiler::Processor;

use super::executable::{Batch, Built, Compiled, Engine, Executable, Launch, Timing};
use super::host::HostHeap;
use super::{Backend, Pool, Runnable, Source};
use crate::base::Result;
use crate::codegen::{self, Arg};
use crate::graph::{Indices, NONE, WorkList};
use crate::schedule::{Schedule, Step};
use crate::target::Choices;
use compiler::Library;
use std::sync::Arc;
use std::time::Instant;
use team::Team;

pub(crate) struct Cpu {
    pool: Arc<Pool>,
    team: Team,
}

pub(super) struct Kernel {
    library: Arc<Library>,
    piece_cost: usize,
}

impl Cpu {
    /// A CPU with this many threads, or one for each core.
    pub fn new(threads: Option<usize>) -> Self {
        Self { pool: Pool::new(HostHeap), team: Team::new(threads) }
    }

    /// # Safety
    /// As for [`Engine::execute`].
    unsafe fn launch(
        &self,
        launch: &Launch<'_, Kernel>,
        batch: &Batch<'_, Option<Arc<Library>>>,
    ) -> Result<Option<f64>> {
        let (code, words, rows, work) = match launch {
            Launch::Gemm(products) => {
                let kernel = batch.notes.as_ref().expect("a program with a matmul has its kernel");
                // SAFETY: the caller vouches for the products.
                return unsafe { gemm::multiply(self, kernel, products, batch.real, batch.timed) };
            }
            Launch::Kernel { code, words, rows, work } => (code, words, *rows, work),
        };
        let (kernel, key) = (&code.kernel, batch.key.unwrap_or_default());
        let word = |(arg, &word): (&Arg, &u64)| if *arg == Arg::Key { key.as_ptr() as u64 } else { word };
        let words: smallvec::SmallVec<[u64; 32]> = code.launch.args.iter().zip(words).map(word).collect();
        let scratch_bytes = code.launch.scratch_bytes.next_multiple_of(64);
        let scratch =
            if scratch_bytes > 0 { Some(self.pool.allocate(scratch_bytes * self.team.size())?) } else { None };
        let call = |worker: usize, item: &[u32], merging: bool| {
            let scratch = scratch.as_ref().map_or(0, |scratch| scratch.address() + (worker * scratch_bytes) as u64);
            // SAFETY: the caller vouches for the words and slots. Items write disjoint rows and slots, and each
            // worker has its own scratch.
            unsafe { (kernel.library.entry)(words.as_ptr(), item.as_ptr(), merging.into(), batch.slots, scratch) }
        };
        let cost = rows.saturating_mul(code.launch.cost);
        let Some((list, _)) = work else {
            let units = code.launch.shared_groups.unwrap_or(rows);
            let piece = units.div_ceil((cost / kernel.piece_cost).max(1)).max(1);
            let rows = |at: usize| [0, (at * piece) as u32, units.min((at + 1) * piece) as u32, NONE];
            return Ok(self
                .team
                .share(units.div_ceil(piece), cost, batch.timed, |worker, at| call(worker, &rows(at), false)));
        };
        let mut imbalance = None;
        for (level, items) in list.levels.iter().enumerate() {
            let (count, cost) =
                (items.len() / WorkList::ITEM_WORDS, if level == 0 { cost } else { list.slots * code.launch.cost });
            let run = |worker, at: usize| call(worker, &items[at * WorkList::ITEM_WORDS..], level > 0);
            imbalance = imbalance.or(self.team.share(count, cost, batch.timed, run));
        }
        Ok(imbalance)
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        format!("cpu ({} thread{})", self.team.size(), if self.team.size() == 1 { "" } else { "s" })
    }

    fn compiler(&self) -> Result<String> {
        Ok(format!("{}, for {}", compiler::find()?.display(), Processor::chosen()?.name))
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    fn prepare(self: Arc<Self>, source: &dyn Source) -> Result<Box<dyn Runnable>> {
        Executable::prepare(self, source.schedule(&Choices::of(&Processor::chosen()?.target).fusion)?)
    }
}

impl Engine for Cpu {
    type Kernel = Kernel;
    /// The matmul kernel, if the program has a use for it.
    type Notes = Option<Arc<Library>>;

    fn compile(&self, schedule: &Schedule) -> Result<Built<Self>> {
        let processor = Processor::chosen()?;
        let (target, choices) = (&processor.target, Choices::of(&processor.target));
        let (sources, launches): (Vec<_>, Vec<_>) =
            schedule.kernels().map(|kernel| codegen::generate(&schedule.ir, kernel, target, &choices)).unzip();
        let multiplies = schedule.steps().any(|step| matches!(step, Step::Gemm(_)));
        let gemm = multiplies.then(|| codegen::gemm(schedule.ir.declared.real, target));
        let mut libraries = compiler::load(processor, &gemm.iter().chain(&sources).collect::<Vec<_>>())?;
        let gemm = multiplies.then(|| libraries.remove(0));
        let compiled = libraries.into_iter().zip(launches).map(|(library, launch)| Compiled {
            kernel: Kernel { library, piece_cost: choices.work.piece_cost },
            launch,
        });
        Ok((compiled.collect(), gemm))
    }

    fn address_of(&self, indices: &Indices) -> Result<u64> {
        Ok(indices.as_ptr() as u64)
    }

    unsafe fn execute(
        &self,
        launches: &[Launch<'_, Kernel>],
        batch: Batch<'_, Option<Arc<Library>>>,
    ) -> Result<Vec<Timing>> {
        let mut timings = Vec::new();
        for launch in launches {
            let start = batch.timed.then(Instant::now);
            // SAFETY: the caller vouches for every launch.
            let imbalance = unsafe { self.launch(launch, &batch) }?;
            timings.extend(start.map(|start| Timing { start, time: start.elapsed(), imbalance }));
        }
        Ok(timings)
    }
}
