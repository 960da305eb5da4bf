//! What the CPU and CUDA share: finds a phase's buffers and turns its steps into launches with plain addresses.
//!
//! Everything that can be refused, memory included, is obtained before the first launch.

use super::{Backend, Call, Memory, Runnable};
use crate::base::fork::Lock;
use crate::base::profile::{self, Work};
use crate::base::{DType, Error, Recent, Result};
use crate::codegen::{self, Arg};
use crate::graph::{Binding, IndexMap, Indices, WorkList, WorkStyle};
use crate::ir::{Ir, MapId, MapKind, NodeId};
use crate::schedule::{BufferKind, Domain, Gemm, GemmKind, Phase, Schedule, Step};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many graphs' static values, and how many tables' totals, are remembered.
const REMEMBERED: usize = 4;
const REMEMBERED_TOTALS: usize = 16;

/// A device that runs compiled kernels.
pub(super) trait Engine: Backend + Sized + 'static {
    type Kernel: Send + Sync;
    /// What it keeps for each program.
    type Notes: Send + Sync;

    fn compile(&self, schedule: &Schedule) -> Result<Built<Self>>;

    /// Where kernels find these indices, for as long as they live.
    fn address_of(&self, indices: &Indices) -> Result<u64>;

    /// Copies the start of `memory` to the host. A device that uses the host's memory is never asked.
    fn fetch(&self, _memory: &Memory, _bytes: &mut [u8]) -> Result<()> {
        Err(Error::internal("host memory was staged"))
    }

    /// The other way: copies bytes from the host to the start of `memory`.
    ///
    /// # Safety
    /// Nobody else may be reading `memory`.
    unsafe fn overwrite(&self, _memory: &Memory, _bytes: &[u8]) -> Result<()> {
        Err(Error::internal("host memory was staged"))
    }

    /// Runs launches in order, and times each if asked.
    ///
    /// # Safety
    /// The launches' words and products must describe live memory of the sizes that their kernels assume.
    unsafe fn execute(
        &self,
        launches: &[Launch<'_, Self::Kernel>],
        batch: Batch<'_, Self::Notes>,
    ) -> Result<Vec<Timing>>;
}

/// A program's kernels, in order, and the device's notes on it.
pub(super) type Built<E> = (Vec<Compiled<<E as Engine>::Kernel>>, <E as Engine>::Notes);

pub(super) struct Compiled<K> {
    pub kernel: K,
    pub launch: codegen::Launch,
}

pub(super) enum Launch<'a, K> {
    /// `rows` counts what the kernel loops over. A sweep has a work list, with the address of each of its levels.
    Kernel {
        code: &'a Compiled<K>,
        words: Vec<u64>,
        rows: usize,
        work: Option<(Arc<WorkList>, Vec<u64>)>,
    },
    Gemm(Vec<Product>),
}

/// What the launches of one phase have in common.
pub(super) struct Batch<'a, N> {
    pub notes: &'a N,
    pub real: DType,
    /// Room for the partial states of any one sweep.
    pub slots: u64,
    /// The key, if a kernel draws from it. The device puts its address in the words of [`Arg::Key`].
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

type Buffers = Vec<Option<Memory>>;

pub(super) struct Executable<E: Engine> {
    // The notes may refer to the kernels, and so are dropped first.
    notes: E::Notes,
    kernels: Vec<Compiled<E::Kernel>>,
    engine: Arc<E>,
    schedule: Arc<Schedule>,
    /// The constant tables, by buffer.
    tables: Buffers,
    statics: Lock<Recent<(Vec<u64>, Buffers), REMEMBERED>>,
    totals: Lock<Recent<(usize, Arc<IndexMap>), REMEMBERED_TOTALS>>,
}

/// The value for `key`. It is made without the lock, so that threads on different graphs do not wait for each other.
fn remembered<K: PartialEq, V: Clone, const N: usize>(
    list: &Lock<Recent<(K, V), N>>,
    key: K,
    make: impl FnOnce() -> Result<V>,
) -> Result<V> {
    if let Some((_, value)) = list.lock().find(|(known, _)| *known == key) {
        return Ok(value.clone());
    }
    make().inspect(|value| list.lock().push((key, value.clone())))
}

