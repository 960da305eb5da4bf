//! Autodiff and the rewrites.
//!
//! A pass copies the live nodes, in order, through a [`Builder`] that shares equal nodes and applies the rewrites as
//! each is made. So no pass recurses on the graph. Nothing here knows a device.
//!
//! A rewrite may reassociate sums and matmuls, and says beside it why it keeps digits and range. It takes a difference
//! that the user wrote before any product, multiplies no values of unknown size in a new order, and makes no NaN out of
//! a row that no edge reads, in the values or in their gradients.

mod algebra;
mod autodiff;
mod broadcast;
mod builder;
mod derivatives;
mod factor;
mod hoist;
mod legalize;
mod linear;
mod mask;
mod product;
mod rebuild;
mod reorder;
mod softmax;
mod spread;

pub(crate) use spread::spread;

use crate::base::{DType, Result, profile};
use crate::ir::{Ir, NodeId, Op};
use builder::Builder;
use rebuild::rebuild;

/// An operator graph with the nodes that are wanted of it.
#[derive(Clone)]
pub(crate) struct Goal {
    pub ir: Ir,
    pub results: Vec<NodeId>,
}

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

/// A rewrite that can be turned off without changing any answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rewrite {
    Algebra,
    Broadcast,
    Hoist,
    Factor,
    Linear,
    Reorder,
}

type Rule = fn(&mut Builder, Op, &[NodeId], crate::ir::Type) -> Option<NodeId>;

/// The rules, in the order in which they are tried on each new node.
const RULES: [(Rewrite, Rule); 5] = [
    (Rewrite::Algebra, algebra::simplify),
    (Rewrite::Broadcast, broadcast::sink),
    (Rewrite::Hoist, hoist::hoist),
    // A matmul leaves a weighted sum before the softmax's total does, so that it does not come between the two.
    (Rewrite::Linear, linear::commute),
    (Rewrite::Factor, factor::factor),
];

/// A set of rewrites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rewrites(pub u32);

impl Rewrites {
    pub const ALL: Self = Self(u32::MAX);
    pub const NONE: Self = Self(0);

    fn has(self, rewrite: Rewrite) -> bool {
        self.0 & (1 << rewrite as u32) != 0
    }
}
