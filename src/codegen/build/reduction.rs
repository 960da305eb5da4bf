//! A sweep's reductions: start, add an edge, and merge two parts of a long list.
//!
//! The loop keeps its accumulators in local variables. Everywhere else they are the fields of a `State`.

use super::builder::Builder;
use crate::codegen::mapping::Term;
use crate::codegen::tree::{Base, Callee, Expr, Helper, Stmt, VECTOR, Var, call};
use crate::ir::{Binary, Fold, Reduction, Unary};
use crate::schedule::{Instr, InstrId};

/// How far a score may pass its shift before the shift is raised. `e^8` is far from overflow, and a shift that seldom
/// moves spares rescaling every sum on every edge.
const SLACK: f64 = 8.0;

impl<'a> Builder<'a> {
    /// The accumulators whose values are used.
    pub fn accumulators(&self) -> impl Iterator<Item = usize> + use<'a> {
        let instrs = &self.kernel.instrs;
        let uses = |instr, sum| matches!(instr, Instr::Result(used) | Instr::Running(used, _) if used == sum);
        (0..self.kernel.accumulators.len()).filter(move |&sum| instrs.iter().any(|each| uses(each.instr, sum)))
    }

    /// An accumulator as a local variable, and as a field.
    pub fn accumulator(&self, sum: usize) -> Var {
        match self.kernel[self.kernel.accumulators[sum].value].class.wide {
            true => self.vectors("a", sum),
            false => Var::new("a", Base::Narrow).numbered(sum),
        }
    }

    pub(super) fn is_wide_accumulator(&self, sum: usize) -> bool {
        self.accumulator(sum).base == Base::Wide
    }

    /// The fields of `State`. The wide ones go first, so that there is no padding between them.
    pub fn fields(&self) -> Vec<Var> {
        let mut fields: Vec<Var> = self.accumulators().map(|sum| self.accumulator(sum)).collect();
        fields.sort_by_key(|field| field.base == Base::Narrow);
        fields
    }

    /// An accumulator of a `State`, or with none the loop's own. If it is wide, this is the current vector of it.
    pub fn field(&self, state: Option<&Expr>, sum: usize) -> Expr {
        let (field, is_wide) = (self.accumulator(sum), self.is_wide_accumulator(sum));
        let state = state.or((is_wide && self.accumulates_in_state).then_some(&self.state));
        let whole = state.map_or(field.into(), |state| state.clone().field(field));
        if is_wide { whole.at(VECTOR) } else { whole }
    }

    /// Adds one statement for each of these accumulators, the wide ones in one loop.
    pub(super) fn for_accumulators(&mut self, sums: impl Iterator<Item = usize>, make: impl Fn(&Self, usize) -> Stmt) {
        let (wide, narrow): (Vec<usize>, Vec<usize>) = sums.partition(|&sum| self.is_wide_accumulator(sum));
        narrow.into_iter().for_each(|sum| self.push(make(self, sum)));
        if !wide.is_empty() {
            self.for_vectors(|this| wide.into_iter().for_each(|sum| this.push(make(this, sum))));
        }
    }

    pub(super) fn start(&mut self, state: Option<&Expr>) {
        self.for_accumulators(self.accumulators(), |this, sum| {
            let start = match this.kernel.accumulators[sum].reduction {
                Reduction::Fold(fold) => this.number(fold.identity()),
                Reduction::Shift => Expr::Builtin("SS_LOWEST"),
            };
            let make = if this.is_wide_accumulator(sum) { Helper::Splat } else { Helper::Narrow };
            Stmt::Assign(this.field(state, sum), call!(make, start))
        });
    }

    /// Whether an accumulator is a shift that is raised on the way, and not folded like the others.
    pub(super) fn is_running(&self, sum: usize) -> bool {
        self.kernel.instrs.iter().any(|each| matches!(each.instr, Instr::Running(shift, _) if shift == sum))
    }

    pub(super) fn fold_of(&self, sum: usize) -> Fold {
        match self.kernel.accumulators[sum].reduction {
            Reduction::Fold(fold) => fold,
            Reduction::Shift => Fold::Max,
        }
    }

    /// The loop's accumulator with this edge's value folded in.
    pub(super) fn accumulated(&self, sum: usize) -> Expr {
        let (fold, value) = (self.fold_of(sum), self.kernel.accumulators[sum].value);
        self.term(fold, value, self.is_wide_accumulator(sum)).joined_to(self.field(None, sum), fold.binary())
    }

    /// The values that a term reads: the factors of a product that is summed, or else the value itself.
    pub(super) fn factors(&self, fold: Fold, value: InstrId) -> Vec<InstrId> {
        match self.kernel[value].instr {
            Instr::Binary(Binary::Mul, a, b) if fold == Fold::Sum => vec![a, b],
            _ => vec![value],
        }
    }

    pub(super) fn term(&self, fold: Fold, value: InstrId, wide: bool) -> Term {
        match self.factors(fold, value)[..] {
            [a, b] => Term::Product(self.operand(a, wide), self.operand(b, wide)),
            _ => Term::Value(self.operand(value, wide)),
        }
    }

    /// Raises a shift if this edge's score is far above it, shrinks its sums to match, and returns it.
    pub(super) fn raise_shift(&mut self, shift: usize, score: Var) -> Expr {
        let old = self.accumulator(shift);
        let raise = self.nested(|this| {
            let top = this.bind(Var::new("top", Base::Narrow), call!(Callee::Binary(Binary::Max), old, score));
            let shrink = this.bind(Var::new("shrink", Base::Narrow), shrinkage(old.into(), top));
            this.push(Stmt::Assign(old.into(), top.into()));
            this.for_accumulators(this.coupled(shift), |this, sum| {
                Stmt::Assign(this.field(None, sum), this.shrunk(this.field(None, sum), sum, shrink, shift))
            });
        });
        let excess = call!(Callee::Binary(Binary::Sub), score, old);
        self.push(Stmt::when(call!(Helper::AnyAbove, excess, Expr::Real(SLACK)), raise));
        old.into()
    }

    /// Merges another part's accumulators into the state.
    pub fn merge(&mut self, theirs: impl Fn(&Self, usize) -> Expr) {
        let narrow = |name, shift| Var::new(name, Base::Narrow).numbered(shift);
        let sides = |this: &Self, sum| [("ours", this.field(Some(&this.state), sum)), ("theirs", theirs(this, sum))];
        for shift in self.accumulators() {
            if self.coupled(shift).next().is_some() {
                let shifts = sides(self, shift);
                let top = call!(Callee::Binary(Binary::Max), shifts[0].1.clone(), shifts[1].1.clone());
                let top = self.bind(narrow("top", shift), top);
                shifts.into_iter().for_each(|(side, old)| _ = self.bind(narrow(side, shift), shrinkage(old, top)));
            }
        }
        self.for_accumulators(self.accumulators(), |this, sum| {
            let [ours, theirs] = sides(this, sum).map(|(side, value)| match this.kernel.accumulators[sum].shift {
                Some(shift) => this.shrunk(value, sum, narrow(side, shift), shift),
                None => value,
            });
            let join = Callee::Binary(this.fold_of(sum).binary());
            Stmt::Assign(this.field(Some(&this.state), sum), call!(join, ours, theirs))
        });
    }

    /// The sums that shrink when a shift rises.
    fn coupled(&self, shift: usize) -> impl Iterator<Item = usize> + use<'a> {
        let all = &self.kernel.accumulators;
        self.accumulators().filter(move |&sum| all[sum].shift == Some(shift))
    }

    /// A value of one of a shift's sums, times a narrow factor.
    fn shrunk(&self, value: Expr, sum: usize, factor: Var, shift: usize) -> Expr {
        let class = self.kernel[self.kernel.accumulators[shift].value].class;
        let factor = if self.is_wide_accumulator(sum) { self.mapping.widen(factor, class) } else { factor.into() };
        call!(Callee::Binary(Binary::Mul), value, factor)
    }
}

/// What the sums under the shift `old` are multiplied by when it rises to `top`.
fn shrinkage(old: Expr, top: Var) -> Expr {
    call!(Callee::Unary(Unary::Exp), call!(Callee::Binary(Binary::Sub), old, top))
}
