//! Builds one stage of a kernel for a vector's worth of edges, or rows, at a time.
//!
//! With one head, a narrow value is one number, and an `exp` of it would use one lane. Here its lanes are the units of
//! a tile. Loads, stores and wide values are built as usual, in loops over the units, between the narrow steps. The
//! lanes past the last unit hold anything, and reach no sum and no store.

use super::builder::Builder;
use super::needs::{Defined, Sink};
use crate::codegen::tree::{Base, Callee, Expr, Helper, LANE, Loop, Over, Stmt, Var, call, choose, less};
use crate::ir::{Fold, Unary};
use crate::schedule::{Instr, InstrId, Row};
use std::collections::BTreeSet;

/// A tile has `COUNT` units from `TILE`, of which a loop is at the `UNIT`th.
const TILE: Var = Var::new("tile", Base::Position);
const COUNT: Var = Var::new("count", Base::Int);
pub(in crate::codegen) const UNIT: Var = Var::new("t", Base::Int);

impl Builder<'_> {
    /// Whether the sinks need a costly function of a narrow value that is not yet defined, and there are lanes for it.
    pub fn gains_from_tiles(&self, sinks: &[Sink], defined: &Defined) -> bool {
        let is_costly = |id: InstrId| match self.kernel[id].instr {
            Instr::Unary(Unary::Neg | Unary::Abs | Unary::Sign | Unary::Relu | Unary::Sqrt, _) => false,
            instr => matches!(instr, Instr::Unary(..)) && !self.kernel[id].class.wide,
        };
        self.layout.has_idle_lanes && self.undefined(sinks, defined).into_iter().any(is_costly)
    }

    pub fn for_tiles(&mut self, over: Over, range: [Expr; 2], build: impl FnOnce(&mut Self)) {
        let (lanes, left) = (self.layout.lanes, range[1].clone() - TILE);
        self.repeat(over, TILE, range, lanes, |this| {
            this.bind(COUNT, choose(less(left.clone(), lanes), left, lanes));
            build(this);
        });
    }

    /// A loop over a tile's units, in which `unit` is the row or the edge.
    pub fn for_units(&mut self, unit: Var, build: impl FnOnce(&mut Self)) {
        self.repeat(Over::Other, UNIT, [0.into(), COUNT.into()], 1, |this| {
            this.bind(unit, TILE + UNIT);
            build(this);
        });
    }

    /// Computes what the sinks need for one tile of `unit`s.
    pub fn tiled_block(&mut self, unit: Var, sinks: &[Sink], defined: &Defined) {
        let (kernel, needed, mut defined) = (self.kernel, self.undefined(sinks, defined), defined.clone());
        let narrow: Vec<InstrId> = needed.iter().copied().filter(|&id| !kernel[id].class.wide).collect();
        let levels = self.levels(&needed, |id| self.is_collected(id));
        let is_lanewise = |sink: &Sink| matches!(sink, Sink::Accumulate(_)) && !self.is_wide(*sink);
        let (lanewise, by_unit): (Vec<Sink>, Vec<Sink>) = sinks.iter().partition(|sink| is_lanewise(sink));
        let mut shared = self.rows_of(&[], &needed);
        shared.retain(|row| kernel.rows[row.index()] == Row::Shared);
        self.define_rows(shared, &mut defined);

        let in_lanes: Vec<InstrId> = narrow.iter().copied().filter(|id| levels[id.index()] > 0).collect();
        for level in 0..=levels.iter().copied().max().unwrap_or(0) {
            for &id in narrow.iter().filter(|id| levels[id.index()] == level) {
                self.define_in_lanes(id);
                defined.values.insert(id);
            }
            let is_due = |sink: &Sink| self.level_of(*sink, &levels) == level;
            let due: Vec<Sink> = by_unit.iter().copied().filter(is_due).collect();
            let is_next = |id: &InstrId| levels[id.index()] == level + 1 && self.is_collected(*id);
            let collected: Vec<InstrId> = narrow.iter().copied().filter(is_next).collect();
            if !due.is_empty() || !collected.is_empty() {
                self.unit_loop(unit, &due, &collected, &in_lanes, defined.clone());
            }
        }
        for sink in lanewise {
            if let Sink::Accumulate(sum) = sink
                && !self.is_running(sum)
            {
                let all = self.accumulator(sum);
                self.push(Stmt::Assign(all.into(), call!(Helper::Before, COUNT, self.accumulated(sum), all)));
            }
        }
    }

    /// After the last tile of a loop, joins the lanes of each narrow accumulator.
    pub(super) fn join_lanes(&mut self) {
        for sum in self.accumulators() {
            if !self.is_wide_accumulator(sum) && !self.is_running(sum) {
                let all = self.accumulator(sum);
                let joined =
                    self.across_lanes(self.fold_of(sum), Var::new("joined", Base::Wide).numbered(sum), all.into());
                self.push(Stmt::Assign(all.into(), joined));
            }
        }
    }

    fn across_lanes(&mut self, fold: Fold, temporary: Var, lanes: Expr) -> Expr {
        call!(Callee::Across(fold), self.bind(temporary.array(1), Expr::List(vec![lanes])))
    }

    /// Whether a narrow value gets its lanes one by one, from a loop over the units.
    fn is_collected(&self, id: InstrId) -> bool {
        let (kernel, instr) = (self.kernel, self.kernel[id].instr);
        let has_own_row = instr.row().is_some_and(|row| kernel.rows[row.index()] != Row::Shared);
        !kernel[id].class.wide && (has_own_row || matches!(instr, Instr::Across(..) | Instr::Result(_)))
    }

    /// Where a loop over the units leaves a value: a lane for each, or for a reduction a partial vector for each.
    fn collected(&self, id: InstrId) -> Var {
        match self.kernel[id].instr {
            Instr::Across(..) => Var::new("units", Base::Wide).numbered(id.index()).array(self.layout.lanes),
            _ => Var::new("lanes", Base::Narrow).numbered(id.index()),
        }
    }

    fn define_in_lanes(&mut self, id: InstrId) {
        let value = match self.kernel[id].instr {
            Instr::Across(fold, _) => call!(Callee::Each(fold), self.collected(id)),
            _ if self.is_collected(id) => self.collected(id).into(),
            // The wide sums have one shift for all lanes.
            Instr::Running(shift, score) => {
                let scores = call!(Helper::Before, COUNT, self.value(score), self.accumulator(shift));
                let best = self.across_lanes(Fold::Max, Var::new("scores", Base::Wide).numbered(id.index()), scores);
                let best = self.bind(Var::new("best", Base::Narrow).numbered(id.index()), best);
                self.raise_shift(shift, best)
            }
            _ => return self.define(id),
        };
        self.bind(self.value(id), value);
    }

    /// One pass over the tile's units, in which the `in_lanes` values that it reads stand for the unit's own lane.
    fn unit_loop(
        &mut self,
        unit: Var,
        sinks: &[Sink],
        collected: &[InstrId],
        in_lanes: &[InstrId],
        mut defined: Defined,
    ) {
        let (sums, leaves): (Vec<InstrId>, Vec<InstrId>) =
            collected.iter().partition(|&&id| matches!(self.kernel[id].instr, Instr::Across(..)));
        let sinks: Vec<Sink> = sinks.iter().copied().chain(sums.iter().map(|&id| Sink::Parts(id))).collect();
        let mut used: BTreeSet<InstrId> = self.needed(&sinks, |id| defined.values.contains(&id));
        let read: Vec<InstrId> = in_lanes.iter().copied().filter(|id| used.contains(id)).collect();
        used.retain(|id| !defined.values.contains(id));
        used.extend(&leaves);

        let zeros = || call!(Helper::Splat, 0);
        leaves.iter().for_each(|&id| self.push(Stmt::Declare(self.collected(id), Some(zeros()))));
        for &id in &sums {
            self.push(Stmt::Declare(self.collected(id), None));
            self.push(Loop::unrolled(
                LANE,
                self.layout.lanes,
                vec![Stmt::Assign(self.collected(id).at(LANE), zeros())],
            ));
        }
        self.for_units(unit, |this| {
            for id in read {
                let lane = this.bind(Var::new("lane", Base::Real).numbered(id.index()), this.value(id).at(UNIT));
                this.bind(this.value(id), call!(Helper::Splat, lane));
            }
            this.define_rows(this.rows_of(&sinks, &used), &mut defined);
            for id in leaves {
                this.define(id);
                let lanes = this.collected(id);
                this.push(Stmt::Assign(lanes.into(), call!(Helper::At, UNIT, this.value(id), lanes)));
            }
            let (wide, narrow): (Vec<Sink>, Vec<Sink>) = sinks.into_iter().partition(|&sink| this.is_wide(sink));
            this.wide_loop(&wide, &[], &mut defined, None);
            narrow.into_iter().for_each(|sink| this.sink(sink, None));
            sums.iter().for_each(|&id| this.push(Stmt::Assign(this.collected(id).at(UNIT), this.parts(id).at(0))));
        });
    }
}
