//! Orders one stage of a kernel: narrow values as straight-line code, wide ones in loops over the row's vectors.
//!
//! A reduction across the width ends a loop. What a later loop needs of an earlier one is held in an array if the row
//! is small, and computed again if not.

use super::builder::{Builder, row};
use super::needs::{Defined, Sink};
use crate::codegen::arg::Arg;
use crate::codegen::tree::{Access, COLUMNS, Expr, Helper, IN_GROUP, Moves, Stmt, VECTOR, Var, call};
use crate::ir::Fold;
use crate::schedule::{Instr, InstrId, RowId};
use std::collections::BTreeSet;

impl Builder<'_> {
    /// Computes what the sinks need. Stores happen only if `condition` holds.
    pub fn block(&mut self, sinks: &[Sink], defined: &mut Defined, condition: Option<&Expr>) {
        let (kernel, needed) = (self.kernel, self.undefined(sinks, defined));
        self.define_rows(self.rows_of(sinks, &needed), defined);
        let is_across = |id: InstrId| matches!(kernel[id].instr, Instr::Across(..));
        let levels = self.levels(&needed, is_across);
        let parts = needed.iter().copied().filter(|&id| is_across(id)).map(Sink::Parts);
        let (mut wide, narrow): (Vec<Sink>, Vec<Sink>) =
            sinks.iter().copied().chain(parts).partition(|&sink| self.is_wide(sink));

        for level in 0..=levels.iter().copied().max().unwrap_or(0) {
            for &id in needed.iter().filter(|id| !kernel[**id].class.wide && levels[id.index()] == level) {
                self.define(id);
                defined.values.insert(id);
            }
            let due: Vec<Sink> = wide.extract_if(.., |sink| self.level_of(*sink, &levels) == level).collect();
            self.wide_loop(&due, &wide, defined, condition);
        }
        narrow.into_iter().for_each(|sink| self.sink(sink, condition));
    }

    pub(super) fn define_rows(&mut self, rows: BTreeSet<RowId>, defined: &mut Defined) {
        for id in rows.into_iter().filter(|&id| defined.rows.insert(id)) {
            let number = self.row_number(id);
            self.bind(row(id), number);
        }
    }

    /// One loop over the vectors, for `sinks`. It holds on to what the `later` ones need of its values.
    pub(super) fn wide_loop(
        &mut self,
        sinks: &[Sink],
        later: &[Sink],
        defined: &mut Defined,
        condition: Option<&Expr>,
    ) {
        if sinks.is_empty() {
            return;
        }
        let kernel = self.kernel;
        let mut inside = self.needed(sinks, |id| !kernel[id].class.wide || defined.values.contains(&id));
        inside.retain(|&id| kernel[id].class.wide);
        self.load_whole_rows(&inside, defined);

        let held = self.to_hold(&inside, sinks, later, defined);
        held.iter().for_each(|&id| self.push(Stmt::Declare(self.held(id), None)));
        let (mut whole_rows, mut plain) = (Vec::new(), Vec::new());
        for &sink in sinks {
            if let Sink::Parts(id) = sink {
                let start = call!(Helper::Splat, self.number(self.across(id).0.identity()));
                self.push(Stmt::Declare(self.parts(id), Some(Expr::List(vec![start; self.layout.group]))));
            }
            match self.whole_row_store(sink) {
                Some(store) => whole_rows.push(store),
                None => plain.push(sink),
            }
        }
        whole_rows.iter().for_each(|&(array, ..)| self.push(Stmt::Declare(array, Some(Expr::List(Vec::new())))));

        self.for_vectors(|this| {
            for &id in &inside {
                match defined.values.contains(&id) {
                    true => _ = this.bind(this.value(id), this.held(id).at(VECTOR)),
                    false => this.define(id),
                }
            }
            held.iter().for_each(|&id| this.push(Stmt::Assign(this.held(id).at(VECTOR), this.value(id).into())));
            plain.into_iter().for_each(|sink| this.sink(sink, condition));
            for &(array, _, value) in &whole_rows {
                this.push(Stmt::Assign(array.at(VECTOR), this.operand(value, true)));
            }
        });
        whole_rows.into_iter().for_each(|(array, access, _)| self.store(access, array.into(), condition));
        defined.values.extend(held);
    }

    pub(super) fn sink(&mut self, sink: Sink, condition: Option<&Expr>) {
        match sink {
            Sink::Store(store) => {
                let (place, value) = self.kernel.stores[store];
                let access = self.access(Arg::Write(place.node, place.dtype), place);
                self.store(access, self.operand(value, self.is_wide(sink)), condition);
            }
            Sink::Accumulate(sum) if !self.is_running(sum) => {
                self.push(Stmt::Assign(self.field(None, sum), self.accumulated(sum)))
            }
            Sink::Accumulate(_) | Sink::Hold(_) => {}
            Sink::Parts(id) => {
                let ((fold, value), part) = (self.across(id), self.parts(id).at(IN_GROUP));
                let next = self.term(fold, value, true).joined_to(part.clone(), fold.binary());
                self.push(Stmt::Assign(part.clone(), call!(Helper::First, COLUMNS, next, part)));
            }
        }
    }

    fn held(&self, id: InstrId) -> Var {
        self.vectors("held", id.index())
    }

    /// Those of a loop's values that are asked for, or that later loops need, and are not held already.
    fn to_hold(
        &self,
        inside: &BTreeSet<InstrId>,
        sinks: &[Sink],
        later: &[Sink],
        defined: &Defined,
    ) -> BTreeSet<InstrId> {
        let is_outside = |id: InstrId| !self.kernel[id].class.wide || defined.values.contains(&id);
        let is_offered = |id: InstrId| inside.contains(&id) && self.is_worth_holding(id);
        let mut held = self.needed(later, |id| is_outside(id) || is_offered(id));
        held.retain(|&id| is_offered(id));
        held.extend(sinks.iter().filter_map(|&sink| if let Sink::Hold(id) = sink { Some(id) } else { None }));
        &held - &defined.values
    }

    /// Makes those of these loads that move all of a thread's vectors at once.
    fn load_whole_rows(&mut self, values: &BTreeSet<InstrId>, defined: &mut Defined) {
        for &id in values {
            if let Instr::Load(place) = self.kernel[id].instr
                && let Some(access) = self.row_access(Arg::Read(place.node, place.dtype), place)
                && defined.values.insert(id)
            {
                let (turns, address) =
                    (self.vectors("turns", id.index()), access.address(access.row.into(), access.element.clone()));
                let Moves::Row(thread) = access.moves.clone() else { unreachable!("this moves a whole row") };
                self.push(Stmt::Load(turns, access));
                self.push(Stmt::Declare(self.held(id), None));
                self.push(Stmt::Do(call!(Helper::Straighten, address, thread, turns, self.held(id))));
            }
        }
    }

    /// If a sink stores all of a thread's vectors at once: the array that collects them, where they go, and the value.
    fn whole_row_store(&mut self, sink: Sink) -> Option<(Var, Access, InstrId)> {
        let Sink::Store(store) = sink else { return None };
        let (place, value) = self.kernel.stores[store];
        Some((self.vectors("stored", store), self.row_access(Arg::Write(place.node, place.dtype), place)?, value))
    }

    fn across(&self, id: InstrId) -> (Fold, InstrId) {
        let Instr::Across(fold, value) = self.kernel[id].instr else { unreachable!("only an `Across` has parts") };
        (fold, value)
    }
}
