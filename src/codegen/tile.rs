//! Prints one stage of a CPU kernel with one head for a vector's worth of edges, or rows, at a time.
//!
//! With one head, a narrow value is one number, and an `exp` of it would use one lane. Here its lanes are the `count`
//! units of a tile. Loads, stores and wide values are printed as usual, in loops over the units, between the narrow
//! steps. The lanes past `count` hold anything, and reach no sum and no store.

use super::block::{Defined, Sink};
use super::reduction::fold_of;
use super::{Printer, emit};
use crate::ir::Unary;
use crate::schedule::{Instr, InstrId, Row};
use std::collections::BTreeSet;

impl Printer<'_> {
    /// Whether the sinks need a dear function of a narrow value that is not yet defined.
    pub(super) fn gains_from_tiles(&self, sinks: &[Sink], defined: &Defined) -> bool {
        let is_dear = |id: InstrId| match self.kernel[id].instr {
            Instr::Unary(Unary::Neg | Unary::Abs | Unary::Sign | Unary::Relu | Unary::Sqrt, _) => false,
            instr => matches!(instr, Instr::Unary(..)) && !self.kernel[id].class.wide,
        };
        self.kernel.frame().heads == 1 && self.undefined(sinks, defined).into_iter().any(is_dear)
    }

    /// Opens a loop over the tiles of `begin..end`, each of `count` units from `tile`.
    pub(super) fn open_tiles(&mut self, begin: &str, end: &str) {
        emit!(self, "for (u64 tile = {begin}; tile < {end}; tile += SS_LANES) {{");
        emit!(self, "const int count = {end} - tile < SS_LANES ? {end} - tile : SS_LANES;");
    }

    /// Prints what the sinks need for one tile. `enter` says which unit `t` is, and learns if its loop is the first.
    pub(super) fn tiled_block(&mut self, sinks: &[Sink], defined: &Defined, enter: &dyn Fn(&mut Self, bool)) {
        let (kernel, needed, mut defined) = (self.kernel, self.undefined(sinks, defined), defined.clone());
        let narrow: Vec<InstrId> = needed.iter().copied().filter(|&id| !kernel[id].class.wide).collect();
        let levels = self.levels(&needed, |id| self.is_collected(id));
        let is_lanewise = |sink: &Sink| matches!(sink, Sink::Accumulate(_)) && !self.is_wide(*sink);
        let (lanewise, by_unit): (Vec<Sink>, Vec<Sink>) = sinks.iter().partition(|sink| is_lanewise(sink));
        let mut shared = self.rows_of(&[], &needed);
        shared.retain(|row| kernel.rows[row.index()] == Row::Shared);
        self.define_rows(shared, &mut defined);

        let in_lanes: Vec<InstrId> = narrow.iter().copied().filter(|id| levels[id.index()] > 0).collect();
        let mut is_first = true;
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
                let is_first = std::mem::take(&mut is_first);
                self.unit_loop(&due, &collected, &in_lanes, defined.clone(), &|printer| enter(printer, is_first));
            }
        }
        for sink in lanewise {
            let Sink::Accumulate(sum) = sink else { continue };
            if !self.is_running(sum) {
                let accumulator = kernel.accumulators[sum];
                let next = self.fold_in(fold_of(accumulator.reduction), &format!("a{sum}"), accumulator.value, false);
                emit!(self, "a{sum} = ss_before(count, {next}, a{sum});");
            }
        }
    }

    /// After the last tile of a loop, joins the lanes of each narrow accumulator.
    pub(super) fn join_lanes(&mut self) {
        for sum in self.live_accumulators() {
            if !self.is_wide_accumulator(sum) && !self.is_running(sum) {
                emit!(self, "a{sum} = ss_across_{}(&a{sum});", fold_of(self.kernel.accumulators[sum].reduction).name());
            }
        }
    }

    /// Whether a narrow value gets its lanes one by one, from a loop over the units.
    fn is_collected(&self, id: InstrId) -> bool {
        let (kernel, instr) = (self.kernel, self.kernel[id].instr);
        let has_own_row = instr.row().is_some_and(|row| kernel.rows[row.index()] != Row::Shared);
        !kernel[id].class.wide && (has_own_row || matches!(instr, Instr::Across(..) | Instr::Result(_)))
    }

    fn define_in_lanes(&mut self, id: InstrId) {
        match self.kernel[id].instr {
            Instr::Across(fold, _) => emit!(self, "const nar v{0} = ss_each_{1}(units{0});", id.0, fold.name()),
            _ if self.is_collected(id) => emit!(self, "const nar v{0} = lanes{0};", id.0),
            // The wide sums have one shift for all lanes.
            Instr::Running(shift, score) => {
                emit!(self, "const nar scores{} = ss_before(count, v{}, a{shift});", id.0, score.0);
                emit!(self, "const nar best{0} = ss_across_max(&scores{0});", id.0);
                let raised = self.raise_shift(shift, &format!("best{}", id.0));
                emit!(self, "const nar v{} = {raised};", id.0);
            }
            _ => self.define(id),
        }
    }

    /// One pass over the tile's units, in which the `in_lanes` values that it reads stand for the unit's own lane.
    fn unit_loop(
        &mut self,
        sinks: &[Sink],
        collected: &[InstrId],
        in_lanes: &[InstrId],
        mut defined: Defined,
        enter: &dyn Fn(&mut Self),
    ) {
        let kernel = self.kernel;
        let (sums, leaves): (Vec<InstrId>, Vec<InstrId>) =
            collected.iter().partition(|&&id| matches!(kernel[id].instr, Instr::Across(..)));
        let sinks: Vec<Sink> = sinks.iter().copied().chain(sums.iter().map(|&id| Sink::Parts(id))).collect();
        let mut used: BTreeSet<InstrId> = self.needed(&sinks, |id| defined.values.contains(&id));
        let read: Vec<u32> = in_lanes.iter().filter(|id| used.contains(id)).map(|id| id.0).collect();
        used.retain(|id| !defined.values.contains(id));
        used.extend(&leaves);

        leaves.iter().for_each(|id| emit!(self, "nar lanes{} = ss_splat(0);", id.0));
        sums.iter()
            .for_each(|id| emit!(self, "vec units{0}[SS_LANES]; SS_EACH_LANE(j) units{0}[j] = ss_splat(0);", id.0));
        self.line("for (int t = 0; t < count; t++) {");
        enter(self);
        read.iter().for_each(|id| emit!(self, "const real lane{id} = v{id}[t]; const nar v{id} = ss_splat(lane{id});"));
        self.define_rows(self.rows_of(&sinks, &used), &mut defined);
        for id in leaves {
            self.define(id);
            emit!(self, "lanes{0} = ss_at(t, v{0}, lanes{0});", id.0);
        }
        let (wide, narrow): (Vec<Sink>, Vec<Sink>) = sinks.into_iter().partition(|&sink| self.is_wide(sink));
        self.wide_loop(&wide, &[], &mut defined, None);
        narrow.into_iter().for_each(|sink| self.sink(sink, None));
        sums.iter().for_each(|id| emit!(self, "units{0}[t] = parts{0}[0];", id.0));
        self.line("}");
    }
}
