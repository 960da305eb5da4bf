//! A sweep's reductions, for both targets: start, add an edge, and merge two parts of a long list.
//!
//! The loop keeps its accumulators in local variables `a<n>`. Everywhere else they are the fields of a `State`.

use super::expression::type_of;
use super::{Printer, emit};
use crate::ir::{Binary, Fold, Reduction};
use crate::schedule::{Instr, InstrId};

/// How far a score may pass its shift before the shift is raised. `e^8` is far from overflow, and a shift that seldom
/// moves spares rescaling every sum on every edge.
const SLACK: f64 = 8.0;

pub(super) fn fold_of(reduction: Reduction) -> Fold {
    match reduction {
        Reduction::Fold(fold) => fold,
        Reduction::Shift => Fold::Max,
    }
}

/// What each of `lanes` lanes holds once it has added up every `lanes`th term. Lanes that have none are left out.
pub(super) fn lane_sums(terms: &[Vec<String>], lanes: usize) -> Vec<String> {
    let add = |so_far: String, term: &Vec<String>| match &term[..] {
        [a, b] => format!("ss_fma({a}, {b}, {so_far})"),
        _ => format!("ss_add({so_far}, {})", term[0]),
    };
    let lane = |(lane, first): (usize, &Vec<String>)| {
        let first = if first.len() == 2 { format!("ss_mul({})", first.join(", ")) } else { first[0].clone() };
        terms[lane..].iter().step_by(lanes).skip(1).fold(first, add)
    };
    terms.iter().take(lanes).enumerate().map(lane).collect()
}

/// The sum of some values, from left to right.
pub(super) fn in_order<'a>(values: impl IntoIterator<Item = &'a String>) -> String {
    values.into_iter().cloned().reduce(|sum, next| format!("ss_add({sum}, {next})")).unwrap_or_default()
}

