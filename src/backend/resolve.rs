//! Turns steps into launches: finds the address or the count that each argument has in one call.

use super::budget::Limits;
use super::engine::{Engine, Launch, Product};
use super::memory::Memory;
use crate::artifact::{Action, Artifact, GemmStep, KernelStep, Optional};
use crate::base::fork::Lock;
use crate::base::{Error, Recent, Result};
use crate::codegen::{self, Arg};
use crate::graph::{Binding, IndexMap, Indices, WorkList};
use crate::ir::{MapId, MapKind, Sets};
use crate::schedule::{BufferId, Domain};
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
    optional: &'a [Optional],
    pub limits: Limits,
    /// The address of the passes' scratch memory.
    pub scratch: u64,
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
        artifact: &'a Artifact,
        totals: &'a Totals,
        binding: &'a Binding,
        buffers: &'a [Option<Memory>],
        limits: Limits,
    ) -> Self {
        let (sets, optional) = (&artifact.signature.sets, &artifact.optional[..]);
        Self {
            engine,
            kernels,
            sets,
            totals,
            binding,
            buffers,
            optional,
            limits,
            scratch: 0,
            held: Vec::new(),
            slot_bytes: 0,
            draws: false,
        }
    }

    /// The launch of a kernel or a matmul on whole tables.
    pub fn whole(&mut self, action: &'a Action) -> Result<Launch<'a, E::Kernel>> {
        match action {
            Action::Kernel(kernel) => self.kernel(kernel),
            Action::Gemm(gemm) => {
                let kernel = gemm.kernel.map(|kernel| self.kernel_at(kernel));
                Ok(Launch::Gemm { kernel, dtype: gemm.dtype, products: self.products(gemm)? })
            }
            _ => Err(Error::internal("a step is out of its place")),
        }
    }

    /// A kernel's work on whole tables, if it is a sweep.
    fn list(&self, step: &KernelStep) -> Result<Option<Arc<WorkList>>> {
        step.domain.map().map(|map| Ok(self.map(map)?.work(step.launch.style))).transpose()
    }

    fn kernel(
        &mut self,
        step @ KernelStep { kernel, domain, launch }: &'a KernelStep,
    ) -> Result<Launch<'a, E::Kernel>> {
        let (list, count) = (self.list(step)?, |set| self.binding.count(self.sets, set));
        let rows = match *domain {
            Domain::Rows(set) => count(set)?,
            Domain::Sweep(map) => count(self.sets.map(map).from)? + count(self.sets.map(map).to)?,
        };
        let words = launch.args.iter().map(|&arg| self.word(arg, list.as_deref())).collect::<Result<_>>()?;
        let work = list.map(|list| self.work(list, launch)).transpose()?;
        Ok(Launch::Kernel { kernel: self.kernel_at(*kernel), launch, words, rows, work })
    }

    pub fn kernel_at(&self, kernel: usize) -> &'a E::Kernel {
        &self.kernels[kernel]
    }

    /// A list with the addresses of its levels.
    pub fn work(
        &mut self,
        list: Arc<WorkList>,
        launch: &codegen::Launch<BufferId>,
    ) -> Result<(Arc<WorkList>, Vec<u64>)> {
        let levels = list.levels.iter().map(|level| self.hold(level.clone())).collect::<Result<_>>()?;
        self.slot_bytes = self.slot_bytes.max(list.slots.saturating_mul(launch.slot_bytes));
        Ok((list, levels))
    }

    /// An argument of a kernel that works through `list`.
    pub fn word(&mut self, arg: Arg<BufferId>, list: Option<&WorkList>) -> Result<u64> {
        let arranged = |sorted: Arc<Indices>| list.map_or(sorted.clone(), |list| list.arrange(sorted));
        let indices = match arg {
            Arg::Read(buffer, _) | Arg::Write(buffer, _) => return self.address(buffer),
            Arg::Count(set) => return Ok(self.binding.count(self.sets, set)? as u64),
            Arg::Number(_, bits) => return Ok(bits),
            Arg::Key => {
                self.draws = true;
                return Ok(0);
            }
            Arg::Targets(map) => self.map(map)?.targets().clone(),
            Arg::Offsets(map) => self.map(map)?.offsets().clone(),
            Arg::Order(by) => arranged(self.map(by)?.order().clone()),
            Arg::Column { by, of } => arranged(self.map(by)?.column(&self.map(of)?)),
        };
        self.hold(indices)
    }

    /// One product for each matrix: all rows take a shared one, and each run of sorted rows its own.
    fn products(&self, gemm: &GemmStep) -> Result<Vec<Product>> {
        let tables = [self.address(gemm.operands[0])?, self.address(gemm.operands[1])?, self.address(gemm.result)?];
        let product = |(matrix, span): (usize, &[u32])| Product::of(gemm, tables, matrix, &(span[0]..span[1]));
        let map = self.map(gemm.map)?;
        Ok(map.offsets().windows(2).enumerate().map(product).filter(|product| product.sizes[0] > 0).collect())
    }

    /// The pass that writes a table, if it is one that the budget had room for.
    pub fn written_by(&self, buffer: BufferId) -> Option<usize> {
        let stored =
            self.buffers[buffer.index()].as_ref().and(self.optional.iter().find(|table| table.buffer == buffer));
        stored.map(|table| table.first.1)
    }

    pub fn map(&self, map: MapId) -> Result<Arc<IndexMap>> {
        let MapKind::All(set) = self.sets.map(map).kind else { return self.binding.map(self.sets, map) };
        let rows = self.binding.count(self.sets, set)?;
        if let Some((_, total)) = self.totals.lock().find(|(known, _)| *known == rows) {
            return Ok(total.clone());
        }
        let total = IndexMap::total(rows);
        self.totals.lock().push((rows, total.clone()));
        Ok(total)
    }

    pub fn address(&self, buffer: BufferId) -> Result<u64> {
        let memory = self.buffers[buffer.index()].as_ref();
        memory.map(Memory::address).ok_or_else(|| Error::internal("a kernel reads a buffer that was not given"))
    }

    pub fn hold(&mut self, indices: Arc<Indices>) -> Result<u64> {
        let address = self.engine.address_of(&indices);
        self.held.push(indices);
        address
    }
}
