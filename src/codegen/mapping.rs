//! What a target supplies: how a kernel's frame is spread over its threads and vector lanes.

use super::tree::{Callee, Expr, Helper, Stmt, Var, call};
use crate::ir::Binary;
use crate::schedule::{Class, Place};

/// One thread's share of a row.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The columns in a vector.
    pub lanes: usize,
    /// The heads that it has in hand, as the lanes of a narrow value.
    pub group: usize,
    /// The vectors that it has of one head, and of all its heads.
    pub chunks: usize,
    pub vectors: usize,
    /// Whether a wide value is small enough to be kept in a local array.
    pub holds_wide: bool,
    /// Whether a loaded value is worth keeping too, rather than loading again.
    pub holds_loads: bool,
    /// Whether a narrow value has lanes to spare for other edges or rows.
    pub has_idle_lanes: bool,
    /// Whether `EDGE` is an edge's place among all the sorted ones, and not only in its own list.
    pub counts_all_edges: bool,
}

pub(super) trait Mapping {
    fn layout(&self) -> Layout;

    /// Runs `body` for each of the thread's vectors, with `VECTOR` and its companions defined.
    fn for_vectors(&self, body: Vec<Stmt>) -> Stmt;

    /// A narrow value as an operand of a wide one.
    fn widen(&self, value: Var, class: Class) -> Expr;

    /// The sum of these terms, in the order in which this target reduces across a head of as many columns.
    fn add_up(&self, terms: &[Term]) -> Expr;

    /// Whether consecutive elements at this place can move as one vector.
    fn moves_whole(&self, place: Place) -> bool;

    /// If all of a thread's vectors at this place should move in one call: which of its head's threads it is.
    fn rotates(&self, place: Place) -> Option<Var>;

    /// The conditions under which a thread is the one to store a value of this class.
    fn stores_if(&self, class: Class) -> Vec<Expr>;

    /// This thread's share of a field of a slot, which holds the accumulators of a part of a long list.
    fn in_slot(&self, slot: Expr, field: Var) -> Expr;
}

/// A value, or a product that is added without being rounded.
#[derive(Clone)]
pub(super) enum Term {
    Value(Expr),
    Product(Expr, Expr),
}

impl Term {
    pub fn joined_to(self, so_far: Expr, join: Binary) -> Expr {
        match self {
            Self::Value(value) => call!(Callee::Binary(join), so_far, value),
            Self::Product(a, b) => call!(Helper::Fma, a, b, so_far),
        }
    }
}

/// What each of `lanes` lanes holds once it has added up every `lanes`th term. Lanes that have none are left out.
pub(super) fn lane_sums(terms: &[Term], lanes: usize) -> Vec<Expr> {
    let lane = |lane: usize| {
        let first = match terms[lane].clone() {
            Term::Value(value) => value,
            Term::Product(a, b) => call!(Callee::Binary(Binary::Mul), a, b),
        };
        terms[lane..].iter().step_by(lanes).skip(1).fold(first, |sum, term| term.clone().joined_to(sum, Binary::Add))
    };
    (0..lanes.min(terms.len())).map(lane).collect()
}

/// The sum of some values, from left to right.
pub(super) fn in_order<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Expr {
    let add = |sum: Expr, next: Expr| call!(Callee::Binary(Binary::Add), sum, next);
    values.into_iter().cloned().reduce(add).expect("a sum has a term")
}