impl<E: Engine> Executable<E> {
    pub fn prepare(engine: Arc<E>, schedule: Arc<Schedule>) -> Result<Box<dyn Runnable>> {
        let (kernels, notes) = profile::span("build kernels", || engine.compile(&schedule))?;
        let declared = &schedule.ir.declared;
        let table = |kind| {
            let BufferKind::Table(table) = kind else { return Ok(None) };
            let (numbers, size) = (&declared.tables[table as usize], declared.real.size());
            let write = &mut |bytes: &mut [u8]| {
                numbers
                    .iter()
                    .zip(bytes.chunks_mut(size))
                    .for_each(|(&number, bytes)| declared.real.write(number, bytes));
            };
            engine.upload(numbers.len() * size, write).map(Some)
        };
        let tables = schedule.buffers.iter().map(|buffer| table(buffer.kind)).collect::<Result<_>>()?;
        let (statics, totals) = Default::default();
        Ok(Box::new(Self { notes, kernels, engine, schedule, tables, statics, totals }))
    }

    fn map(&self, binding: &Binding, map: MapId) -> Result<Arc<IndexMap>> {
        let sets = self.schedule.ir.sets();
        let MapKind::All(set) = sets.map(map).kind else { return binding.map(sets, map) };
        let rows = binding.count(sets, set)?;
        remembered(&self.totals, rows, || Ok(IndexMap::total(rows)))
    }

    /// The tables, and what the static phase leaves, which is computed only for graphs not seen lately.
    fn statics(&self, call: &Call) -> Result<Buffers> {
        let (steps, sets) = (&self.schedule.phases[Phase::Static as usize], self.schedule.ir.sets());
        if steps.is_empty() {
            return Ok(self.tables.clone());
        }
        let mut identity = Vec::new();
        for &set in &self.schedule.static_inputs.0 {
            identity.push(call.binding.count(sets, set)? as u64);
        }
        for &map in &self.schedule.static_inputs.1 {
            identity.push(call.binding.map(sets, map)?.id());
        }
        identity.extend(call.binding.part().ok().map(|graph| graph.src().id()));
        remembered(&self.statics, identity, || {
            let mut buffers = self.tables.clone();
            self.run_phase(Phase::Static, call, &mut buffers).map(|()| buffers)
        })
    }

