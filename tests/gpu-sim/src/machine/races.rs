//! Finds conflicting accesses that nothing orders, whichever of them happened to run first.
//!
//! Each cell of memory remembers its last write and its reads as stamps: which thread, and when. The clock ticks at
//! every block, barrier, `__syncwarp` and fence, and never runs back, so stamps from earlier launches need no clearing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use super::code::AccessKind;
use super::lanes::{Lanes, Mask, lanes};
use super::transfer::Request;
use crate::error::{Error, Result, error};

const PAGE: usize = 1024;

/// From the top: the clock, whether the access was atomic, its `Spread`, and the last thread to make it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp(u64);

/// How far apart the threads are whose accesses one stamp stands for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Spread {
    Thread,
    Warp,
    Block,
    Grid,
}

impl Stamp {
    const ATOMIC: u64 = 1 << 12;

    fn new(clock: u64, thread: u32) -> Stamp {
        Stamp(clock << 13 | u64::from(thread))
    }

    fn clock(self) -> u64 {
        self.0 >> 13
    }

    fn is_atomic(self) -> bool {
        self.0 & Stamp::ATOMIC != 0
    }

    fn spread(self) -> Spread {
        [Spread::Thread, Spread::Warp, Spread::Block, Spread::Grid][self.0 as usize >> 10 & 3]
    }

    fn thread(self) -> usize {
        self.0 as usize & 1023
    }
}

/// The cells of one allocation or shared variable, found on first use.
pub struct Shadow {
    /// Where each page of cells has its stamps. Most memory is only read or only written, and needs just one kind.
    writes: Vec<Option<u32>>,
    reads: Vec<Option<u32>>,
    /// A cell covers `1 << shift` bytes: the kernel's smallest store, so that no store covers part of one.
    shift: u32,
    is_shared: bool,
}

impl Shadow {
    pub fn new(size: usize, shift: u32, is_shared: bool) -> Shadow {
        let pages = vec![None; (size >> shift) / PAGE + 1];
        Shadow { writes: pages.clone(), reads: pages, shift, is_shared }
    }
}

thread_local! {
    /// The stamps and the clock, kept between launches.
    static KEPT: RefCell<(Vec<Stamp>, u64)> = RefCell::default();
}

pub struct Races {
    stamps: Vec<Stamp>,
    pages_used: usize,
    order: Order,
}

/// What is known to have happened before what.
#[derive(Default)]
struct Order {
    clock: u64,
    launch_start: u64,
    block_start: u64,
    last_barrier: u64,
    last_fence: u64,
    /// For each thread of the block, the clock before which it has seen each lane of its warp.
    seen: Vec<Lanes<u64>>,
    /// For each atomic's address, the stretches of time that a fence has published through it, in order.
    released: HashMap<u64, Vec<Range<u64>>>,
    /// The addresses in `released` on which this block has made an atomic.
    acquired: Vec<u64>,
}

impl Races {
    pub fn new() -> Races {
        let (stamps, clock) = KEPT.try_with(RefCell::take).unwrap_or_default();
        Races { stamps, pages_used: 0, order: Order { clock, launch_start: clock + 1, ..Order::default() } }
    }

    pub fn begin_block(&mut self) {
        self.barrier();
        self.order.block_start = self.order.clock;
        self.order.acquired.clear();
    }

    pub fn barrier(&mut self) {
        self.order.last_barrier = self.order.tick();
    }

    pub fn fence(&mut self) {
        self.order.last_fence = self.order.tick();
    }

    pub fn sync_lanes(&mut self, warp: u32, group: Mask) {
        let now = self.order.tick();
        let (seen, first) = (&mut self.order.seen, warp as usize * 32);
        seen.resize(seen.len().max(first + 32), [0; 32]);
        let mut joined = [0; 32];
        if group != Mask::MAX {
            for lane in lanes(group) {
                joined = std::array::from_fn(|other| joined[other].max(seen[first + lane][other]));
            }
        }
        lanes(group).for_each(|lane| joined[lane] = now);
        lanes(group).for_each(|lane| seen[first + lane] = joined);
    }