impl<'a> Printer<'a> {
    pub(super) fn live_accumulators(&self) -> impl Iterator<Item = usize> + use<'a> {
        let kernel = self.kernel;
        let is_used = move |sum: usize| {
            kernel
                .instrs
                .iter()
                .any(|each| matches!(each.instr, Instr::Result(used) | Instr::Running(used, _) if used == sum))
        };
        (0..kernel.accumulators.len()).filter(move |&sum| is_used(sum))
    }

    pub(super) fn is_wide_accumulator(&self, sum: usize) -> bool {
        self.kernel[self.kernel.accumulators[sum].value].class.wide
    }

    /// An accumulator of `owner`, which is empty or ends in `->` or `.`.
    pub(super) fn accumulator(&self, owner: &str, sum: usize) -> String {
        format!("{owner}a{sum}{}", if self.is_wide_accumulator(sum) { "[k]" } else { "" })
    }

    pub(super) fn declare_accumulators(&self) -> Vec<String> {
        self.live_accumulators().map(|sum| self.declare_accumulator(sum)).collect()
    }

    fn declare_accumulator(&self, sum: usize) -> String {
        match self.is_wide_accumulator(sum) {
            true => format!("vec a{sum}[{}];", self.layout.vectors()),
            false => format!("nar a{sum};"),
        }
    }

    /// The definition of `State`, and how many narrow and wide values it has.
    pub(super) fn state(&self) -> (String, [usize; 2]) {
        let wide = self.live_accumulators().filter(|&sum| self.is_wide_accumulator(sum)).count();
        let counts = [self.live_accumulators().count() - wide, wide * self.layout.vectors()];
        (self.structure("State", |sum| self.declare_accumulator(sum)), counts)
    }

    /// A type with a field for each accumulator. The wide ones go first, so that there is no padding between fields.
    pub(super) fn structure(&self, name: &str, field: impl Fn(usize) -> String) -> String {
        let mut fields: Vec<String> = self.live_accumulators().map(field).collect();
        fields.sort_by_key(|field| field.starts_with("nar"));
        let fields = if fields.is_empty() { "char unused;".into() } else { fields.join(" ") };
        format!("typedef struct {{ {fields} }} {name};\n")
    }

    /// Prints one statement for each of these accumulators, the wide ones in one loop.
    pub(super) fn for_accumulators(&mut self, sums: &[usize], statement: impl Fn(&Self, usize) -> String) {
        let (wide, narrow): (Vec<usize>, Vec<usize>) = sums.iter().partition(|&&sum| self.is_wide_accumulator(sum));
        narrow.into_iter().for_each(|sum| self.line(&statement(self, sum)));
        if !wide.is_empty() {
            self.for_each_vector(true, |printer| {
                wide.into_iter().for_each(|sum| printer.line(&statement(printer, sum)))
            });
        }
    }

    pub(super) fn for_all_accumulators(&mut self, statement: impl Fn(&Self, usize) -> String) {
        self.for_accumulators(&self.live_accumulators().collect::<Vec<_>>(), statement);
    }

    pub(super) fn start(&mut self, owner: &str) {
        self.for_all_accumulators(|printer, sum| {
            let start = match printer.kernel.accumulators[sum].reduction {
                Reduction::Fold(fold) => printer.number(fold.identity()),
                Reduction::Shift => "SS_LOWEST".into(),
            };
            let make = if printer.is_wide_accumulator(sum) { "ss_splat" } else { "ss_narrow" };
            format!("{} = {make}({start});", printer.accumulator(owner, sum))
        });
    }

    /// Copies the loop's accumulators to `state`.
    pub(super) fn keep_accumulators(&mut self) {
        self.for_all_accumulators(|this, sum| {
            format!("{} = {};", this.accumulator("state->", sum), this.accumulator("", sum))
        });
    }

    /// Whether an accumulator is a shift that is raised on the way, and not folded like the others.
    pub(super) fn is_running(&self, sum: usize) -> bool {
        self.kernel.instrs.iter().any(|each| matches!(each.instr, Instr::Running(shift, _) if shift == sum))
    }

    pub(super) fn accumulate(&mut self, sum: usize) {
        if self.is_running(sum) {
            return;
        }
        let (accumulator, name) = (self.kernel.accumulators[sum], self.accumulator("", sum));
        let next =
            self.fold_in(fold_of(accumulator.reduction), &name, accumulator.value, self.is_wide_accumulator(sum));
        emit!(self, "{name} = {next};");
    }

    /// The values that [`Self::fold_in`] reads: the factors of a product that is summed, or else the value itself.
    pub(super) fn terms(&self, fold: Fold, value: InstrId) -> Vec<InstrId> {
        match self.kernel[value].instr {
            Instr::Binary(Binary::Mul, a, b) if fold == Fold::Sum => vec![a, b],
            _ => vec![value],
        }
    }

    /// The [`Self::terms`] of each term of a sum that is written out.
    pub(super) fn written_out(&self, sum: InstrId) -> Vec<Vec<InstrId>> {
        let Instr::Terms(count, earlier, last) = self.kernel[sum].instr else { unreachable!("this is no sum") };
        let mut terms = if count == 2 { vec![self.terms(Fold::Sum, earlier)] } else { self.written_out(earlier) };
        terms.push(self.terms(Fold::Sum, last));
        terms
    }

    pub(super) fn fold_in(&self, fold: Fold, so_far: &str, value: InstrId, wide: bool) -> String {
        match self.terms(fold, value)[..] {
            [a, b] => format!("ss_fma({}, {}, {so_far})", self.operand(a, wide), self.operand(b, wide)),
            _ => format!("ss_{}({so_far}, {})", fold.binary().name(), self.operand(value, wide)),
        }
    }

    /// Raises a shift if this edge's score is far above it, shrinks its sums to match, and returns its name.
    pub(super) fn raise_shift(&mut self, shift: usize, score: &str) -> String {
        emit!(self, "if (ss_any_above(ss_sub({score}, a{shift}), {SLACK:?})) {{");
        emit!(self, "const nar top = ss_max(a{shift}, {score}), shrink = ss_exp(ss_sub(a{shift}, top));");
        emit!(self, "a{shift} = top;");
        self.for_accumulators(&self.coupled(shift), |this, sum| {
            format!("{0} = ss_mul({0}, {1});", this.accumulator("", sum), this.factor("shrink", shift, sum))
        });
        self.line("}");
        format!("a{shift}")
    }

    /// Merges `other` into `state`.
    pub(super) fn merge(&mut self) {
        for shift in self.live_accumulators() {
            if !self.coupled(shift).is_empty() {
                emit!(self, "const nar top{shift} = ss_max(state->a{shift}, other->a{shift});");
                for side in ["state", "other"] {
                    emit!(self, "const nar {side}{shift} = ss_exp(ss_sub({side}->a{shift}, top{shift}));");
                }
            }
        }
        self.for_all_accumulators(|this, sum| {
            let accumulator = this.kernel.accumulators[sum];
            let [ours, theirs] = ["state", "other"].map(|side| {
                let value = this.accumulator(&format!("{side}->"), sum);
                let scaled = |shift| format!("ss_mul({value}, {})", this.factor(&format!("{side}{shift}"), shift, sum));
                accumulator.shift.map_or(value.clone(), scaled)
            });
            let join = fold_of(accumulator.reduction).binary().name();
            format!("{} = ss_{join}({ours}, {theirs});", this.accumulator("state->", sum))
        });
    }

    fn coupled(&self, shift: usize) -> Vec<usize> {
        self.live_accumulators().filter(|&sum| self.kernel.accumulators[sum].shift == Some(shift)).collect()
    }

    /// A narrow value of the shift's class, as a factor of one of its sums.
    fn factor(&self, name: &str, shift: usize, sum: usize) -> String {
        let class = self.kernel[self.kernel.accumulators[shift].value].class;
        debug_assert_eq!(type_of(class), "nar");
        if self.is_wide_accumulator(sum) { self.layout.widen(name, class) } else { name.into() }
    }
}
