//! Cuts a sweep into work items of bounded length.
//!
//! Invariant: the cuts depend on the graph alone, never on the thread count, so sums keep their bits.

use super::memo::Memo;
use super::{Indices, NONE};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// How a device wants its work cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WorkStyle {
    /// A long group is cut into parts of this many rows.
    pub part: u32,
    /// A long run of parts is merged this many at a time.
    pub fan_in: u32,
    pub order: WorkOrder,
}

/// What the items of the first level are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only a GPU sorts its work"))]
pub(crate) enum WorkOrder {
    /// For a CPU. An item with no slot goes on through the next targets, and `begin..end` is their range.
    Runs,
    /// For a GPU. Each short group is an item. Hubs' parts go first, and then the longest of each window of targets.
    ByDegree,
    /// The same, but `begin` is the item's first piece in [`WorkList::arrange`], and `end - begin` its length.
    Interleaved,
}

/// Items of four words: `[target, begin, end, slot]`.
///
/// An item reduces positions `begin..end` for `target`. With a slot, it leaves its partial state there; with [`NONE`],
/// it finishes the target.
pub(crate) struct WorkList {
    /// The first level's positions are sorted rows. Each later level merges slots that the one before wrote.
    pub levels: Vec<Arc<Indices>>,
    pub slots: usize,
    /// If the list is interleaved, the sorted row at which each first-level item starts.
    starts: Vec<u32>,
    arranged: Memo<Indices, Indices>,
}

impl WorkList {
    pub const ITEM_WORDS: usize = 4;
    /// The items that are sorted together. With more, a graph's neighbours would no longer meet in the cache.
    const WINDOW: usize = 1 << 14;
    /// The indices that a thread loads at once.
    pub const PIECE: usize = 4;
    /// The items whose pieces take turns, and so fill a cache line.
    pub const INTERLEAVED: usize = 8;

    pub fn new(offsets: &[u32], targets: std::ops::Range<u32>, style: WorkStyle) -> Self {
        let mut list = Self { levels: Vec::new(), slots: 0, starts: Vec::new(), arranged: Memo::default() };
        let (mut items, mut hubs) = (Vec::new(), Vec::new());
        let mut run = 0;
        // A GPU's further launch takes about as long as a part does, so a list is cut only if that gains more.
        let slack = if style.order == WorkOrder::Runs { 1 } else { 2 };
        let [longest, widest] = [style.part, style.fan_in].map(|most| most.saturating_mul(slack));
        for (target, span) in targets.clone().zip(offsets[targets.start as usize..].windows(2)) {
            let (begin, end) = (span[0], span[1]);
            if end - begin > longest {
                hubs.push(list.cut([target, begin, end], style.part, &mut items));
            } else if style.order != WorkOrder::Runs {
                items.push([target, begin, end, NONE]);
            } else {
                // A target's own work counts as a few edges, so that runs of isolated vertices are cut too.
                match items.last_mut() {
                    Some([_, _, last, NONE]) if run < style.part => *last = target + 1,
                    _ => {
                        items.push([target, target, target + 1, NONE]);
                        run = 0;
                    }
                }
                run += end - begin + 4;
            }
        }
        if style.order != WorkOrder::Runs {
            let (parts, whole): (Vec<_>, Vec<_>) = items.iter().partition(|item| item[3] != NONE);
            let windows = [&parts[..]].into_iter().chain(whole.chunks(Self::WINDOW));
            items = windows.flat_map(|window| longest_first(window, longest)).collect();
        }
        if style.order == WorkOrder::Interleaved {
            list.starts = interleave(&mut items);
        }
        loop {
            list.levels.push(Indices::new(std::mem::take(&mut items).into_flattened()));
            if hubs.is_empty() {
                return list;
            }
            for [target, begin, end] in std::mem::take(&mut hubs) {
                if end - begin > widest {
                    hubs.push(list.cut([target, begin, end], style.fan_in, &mut items));
                } else {
                    items.push([target, begin, end, NONE]);
                }
            }
        }
    }