    /// A fence and then an atomic publish a block's earlier accesses to each block with a later atomic there.
    pub fn signal(&mut self, address: u64) {
        let order = &mut self.order;
        if order.last_fence > order.block_start {
            order.released.entry(address).or_default().push(order.block_start..order.last_fence);
        }
        if !order.released.is_empty() && order.released.contains_key(&address) && !order.acquired.contains(&address) {
            order.acquired.push(address);
        }
    }

    /// Checks and records one warp's access.
    pub fn check(&mut self, shadow: &mut Shadow, kind: &AccessKind, warp: u32, request: &Request) -> Result {
        let (first_thread, oldest) = (Stamp::new(self.order.clock, warp * 32), self.oldest(shadow));
        let count = (request.size >> shadow.shift).max(1);
        for lane in lanes(request.active) {
            let (cell, now) = (request.offsets[lane] >> shadow.shift, Stamp(first_thread.0 + lane as u64));
            let (page, within) = (cell / PAGE, cell % PAGE);
            let mut place =
                |page: &mut Option<u32>| *page.get_or_insert_with(|| self.new_page()) as usize * PAGE + within;
            if is_load(kind) && shadow.writes[page].is_none() {
                let first = place(&mut shadow.reads[page]);
                for read in &mut self.stamps[first..first + count] {
                    *read = if *read < oldest { now } else { self.order.merge(*read, now) };
                }
                continue;
            }
            let writes = place(&mut shadow.writes[page]);
            // A store to a page that nothing has read needs no stamps for reads.
            let needs_reads = shadow.reads[page].is_some() || !matches!(kind, AccessKind::Store);
            let reads = needs_reads.then(|| place(&mut shadow.reads[page]));
            for index in 0..count {
                let read = reads.map_or(Stamp::default(), |reads| self.stamps[reads + index]);
                let mut cell = Cell { write: self.stamps[writes + index], read };
                if let Err(conflict) = self.order.visit(&mut cell, kind, now, oldest) {
                    return Err(self.order.report(conflict, now, request.offsets[lane]));
                }
                self.stamps[writes + index] = cell.write;
                if let Some(reads) = reads {
                    self.stamps[reads + index] = cell.read;
                }
            }
        }
        Ok(())
    }

    /// The short way for a contiguous load or store of cells that this launch has not used yet. Declines all others.
    pub fn claim_untouched(&mut self, shadow: &mut Shadow, kind: &AccessKind, warp: u32, request: &Request) -> bool {
        let (now, oldest) = (Stamp::new(self.order.clock, warp * 32), self.oldest(shadow));
        let Some(lane_shift) = request.size.ilog2().checked_sub(shadow.shift) else { return false };
        let (cell, count) = (request.offsets[0] >> shadow.shift, 32 << lane_shift);
        let (page, within) = (cell / PAGE, cell % PAGE);
        let range = |page: u32| page as usize * PAGE + within..page as usize * PAGE + within + count;
        let is_touched = |page| self.stamps[range(page)].iter().fold(false, |any, &stamp| any | (stamp >= oldest));
        if within + count > PAGE
            || shadow.writes[page].is_some_and(is_touched)
            || shadow.reads[page].is_some_and(is_touched)
        {
            return false;
        }
        let pages = if is_load(kind) { &mut shadow.reads } else { &mut shadow.writes };
        let range = range(*pages[page].get_or_insert_with(|| self.new_page()));
        for (index, stamp) in self.stamps[range].iter_mut().enumerate() {
            *stamp = Stamp(now.0 + (index >> lane_shift) as u64);
        }
        true
    }

    /// Older stamps are left over from other memory: an earlier launch's, or an earlier block's shared memory.
    fn oldest(&self, shadow: &Shadow) -> Stamp {
        Stamp::new(if shadow.is_shared { self.order.block_start } else { self.order.launch_start }, 0)
    }

    #[cold]
    fn new_page(&mut self) -> u32 {
        self.pages_used += 1;
        self.stamps.resize(self.stamps.len().max(self.pages_used * PAGE), Stamp::default());
        self.pages_used as u32 - 1
    }
}

impl Drop for Races {
    fn drop(&mut self) {
        // This fails only while the thread is ending, when there is no next launch to keep them for.
        let _ = KEPT.try_with(|kept| kept.replace((std::mem::take(&mut self.stamps), self.order.clock)));
    }
}

