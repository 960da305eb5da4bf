//! Autodiff and the rewrites.
//!
//! A pass copies the live nodes, in order, through a `Builder` that shares equal nodes and applies the rewrites as
//! each is made. So no pass recurses on the graph. Nothing here knows a device.
//!
//! A rewrite may reassociate sums and matmuls, and says beside it why it keeps digits and range. It takes a difference
//! that the user wrote before any product, multiplies no values of unknown size in a new order, and makes no NaN out of
//! a row that no edge reads, in the values or in their gradients.

mod algebra;
mod autodiff;
mod broadcast;
mod builder;
mod cotangent;
mod derivatives;
mod distribute;
mod factor;
mod heads;
mod hoist;
mod legalize;
mod linear;
mod mask;
mod networks;
mod product;
mod rebuild;
mod reorder;
mod rules;
mod softmax;
mod staying;

pub(crate) use distribute::distribute;
pub(crate) use networks::prepare_networks;
pub(crate) use rebuild::Goal;
pub(crate) use rules::Rewrites;

use crate::base::{DType, Result, profile};
use crate::ir::{Ir, NodeId};

/// Turns a traced graph into one that the scheduler takes: no `grad`, and each result stored in its `dtypes` entry.
pub(crate) fn optimize(
    ir: &Ir,
    results: &[NodeId],
    dtypes: &[DType],
    training: bool,
    rewrites: Rewrites,
) -> Result<Goal> {
    let traced = &Goal { ir: ir.clone(), results: results.to_vec() };
    let run = |name: &str, pass: &dyn Fn() -> Goal| {
        let goal = profile::span(name, pass);
        goal.ir.verify(name).map(|()| goal)
    };
    // Rewriting comes before autodiff, so that the backward graph has the forward graph's savings. Above all, a
    // softmax's total must have left its sum.
    let goal = run("simplify", &|| autodiff::anchor(traced, training, rewrites))?;
    // This needs true counts of uses, which only a simplified graph has.
    let goal = run("reorder", &|| reorder::reorder(&goal, rewrites))?;
    let goal = run("differentiate", &|| autodiff::differentiate(&goal, rewrites))?;
    // With no gradient left to take, anchors go and rewrites can cross them.
    run("legalize", &|| legalize::legalize(&goal, dtypes, rewrites))
}
