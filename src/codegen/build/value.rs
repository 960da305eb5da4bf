//! One instruction as statements.

use super::access::Lanes;
use super::builder::{Builder, row};
use crate::codegen::arg::Arg;
use crate::codegen::mapping::Term;
use crate::codegen::tree::{Base, Callee, Expr, Helper, LANE, NONE, Stmt, Var, call, unequal};
use crate::ir::Fold;
use crate::schedule::{Index, Instr, InstrId};

impl Builder<'_> {
    /// Defines a value from its operands.
    pub(super) fn define(&mut self, id: InstrId) {
        let (instr, wide, var) = (self.kernel[id].instr, self.kernel[id].class.wide, self.value(id));
        let operands = instr.args().iter().map(|&arg| self.operand(arg, wide)).collect();
        let value = match instr {
            Instr::Load(place) => {
                let access = self.access(Arg::Read(place.node, place.dtype), place);
                return self.push(Stmt::Load(var, access));
            }
            Instr::Position(index) => {
                return self.define_indexed(id, index, |at| at, |first, step| call!(Helper::Ramp, first, step));
            }
            Instr::Keep { site, threshold, row: at, index, .. } => {
                let (key, threshold) = (self.parameter(Arg::Key).at(0), threshold as usize);
                let key = self.bind(Var::new("key", Base::Record("Key")).numbered(id.index()), key);
                let site: Expr = match self.kernel.passed.contains(&id) {
                    true => self.parameter(Arg::Number(id.0, site.into())).into(),
                    false => (site as usize).into(),
                };
                let draw = call!(Helper::RowKey, key, site, row(at));
                let draw = self.bind(Var::new("draw", Base::U32).numbered(id.index()), draw);
                let one = |at: Expr| call!(Helper::KeepOne, draw, at, threshold);
                return self
                    .define_indexed(id, index, one, |first, step| call!(Helper::Keep, draw, first, step, threshold));
            }
            Instr::Const(bits) if self.kernel.passed.contains(&id) => {
                let mut word = [0; 8];
                self.kernel.real.write(f64::from_bits(bits), &mut word[..self.kernel.real.size()]);
                let word = self.parameter(Arg::Number(id.0, u64::from_ne_bytes(word)));
                call!(Helper::Narrow, call!(Helper::Passed, word))
            }
            Instr::Const(bits) => call!(Helper::Narrow, self.number(f64::from_bits(bits))),
            Instr::Count(set) => call!(Helper::Narrow, self.parameter(Arg::Count(set))),
            Instr::Degree(map, at) => {
                let offsets = self.parameter(Arg::Offsets(map));
                call!(Helper::Narrow, self.if_present(at, offsets.at(row(at) + 1) - offsets.at(row(at)), 0.into()))
            }
            Instr::Exists(at) => call!(Helper::Narrow, unequal(row(at), NONE)),
            Instr::Unary(f, _) => Expr::Call(Callee::Unary(f), operands),
            Instr::Binary(f, ..) => Expr::Call(Callee::Binary(f), operands),
            Instr::Select(test, _) => Expr::Call(Callee::Select(test), operands),
            Instr::Round(dtype, _) => Expr::Call(Callee::Round(dtype), operands),
            Instr::Across(fold, _) => call!(Callee::Across(fold), self.parts(id)),
            Instr::Terms(..) => {
                let terms = self.written_out(id).into_iter().map(|term| self.term(Fold::Sum, term, wide));
                self.mapping.add_up(&terms.collect::<Vec<Term>>())
            }
            Instr::Result(sum) => self.field(Some(&self.state), sum),
            Instr::Running(shift, score) => self.raise_shift(shift, self.value(score)),
        };
        self.bind(var, value);
    }

    /// The partial results of a reduction across the width: a vector for each head in hand.
    pub(super) fn parts(&self, id: InstrId) -> Var {
        Var::new("parts", Base::Wide).numbered(id.index()).array(self.layout.group)
    }

    /// The terms of a sum that is written out.
    pub(super) fn written_out(&self, sum: InstrId) -> Vec<InstrId> {
        let Instr::Terms(count, earlier, last) = self.kernel[sum].instr else { unreachable!("this is no sum") };
        let mut terms = if count == 2 { vec![earlier] } else { self.written_out(earlier) };
        terms.push(last);
        terms
    }

    /// A function of an index: as a `whole` vector if the index steps evenly, or else `one` lane at a time.
    fn define_indexed(
        &mut self,
        id: InstrId,
        index: Index,
        one: impl Fn(Expr) -> Expr,
        whole: impl Fn(Expr, usize) -> Expr,
    ) {
        let (var, lanes) = (self.value(id), self.lanes(self.kernel[id].class));
        let first = self.index(index, Lanes::None);
        match self.step(index, lanes) {
            _ if lanes == Lanes::None => _ = self.bind(var, call!(Helper::Narrow, one(first))),
            Some(step) => _ = self.bind(var, whole(first, step)),
            None => {
                self.push(Stmt::Declare(var, Some(call!(Helper::Splat, 0))));
                let lane = Stmt::Assign(var.at(LANE), one(self.index(index, lanes)));
                self.push(lane.for_lanes(self.layout.lanes, self.count(lanes)));
            }
        }
    }
}
