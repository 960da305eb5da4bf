//! A pass over an edge network: a thread takes a tile through all of its steps while the tile is in its cache.
//!
//! A wave's tiles are dealt into *strands*. Each strand adds its outer products up in a slot of its own, in order, so
//! the bits do not depend on which thread takes it.

use super::compiler::Library;
use super::gemm;
use super::workers::Workers;
use crate::backend::engine::{Product, Scatter, Shares, TileStep, TiledTable, Tiles};
use crate::backend::waves::{origin, room};
use crate::codegen::Arg;
use crate::graph::{NONE, Wave};
use crate::schedule::GemmKind;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Where one thread is.
struct Place<'a> {
    wave: &'a Wave,
    /// Its own scratch memory: the tables, with room for so many rows, and then that for large accumulators.
    scratch: u64,
    room: usize,
    /// Its strand's slot.
    slot: u64,
    key: u64,
    clocks: &'a Clocks,
}

/// The nanoseconds of each step and then of each scatter, on all threads. There are none unless the pass is timed.
struct Clocks(Vec<AtomicU64>);

impl Clocks {
    fn time(&self, step: usize, threads: usize, work: impl FnOnce()) {
        let Some(clock) = self.0.get(step) else { return work() };
        let start = Instant::now();
        work();
        clock.fetch_add(start.elapsed().as_nanos() as u64 * threads as u64, Ordering::Relaxed);
    }
}

/// A pass's working memory: each thread's own, and then each strand's slot.
pub(super) struct Room {
    /// The rows that a thread's tables have room for.
    rows: usize,
    own_bytes: usize,
    threads: usize,
    slot_bytes: usize,
    strands: usize,
}

impl Room {
    pub fn of(tiles: &Tiles<'_, Library>, workers: &Workers<'_>) -> Self {
        let all = || tiles.waves.all.iter().map(|wave| wave.tiles.windows(2));
        let rows = |tile: &[u32]| (tiles.offsets[tile[1] as usize] - tiles.offsets[tile[0] as usize]) as usize;
        let rows = room(all().flatten().map(rows).max().unwrap_or(0));
        let accumulators = tiles.steps.iter().map(accumulator_bytes).max().unwrap_or(0);
        let strands = workers.choices.strands.min(all().map(|tiles| tiles.len()).max().unwrap_or(0));
        Self {
            rows,
            own_bytes: table_bytes(tiles, rows) + accumulators.next_multiple_of(64),
            threads: workers.count.min(strands),
            slot_bytes: tiles.steps.iter().map(outer_bytes).sum(),
            strands,
        }
    }

    pub fn bytes(&self) -> usize {
        self.own_bytes * self.threads + self.slot_bytes * self.strands
    }
}

/// # Safety
/// As for `Engine::execute`, with `working` memory of [`Room::bytes`].
pub(super) unsafe fn run(tiles: &Tiles<'_, Library>, key: &[u32; 2], workers: &Workers<'_>, working: u64) -> Shares {
    let Room { rows: room, own_bytes, threads, slot_bytes, strands } = Room::of(tiles, workers);
    let slots = working + (own_bytes * threads) as u64;
    // SAFETY: the slots are within the working memory.
    unsafe { std::ptr::write_bytes(slots as *mut u8, 0, slot_bytes * strands) };
    let cost: usize = tiles.steps.iter().map(cost).sum();
    let (clocks, mut imbalance) =
        (Clocks(tiles.places.iter().filter(|_| workers.timed).map(|_| 0.into()).collect()), None);
    for (wave, scatters) in tiles.waves.all.iter().zip(&tiles.scatters).filter(|(wave, _)| !wave.tiles.is_empty()) {
        let count = wave.tiles.len() - 1;
        let strands = strands.min(count);
        imbalance = workers.share(strands, cost.saturating_mul(wave.rows.len()), |worker, strand| {
            let (scratch, slot) = (working + (worker * own_bytes) as u64, slots + (strand * slot_bytes) as u64);
            let place = Place { wave, scratch, room, slot, key: key.as_ptr() as u64, clocks: &clocks };
            for tile in wave.tiles[count * strand / strands..=count * (strand + 1) / strands].windows(2) {
                // SAFETY: tiles write disjoint rows, each worker has its own scratch, and each strand its own slot.
                unsafe { run_tile(tiles, [tile[0], tile[1]], &place) }
            }
        });
        for (at, each) in (tiles.steps.len()..).zip(scatters) {
            // SAFETY: the caller vouches for the scatters, and the tiles have written their rows.
            clocks.time(at, threads, || _ = unsafe { scatter(each, workers) });
        }
    }

    let mut start = slots;
    for step in &tiles.steps {
        if let TileStep::Gemm { gemm, tables: [.., TiledTable::Fixed(result)], .. } = step
            && gemm.kind == GemmKind::Outer
        {
            for part in (0..strands).map(|strand| start + (strand * slot_bytes) as u64) {
                // SAFETY: the result, and this part of each slot, are matrices of this size.
                unsafe { gemm::add(gemm.dtype, *result, part, gemm.widths[0] * gemm.widths[1]) };
            }
            start += outer_bytes(step) as u64;
        }
    }
    let times = clocks.0.into_iter().map(|clock| Duration::from_nanos(clock.into_inner() / threads as u64));
    Shares { imbalance, parts: tiles.places.iter().copied().zip(times).collect() }
}

