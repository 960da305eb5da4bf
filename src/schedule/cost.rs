//! What a kernel costs, for choosing among frames and for deciding what to fuse.

use super::index::{Class, Frame, Index};
use super::kernel::{Domain, Kernel, Stage};
use crate::ir::Ir;
use crate::target::Fusion;

/// The edges that a vertex is taken to have.
const EDGES_PER_VERTEX: usize = 8;
/// The operations that find one element, where no formula gives its index.
const IRREGULAR_ACCESS: usize = 4;

/// About how many vector operations a row takes.
pub(super) fn cost(ir: &Ir, kernel: &Kernel, choices: &Fusion) -> usize {
    let work =
        |class, stage, index| operations(kernel.frame(), choices.cost_lanes, class, index) * runs(ir, kernel, stage);
    let computed = kernel.instrs.iter().map(|each| work(each.class, each.stage, each.instr.index()));
    let places = kernel.stores.iter().map(|(place, _)| place);
    let stored =
        places.map(|place| work(kernel.indexing.class(place.index), kernel.row_stage(place.row), Some(place.index)));
    let cost: usize = computed.chain(stored).sum();
    // Threads share a lone row by its heads.
    if kernel.frame().width > choices.held_width { cost + cost / 2 } else { cost }
}

/// One operation for each vector of a value, and more for each element if `index` does not read them side by side.
fn operations(Frame { heads, width }: Frame, lanes: usize, class: Class, index: Option<Index>) -> usize {
    let (vectors, elements) = if class.wide {
        (heads * width.div_ceil(lanes), heads * width)
    } else {
        let heads_per_vector = (1..=lanes).rev().find(|group| heads % group == 0).unwrap_or(1);
        (heads / heads_per_vector, heads)
    };
    let per_element = match index {
        None => 0,
        Some(Index { digits: Some(_), .. }) => IRREGULAR_ACCESS,
        Some(Index { per_lane, per_head, .. }) => usize::from(if class.wide { per_lane > 1 } else { per_head > 1 }),
    };
    vectors + elements * per_element
}

/// How often a stage runs, for each vertex.
fn runs(ir: &Ir, kernel: &Kernel, stage: Stage) -> usize {
    let set = match kernel.domain {
        Domain::Sweep(map) if stage == Stage::Loop => ir.sets().map(map).from,
        domain => domain.set(ir),
    };
    if ir.sets().is_edges(set) { EDGES_PER_VERTEX } else { 1 }
}