fn is_load(kind: &AccessKind) -> bool {
    matches!(kind, AccessKind::Load | AccessKind::LoadNonCoherent)
}

struct Cell {
    write: Stamp,
    read: Stamp,
}

enum Conflict {
    /// An earlier access, and the verb for it.
    With(Stamp, &'static str),
    /// A non-coherent load of something that this launch wrote.
    Stale,
}

impl Order {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    #[inline(always)]
    fn visit(
        &self,
        cell: &mut Cell,
        kind: &AccessKind,
        now: Stamp,
        oldest: Stamp,
    ) -> std::result::Result<(), Conflict> {
        let is_atomic = matches!(kind, AccessKind::Atomic { .. });
        if cell.write >= oldest {
            if !(is_atomic && cell.write.is_atomic() || self.precedes(cell.write, now)) {
                return Err(Conflict::With(cell.write, "wrote"));
            }
            if matches!(kind, AccessKind::LoadNonCoherent) {
                return Err(Conflict::Stale);
            }
        }
        if is_load(kind) {
            cell.read = if cell.read < oldest { now } else { self.merge(cell.read, now) };
        } else if cell.read >= oldest && !self.precedes(cell.read, now) {
            return Err(Conflict::With(cell.read, if is_atomic { "read or wrote" } else { "read" }));
        } else if is_atomic {
            if cell.write >= oldest && !cell.write.is_atomic() {
                // Other threads' atomics still conflict with this plain write, just as they would with a read.
                cell.read = cell.read.max(cell.write);
            }
            cell.write = Stamp(if cell.write < oldest { now } else { self.merge(cell.write, now) }.0 | Stamp::ATOMIC);
        } else {
            cell.write = now;
        }
        Ok(())
    }

    /// One stamp for two accesses that do not conflict with each other.
    #[inline(always)]
    fn merge(&self, earlier: Stamp, now: Stamp) -> Stamp {
        let spread = if earlier.clock() < self.block_start || earlier.spread() == Spread::Grid {
            Spread::Grid
        } else if self.precedes(earlier, now) {
            Spread::Thread
        } else if earlier.thread() / 32 != now.thread() / 32 || earlier.spread() == Spread::Block {
            Spread::Block
        } else {
            Spread::Warp
        };
        Stamp(now.0 | (spread as u64) << 10)
    }

    #[inline]
    fn precedes(&self, earlier: Stamp, now: Stamp) -> bool {
        let (clock, other, thread) = (earlier.clock(), earlier.thread(), now.thread());
        let ordered = match earlier.spread() {
            // The stamp names only the last of the blocks, so any signal has to do.
            Spread::Grid => return !self.acquired.is_empty(),
            _ if clock < self.block_start => false,
            _ if clock < self.last_barrier => true,
            Spread::Block => false,
            Spread::Thread if other == thread => true,
            _ => other / 32 == thread / 32 && self.seen.get(thread).is_some_and(|seen| clock < seen[other % 32]),
        };
        ordered || !self.acquired.is_empty() && self.is_acquired(clock)
    }

    fn is_acquired(&self, clock: u64) -> bool {
        self.acquired.iter().any(|address| {
            let stretches = &self.released[address];
            stretches.get(stretches.partition_point(|stretch| stretch.end <= clock)).is_some_and(|s| s.start <= clock)
        })
    }

    #[cold]
    fn report(&self, conflict: Conflict, now: Stamp, offset: usize) -> Error {
        let thread = now.thread();
        let (earlier, verb) = match conflict {
            Conflict::With(stamp, verb) => (stamp, verb),
            Conflict::Stale => {
                return error!(
                    LaunchFailed,
                    "race: thread {thread} reads offset {offset} through the read-only cache, but this launch wrote it"
                );
            }
        };
        let who = match earlier.spread() {
            spread if spread == Spread::Grid || earlier.clock() < self.block_start => "another block".into(),
            Spread::Thread => format!("thread {}", earlier.thread()),
            _ => "other threads of the block".into(),
        };
        error!(
            LaunchFailed,
            "race: thread {thread} uses offset {offset}, which {who} {verb} with nothing to order them"
        )
    }
}
