//! How a CUDA kernel spreads a row over threads. A group takes each work item, and its size follows the rows' width.
//!
//! From the fastest-moving: a head's threads, which share its columns; threads over neighbours, when rows are very
//! narrow; heads; items.

use crate::codegen::mapping::{Layout, Mapping, Term, in_order, lane_sums};
use crate::codegen::tree::{Base, COLUMN, COLUMNS, Expr, Form, HEAD, Helper, IN_GROUP, Loop, Over, Stmt, VECTOR, Var};
use crate::codegen::tree::{call, equal, less};
use crate::ir::Ir;
use crate::schedule::{Class, Frame, Kernel, Place};
use crate::target::{Loops, Target};

/// Which of a head's threads this is.
pub(super) const THREAD: Var = Var::new("lane", Base::Int);
pub(super) const SLOTS: Var = Var::new("slots", Base::Record("Slot")).in_form(Form::Writes);

pub(in crate::codegen) struct Threads {
    pub frame: Frame,
    pub layout: Layout,
    /// Threads that share a head's columns.
    pub threads: usize,
    /// Threads that share a head's edges.
    pub walkers: usize,
    /// Each aligned group of so many threads takes the same branches.
    pub together: usize,
    /// The bytes of a number.
    size: usize,
    target: Target,
}

impl Threads {
    pub fn new(ir: &Ir, kernel: &Kernel, target: &Target, choices: &Loops) -> Self {
        let (frame, size, is_sweep) = (kernel.frame(), kernel.real.size(), kernel.walks_groups(ir));
        let (lanes, reducers) = reducing(frame.width, size, target);
        let vectors = frame.width / lanes;
        // Warps that shared a head would each ask for its narrow values, and for the sector in which they meet. But
        // several narrow heads are best loaded as one run.
        let would_straddle = is_sweep && !(frame.heads * vectors).is_power_of_two();
        let narrowest = if frame.heads == 1 { target.warp / 2 } else { target.warp + 1 };
        let fits_a_warp = (narrowest..=choices.held * target.warp).contains(&frame.width);
        let threads = if kernel.reduces_across() || would_straddle && fits_a_warp {
            reducers
        } else if is_sweep && frame.heads * vectors > target.warp && vectors.is_multiple_of(4) {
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
        let chunks = vectors.div_ceil(threads);
        let holds_wide = chunks <= choices.held;
        let layout = Layout {
            lanes,
            group: 1,
            chunks,
            vectors: chunks,
            holds_wide,
            holds_loads: true,
            has_idle_lanes: false,
            counts_all_edges: false,
        };
        let alike = match kernel.domain.map() {
            None => target.warp,
            Some(_) => threads * if walkers > 1 { 1 } else { frame.heads },
        };
        let together = (1 << alike.trailing_zeros()).min(target.warp);
        Self { frame, layout, threads, walkers, together, size, target: *target }
    }

    pub fn per_item(&self) -> usize {
        self.frame.heads * self.walkers * self.threads
    }

    /// A field of `State` as one of `Slot`, which lies field by field, so that an item's threads move neighbouring bytes.
    pub(super) fn slot_field(&self, field: Var) -> Var {
        let (chunks, heads) = (self.layout.chunks, self.frame.heads);
        field.in_form(Form::Array(if field.base == Base::Wide { [chunks, heads, self.threads] } else { [heads, 0, 0] }))
    }

    pub fn describe(&self) -> String {
        let walkers = if self.walkers > 1 { format!(", {} over neighbours", self.walkers) } else { String::new() };
        let Layout { chunks, lanes, .. } = self.layout;
        format!("{} threads a row{walkers}, each {chunks} x {lanes} columns", self.per_item())
    }
}

/// The columns in one load of a head of this width, and its threads in a kernel that reduces across it. The width
/// alone decides, so that each kernel sums a head in the same order.
fn reducing(width: usize, size: usize, target: &Target) -> (usize, usize) {
    let fits = |lanes: &usize| lanes * size <= target.vector_bytes && width.is_multiple_of(*lanes);
    let lanes = [4, 2, 1].into_iter().find(fits).unwrap_or(1);
    // Unless a head is narrow, its threads ask for whole sectors.
    let fewest = if width * size >= 2 * target.line_bytes { target.line_bytes / (lanes * size) } else { 1 };
    (lanes, power_of_two(width / lanes, fewest, target.warp))
}

/// The threads for a head, as shuffles need them: the most that leave few lanes idle, but with two vectors each if it
/// is wide.
fn power_of_two(vectors: usize, fewest: usize, warp: usize) -> usize {
    let idle = |threads: usize| vectors.next_multiple_of(threads) as f64 / vectors as f64;
    let options = (fewest.ilog2()..=warp.ilog2())
        .rev()
        .map(|log| 1 << log)
        .filter(|&threads: &usize| vectors < 8 && fewest == 1 || 2 * threads <= vectors)
        .filter(|&threads: &usize| threads == warp || vectors.div_ceil(threads) <= 5);
    let least_idle = options.clone().min_by(|a, b| idle(*a).total_cmp(&idle(*b)));
    options.into_iter().find(|&threads| idle(threads) <= 1.2).or(least_idle).unwrap_or(warp)
}

impl Mapping for Threads {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn for_vectors(&self, body: Vec<Stmt>) -> Stmt {
        let (Layout { lanes, chunks, .. }, width) = (self.layout, self.frame.width);
        let column = (VECTOR * self.threads + THREAD) * lanes;
        let mut each = vec![Stmt::Let(IN_GROUP, 0.into()), Stmt::Let(COLUMN, column), Stmt::Let(COLUMNS, lanes.into())];
        each.extend(if chunks * self.threads * lanes == width {
            body
        } else {
            vec![Stmt::when(less(COLUMN, width), body)]
        });
        Stmt::Loop(Loop::new(Over::Vectors, VECTOR, 0, chunks, each))
    }

