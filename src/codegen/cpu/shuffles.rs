//! The functions that turn a CPU kernel's wide values into narrow ones, and back.

use super::lanes::Lanes;
use crate::codegen::tree::{Base, Callee, Expr, Form, Function, Helper, IN_GROUP, Stmt, Var, call, equal};
use crate::ir::Fold;

impl Lanes {
    /// The definition of a function, if it depends on the layout.
    pub(super) fn shuffling(&self, name: Callee) -> Option<Function> {
        let (parameters, body) = match name {
            Callee::Helper(Helper::Spread) => self.spread(),
            Callee::Across(fold) => self.reduction(fold, self.layout.group / self.packed),
            Callee::Each(fold) => self.reduction(fold, self.layout.lanes),
            _ => return None,
        };
        Some(Function { name, returns: Some(Base::Wide), parameters, body })
    }

    fn shuffle(&self, a: &Expr, b: &Expr, source: impl Fn(usize) -> usize) -> Expr {
        Expr::Shuffle(Box::new([a.clone(), b.clone()]), (0..self.layout.lanes).map(source).collect())
    }

    /// Gives each lane of a packed vector its own head's number.
    fn spread(&self) -> (Vec<Var>, Vec<Stmt>) {
        let narrow = Var::new("x", Base::Narrow);
        let case = |vector: usize| {
            let heads =
                self.shuffle(&narrow.into(), &narrow.into(), |lane| vector * self.packed + lane / self.frame.width);
            Stmt::when(equal(IN_GROUP, vector), vec![Stmt::Return(Some(heads))])
        };
        (
            vec![narrow, IN_GROUP],
            (0..self.layout.vectors).map(case).chain([Stmt::Return(Some(narrow.into()))]).collect(),
        )
    }

    /// Reduces each head of `count` vectors to one lane, by a tree of shuffles. Whatever the layout, it joins
    /// neighbours, then neighbouring pairs, and so on, so a sum has the same bits in every kernel.
    fn reduction(&self, fold: Fold, count: usize) -> (Vec<Var>, Vec<Stmt>) {
        let (parts, lanes, mut body) =
            (Var::new("parts", Base::Wide).in_form(Form::Reads), self.layout.lanes, Vec::new());
        let mut values: Vec<Expr> = (0..count).map(|part| parts.at(part)).collect();
        for step in (0..(lanes / self.packed).ilog2()).map(|level| 1 << level) {
            // Each step takes the even and the odd units of two vectors. The cheap steps come first, but they leave
            // the heads in order only if the whole vector is reduced.
            let (unit, span) = match step {
                _ if self.packed > 1 => (1, lanes),
                _ if step < self.block => (1, self.block),
                _ => (self.block, lanes),
            };
            let source = |lane: usize, odd: usize| {
                let (base, at) = (lane / span * span, lane % span / unit * 2 + odd);
                at * unit / span * lanes + base + at * unit % span + lane % unit
            };
            let join = |pair: &[Expr]| {
                let [even, odd] =
                    [0, 1].map(|odd| self.shuffle(&pair[0], &pair[pair.len() - 1], |lane| source(lane, odd)));
                let joined = Var::new("t", Base::Wide).numbered(body.len());
                body.push(Stmt::Let(joined, call!(Callee::Binary(fold.binary()), even, odd)));
                joined.into()
            };
            values = values.chunks(2).map(join).collect();
        }
        body.push(Stmt::Return(values.into_iter().next()));
        (vec![parts], body)
    }
}
