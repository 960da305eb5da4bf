//! What a call's tables take, and which edge tables its budget has room for. No choice here changes a bit.

use super::matmul::Matmul;
use super::memory::Pool;
use crate::artifact::{Artifact, Optional};
use crate::base::{Result, bytes_from_env};
use crate::graph::Binding;
use crate::schedule::{BufferId, BufferKind, Phase};

/// What a call may use.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    /// The bytes of its own tables. With none, `SUNSTAR_MEMORY` says, or else the memory that is free.
    pub budget: Option<usize>,
    pub matmul: Matmul,
    /// A test's limit on the edges of a wave.
    pub waves: Option<u32>,
}

/// The memory of one call's tables, in the sizes that a pool gives.
pub(super) struct Footprint {
    /// By phase: what it cannot do without, with what earlier phases leave it.
    least: [usize; 3],
    /// What is computed once a graph, and outlives the call.
    pub kept: usize,
    /// The optional tables that have room.
    pub stored: Vec<Shared>,
}

/// A block of memory, for tables of one phase whose lives do not overlap.
pub(super) struct Shared {
    pub bytes: usize,
    pub tables: Vec<Optional>,
}

impl Limits {
    fn budget(&self, pool: &Pool) -> Result<usize> {
        let given = match self.budget {
            Some(bytes) => Some(bytes),
            None => bytes_from_env("SUNSTAR_MEMORY")?.map(|bytes| bytes.try_into().unwrap_or(usize::MAX)),
        };
        Ok(given.unwrap_or_else(|| pool.free_at_first() / 2))
    }
}

impl Footprint {
    /// `scratch` is what each phase's waves need.
    pub fn of(
        artifact: &Artifact,
        binding: &Binding,
        scratch: [usize; 3],
        limits: Limits,
        pool: &Pool,
    ) -> Result<Self> {
        let bytes = |buffer: BufferId| artifact.bytes(buffer, binding);
        let mut least = scratch.map(|bytes| if bytes > 0 { Pool::block_size(bytes) } else { 0 });
        let mut kept = 0usize;
        for (at, buffer) in artifact.buffers.iter().enumerate() {
            let phases = match buffer.kind {
                BufferKind::LiveOut(phase) => &mut least[phase as usize..],
                BufferKind::Temporary(phase) => &mut least[phase as usize..=phase as usize],
                _ => continue,
            };
            let size = Pool::block_size(bytes(BufferId::new(at))?);
            phases.iter_mut().for_each(|total| *total = total.saturating_add(size));
            kept = kept.saturating_add(if buffer.kind == BufferKind::LiveOut(Phase::Static) { size } else { 0 });
        }
        let mut footprint = Self { least, kept, stored: Vec::new() };
        if !artifact.optional.is_empty() {
            let mut spare = limits.budget(pool)?.saturating_sub(footprint.least());
            for &table in &artifact.optional {
                footprint.store(table, bytes(table.buffer)?, &mut spare);
            }
        }
        Ok(footprint)
    }

    /// The peak under a budget of 0.
    pub fn least(&self) -> usize {
        self.least.into_iter().max().unwrap_or(0)
    }

    pub fn during(&self, phase: Phase) -> usize {
        let is_held = |shared: &&Shared| shared.tables.iter().any(|it| (it.first.0..=it.last.0).contains(&phase));
        let stored = self.stored.iter().filter(is_held).map(|shared| Pool::block_size(shared.bytes));
        stored.fold(self.least[phase as usize], usize::saturating_add)
    }

    fn store(&mut self, table: Optional, bytes: usize, spare: &mut usize) {
        let is_apart =
            |other: &Optional| other.first.0 == table.first.0 && (other.last < table.first || table.last < other.first);
        match self.stored.iter_mut().find(|shared| shared.bytes == bytes && shared.tables.iter().all(is_apart)) {
            Some(shared) => shared.tables.push(table),
            None if Pool::block_size(bytes) <= *spare => {
                *spare -= Pool::block_size(bytes);
                self.stored.push(Shared { bytes, tables: vec![table] });
            }
            None => {}
        }
    }
}
