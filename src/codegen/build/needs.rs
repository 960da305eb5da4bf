//! What each stage of a kernel must compute, and which values and rows that takes.

use super::builder::Builder;
use crate::ir::Fold;
use crate::schedule::{Instr, InstrId, RowId, Stage};
use std::collections::BTreeSet;

/// Why a block computes something.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::codegen) enum Sink {
    Store(usize),
    Accumulate(usize),
    /// For a later block.
    Hold(InstrId),
    /// The partial results of an `Across`.
    Parts(InstrId),
}

/// What is in scope. Wide values are in arrays.
#[derive(Clone, Default)]
pub(in crate::codegen) struct Defined {
    pub values: BTreeSet<InstrId>,
    pub rows: BTreeSet<RowId>,
}

impl Builder<'_> {
    /// The stores of one stage, and for the loop its accumulations.
    pub fn sinks(&self, stage: Stage) -> Vec<Sink> {
        let kernel = self.kernel;
        let is_due = |&store: &usize| {
            let (place, value) = kernel.stores[store];
            kernel.row_stage(place.row).max(kernel[value].stage) == stage
        };
        let sums = self.accumulators().filter(|_| stage == Stage::Loop).map(Sink::Accumulate);
        (0..kernel.stores.len()).filter(is_due).map(Sink::Store).chain(sums).collect()
    }

    /// The stores before the loop, and what the loop should find ready.
    pub(super) fn sinks_before_loop(&self) -> Vec<Sink> {
        let is_ready = |id: InstrId| self.kernel[id].stage == Stage::Before && self.is_worth_holding(id);
        let needed = self.needed(&self.sinks(Stage::Loop), is_ready);
        let held = needed.into_iter().filter(|&id| is_ready(id)).map(Sink::Hold);
        self.sinks(Stage::Before).into_iter().chain(held).collect()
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

    /// What the sinks need beyond what is defined.
    pub(super) fn undefined(&self, sinks: &[Sink], defined: &Defined) -> BTreeSet<InstrId> {
        &self.needed(sinks, |id| defined.values.contains(&id)) - &defined.values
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

    pub(super) fn is_wide(&self, sink: Sink) -> bool {
        match sink {
            Sink::Store(store) => self.kernel.indexing.class(self.kernel.stores[store].0.index).wide,
            Sink::Accumulate(sum) => self.is_wide_accumulator(sum),
            Sink::Hold(id) => self.kernel[id].class.wide,
            Sink::Parts(_) => true,
        }
    }

    pub(super) fn is_worth_holding(&self, id: InstrId) -> bool {
        let is_load = matches!(self.kernel[id].instr, Instr::Load(_) | Instr::Result(_));
        !self.kernel[id].class.wide || self.layout.holds_wide && (!is_load || self.layout.holds_loads)
    }

    fn inputs(&self, sink: Sink) -> Vec<InstrId> {
        match sink {
            Sink::Store(store) => vec![self.kernel.stores[store].1],
            Sink::Accumulate(sum) => self.factors(self.fold_of(sum), self.kernel.accumulators[sum].value),
            Sink::Hold(id) => vec![id],
            Sink::Parts(id) => self.operands(id),
        }
    }

    fn operands(&self, id: InstrId) -> Vec<InstrId> {
        match self.kernel[id].instr {
            Instr::Across(fold, value) => self.factors(fold, value),
            Instr::Terms(..) => {
                self.written_out(id).into_iter().flat_map(|term| self.factors(Fold::Sum, term)).collect()
            }
            instr => instr.args().to_vec(),
        }
    }
}
