//! Cuts a map's sorted rows into waves, and those into tiles. Both have whole groups.
//!
//! Invariant: the cuts follow from the graph and the style alone, so sums keep their bits under any budget and thread count.

use super::indices::Indices;
use super::memo::Memo;
use super::work::{WorkList, WorkStyle};
use crate::base::fork::Lock;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

/// Groups of up to so many rows are ordered by their length, and those of more than `LONG` come last.
const ALIKE: u32 = 16;
const LONG: u32 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WaveStyle {
    /// The most rows in a wave, and in a tile, unless one group has more.
    pub wave: u32,
    pub tile: u32,
    /// A longer group is not left to one thread. With 0, no wave has tiles.
    pub longest_in_tile: u32,
}

pub(crate) struct Waves {
    pub style: WaveStyle,
    pub all: Vec<Wave>,
    reversed: Memo<Indices, Reversed>,
}

pub(crate) struct Wave {
    pub targets: Range<u32>,
    pub rows: Range<u32>,
    /// The first target of each tile, and then the end. With none, all threads share each step of the wave.
    pub tiles: Vec<u32>,
    work: Lock<Vec<(WorkStyle, Arc<WorkList>)>>,
}

/// The rows of each wave again, grouped by their targets under another map.
pub(crate) struct Reversed {
    /// Each group's target, and where its rows start in `rows`, and then the end.
    pub targets: Arc<Indices>,
    pub offsets: Arc<Indices>,
    pub rows: Arc<Indices>,
    /// Where each wave's groups start, and then the end.
    pub groups: Vec<usize>,
    /// How many of each wave's groups come before its long ones.
    pub plain: Vec<usize>,
}

impl WaveStyle {
    pub fn at_most(self, rows: u32) -> Self {
        Self { wave: rows, tile: rows / 3, longest_in_tile: self.longest_in_tile.min(rows) }
    }
}

impl Waves {
    pub(super) fn new(offsets: &[u32], style: WaveStyle) -> Self {
        Self { style, all: cut(offsets, style), reversed: Memo::default() }
    }

    /// The rows of the longest wave.
    pub fn longest(&self) -> usize {
        self.all.iter().map(|wave| wave.rows.len()).max().unwrap_or(0)
    }

    /// `others` has each sorted row's target under another map, which is below `bound`.
    pub(super) fn reversed(&self, others: &Arc<Indices>, bound: usize) -> Arc<Reversed> {
        self.reversed.get(others, || Arc::new(Reversed::new(&self.all, others, bound)))
    }
}

fn cut(offsets: &[u32], style: WaveStyle) -> Vec<Wave> {
    let mut waves: Vec<Wave> = Vec::new();
    // A target's own work counts as a row, so that runs of isolated vertices are cut too.
    let size = |first: u32, end: u32| (offsets[end as usize] - offsets[first as usize]).max(end - first);
    for (target, span) in (0u32..).zip(offsets.windows(2)) {
        let is_tiled = style.longest_in_tile > 0 && span[1] - span[0] <= style.longest_in_tile;
        let has_room =
            |wave: &&mut Wave| wave.tiles.is_empty() != is_tiled && size(wave.targets.start, target + 1) <= style.wave;
        let Some(wave) = waves.last_mut().filter(has_room) else {
            let tiles = if is_tiled { vec![target, target + 1] } else { Vec::new() };
            waves.push(Wave { targets: target..target + 1, rows: span[0]..span[1], tiles, work: Lock::default() });
            continue;
        };
        (wave.targets.end, wave.rows.end) = (target + 1, span[1]);
        match wave.tiles[..] {
            [.., first, ref mut end] if size(first, target + 1) <= style.tile => *end = target + 1,
            [] => {}
            _ => wave.tiles.push(target + 1),
        }
    }
    waves
}

impl Wave {
    /// The work of one sweep over this wave. `offsets` are those that it was cut from.
    pub fn work(&self, offsets: &[u32], style: WorkStyle) -> Arc<WorkList> {
        let mut lists = self.work.lock();
        if let Some((_, list)) = lists.iter().find(|(known, _)| *known == style) {
            return list.clone();
        }
        let list = Arc::new(WorkList::new(offsets, self.targets.clone(), style));
        lists.push((style, list.clone()));
        list
    }
}

impl Reversed {
    fn new(waves: &[Wave], others: &[u32], bound: usize) -> Self {
        let (mut targets, mut offsets, mut groups, mut plain) = (Vec::new(), vec![0], vec![0], Vec::new());
        let mut rows = vec![0; waves.last().map_or(0, |wave| wave.rows.end as usize)];
        // A counting sort of each wave, which visits only the targets that the wave has.
        let mut next = vec![0u32; bound];
        for wave in waves {
            let (first, own) = (targets.len(), &others[wave.rows.start as usize..wave.rows.end as usize]);
            for &target in own {
                targets.extend((next[target as usize] == 0).then_some(target));
                next[target as usize] += 1;
            }
            // With groups of one length together, a CPU foresees where each ends, and a warp's threads end together.
            targets[first..].sort_unstable_by_key(|&target| {
                (next[target as usize].min(ALIKE), next[target as usize] > LONG, target)
            });
            plain.push(targets[first..].partition_point(|&target| next[target as usize] <= LONG));
            for &target in &targets[first..] {
                let start = offsets[offsets.len() - 1];
                offsets.push(start + std::mem::replace(&mut next[target as usize], start));
            }
            for (row, &target) in wave.rows.clone().zip(own) {
                rows[next[target as usize] as usize] = row;
                next[target as usize] += 1;
            }
            targets[first..].iter().for_each(|&target| next[target as usize] = 0);
            groups.push(targets.len());
        }
        Self { targets: Indices::new(targets), offsets: Indices::new(offsets), rows: Indices::new(rows), groups, plain }
    }
}
