//! Turns a pass over an edge network into launches: its steps for each wave, on scratch memory.
//!
//! Kernels index a scratch table as they would a whole one, so they are given the address that its row 0 would have.

use super::engine::{Engine, Launch, Product, Scatter, TileStep, TiledTable, Tiles};
use super::resolve::Resolver;
use crate::artifact::{Action, KernelStep, ScatterStep, Scratch, WavesStep};
use crate::base::Result;
use crate::codegen::Arg;
use crate::graph::{Reversed, Wave, Waves};
use crate::schedule::{BufferId, GemmKind};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// The rows of room that a scratch table needs, to hold so many wherever they start. With a round number, the same
/// row of each table would compete for one set of the cache.
pub(super) fn room(rows: usize) -> usize {
    rows.next_multiple_of(16) + 128 + 5
}

/// The address of row 0 of a table whose rows from `first` are in the room at `start`. They are aligned as in a whole
/// table, since cuBLAS chooses its kernel, and so its bits, by that.
pub(super) fn origin(start: u64, first: u32, row_bytes: usize) -> u64 {
    start.next_multiple_of(256).wrapping_sub(u64::from(first) * row_bytes as u64 / 256 * 256)
}

/// One pass in one call.
struct Pass<'a> {
    step: &'a WavesStep,
    waves: Arc<Waves>,
    /// The steps that are left once stored products are not computed again, each with its place.
    actions: Vec<(usize, &'a Action)>,
    /// The rows that scratch memory has room for.
    room: usize,
}

impl<'a, E: Engine> Resolver<'a, E> {
    /// The scratch memory that a pass needs, beside that of a CPU's tiles.
    pub(super) fn scratch_bytes(&self, step: &WavesStep) -> Result<usize> {
        let (waves, [in_tile, in_wave]) = (self.waves(step)?, step.row_bytes());
        let is_any_whole = waves.all.iter().any(|wave| wave.tiles.is_empty());
        Ok(room(waves.longest()) * (in_wave + if is_any_whole { in_tile } else { 0 }))
    }

    fn waves(&self, step: &WavesStep) -> Result<Arc<Waves>> {
        Ok(self.map(step.by)?.waves(self.limits.waves.map_or(step.style, |edges| step.style.at_most(edges))))
    }

