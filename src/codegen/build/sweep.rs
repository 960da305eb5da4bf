//! The sweep, for both targets: work on a target, a loop over its edges, and work on the target again.
//!
//! A long list is cut into parts. Each leaves its accumulators in a slot, and later items merge those in order.

use super::builder::Builder;
use super::needs::Defined;
use crate::codegen::tree::{Base, EDGE, Expr, NONE, Over, Stmt, Var, both, choose, equal, less, unequal};
use crate::schedule::{Class, Stage};

/// Whether an item merges slots, rather than walking edges.
pub(in crate::codegen) const MERGING: Var = Var::new("merging", Base::U64);
/// Where an item leaves its state. Of a target's items, only the last has none, and finishes it.
pub(in crate::codegen) const SLOT: Var = Var::new("slot", Base::Position);

/// The edges, or slots, that one thread takes.
pub(in crate::codegen) struct Walk {
    pub range: [Expr; 2],
    pub step: usize,
    /// If a thread's edges may be many: how many it adds up before it merges them into the state.
    pub stretch: Option<usize>,
    /// If several threads share the list, whether this is the first of them.
    pub is_first: Option<Expr>,
}

impl Builder<'_> {
    /// Fills the state from a target's edges, or from the slots of its parts.
    pub fn reduce(&mut self, walk: &Walk) {
        let mut defined = Defined::default();
        let stores = walk.is_first.clone().into_iter().chain([equal(SLOT, NONE)]).reduce(both);
        self.block(&self.sinks_before_loop(), &mut defined, stores.as_ref());
        let then = self.nested(|this| this.merge_slots(walk));
        let otherwise = self.nested(|this| this.walk_edges(walk, defined));
        self.push(Stmt::If { condition: MERGING.into(), is_rare: true, then, otherwise });
    }

    /// Leaves `state` in the item's slot, or with no slot does the work `after` the loop.
    pub fn finish(&mut self, state: &Expr, after: impl FnOnce(&mut Self)) {
        let then = self.nested(|this| {
            this.for_accumulators(this.accumulators(), |this, sum| {
                let field = this.accumulator(sum);
                let save = Stmt::Assign(this.mapping.in_slot(SLOT.into(), field), this.field(Some(state), sum));
                let class = Class { per_head: true, wide: field.base == Base::Wide };
                let condition = this.mapping.stores_if(class).into_iter().reduce(both);
                condition.map_or(save.clone(), |condition| Stmt::when(condition, vec![save]))
            })
        });
        let otherwise = self.nested(after);
        self.push(Stmt::If { condition: unequal(SLOT, NONE), is_rare: true, then, otherwise });
    }

    fn merge_slots(&mut self, walk: &Walk) {
        let part = Var::new("part", Base::Position);
        self.start(Some(&self.state.clone()));
        self.repeat(Over::Other, part, walk.range.clone(), walk.step, |this| {
            this.merge(|this, sum| this.mapping.in_slot(part.into(), this.accumulator(sum)))
        });
    }

    fn walk_edges(&mut self, walk: &Walk, defined: Defined) {
        let Some(length) = walk.stretch else {
            self.add_up(walk.range.clone(), walk.step, defined);
            return self.keep_sums();
        };
        let ([begin, end], from) = (walk.range.clone(), Var::new("from", Base::Position));
        // An empty list has one stretch too, which leaves the state as it starts.
        let past = choose(less(begin.clone(), end.clone()), end.clone(), begin.clone() + 1);
        self.repeat(Over::Other, from, [begin.clone(), past], length, |this| {
            let until = choose(less(end.clone() - from, length), end, from + length);
            let until = this.bind(Var::new("until", Base::Position), until);
            this.add_up([from.into(), until.into()], walk.step, defined);
            let then = this.nested(|this| this.merge(|this, sum| this.field(None, sum)));
            let otherwise = this.nested(Self::keep_sums);
            this.push(Stmt::If { condition: unequal(from, begin), is_rare: true, then, otherwise });
        });
    }

    /// Reduces some edges into the loop's own accumulators.
    fn add_up(&mut self, edges: [Expr; 2], step: usize, mut defined: Defined) {
        let sinks = self.sinks(Stage::Loop);
        self.local_sums().into_iter().for_each(|sum| self.push(Stmt::Declare(self.accumulator(sum), None)));
        self.start(None);
        if self.gains_from_tiles(&sinks, &defined) {
            self.for_tiles(Over::Edges, edges, |this| this.tiled_block(EDGE, &sinks, &defined));
            self.join_lanes();
        } else {
            self.repeat(Over::Edges, EDGE, edges, step, |this| this.block(&sinks, &mut defined, None));
        }
    }

    fn keep_sums(&mut self) {
        self.for_accumulators(self.local_sums().into_iter(), |this, sum| {
            Stmt::Assign(this.field(Some(&this.state), sum), this.field(None, sum))
        });
    }

    fn local_sums(&self) -> Vec<usize> {
        self.accumulators().filter(|&sum| !(self.accumulates_in_state && self.is_wide_accumulator(sum))).collect()
    }
}