    fn run_phase(&self, phase: Phase, call: &Call, buffers: &mut Buffers) -> Result<()> {
        let (schedule, pool) = (&*self.schedule, self.engine.pool());
        // The next state is last among the results. Served first, it alternates between two sets of blocks from the
        // start, so a step's addresses soon repeat.
        let results = schedule.results.iter().rev().map(|&node| schedule.buffer(node).index());
        for at in results.chain(0..buffers.len()) {
            let (buffer, memory) = (&schedule.buffers[at], &mut buffers[at]);
            let bytes = || Ok(call.binding.count(schedule.ir.sets(), buffer.set)?.saturating_mul(buffer.row_bytes));
            match buffer.kind {
                BufferKind::LiveOut(own) | BufferKind::Temporary(own) if own == phase && memory.is_none() => {
                    *memory = Some(pool.allocate(bytes()?)?)
                }
                BufferKind::Leaf(leaf) if phase != Phase::Static => {
                    *memory = call.leaves[leaf.index()].clone();
                    if memory
                        .as_ref()
                        .is_some_and(|memory| bytes().ok() != Some(memory.len()) || !memory.is_reachable_from(pool))
                    {
                        return Err(Error::internal(format!("{:?} was not checked", schedule.ir.leaf(leaf).name)));
                    }
                }
                _ => {}
            }
        }

        let steps = &schedule.phases[phase as usize];
        let earlier = schedule.phases[..phase as usize].iter().flatten().filter(|step| matches!(step, Step::Kernel(_)));
        let mut kernels = self.kernels[earlier.count()..].iter();
        let mut resolver = Resolver::new(self, &call.binding, buffers);
        let mut launches = Vec::with_capacity(steps.len());
        for step in steps {
            launches.push(match step {
                Step::Kernel(kernel) => {
                    resolver.kernel(kernel.domain, kernels.next().expect("each kernel was compiled"))?
                }
                Step::Gemm(gemm) => Launch::Gemm(resolver.products(gemm)?),
                Step::Exchange(_) => continue,
            });
        }
        let slots = pool.allocate(resolver.slot_bytes)?;
        let (real, key) = (schedule.ir.declared.real, resolver.draws.then_some(call.key));
        let batch = Batch { notes: &self.notes, real, slots: slots.address(), key, timed: profile::is_on() };
        // SAFETY: each buffer was allocated, or checked above, to hold its set's rows; the maps come from one binding,
        // whose counts agree with them; and `buffers`, `slots` and the resolver keep all of it alive meanwhile.
        let timings =
            unsafe { super::exchange::execute(&*self.engine, schedule, steps, buffers, call, &launches, batch) }?;
        drop(resolver);

        for (step, timing) in steps.iter().zip(timings) {
            let (bytes, flops) =
                schedule.traffic(step, &|set| call.binding.count(schedule.ir.sets(), set).unwrap_or(0));
            let frames = [schedule.source(step), vec![schedule.title(step)]].concat();
            let frames: Vec<&str> = frames.iter().map(String::as_str).collect();
            profile::kernel(&frames, timing.start, timing.time, Work { bytes, flops, imbalance: timing.imbalance });
        }
        for (buffer, memory) in schedule.buffers.iter().zip(buffers) {
            memory.take_if(|_| buffer.kind == BufferKind::Temporary(phase));
        }
        Ok(())
    }
}

impl<E: Engine> Runnable for Executable<E> {
    fn goal(&self) -> (&Ir, &[NodeId]) {
        (&self.schedule.ir, &self.schedule.results)
    }

    fn warm(&self, binding: &Binding) -> Result<()> {
        let mut resolver = Resolver::new(self, binding, &self.tables);
        for (kernel, code) in self.schedule.kernels().zip(&self.kernels) {
            let mut indices = code.launch.args.iter().filter(|arg| !matches!(arg, Arg::Read(..) | Arg::Write(..)));
            indices.try_for_each(|&arg| resolver.word(arg, code.launch.style).map(drop))?;
            kernel.domain.map().map(|map| resolver.work(map, code.launch.style)).transpose()?;
        }
        Ok(())
    }

    fn run(&self, phase: Phase, call: &mut Call) -> Result<Vec<Memory>> {
        let mut buffers = if phase == Phase::Main { self.statics(call)? } else { std::mem::take(&mut call.kept) };
        self.run_phase(phase, call, &mut buffers)?;
        let (early, late) = self.schedule.results.split_at(self.schedule.early);
        let result = |&node: &NodeId| {
            buffers[self.schedule.buffer(node).index()].clone().ok_or_else(|| Error::internal("a result has no buffer"))
        };
        let results = if phase == Phase::Main { early } else { late }.iter().map(result).collect();
        call.kept = buffers;
        results
    }
}

struct Resolver<'a, E: Engine> {
    executable: &'a Executable<E>,
    binding: &'a Binding,
    buffers: &'a Buffers,
    /// The index arrays whose addresses were taken.
    held: Vec<Arc<Indices>>,
    slot_bytes: usize,
    draws: bool,
}

impl<'a, E: Engine> Resolver<'a, E> {
    fn new(executable: &'a Executable<E>, binding: &'a Binding, buffers: &'a Buffers) -> Self {
        Self { executable, binding, buffers, held: Vec::new(), slot_bytes: 0, draws: false }
    }