/// # Safety
/// As for [`run`]. Nobody else uses the place's scratch memory and slot, or these targets' rows.
unsafe fn run_tile(tiles: &Tiles<'_, Library>, [first, end]: [u32; 2], place: &Place<'_>) {
    let (rows, mut slot) = (tiles.offsets[first as usize]..tiles.offsets[end as usize], place.slot);
    let address = |table: &TiledTable| match *table {
        TiledTable::Fixed(word) => word,
        TiledTable::InWave { start, row_bytes } => origin(start, place.wave.rows.start, row_bytes),
        TiledTable::InTile { offset, row_bytes } => {
            origin(place.scratch + (offset * place.room) as u64, rows.start, row_bytes)
        }
    };
    for (at, step) in tiles.steps.iter().enumerate() {
        place.clocks.time(at, 1, || match step {
            TileStep::Kernel { kernel, launch, words } => {
                let word = |(arg, table): (&Arg<_>, _)| if *arg == Arg::Key { place.key } else { address(table) };
                let words: SmallVec<[u64; 32]> = launch.args.iter().zip(words).map(word).collect();
                let accumulators = place.scratch + table_bytes(tiles, place.room) as u64;
                // SAFETY: this is a run of whole targets, whose rows the scratch tables have room for.
                unsafe { (kernel.entry)(words.as_ptr(), [first, first, end, NONE].as_ptr(), 0, 0, accumulators) }
            }
            TileStep::Gemm { kernel, gemm, tables } => {
                let mut product = Product::of(gemm, tables.each_ref().map(address), 0, &rows);
                if gemm.kind == GemmKind::Outer {
                    product = Product { c: slot, adds: true, ..product };
                    slot += outer_bytes(step) as u64;
                }
                // SAFETY: as above.
                unsafe { gemm::whole(kernel, &product, gemm.dtype) }
            }
        });
    }
}

/// Adds a wave's rows to those of their targets.
///
/// # Safety
/// As for `Engine::execute`.
pub(super) unsafe fn scatter(scatter: &Scatter<'_, Library>, workers: &Workers<'_>) -> Option<f64> {
    let &Scatter { kernel, words, width, groups, rows } = scatter;
    let cost = rows * (8 + width.div_ceil(2));
    let pieces = (cost / workers.choices.piece_cost).clamp(1, groups.max(1));
    workers.share(pieces, cost, |_, piece| {
        let item = [0, groups * piece / pieces, groups * (piece + 1) / pieces].map(|word| word as u32);
        // SAFETY: the lists have an entry for each group and row, and no two groups have the same target.
        unsafe { (kernel.entry)(words.as_ptr(), item.as_ptr(), 0, 0, 0) }
    })
}

/// Whole cache lines, since the accumulators that follow are aligned vectors.
fn table_bytes(tiles: &Tiles<'_, Library>, room: usize) -> usize {
    (room * tiles.row_bytes).next_multiple_of(64)
}

fn accumulator_bytes(step: &TileStep<'_, Library>) -> usize {
    if let TileStep::Kernel { launch, .. } = step { launch.scratch_bytes } else { 0 }
}

/// The room that a step takes in a strand's slot.
fn outer_bytes(step: &TileStep<'_, Library>) -> usize {
    match step {
        TileStep::Gemm { gemm, .. } if gemm.kind == GemmKind::Outer => {
            (gemm.widths[0] * gemm.widths[1] * gemm.dtype.size()).next_multiple_of(64)
        }
        _ => 0,
    }
}

/// About how many vector operations a step takes for a row.
fn cost(step: &TileStep<'_, Library>) -> usize {
    match step {
        TileStep::Kernel { launch, .. } => launch.cost,
        TileStep::Gemm { gemm, .. } => gemm.stack * gemm.widths[0] * gemm.widths[1] / 16,
    }
}
