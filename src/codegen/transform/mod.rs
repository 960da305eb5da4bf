//! Transforms of the loop IR. None changes a result's bits, and none knows a target but by its numbers.

mod batch;
mod fold;
mod hoist;
mod prefetch;
mod prune;
mod unroll;

use super::mapping::Layout;
use super::tree::Stmt;
use crate::schedule::Kernel;
use crate::target::{Choices, Target};

pub(super) fn apply(body: &mut Vec<Stmt>, kernel: &Kernel, layout: Layout, target: &Target, choices: &Choices) {
    // First, so that the rows that are left in a loop over edges are those that change with the edge.
    hoist::hoist(body);
    // Before any loop is split, while its size still shows.
    unroll::unroll(body, &choices.loops);
    // A thread that runs alone hides a load's wait by asking early. One of a warp has its loads in flight together.
    if target.warp == 1 {
        prefetch::prefetch(body, kernel.frame().width, layout, target, &choices.loops);
    } else {
        batch::batch(body, kernel.real, layout, &choices.loops);
    }
    tidy(body);
}

/// Changes only how a kernel reads.
pub(super) fn tidy(body: &mut Vec<Stmt>) {
    fold::fold(body, &[]);
    prune::prune(body);
}

#[cfg(test)]
mod tests;
