//! How a CUDA kernel spreads a row over threads. A group takes each work item, and its size follows the rows' width.
//!
//! From the fastest-moving: a head's threads, which share its columns; threads over neighbours, when rows are very
//! narrow; heads; items.

use super::Layout;
use super::reduction::{in_order, lane_sums};
use crate::ir::Ir;
use crate::schedule::{Class, Frame, Kernel, Place};

const WARP: usize = 32;
/// The bytes in which a GPU fetches memory.
const SECTOR: usize = 32;
/// The most vectors of a row that one thread keeps in registers.
const MAX_HELD: usize = 8;

pub(crate) struct CudaLayout {
    pub(super) frame: Frame,
    /// Columns in one load.
    pub(super) lanes: usize,
    /// Threads that share a head's columns.
    pub(super) threads: usize,
    /// Threads that share a head's edges.
    pub(super) walkers: usize,
    /// The bytes of a number.
    size: usize,
}

impl CudaLayout {
    pub const BLOCK: usize = 128;

    pub fn new(ir: &Ir, kernel: &Kernel) -> Self {
        let (frame, size, is_sweep) = (kernel.frame(), kernel.real.size(), kernel.walks_groups(ir));
        let (lanes, reducers) = reducing(frame.width, size);
        let vectors = frame.width / lanes;
        // Warps that shared a head would each ask for its narrow values, and for the sector in which they meet. But
        // several narrow heads are best loaded as one run.
        let would_straddle = is_sweep && !(frame.heads * vectors).is_power_of_two();
        let narrowest = if frame.heads == 1 { 16 } else { WARP + 1 };
        let threads =
            if kernel.reduces_across() || would_straddle && (narrowest..=MAX_HELD * WARP).contains(&frame.width) {
                reducers
            } else if is_sweep && frame.heads * vectors > WARP && vectors.is_multiple_of(4) {
                // Each warp of an item repeats its row numbers and its narrow arithmetic, so a wide item takes half.
                vectors / 2
            } else {
                vectors
            };
        // With so little in a row, one thread for all of an item's edges would leave the card idle.
        let walkers = match kernel.domain.map() {
            Some(_) if is_sweep && frame.heads * vectors <= 2 => 4 / (frame.heads * threads),
            Some(_) if !is_sweep && frame.heads * threads <= 2 => 16 / threads,
            _ => 1,
        };
        Self { frame, lanes, threads, walkers, size }
    }

    pub(super) fn threads_per_item(&self) -> usize {
        self.frame.heads * self.walkers * self.threads
    }

    pub fn describe(&self) -> String {
        let walkers = if self.walkers > 1 { format!(", {} over neighbours", self.walkers) } else { String::new() };
        format!("{} threads a row{walkers}, each {} x {} columns", self.threads_per_item(), self.chunks(), self.lanes)
    }
}

/// The columns in one load of a head of this width, and its threads in a kernel that reduces across it.
fn reducing(width: usize, size: usize) -> (usize, usize) {
    let lanes = [4, 2, 1].into_iter().find(|lanes| lanes * size <= 16 && width.is_multiple_of(*lanes)).unwrap_or(1);
    // Unless a head is narrow, its threads ask for whole sectors.
    (lanes, power_of_two(width / lanes, if width * size >= 2 * SECTOR { SECTOR / (lanes * size) } else { 1 }))
}

/// The threads for a head, as shuffles need them: the most that leave few lanes idle, but with two vectors each if it
/// is wide. The width alone decides, so that each kernel sums a head in the same order.
fn power_of_two(vectors: usize, fewest: usize) -> usize {
    let idle = |threads: usize| vectors.next_multiple_of(threads) as f64 / vectors as f64;
    let options = (fewest.ilog2()..=WARP.ilog2())
        .rev()
        .map(|log| 1 << log)
        .filter(|&threads: &usize| vectors < 8 && fewest == 1 || 2 * threads <= vectors)
        .filter(|&threads: &usize| threads == WARP || vectors.div_ceil(threads) <= 5);
    let least_idle = options.clone().min_by(|a, b| idle(*a).total_cmp(&idle(*b)));
    options.into_iter().find(|&threads| idle(threads) <= 1.2).or(least_idle).unwrap_or(WARP)
}

impl Layout for CudaLayout {
    fn group(&self) -> usize {
        1
    }

    fn chunks(&self) -> usize {
        self.frame.width.div_ceil(self.lanes * self.threads)
    }

    fn holds_wide(&self) -> bool {
        self.chunks() <= MAX_HELD
    }

    fn holds_loads(&self) -> bool {
        true
    }

    fn open_wide(&self, _: bool) -> [String; 2] {
        let (Self { lanes, threads, .. }, chunks, width) = (self, self.chunks(), self.frame.width);
        [
            format!(
                "#pragma unroll{}\nfor (int k = 0; k < {chunks}; k++) {{\n\
                 const int g = 0, d = (k * {threads} + lane) * {lanes}, n = {lanes};",
                if self.holds_wide() { "" } else { " 1" }
            ),
            if chunks * threads * lanes == width { "{".into() } else { format!("if (d < {width}) {{") },
        ]
    }

    /// As `ss_across_sum`: each thread's lanes in order, and then the threads, the furthest apart first.
    fn add_up(&self, terms: &[Vec<String>]) -> String {
        let (lanes, threads) = reducing(terms.len(), self.size);
        let mut sums: Vec<String> = lane_sums(terms, lanes * threads).chunks(lanes).map(in_order).collect();
        for step in (0..threads.ilog2()).rev().map(|level| 1 << level) {
            sums = (0..sums.len().min(step)).map(|thread| in_order(sums[thread..].iter().step_by(step))).collect();
        }
        sums.concat()
    }

    fn widen(&self, name: &str, _: Class) -> String {
        format!("ss_splat({name})")
    }

    fn moves_whole(&self, Place { row_size, index, .. }: Place) -> bool {
        index.digits.is_none() && [row_size, index.offset, index.per_head].iter().all(|count| count % self.lanes == 0)
    }

    fn rotates(&self, place: Place) -> bool {
        let (index, size) = (place.index, place.dtype.size());
        let is_ragged = [place.row_size, index.offset, index.per_head].iter().any(|count| count * size % SECTOR != 0);
        let fills_sectors = self.threads.is_power_of_two() && self.threads * self.lanes * size >= SECTOR;
        let is_a_run = index.per_lane == 1 && self.moves_whole(place);
        is_ragged && fills_sectors && is_a_run && self.chunks() > 1 && self.holds_wide()
    }

    fn stores_if(&self, class: Class) -> Vec<&'static str> {
        let conditions =
            [(!class.per_head && self.frame.heads > 1, "h == 0"), (!class.wide && self.threads > 1, "lane == 0")];
        conditions.into_iter().filter_map(|(applies, condition)| applies.then_some(condition)).collect()
    }
}
