//! Turns steps into launches: finds the address or the count that each argument has in one call.

use super::engine::{Engine, Launch, Product};
use super::memory::Memory;
use crate::artifact::{Action, GemmStep, KernelStep, Step};
use crate::base::fork::Lock;
use crate::base::{Error, Recent, Result};
use crate::codegen::Arg;
use crate::graph::{Binding, IndexMap, Indices, WorkList, WorkStyle};
use crate::ir::{MapId, MapKind, Sets};
use crate::schedule::{BufferId, Domain, GemmKind};
use std::sync::Arc;

/// Maps to the shared row, for the sizes of table that were seen lately.
pub(super) type Totals = Lock<Recent<(usize, Arc<IndexMap>), 16>>;

pub(super) struct Resolver<'a, E: Engine> {
    engine: &'a E,
    kernels: &'a [Arc<E::Kernel>],
    sets: &'a Sets,
    totals: &'a Totals,
    binding: &'a Binding,
    buffers: &'a [Option<Memory>],
    /// The index arrays whose addresses were taken.
    held: Vec<Arc<Indices>>,
    /// What the launches so far need: room for partial states, and the step's key.
    pub slot_bytes: usize,
    pub draws: bool,
}

impl<'a, E: Engine> Resolver<'a, E> {
    pub fn new(
        engine: &'a E,
        kernels: &'a [Arc<E::Kernel>],
        sets: &'a Sets,
        totals: &'a Totals,
        binding: &'a Binding,
        buffers: &'a [Option<Memory>],
    ) -> Self {
        Self { engine, kernels, sets, totals, binding, buffers, held: Vec::new(), slot_bytes: 0, draws: false }
    }

    /// A launch for each step but the exchanges.
    pub fn launches(&mut self, steps: &'a [Step]) -> Result<Vec<Launch<'a, E::Kernel>>> {
        let mut launches = Vec::with_capacity(steps.len());
        for step in steps {
            launches.push(match &step.action {
                Action::Kernel(kernel) => self.kernel(kernel)?,
                Action::Gemm(gemm) => Launch::Gemm {
                    kernel: gemm.kernel.map(|kernel| &*self.kernels[kernel]),
                    dtype: gemm.dtype,
                    products: self.products(gemm)?,
                },
                Action::Exchange(_) => continue,
            });
        }
        Ok(launches)
    }

    /// Builds what a step needs of the graphs, and touches no buffer.
    pub fn warm(&mut self, step: &Step) -> Result<()> {
        let Action::Kernel(KernelStep { domain, launch, .. }) = &step.action else { return Ok(()) };
        let mut indices = launch.args.iter().filter(|arg| !matches!(arg, Arg::Read(..) | Arg::Write(..)));
        indices.try_for_each(|&arg| self.word(arg, launch.style).map(drop))?;
        domain.map().map_or(Ok(()), |map| self.work(map, launch.style).map(drop))
    }

    fn kernel(&mut self, KernelStep { kernel, domain, launch }: &'a KernelStep) -> Result<Launch<'a, E::Kernel>> {
        let words = launch.args.iter().map(|&arg| self.word(arg, launch.style)).collect::<Result<_>>()?;
        let (sets, binding) = (self.sets, self.binding);
        let (rows, work) = match *domain {
            Domain::Rows(set) => (binding.count(sets, set)?, None),
            Domain::Sweep(map) => {
                let (list, levels) = self.work(map, launch.style)?;
                self.slot_bytes = self.slot_bytes.max(list.slots.saturating_mul(launch.slot_bytes));
                (
                    binding.count(sets, sets.map(map).from)? + binding.count(sets, sets.map(map).to)?,
                    Some((list, levels)),
                )
            }
        };
        Ok(Launch::Kernel { kernel: &self.kernels[*kernel], launch, words, rows, work })
    }

    fn work(&mut self, map: MapId, style: WorkStyle) -> Result<(Arc<WorkList>, Vec<u64>)> {
        let list = self.map(map)?.work(style);
        let levels = list.levels.iter().map(|level| self.hold(level.clone())).collect::<Result<_>>()?;
        Ok((list, levels))
    }

    fn word(&mut self, arg: Arg<BufferId>, style: WorkStyle) -> Result<u64> {
        let indices = match arg {
            Arg::Read(buffer, _) | Arg::Write(buffer, _) => return self.address(buffer),
            Arg::Count(set) => return Ok(self.binding.count(self.sets, set)? as u64),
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
    fn products(&self, gemm: &GemmStep) -> Result<Vec<Product>> {
        let ([first, second], size) = (gemm.widths, gemm.dtype.size());
        let (a, b, c) = (self.address(gemm.operands[0])?, self.address(gemm.operands[1])?, self.address(gemm.result)?);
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
        let map = self.map(gemm.map)?;
        Ok(map.offsets().windows(2).enumerate().map(product).filter(|product| product.sizes[0] > 0).collect())
    }

    fn map(&self, map: MapId) -> Result<Arc<IndexMap>> {
        let MapKind::All(set) = self.sets.map(map).kind else { return self.binding.map(self.sets, map) };
        let rows = self.binding.count(self.sets, set)?;
        if let Some((_, total)) = self.totals.lock().find(|(known, _)| *known == rows) {
            return Ok(total.clone());
        }
        let total = IndexMap::total(rows);
        self.totals.lock().push((rows, total.clone()));
        Ok(total)
    }

    fn address(&self, buffer: BufferId) -> Result<u64> {
        let memory = self.buffers[buffer.index()].as_ref();
        memory.map(Memory::address).ok_or_else(|| Error::internal("a kernel reads a buffer that was not given"))
    }

    fn hold(&mut self, indices: Arc<Indices>) -> Result<u64> {
        let address = self.engine.address_of(&indices);
        self.held.push(indices);
        address
    }
}
