//! The statements so far, the parameters that they use, and the variables that stand for a kernel's values.

use crate::codegen::arg::Arg;
use crate::codegen::mapping::{Layout, Mapping};
use crate::codegen::tree::{Base, Expr, Form, Loop, Over, Stmt, Var};
use crate::ir::Ir;
use crate::schedule::{InstrId, Kernel, RowId};

/// A target's accumulators, outside the loop that feeds them.
pub(in crate::codegen) const STATE: Var = Var::new("state", Base::Record("State"));

pub(in crate::codegen) struct Builder<'a> {
    pub ir: &'a Ir,
    pub kernel: &'a Kernel,
    pub mapping: &'a dyn Mapping,
    pub layout: Layout,
    pub args: Vec<Arg>,
    pub body: Vec<Stmt>,
    /// Where the current target's `State` is.
    pub state: Expr,
    /// Whether its wide accumulators are too large for local variables, and stay there during the loop.
    pub accumulates_in_state: bool,
}

impl<'a> Builder<'a> {
    pub fn new(ir: &'a Ir, kernel: &'a Kernel, mapping: &'a dyn Mapping) -> Self {
        let (layout, args, body) = (mapping.layout(), Vec::new(), Vec::new());
        Self { ir, kernel, mapping, layout, args, body, state: STATE.into(), accumulates_in_state: false }
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.body.push(stmt);
    }

    pub fn bind(&mut self, var: Var, value: impl Into<Expr>) -> Var {
        self.push(Stmt::Let(var, value.into()));
        var
    }

    /// The statements that `build` adds, kept apart to be the body of another.
    pub fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.body);
        build(self);
        std::mem::replace(&mut self.body, outer)
    }

    /// A loop from the first of `range` to the second.
    pub fn repeat(&mut self, over: Over, var: Var, range: [Expr; 2], step: usize, build: impl FnOnce(&mut Self)) {
        let ([begin, end], body) = (range, self.nested(build));
        self.push(Stmt::Loop(Loop { step, ..Loop::new(over, var, begin, end, body) }));
    }

    pub fn for_vectors(&mut self, build: impl FnOnce(&mut Self)) {
        let body = self.nested(build);
        self.push(self.mapping.for_vectors(body));
    }

    pub fn parameter(&mut self, arg: Arg) -> Var {
        let position = self.args.iter().position(|known| *known == arg).unwrap_or_else(|| {
            self.args.push(arg);
            self.args.len() - 1
        });
        parameter((position, &arg))
    }

    /// The parameters so far, to be followed by the target's own.
    pub fn parameters(&self) -> Vec<Var> {
        self.args.iter().enumerate().map(parameter).collect()
    }

    pub fn value(&self, id: InstrId) -> Var {
        Var::new("v", if self.kernel[id].class.wide { Base::Wide } else { Base::Narrow }).numbered(id.index())
    }

    /// An array with all the thread's vectors of a wide value.
    pub fn vectors(&self, name: &'static str, number: usize) -> Var {
        Var::new(name, Base::Wide).numbered(number).array(self.layout.vectors)
    }

    /// A defined value, in a wide expression or a narrow one.
    pub fn operand(&self, id: InstrId, wide: bool) -> Expr {
        let class = self.kernel[id].class;
        if wide && !class.wide { self.mapping.widen(self.value(id), class) } else { self.value(id).into() }
    }

    pub fn number(&self, number: f64) -> Expr {
        Expr::Real(self.kernel.real.round(number))
    }
}

pub(super) fn row(id: RowId) -> Var {
    Var::new("r", Base::Row).numbered(id.index())
}

fn parameter((position, arg): (usize, &Arg)) -> Var {
    let (base, form) = match *arg {
        Arg::Read(_, dtype) => (Base::Element(dtype), Form::Reads),
        Arg::Write(_, dtype) => (Base::Element(dtype), Form::Writes),
        Arg::Count(_) | Arg::Number(..) => (Base::U64, Form::One),
        Arg::Key => (Base::Record("Key"), Form::Reads),
        Arg::Targets(_) | Arg::Offsets(_) | Arg::Order(_) | Arg::Column { .. } => (Base::U32, Form::Reads),
    };
    Var::new("p", base).numbered(position).in_form(form)
}