    fn widen(&self, value: Var, _: Class) -> Expr {
        call!(Helper::Splat, value)
    }

    /// As `ss_across_sum`: each thread's lanes in order, and then the threads, the furthest apart first.
    fn add_up(&self, terms: &[Term]) -> Expr {
        let (lanes, threads) = reducing(terms.len(), self.size, &self.target);
        let mut sums: Vec<Expr> = lane_sums(terms, lanes * threads).chunks(lanes).map(in_order).collect();
        for step in (0..threads.ilog2()).rev().map(|level| 1 << level) {
            sums = (0..sums.len().min(step)).map(|thread| in_order(sums[thread..].iter().step_by(step))).collect();
        }
        in_order(&sums)
    }

    fn moves_whole(&self, Place { row_size, index, .. }: Place) -> bool {
        let is_aligned = |count: &usize| count.is_multiple_of(self.layout.lanes);
        index.digits.is_none() && [row_size, index.offset, index.per_head].iter().all(is_aligned)
    }

    fn rotates(&self, place: Place) -> Option<Var> {
        let (index, size, sector) = (place.index, place.dtype.size(), self.target.line_bytes);
        let is_ragged = [place.row_size, index.offset, index.per_head].iter().any(|count| count * size % sector != 0);
        let fills_sectors = self.threads.is_power_of_two() && self.threads * self.layout.lanes * size >= sector;
        let is_a_run = index.per_lane == 1 && self.moves_whole(place);
        (is_ragged && fills_sectors && is_a_run && self.layout.chunks > 1 && self.layout.holds_wide).then_some(THREAD)
    }

    fn stores_if(&self, class: Class) -> Vec<Expr> {
        let firsts = [(!class.per_head && self.frame.heads > 1, HEAD), (!class.wide && self.threads > 1, THREAD)];
        firsts.into_iter().filter(|(applies, _)| *applies).map(|(_, var)| equal(var, 0)).collect()
    }

    fn in_slot(&self, slot: Expr, field: Var) -> Expr {
        let whole = SLOTS.at(slot).field(field);
        if field.base == Base::Wide { whole.at(VECTOR).at(HEAD).at(THREAD) } else { whole.at(HEAD) }
    }
}
