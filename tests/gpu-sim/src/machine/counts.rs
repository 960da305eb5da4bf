//! Counts a block's instructions and its traffic to global memory.

use super::code::{Access, AccessKind};
use super::lanes::{Lanes, Mask, lanes};

const SECTOR: u64 = 32;
const SETS: usize = 64;
const WAYS: usize = 16;

/// Laid out as in `probe.rs`, which says what each one means.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct BlockCounts {
    sectors_loaded: u64,
    sectors_stored: u64,
    sectors_loaded_after_l1: u64,
    sectors_stored_after_l1: u64,
    float_atomics: u64,
    integer_atomics: u64,
    instructions: u64,
    active_lanes: u64,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    sector: u64,
    loaded: bool,
    stored: bool,
}

pub struct Counter {
    pub counts: BlockCounts,
    /// Each set has its most recently used entry first. There are no sets when traffic is not counted.
    cache: Vec<[Entry; WAYS]>,
}

impl Counter {
    pub fn new(count_traffic: bool) -> Counter {
        Counter {
            counts: BlockCounts::default(),
            cache: vec![Default::default(); if count_traffic { SETS } else { 0 }],
        }
    }

    pub fn counts_traffic(&self) -> bool {
        !self.cache.is_empty()
    }

    pub fn begin_block(&mut self) {
        self.counts = BlockCounts::default();
        self.cache.fill(Default::default());
    }

    #[inline]
    pub fn instruction(&mut self, active: Mask) {
        self.counts.instructions += 1;
        self.counts.active_lanes += u64::from(active.count_ones());
    }

    pub fn atomics(&mut self, access: &Access, active: Mask) {
        let counts = &mut self.counts;
        let total = if access.element.is_float() { &mut counts.float_atomics } else { &mut counts.integer_atomics };
        *total += u64::from(active.count_ones());
    }

    /// One warp's request to global memory. Aligned accesses never straddle a sector.
    pub fn request(&mut self, access: &Access, addresses: &Lanes<u64>, active: Mask) {
        if !self.counts_traffic() {
            return;
        }
        let mut sectors = [0; 32];
        let mut count = 0;
        for sector in lanes(active).map(|lane| addresses[lane] / SECTOR) {
            if !sectors[..count].iter().rev().any(|&seen| seen == sector) {
                sectors[count] = sector;
                count += 1;
            }
        }
        for &sector in &sectors[..count] {
            let missed = match access.kind {
                // Atomics are carried out beyond L1.
                AccessKind::Atomic { .. } => true,
                AccessKind::Store => !std::mem::replace(&mut self.entry(sector).stored, true),
                _ => !std::mem::replace(&mut self.entry(sector).loaded, true),
            };
            if access.writes() {
                self.counts.sectors_stored += 1;
                self.counts.sectors_stored_after_l1 += u64::from(missed);
            } else {
                self.counts.sectors_loaded += 1;
                self.counts.sectors_loaded_after_l1 += u64::from(missed);
            }
        }
    }

    fn entry(&mut self, sector: u64) -> &mut Entry {
        // Hashed, so that strides of a power of two spread out. The allocation is left out of the hash: its address
        // depends on what other threads have allocated, and the counts must not.
        let hash = (sector as u32).wrapping_mul(0x9e37_79b9) >> (32 - SETS.ilog2());
        let set = &mut self.cache[hash as usize];
        let way = set.iter().position(|entry| entry.sector == sector).unwrap_or_else(|| {
            set[WAYS - 1] = Entry { sector, ..Entry::default() };
            WAYS - 1
        });
        set[..=way].rotate_right(1);
        &mut set[0]
    }
}