    pub(super) fn pass(&mut self, step: &'a WavesStep) -> Result<Launch<'a, E::Kernel>> {
        let waves = self.waves(step)?;
        let pass = Pass { step, actions: self.live(step), room: room(waves.longest()), waves };
        let mut launches = Vec::new();
        for (_, action) in &pass.actions {
            let (result, bytes) = match action {
                Action::Scatter(scatter) => {
                    (scatter.result, self.map(step.other)?.bound() * scatter.width * scatter.dtype.size())
                }
                Action::Gemm(gemm) if gemm.kind == GemmKind::Outer => {
                    (gemm.result, gemm.widths[0] * gemm.widths[1] * gemm.dtype.size())
                }
                _ => continue,
            };
            launches.push(Launch::Clear { address: self.address(result)?, bytes });
        }
        if pass.waves.all.iter().any(|wave| !wave.tiles.is_empty()) {
            launches.push(Launch::Tiles(self.tiles(&pass)?));
        }
        for (at, wave) in pass.waves.all.iter().enumerate().filter(|(_, wave)| wave.tiles.is_empty()) {
            for (_, action) in &pass.actions {
                launches.extend(self.on_wave(action, &pass, at, wave)?);
            }
        }
        Ok(Launch::Sequence(launches))
    }

    fn live(&self, step: &'a WavesStep) -> Vec<(usize, &'a Action)> {
        let is_scratch = |buffer: &BufferId| step.scratch.iter().any(|scratch| scratch.buffer == *buffer);
        let (mut needed, mut live) = (FxHashSet::default(), Vec::new());
        for (place, action) in step.steps.iter().map(|inner| &inner.action).enumerate().rev() {
            let (reads, writes) = action.buffers();
            let is_due = |buffer: &BufferId| match self.written_by(*buffer) {
                Some(pass) => pass == step.number,
                None => !is_scratch(buffer) || needed.contains(buffer),
            };
            if writes.iter().any(is_due) {
                needed.extend(reads);
                live.push((place, action));
            }
        }
        live.reverse();
        live
    }

    /// Where a table of this pass is, unless it is stored whole.
    fn in_scratch(&self, pass: &Pass<'a>, buffer: BufferId) -> Option<&'a Scratch> {
        pass.step.scratch.iter().find(|scratch| scratch.buffer == buffer && self.written_by(buffer).is_none())
    }

    fn scratch_start(&self, pass: &Pass<'_>, scratch: &Scratch) -> u64 {
        let before = if scratch.lasts_a_wave { 0 } else { pass.step.row_bytes()[1] };
        self.scratch + ((before + scratch.offset) * pass.room) as u64
    }

    fn table(&self, pass: &Pass<'a>, buffer: BufferId, wave: &Wave) -> Result<u64> {
        match self.in_scratch(pass, buffer) {
            Some(scratch) => Ok(origin(self.scratch_start(pass, scratch), wave.rows.start, scratch.row_bytes)),
            None => self.address(buffer),
        }
    }

    /// One step on a whole wave.
    fn on_wave(
        &mut self,
        action: &'a Action,
        pass: &Pass<'a>,
        at: usize,
        wave: &Wave,
    ) -> Result<Option<Launch<'a, E::Kernel>>> {
        Ok(Some(match action {
            Action::Kernel(KernelStep { kernel, launch, .. }) => {
                let list = wave.work(self.map(pass.step.by)?.offsets(), launch.style);
                let mut word = |&arg: &Arg<BufferId>| match arg {
                    Arg::Read(buffer, _) | Arg::Write(buffer, _) => self.table(pass, buffer, wave),
                    _ => self.word(arg, Some(&list)),
                };
                let words = launch.args.iter().map(&mut word).collect::<Result<_>>()?;
                let (rows, work) = (wave.rows.len() + wave.targets.len(), Some(self.work(list, launch)?));
                Launch::Kernel { kernel: self.kernel_at(*kernel), launch, words, rows, work }
            }
            _ if wave.rows.is_empty() => return Ok(None),
            Action::Gemm(gemm) => {
                let [a, b, c] =
                    [gemm.operands[0], gemm.operands[1], gemm.result].map(|table| self.table(pass, table, wave));
                let products = vec![Product {
                    adds: gemm.kind == GemmKind::Outer,
                    ..Product::of(gemm, [a?, b?, c?], 0, &wave.rows)
                }];
                Launch::Gemm { kernel: gemm.kernel.map(|kernel| self.kernel_at(kernel)), dtype: gemm.dtype, products }
            }
            Action::Scatter(scatter) => Launch::Scatter(self.scatter(scatter, pass, at)?),
            Action::Exchange(_) | Action::Waves(_) => unreachable!("a pass has neither"),
        }))
    }

    fn scatter(&mut self, step: &ScatterStep, pass: &Pass<'a>, wave: usize) -> Result<Scatter<'a, E::Kernel>> {
        let reversed = self.reversed(pass.step, &pass.waves)?;
        let (first, end, plain) = (reversed.groups[wave], reversed.groups[wave + 1], reversed.plain[wave]);
        let [targets, offsets, rows] =
            [&reversed.targets, &reversed.offsets, &reversed.rows].map(|list| self.hold(list.clone()));
        let wave = &pass.waves.all[wave];
        let (from, to, groups) = (self.table(pass, step.operand, wave)?, self.address(step.result)?, end - first);
        let [targets, offsets] = [targets?, offsets?].map(|list| list + 4 * first as u64);
        let words = [from, to, targets, offsets, rows?, step.width as u64, groups as u64, plain as u64];
        Ok(Scatter { kernel: self.kernel_at(step.kernel), words, width: step.width, groups, rows: wave.rows.len() })
    }

    fn reversed(&self, step: &WavesStep, waves: &Waves) -> Result<Arc<Reversed>> {
        Ok(self.map(step.by)?.reversed(waves, &self.map(step.other)?))
    }

    /// The pass's waves that have tiles.
    fn tiles(&mut self, pass: &Pass<'a>) -> Result<Tiles<'a, E::Kernel>> {
        let (mut steps, mut scatters) = (Vec::new(), Vec::new());
        for (_, action) in &pass.actions {
            match action {
                Action::Kernel(KernelStep { kernel, launch, .. }) => {
                    let mut word = |&arg: &Arg<BufferId>| match arg {
                        Arg::Read(buffer, _) | Arg::Write(buffer, _) => self.tiled_table(pass, buffer),
                        _ => self.word(arg, None).map(TiledTable::Fixed),
                    };
                    let words = launch.args.iter().map(&mut word).collect::<Result<_>>()?;
                    steps.push(TileStep::Kernel { kernel: self.kernel_at(*kernel), launch, words });
                }
                Action::Gemm(gemm) => {
                    let [a, b, c] =
                        [gemm.operands[0], gemm.operands[1], gemm.result].map(|table| self.tiled_table(pass, table));
                    let kernel = self.kernel_at(gemm.kernel.expect("only a CPU has tiles"));
                    steps.push(TileStep::Gemm { kernel, gemm, tables: [a?, b?, c?] });
                }
                Action::Scatter(scatter) => scatters.push(scatter),
                Action::Exchange(_) | Action::Waves(_) => unreachable!("a pass has neither"),
            }
        }
        let mut after_wave = |wave: usize| scatters.iter().map(|scatter| self.scatter(scatter, pass, wave)).collect();
        let scatters = (0..pass.waves.all.len()).map(&mut after_wave).collect::<Result<_>>()?;
        let offsets = self.map(pass.step.by)?.offsets().clone();
        let mut actions = pass.actions.clone();
        actions.sort_by_key(|(_, action)| matches!(action, Action::Scatter(_)));
        let places = actions.into_iter().map(|(place, _)| place).collect();
        Ok(Tiles { waves: pass.waves.clone(), offsets, steps, scatters, places, row_bytes: pass.step.row_bytes()[0] })
    }

    fn tiled_table(&self, pass: &Pass<'a>, buffer: BufferId) -> Result<TiledTable> {
        Ok(match self.in_scratch(pass, buffer) {
            Some(scratch @ &Scratch { lasts_a_wave: true, row_bytes, .. }) => {
                TiledTable::InWave { start: self.scratch_start(pass, scratch), row_bytes }
            }
            Some(&Scratch { offset, row_bytes, .. }) => TiledTable::InTile { offset, row_bytes },
            None => TiledTable::Fixed(self.address(buffer)?),
        })
    }
}
