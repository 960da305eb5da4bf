//! Orders one stage of a kernel: narrow values as straight-line code, wide ones in loops over the row's vectors.
//!
//! A reduction across the width ends a loop. What a later loop needs of an earlier one is held in an array if the row
//! is small, and computed again if not.

use super::{Printer, emit};
use crate::ir::Fold;
use crate::schedule::{Instr, InstrId, RowId, Stage};
use std::collections::BTreeSet;

/// Why a block computes something.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sink {
    Store(usize),
    Accumulate(usize),
    /// For a later block.
    Hold(InstrId),
    /// The partial results of an `Across`.
    Parts(InstrId),
}

/// What is in scope: narrow values as `v<id>`, wide ones as `held<id>[k]`, and rows as `r<id>`.
#[derive(Clone, Default)]
pub(super) struct Defined {
    pub values: BTreeSet<InstrId>,
    pub rows: BTreeSet<RowId>,
}

impl Printer<'_> {
    /// The stores of one stage, and for the loop its accumulations.
    pub(super) fn sinks(&self, stage: Stage) -> Vec<Sink> {
        let kernel = self.kernel;
        let stage_of = |&store: &usize| {
            let (place, value) = kernel.stores[store];
            kernel.row_stage(place.row).max(kernel[value].stage) == stage
        };
        let sums = self.live_accumulators().filter(|_| stage == Stage::Loop).map(Sink::Accumulate);
        (0..kernel.stores.len()).filter(stage_of).map(Sink::Store).chain(sums).collect()
    }

    /// The stores before the loop, and what the loop should find ready.
    pub(super) fn sinks_before_loop(&self) -> Vec<Sink> {
        let is_ready = |id: InstrId| self.kernel[id].stage == Stage::Before && self.is_worth_holding(id);
        let needed = self.needed(&self.sinks(Stage::Loop), is_ready);
        let held = needed.into_iter().filter(|&id| is_ready(id)).map(Sink::Hold);
        self.sinks(Stage::Before).into_iter().chain(held).collect()
    }

    /// Prints what the sinks need. Stores happen only if `condition` holds.
    pub(super) fn block(&mut self, sinks: &[Sink], defined: &mut Defined, condition: Option<&str>) {
        let (kernel, needed) = (self.kernel, self.undefined(sinks, defined));
        self.define_rows(self.rows_of(sinks, &needed), defined);
        let levels = self.levels(&needed, |id| matches!(kernel[id].instr, Instr::Across(..)));
        let parts =
            needed.iter().filter(|&&id| matches!(kernel[id].instr, Instr::Across(..))).map(|&id| Sink::Parts(id));
        let (wide, narrow): (Vec<Sink>, Vec<Sink>) =
            sinks.iter().copied().chain(parts).partition(|&sink| self.is_wide(sink));
        let wide: Vec<(usize, Sink)> = wide.into_iter().map(|sink| (self.level_of(sink, &levels), sink)).collect();

        for level in 0..=levels.iter().copied().max().unwrap_or(0) {
            for &id in needed.iter().filter(|id| !kernel[**id].class.wide && levels[id.index()] == level) {
                self.define(id);
                defined.values.insert(id);
            }
            let at = |wanted: &dyn Fn(usize) -> bool| -> Vec<Sink> {
                wide.iter().filter(|(level, _)| wanted(*level)).map(|(_, sink)| *sink).collect()
            };
            self.wide_loop(&at(&|own| own == level), &at(&|own| own > level), defined, condition);
        }
        narrow.into_iter().for_each(|sink| self.sink(sink, condition));
    }

    /// What the sinks need beyond what is defined.
    pub(super) fn undefined(&self, sinks: &[Sink], defined: &Defined) -> BTreeSet<InstrId> {
        &self.needed(sinks, |id| defined.values.contains(&id)) - &defined.values
    }

    pub(super) fn define_rows(&mut self, rows: BTreeSet<RowId>, defined: &mut Defined) {
        for row in rows.into_iter().filter(|&row| defined.rows.insert(row)) {
            emit!(self, "const u32 r{} = {};", row.0, self.row_number(row));
        }
    }

    /// A value's level is the number of loops that must end before it.
    pub(super) fn levels(&self, needed: &BTreeSet<InstrId>, ends_a_loop: impl Fn(InstrId) -> bool) -> Vec<usize> {
        let mut levels = vec![0; self.kernel.instrs.len()];
        for &id in needed {
            let inputs = self.operands(id).into_iter().map(|input| levels[input.index()]).max().unwrap_or(0);
            levels[id.index()] = inputs + usize::from(ends_a_loop(id));
        }
        levels
    }

    pub(super) fn level_of(&self, sink: Sink, levels: &[usize]) -> usize {
        self.inputs(sink).iter().map(|input| levels[input.index()]).max().unwrap_or(0)
    }

    pub(super) fn wide_loop(&mut self, sinks: &[Sink], later: &[Sink], defined: &mut Defined, condition: Option<&str>) {
        if sinks.is_empty() {
            return;
        }
        let kernel = self.kernel;
        let is_outside = |id: InstrId| !kernel[id].class.wide || defined.values.contains(&id);
        let mut inside = self.needed(sinks, is_outside);
        inside.retain(|&id| kernel[id].class.wide);
        for &id in &inside {
            if let Some(place) = self.rotated_load(id).filter(|_| defined.values.insert(id)) {
                emit!(self, "vec held{}[{}];", id.0, self.layout.vectors());
                self.load_rotated(place, &format!("held{}", id.0));
            }
        }
        let is_outside = |id: InstrId| !kernel[id].class.wide || defined.values.contains(&id);
        let is_offered = |id: InstrId| inside.contains(&id) && self.is_worth_holding(id);
        let mut held = self.needed(later, |id| is_outside(id) || is_offered(id));
        held.retain(|&id| is_offered(id));
        held.extend(sinks.iter().filter_map(|&sink| if let Sink::Hold(id) = sink { Some(id) } else { None }));
        held.retain(|id| !defined.values.contains(id));

        let (group, vectors) = (self.layout.group(), self.layout.vectors());
        held.iter().for_each(|id| emit!(self, "vec held{}[{vectors}];", id.0));
        for &sink in sinks {
            if let Sink::Parts(id) = sink {
                let start = format!("ss_splat({})", self.number(self.across(id).0.identity()));
                emit!(self, "vec parts{}[{group}] = {{{}}};", id.0, vec![start; group].join(", "));
            }
        }
        let (mut rotated, mut plain) = (Vec::new(), Vec::new());
        for &sink in sinks {
            match sink {
                Sink::Store(store) if self.is_rotated(kernel.stores[store].0) => rotated.push(store),
                _ => plain.push(sink),
            }
        }
        rotated.iter().for_each(|store| emit!(self, "vec stored{store}[{vectors}] = {{}};"));
        let registers = sinks.iter().any(|sink| matches!(sink, Sink::Accumulate(_))) || inside.len() < 12;
        self.for_each_vector(registers, |printer| {
            for &id in &inside {
                match defined.values.contains(&id) {
                    true => emit!(printer, "const vec v{0} = held{0}[k];", id.0),
                    false => printer.define(id),
                }
            }
            held.iter().for_each(|id| emit!(printer, "held{0}[k] = v{0};", id.0));
            plain.into_iter().for_each(|sink| printer.sink(sink, condition));
            for &store in &rotated {
                emit!(printer, "stored{store}[k] = {};", printer.operand(kernel.stores[store].1, true));
            }
        });
        for store in rotated {
            self.store_rotated(kernel.stores[store].0, &format!("stored{store}"), condition);
        }
        defined.values.extend(held);
    }

    pub(super) fn for_each_vector(&mut self, registers: bool, body: impl FnOnce(&mut Self)) {
        self.layout.open_wide(registers).iter().flat_map(|open| open.lines()).for_each(|line| self.line(line));
        body(self);
        self.line("}");
        self.line("}");
    }

    pub(super) fn sink(&mut self, sink: Sink, condition: Option<&str>) {
        match sink {
            Sink::Store(store) => self.store(self.kernel.stores[store].0, self.kernel.stores[store].1, condition),
            Sink::Accumulate(sum) => self.accumulate(sum),
            Sink::Hold(_) => {}
            Sink::Parts(id) => {
                let ((fold, value), parts) = (self.across(id), format!("parts{}[g]", id.0));
                emit!(self, "{parts} = ss_first(n, {}, {parts});", self.fold_in(fold, &parts, value, true));
            }
        }
    }

    fn across(&self, id: InstrId) -> (Fold, InstrId) {
        let Instr::Across(fold, value) = self.kernel[id].instr else { unreachable!("only an `Across` has parts") };
        (fold, value)
    }

    pub(super) fn is_wide(&self, sink: Sink) -> bool {
        let kernel = self.kernel;
        match sink {
            Sink::Store(store) => kernel.indexing.class(kernel.stores[store].0.index).wide,
            Sink::Accumulate(sum) => kernel[kernel.accumulators[sum].value].class.wide,
            Sink::Hold(id) => kernel[id].class.wide,
            Sink::Parts(_) => true,
        }
    }

    fn is_worth_holding(&self, id: InstrId) -> bool {
        let is_load = matches!(self.kernel[id].instr, Instr::Load(_) | Instr::Result(_));
        !self.kernel[id].class.wide || self.layout.holds_wide() && (!is_load || self.layout.holds_loads())
    }

    fn inputs(&self, sink: Sink) -> Vec<InstrId> {
        match sink {
            Sink::Store(store) => vec![self.kernel.stores[store].1],
            Sink::Accumulate(sum) => {
                let sum = self.kernel.accumulators[sum];
                self.terms(super::reduction::fold_of(sum.reduction), sum.value)
            }
            Sink::Hold(id) => vec![id],
            Sink::Parts(id) => self.operands(id),
        }
    }

    fn operands(&self, id: InstrId) -> Vec<InstrId> {
        match self.kernel[id].instr {
            Instr::Across(fold, value) => self.terms(fold, value),
            Instr::Terms(..) => self.written_out(id).concat(),
            instr => instr.args().to_vec(),
        }
    }

    /// The instructions that the sinks depend on, down to and including those at which to `stop`.
    pub(super) fn needed(&self, sinks: &[Sink], stop: impl Fn(InstrId) -> bool) -> BTreeSet<InstrId> {
        let mut open: Vec<InstrId> = sinks.iter().flat_map(|&sink| self.inputs(sink)).collect();
        let mut needed = BTreeSet::new();
        while let Some(id) = open.pop() {
            if needed.insert(id) && !stop(id) {
                open.extend(self.operands(id));
            }
        }
        needed
    }

    /// The rows that these stores and instructions use, each after the row that it follows from.
    pub(super) fn rows_of(&self, sinks: &[Sink], instrs: &BTreeSet<InstrId>) -> BTreeSet<RowId> {
        let stored = sinks.iter().filter_map(|&sink| match sink {
            Sink::Store(store) => Some(self.kernel.stores[store].0.row),
            _ => None,
        });
        let used = instrs.iter().filter_map(|&id| self.kernel[id].instr.row()).chain(stored);
        used.flat_map(|row| std::iter::successors(Some(row), |&row| self.row_source(row))).collect()
    }
}