    /// An array with an index for each sorted row, as this list's kernel reads it.
    ///
    /// Interleaved, neighbouring items' pieces lie side by side, so that a warp uses all of each sector that it loads.
    pub fn arrange(&self, sorted: Arc<Indices>) -> Arc<Indices> {
        if self.starts.is_empty() {
            return sorted;
        }
        self.arranged.get(&sorted, || {
            let mut pieces = Vec::with_capacity(self.starts.len());
            for (&[_, begin, end, _], &start) in self.levels[0].as_chunks().0.iter().zip(&self.starts) {
                let own = sorted[start as usize..][..(end - begin) as usize].chunks(Self::PIECE);
                for (at, piece) in (begin as usize..).step_by(Self::INTERLEAVED).zip(own) {
                    pieces.resize(pieces.len().max(at + 1), [0; Self::PIECE]);
                    pieces[at][..piece.len()].copy_from_slice(piece);
                }
            }
            Indices::new(pieces.into_flattened())
        })
    }

    /// Adds an item for each part of a span, and returns the span of their slots.
    fn cut(&mut self, [target, begin, end]: [u32; 3], length: u32, items: &mut Vec<[u32; 4]>) -> [u32; 3] {
        let first = self.slots as u32;
        for start in (begin..end).step_by(length as usize) {
            items.push([target, start, end.min(start.saturating_add(length)), self.slots as u32]);
            self.slots += 1;
        }
        [target, first, self.slots as u32]
    }
}

/// Moves the spans of items to their first pieces. Returns where they began.
fn interleave(items: &mut [[u32; 4]]) -> Vec<u32> {
    let (starts, mut next) = (items.iter().map(|item| item[1]).collect(), 0);
    for turns in items.chunks_mut(WorkList::INTERLEAVED) {
        let pieces = turns.iter().map(|item| item[2] - item[1]).max().unwrap_or(0).div_ceil(WorkList::PIECE as u32);
        for (first, [_, begin, end, _]) in (next..).zip(turns) {
            (*begin, *end) = (first, first + (*end - *begin));
        }
        next += pieces * WorkList::INTERLEAVED as u32;
    }
    starts
}

/// A stable counting sort, so that the groups in one warp are about equally long and the long ones start first.
fn longest_first(items: &[[u32; 4]], longest: u32) -> Vec<[u32; 4]> {
    let rank = |item: &[u32; 4]| (longest - (item[2] - item[1])) as usize;
    let mut next = vec![0; longest as usize + 2];
    items.iter().for_each(|item| next[rank(item) + 1] += 1);
    (1..next.len()).for_each(|rank| next[rank] += next[rank - 1]);
    let mut sorted = vec![[0; 4]; items.len()];
    for item in items {
        sorted[next[rank(item)]] = *item;
        next[rank(item)] += 1;
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_takes_hubs_parts_first_and_then_sorts_only_within_windows() {
        let (targets, hub) = (3 * WorkList::WINDOW as u32, 40_000);
        let degrees = (0..targets).map(|target| if target == hub { 1000 } else { target * 7 % 200 });
        let offsets: Vec<u32> = [0]
            .into_iter()
            .chain(degrees)
            .scan(0, |sum, degree| Some(*sum + degree).inspect(|&next| *sum = next))
            .collect();
        let list = WorkList::new(&offsets, 0..targets, WorkStyle { part: 128, fan_in: 32, order: WorkOrder::ByDegree });
        let (parts, whole) = list.levels[0].as_chunks::<4>().0.split_at(8);
        assert!(parts.iter().all(|item| item[0] == hub) && whole.len() == targets as usize - 1);
        for (window, items) in whole.chunks(WorkList::WINDOW).enumerate() {
            assert!(items.iter().all(|item| item[0] as usize / WorkList::WINDOW == window));
            assert!(items.is_sorted_by_key(|item| std::cmp::Reverse(item[2] - item[1])));
        }
    }
}