    fn work(&mut self, map: MapId, style: WorkStyle) -> Result<(Arc<WorkList>, Vec<u64>)> {
        let list = self.map(map)?.work(style);
        let levels = list.levels.iter().map(|level| self.hold(level.clone())).collect::<Result<_>>()?;
        Ok((list, levels))
    }

    fn kernel<'k>(&mut self, domain: Domain, code: &'k Compiled<E::Kernel>) -> Result<Launch<'k, E::Kernel>> {
        let words = code.launch.args.iter().map(|&arg| self.word(arg, code.launch.style)).collect::<Result<_>>()?;
        let sets = self.executable.schedule.ir.sets();
        let Domain::Sweep(map) = domain else {
            let rows = self.binding.count(sets, domain.set(&self.executable.schedule.ir))?;
            return Ok(Launch::Kernel { code, words, rows, work: None });
        };
        let (list, levels) = self.work(map, code.launch.style)?;
        self.slot_bytes = self.slot_bytes.max(list.slots.saturating_mul(code.launch.slot_bytes));
        let rows = self.binding.count(sets, sets.map(map).from)? + self.binding.count(sets, sets.map(map).to)?;
        Ok(Launch::Kernel { code, words, rows, work: Some((list, levels)) })
    }

    fn word(&mut self, arg: Arg, style: WorkStyle) -> Result<u64> {
        let indices = match arg {
            Arg::Read(node, _) | Arg::Write(node, _) => return self.address(node),
            Arg::Count(set) => return Ok(self.binding.count(self.executable.schedule.ir.sets(), set)? as u64),
            Arg::Key => {
                self.draws = true;
                return Ok(0);
            }
            Arg::Targets(map) => self.map(map)?.targets().clone(),
            Arg::Offsets(map) => self.map(map)?.offsets().clone(),
            Arg::Order(by) => self.map(by).map(|by| by.work(style).arrange(by.order().clone()))?,
            Arg::Column { by, of } => {
                let by = self.map(by)?;
                by.work(style).arrange(by.column(&self.map(of)?))
            }
        };
        self.hold(indices)
    }

    /// One product for each matrix: all rows take a shared one, and each run of sorted rows its own.
    fn products(&self, gemm: &Gemm) -> Result<Vec<Product>> {
        let size = self.executable.schedule.ir.declared.real.size();
        let ([first, second], [a, b], c) =
            (gemm.widths, gemm.operands.map(|node| self.address(node)), self.address(gemm.node)?);
        let (a, b) = (a?, b?);
        let product = |(matrix, span): (usize, &[u32])| {
            let (begin, rows) = (span[0] as usize * gemm.stack, (span[1] - span[0]) as usize * gemm.stack);
            let at = |base: u64, elements: usize| base + (elements * size) as u64;
            let (a, matrix) = (at(a, begin * first), matrix * first * second);
            match gemm.kind {
                GemmKind::Product { transposed } => Product {
                    sizes: [rows, second, first],
                    a: (a, false),
                    b: (at(b, matrix), transposed),
                    c: at(c, begin * second),
                },
                GemmKind::Outer => Product {
                    sizes: [first, second, rows],
                    a: (a, true),
                    b: (at(b, begin * second), false),
                    c: at(c, matrix),
                },
            }
        };
        Ok(self
            .map(gemm.map)?
            .offsets()
            .windows(2)
            .enumerate()
            .map(product)
            .filter(|product| product.sizes[0] > 0)
            .collect())
    }

    fn map(&self, map: MapId) -> Result<Arc<IndexMap>> {
        self.executable.map(self.binding, map)
    }

    fn address(&self, node: NodeId) -> Result<u64> {
        let memory = self.buffers[self.executable.schedule.buffer(node).index()].as_ref();
        memory.map(Memory::address).ok_or_else(|| Error::internal("a kernel reads a buffer that was not given"))
    }

    fn hold(&mut self, indices: Arc<Indices>) -> Result<u64> {
        let address = self.executable.engine.address_of(&indices);
        self.held.push(indices);
        address
    }
}
