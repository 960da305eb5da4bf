//! Cuts a sweep into work items of bounded length.
//!
//! Invariant: the cuts depend on the graph alone, never on the thread count, so sums keep their bits.

use super::{Indices, NONE};
use std::sync::Arc;

/// How a device wants its work cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WorkStyle {
    /// A longer group is cut into parts of this many rows.
    pub part: u32,
    /// At most this many parts are merged by one item.
    pub fan_in: u32,
    /// Whether each short group is an item, longest first (a GPU), or runs of them are (a CPU).
    pub by_degree: bool,
}

/// Items of four words: `[target, begin, end, slot]`.
///
/// An item reduces positions `begin..end` for `target`. With a slot, it leaves its partial state there; with [`NONE`],
/// it finishes the target. Unless the style is `by_degree`, a first-level item with no slot goes on through the next
/// targets, and `begin..end` is their range.
pub(crate) struct WorkList {
    /// The first level's positions are sorted rows. Each later level merges slots that the one before wrote.
    pub levels: Vec<Arc<Indices>>,
    pub slots: usize,
}

impl WorkList {
    pub const ITEM_WORDS: usize = 4;

    pub fn new(offsets: &[u32], style: WorkStyle) -> Self {
        let mut list = Self { levels: Vec::new(), slots: 0 };
        let (mut items, mut hubs) = (Vec::new(), Vec::new());
        let mut run = 0;
        for (target, span) in (0u32..).zip(offsets.windows(2)) {
            let (begin, end) = (span[0], span[1]);
            if end - begin > style.part {
                hubs.push(list.cut([target, begin, end], style.part, &mut items));
            } else if style.by_degree {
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
        if style.by_degree {
            items = longest_first(&items, style.part);
        }
        loop {
            list.levels.push(Indices::new(std::mem::take(&mut items).into_flattened()));
            if hubs.is_empty() {
                return list;
            }
            for [target, begin, end] in std::mem::take(&mut hubs) {
                if end - begin > style.fan_in {
                    hubs.push(list.cut([target, begin, end], style.fan_in, &mut items));
                } else {
                    items.push([target, begin, end, NONE]);
                }
            }
        }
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
