//! Where a pass's scratch tables lie, how its waves are cut, and which tables are worth storing if there is room.

use super::step::{Action, Optional, Scratch, Step, WavesStep};
use crate::graph::WaveStyle;
use crate::schedule::{Buffer, BufferId, BufferKind, GemmKind, Phase};
use crate::target::{Language, Target, Work};
use std::collections::BTreeMap;

/// Storing a table and reading it back costs about this many multiply-adds a byte.
const MEMORY_COST: usize = 5;

/// Lays out the scratch tables of these steps. Those whose lives do not overlap share room, so that a tile stays small.
/// What is scattered lives until the whole wave is done, and has room of its own.
pub(super) fn lay_out(steps: &[Step], buffers: &[Buffer]) -> Vec<Scratch> {
    let mut lives: BTreeMap<BufferId, (usize, usize, bool)> = BTreeMap::new();
    for (at, step) in steps.iter().enumerate() {
        let (reads, writes) = step.action.buffers();
        for buffer in
            reads.into_iter().chain(writes).filter(|buffer| buffers[buffer.index()].kind == BufferKind::Scratch)
        {
            let life = lives.entry(buffer).or_insert((at, at, false));
            (life.1, life.2) = (at, life.2 || matches!(step.action, Action::Scatter(_)));
        }
    }
    let mut lives: Vec<_> = lives.into_iter().collect();
    lives.sort_by_key(|&(_, life)| life);
    let mut placed: Vec<(Scratch, usize)> = Vec::new();
    for (buffer, (first, last, lasts_a_wave)) in lives {
        let row_bytes = buffers[buffer.index()].row_bytes;
        let is_in_the_way =
            |(other, ends): &&(Scratch, usize)| other.lasts_a_wave == lasts_a_wave && (lasts_a_wave || *ends >= first);
        let mut taken: Vec<(usize, usize)> =
            placed.iter().filter(is_in_the_way).map(|(other, _)| (other.offset, other.end())).collect();
        taken.sort_unstable();
        let offset =
            taken.iter().fold(0, |free, &(start, end)| if free + row_bytes <= start { free } else { free.max(end) });
        placed.push((Scratch { buffer, offset, row_bytes, lasts_a_wave }, last));
    }
    placed.into_iter().map(|(scratch, _)| scratch).collect()
}

/// Gives all passes over the same edges one cut, so that a matmul has the same shapes, and bits, in each.
pub(super) fn cut_alike(phases: &mut [Vec<Step>; 3], target: &Target, choices: &Work) {
    let mut widest: BTreeMap<_, [usize; 2]> = BTreeMap::new();
    for (_, pass) in passes(phases) {
        let (most, own) = (widest.entry(pass.by).or_insert([1, 1]), pass.row_bytes());
        *most = [most[0].max(own[0]), most[1].max(own[1])];
    }
    for step in phases.iter_mut().flatten() {
        let Action::Waves(pass) = &mut step.action else { continue };
        let [in_tile, in_wave] = widest[&pass.by];
        let edges = |bytes: usize, each: usize, [least, most]: [usize; 2]| (bytes / each).clamp(least, most) as u32;
        pass.style = match target.language {
            Language::C => WaveStyle {
                wave: edges(choices.wave_bytes, in_wave, choices.wave_edges),
                tile: edges(choices.tile_bytes, in_tile, choices.tile_edges),
                longest_in_tile: choices.part,
            },
            Language::Cuda => WaveStyle {
                wave: edges(choices.wave_bytes, in_tile + in_wave, choices.wave_edges),
                tile: 0,
                longest_in_tile: 0,
            },
        };
    }
}

/// The products that several passes compute, those that spare the most for their bytes first.
pub(super) fn optional(phases: &[Vec<Step>; 3], buffers: &[Buffer]) -> Vec<Optional> {
    let mut found: BTreeMap<BufferId, (Optional, usize)> = BTreeMap::new();
    for (phase, pass) in passes(phases) {
        for step in &pass.steps {
            let Action::Gemm(gemm) = &step.action else { continue };
            let (buffer, cost) = (gemm.result, gemm.widths[0] / gemm.dtype.size());
            if gemm.kind != GemmKind::Outer && buffers[buffer.index()].kind == BufferKind::Scratch && cost > MEMORY_COST
            {
                let own = (phase, pass.number);
                let spare = |(known, spared): &mut (Optional, usize)| (known.last, *spared) = (own, *spared + cost);
                found.entry(buffer).and_modify(spare).or_insert((Optional { buffer, first: own, last: own }, 0));
            }
        }
    }
    let mut found: Vec<_> = found.into_values().filter(|&(_, spared)| spared > 0).collect();
    found.sort_by_key(|&(ref optional, spared)| std::cmp::Reverse((spared, optional.first)));
    found.into_iter().map(|(optional, _)| optional).collect()
}

fn passes(phases: &[Vec<Step>; 3]) -> impl Iterator<Item = (Phase, &WavesStep)> {
    let steps = [Phase::Static, Phase::Main, Phase::Late].into_iter().zip(phases);
    steps.flat_map(|(phase, steps)| {
        steps
            .iter()
            .filter_map(move |step| if let Action::Waves(pass) = &step.action { Some((phase, pass)) } else { None })
    })
}
