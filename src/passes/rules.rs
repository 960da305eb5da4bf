//! The rewrites, their order, and sets of them.

use super::builder::Rule;
use super::{algebra, broadcast, factor, heads, hoist, linear};

/// A rewrite that can be turned off without changing any answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rewrite {
    Algebra,
    Broadcast,
    Hoist,
    Factor,
    Linear,
    Reorder,
}

/// The rules, in the order in which they are tried on each new node.
const RULES: [(Rewrite, Rule); 6] = [
    (Rewrite::Algebra, algebra::simplify),
    (Rewrite::Broadcast, broadcast::sink),
    (Rewrite::Hoist, hoist::hoist),
    // A matmul leaves a weighted sum before the softmax's total does, so that it does not come between the two.
    (Rewrite::Linear, linear::commute),
    (Rewrite::Linear, heads::commute),
    (Rewrite::Factor, factor::factor),
];

/// A set of rewrites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rewrites(pub u32);

impl Rewrites {
    pub const ALL: Self = Self(u32::MAX);
    pub const NONE: Self = Self(0);

    /// Those that a builder tries on each node.
    pub(super) fn rules(self) -> Vec<Rule> {
        RULES.into_iter().filter(|&(rewrite, _)| self.has(rewrite)).map(|(_, rule)| rule).collect()
    }

    pub(super) fn has(self, rewrite: Rewrite) -> bool {
        self.0 & (1 << rewrite as u32) != 0
    }
}
