//! The loop IR: a small typed tree of statements, the same for every target.
//!
//! Variables are scoped as in C, so an inner one may hide an outer one. Nothing here knows a kernel's operators.

use crate::base::DType;
use crate::ir::{Binary, Fold, Unary, functions};
use crate::schedule::Place;
use std::ops;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Base {
    Int,
    U32,
    U64,
    /// A place within a row, and a place in a list of rows. Each is as wide as suits the target's addresses.
    Index,
    Position,
    /// A row's number.
    Row,
    /// One number of the kernel's arithmetic; one for each head in hand; and a vector of neighbouring columns.
    Real,
    Narrow,
    Wide,
    /// An element in memory.
    Element(DType),
    /// A struct of the prelude's or the module's.
    Record(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    One,
    /// Up to three lengths, and then zeros.
    Array([usize; 3]),
    /// A pointer to what is only read, and to what is written too.
    Reads,
    Writes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Var {
    pub name: &'static str,
    pub number: Option<usize>,
    pub base: Base,
    pub form: Form,
}

/// The row or target that a kernel is at, and the place in that target's list of edges.
pub(super) const OWN: Var = Var::new("own", Base::Position);
pub(super) const EDGE: Var = Var::new("e", Base::Position);
/// In a loop over a row's vectors: this is the thread's `VECTOR`th, of the head `HEAD`, which is the `IN_GROUP`th in
/// hand. It has `COLUMNS` columns from `COLUMN`. Outside such a loop, `HEAD` is the first head in hand.
pub(super) const VECTOR: Var = Var::new("k", Base::Index);
pub(super) const HEAD: Var = Var::new("h", Base::Index);
pub(super) const IN_GROUP: Var = Var::new("g", Base::Int);
pub(super) const COLUMN: Var = Var::new("d", Base::Index);
pub(super) const COLUMNS: Var = Var::new("n", Base::Index);
pub(super) const LANE: Var = Var::new("j", Base::Int);

functions!(Operator {
    Add "+", Sub "-", Mul "*", Div "/", Rem "%", Less "<", AtLeast ">=", Equal "==", Unequal "!=", And "&&",
});

// The functions of the preludes that are no operator's.
functions!(Helper {
    Narrow "narrow", Splat "splat", Number "number", Ramp "ramp", First "first", Before "before", At "at", Fma "fma",
    AnyAbove "any_above", Clamp "clamp", Picked "picked", RowKey "row_key", Keep "keep", KeepOne "keep_one",
    Spread "spread", Fetch "fetch", GroupMask "group_mask", Exchange "exchange", OpenList "open_list", Take "take",
    RowKeys "row_keys", Straighten "straighten", Passed "passed", Run "run", Kernel "kernel",
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Callee {
    Unary(Unary),
    Binary(Binary),
    /// `test(left, right) ? if_true : if_false`, lane by lane.
    Select(Binary),
    Round(DType),
    /// Reduces partial vectors to a number for each head in hand, or for each unit of a tile.
    Across(Fold),
    Each(Fold),
    /// Moves one element, a vector, or all of a thread's vectors, between an address and registers.
    Read(Extent, Place),
    Write(Extent, Place),
    Helper(Helper),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Extent {
    Element,
    Vector,
    Row,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expr {
    Int(usize),
    Real(f64),
    /// A name that the prelude or the language gives.
    Builtin(&'static str),
    Var(Var),
    Binary(Operator, Box<[Expr; 2]>),
    /// `condition ? a : b`
    Choose(Box<[Expr; 3]>),
    Cast(Base, Form, Box<Expr>),
    /// An element of an array, a pointer or a vector.
    At(Box<[Expr; 2]>),
    Field(Box<Expr>, Var),
    Call(Callee, Vec<Expr>),
    /// These lanes of two vectors, laid end to end.
    Shuffle(Box<[Expr; 2]>, Vec<usize>),
    /// The elements of an array or struct that is being declared. The rest are zeros.
    List(Vec<Expr>),
}

/// Elements of one row of a table.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Access {
    pub table: Var,
    pub row: Var,
    pub place: Place,
    /// The first element's place in the row, or with [`Moves::Lanes`], that of `LANE`.
    pub element: Expr,
    pub moves: Moves,
    /// Whether the row may be none, which reads as zeros.
    pub may_be_absent: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Moves {
    One,
    /// So many neighbouring elements at once.
    Vector(Expr),
    /// So many elements, one by one.
    Lanes(Expr),
    /// All the vectors of this thread of a head, in the order that suits the row's address.
    Row(Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stmt {
    Let(Var, Expr),
    /// A variable that may be assigned.
    Declare(Var, Option<Expr>),
    Assign(Expr, Expr),
    Load(Var, Access),
    Store(Access, Expr),
    Loop(Loop),
    If {
        condition: Expr,
        is_rare: bool,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    Block(Vec<Stmt>),
    Do(Expr),
    Return(Option<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Loop {
    pub over: Over,
    pub var: Var,
    pub begin: Expr,
    pub end: Expr,
    pub step: usize,
    /// Whether it is unrolled whole or not at all. Otherwise the target's compiler decides.
    pub unrolled: Option<bool>,
    pub body: Vec<Stmt>,
}

/// What a loop runs over, which tells the transforms where they apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Over {
    /// A target's edges, singly or in tiles.
    Edges,
    /// A row's vectors.
    Vectors,
    Other,
}

pub(super) struct Function {
    pub name: Callee,
    pub returns: Option<Base>,
    pub parameters: Vec<Var>,
    pub body: Vec<Stmt>,
}

/// A kernel's own part of its source. Its last function is the entry point.
pub(super) struct Module {
    pub records: Vec<(&'static str, Vec<Var>)>,
    pub functions: Vec<Function>,
}

pub(super) const NONE: Expr = Expr::Builtin("SS_NONE");

impl Var {
    pub const fn new(name: &'static str, base: Base) -> Self {
        Self { name, number: None, base, form: Form::One }
    }

    pub fn numbered(self, number: usize) -> Self {
        Self { number: Some(number), ..self }
    }

    pub const fn in_form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn array(self, length: usize) -> Self {
        self.in_form(Form::Array([length, 0, 0]))
    }

    pub fn at(self, index: impl Into<Expr>) -> Expr {
        Expr::Var(self).at(index)
    }
}

impl From<Var> for Expr {
    fn from(var: Var) -> Self {
        Self::Var(var)
    }
}

impl From<usize> for Expr {
    fn from(number: usize) -> Self {
        Self::Int(number)
    }
}

impl From<Helper> for Callee {
    fn from(helper: Helper) -> Self {
        Self::Helper(helper)
    }
}

/// Calls a function with arguments that convert to expressions.
macro_rules! call {
    ($callee:expr $(, $arg:expr)*) => {
        $crate::codegen::tree::Expr::Call($callee.into(), vec![$($arg.into()),*])
    };
}
pub(super) use call;

/// Integer arithmetic, which leaves out what changes nothing.
pub(super) fn binary(operator: Operator, a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    use Operator::*;
    match (operator, a.into(), b.into()) {
        (Add | Sub, x, Expr::Int(0)) | (Add, Expr::Int(0), x) | (Mul | Div, x, Expr::Int(1)) => x,
        (Mul, _, Expr::Int(0)) | (Mul | Div | Rem, Expr::Int(0), _) | (Rem, _, Expr::Int(1)) => Expr::Int(0),
        (_, a, b) => Expr::Binary(operator, Box::new([a, b])),
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),*) => {$(
        impl<T: Into<Expr>> ops::$name<T> for Expr {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                binary(Operator::$name, self, other)
            }
        }

        impl<T: Into<Expr>> ops::$name<T> for Var {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                binary(Operator::$name, self, other)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div, Rem rem);

pub(super) fn less(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(Operator::Less, a, b)
}

pub(super) fn equal(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(Operator::Equal, a, b)
}

pub(super) fn unequal(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(Operator::Unequal, a, b)
}

pub(super) fn both(a: Expr, b: Expr) -> Expr {
    binary(Operator::And, a, b)
}

pub(super) fn choose(condition: impl Into<Expr>, a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    Expr::Choose(Box::new([condition.into(), a.into(), b.into()]))
}

impl Expr {
    pub fn at(self, index: impl Into<Expr>) -> Self {
        Self::At(Box::new([self, index.into()]))
    }

    pub fn field(self, field: Var) -> Self {
        Self::Field(Box::new(self), field)
    }

    pub fn cast(self, base: Base) -> Self {
        Self::Cast(base, Form::One, Box::new(self))
    }

    /// Whether this, or anything within it, passes the test.
    pub fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        let parts: &[Expr] = match self {
            Self::Int(_) | Self::Real(_) | Self::Builtin(_) | Self::Var(_) => &[],
            Self::Binary(_, pair) | Self::At(pair) | Self::Shuffle(pair, _) => &pair[..],
            Self::Choose(three) => &three[..],
            Self::Cast(.., one) | Self::Field(one, _) => std::slice::from_ref(one),
            Self::Call(_, list) | Self::List(list) => list,
        };
        test(self) || parts.iter().any(|part| part.any(test))
    }

    pub fn parts_mut(&mut self) -> &mut [Expr] {
        match self {
            Self::Int(_) | Self::Real(_) | Self::Builtin(_) | Self::Var(_) => &mut [],
            Self::Binary(_, pair) | Self::At(pair) | Self::Shuffle(pair, _) => &mut pair[..],
            Self::Choose(three) => &mut three[..],
            Self::Cast(.., one) | Self::Field(one, _) => std::slice::from_mut(one),
            Self::Call(_, list) | Self::List(list) => list,
        }
    }
}

impl Access {
    fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match &mut self.moves {
            Moves::One => vec![&mut self.element],
            Moves::Vector(other) | Moves::Lanes(other) | Moves::Row(other) => vec![&mut self.element, other],
        }
    }

    /// The address of an element of some row of the same table. Offsets are 64 bits wide.
    pub fn address(&self, row: Expr, element: Expr) -> Expr {
        self.table + row.cast(Base::U64) * self.place.row_size + element
    }
}

impl Loop {
    pub fn new(over: Over, var: Var, begin: impl Into<Expr>, end: impl Into<Expr>, body: Vec<Stmt>) -> Self {
        Self { over, var, begin: begin.into(), end: end.into(), step: 1, unrolled: None, body }
    }

    /// A loop from 0 that is unrolled whole, so that the arrays that it indexes can be registers.
    pub fn unrolled(var: Var, count: usize, body: Vec<Stmt>) -> Stmt {
        Stmt::Loop(Self { unrolled: Some(true), ..Self::new(Over::Other, var, 0, count, body) })
    }

    /// How often it runs, if that is known.
    pub fn trips(&self) -> Option<usize> {
        let (&Expr::Int(begin), &Expr::Int(end)) = (&self.begin, &self.end) else { return None };
        Some((end - begin).div_ceil(self.step))
    }
}

impl Stmt {
    pub fn when(condition: Expr, then: Vec<Stmt>) -> Self {
        Self::If { condition, is_rare: false, then, otherwise: Vec::new() }
    }

    /// Runs this for each of the first `count` of so many `lanes`.
    pub fn for_lanes(self, lanes: usize, count: Expr) -> Self {
        Loop::unrolled(LANE, lanes, vec![Self::when(less(LANE, count), vec![self])])
    }

    /// The variable that it brings into scope.
    pub fn defines(&self) -> Option<Var> {
        match self {
            Self::Let(var, _) | Self::Declare(var, _) | Self::Load(var, _) | Self::Loop(Loop { var, .. }) => Some(*var),
            _ => None,
        }
    }

    /// If it reads a row's number from a list in the sweep's own order: that row, and the list.
    pub fn listed_row(&self) -> Option<(Var, Var)> {
        let Self::Let(row, Expr::At(pair)) = self else { return None };
        let [Expr::Var(list), Expr::Var(EDGE)] = **pair else { return None };
        Some((*row, list))
    }

    /// Its own expressions, without those of the statements within it.
    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Let(_, value) | Self::Do(value) | Self::If { condition: value, .. } => vec![value],
            Self::Declare(_, value) | Self::Return(value) => value.iter_mut().collect(),
            Self::Assign(place, value) => vec![place, value],
            Self::Load(_, access) => access.expressions_mut(),
            Self::Store(access, value) => access.expressions_mut().into_iter().chain([value]).collect(),
            Self::Loop(each) => vec![&mut each.begin, &mut each.end],
            Self::Block(_) => Vec::new(),
        }
    }

    pub fn bodies(&mut self) -> Vec<&mut Vec<Stmt>> {
        match self {
            Self::Loop(Loop { body, .. }) | Self::Block(body) => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            _ => Vec::new(),
        }
    }
}

/// All the statements of a body at any depth, each before those within it.
pub(super) fn walk(body: &[Stmt]) -> impl Iterator<Item = &Stmt> {
    let mut open: Vec<&Stmt> = body.iter().rev().collect();
    std::iter::from_fn(move || {
        let next = open.pop()?;
        match next {
            Stmt::Loop(Loop { body, .. }) | Stmt::Block(body) => open.extend(body.iter().rev()),
            Stmt::If { then, otherwise, .. } => open.extend(then.iter().chain(otherwise).rev()),
            _ => {}
        }
        Some(next)
    })
}

/// Replaces each outermost loop of one kind with what `change` makes of it.
pub(super) fn replace_loops(body: &mut Vec<Stmt>, over: Over, change: &mut impl FnMut(Loop) -> Vec<Stmt>) {
    for stmt in std::mem::take(body) {
        match stmt {
            Stmt::Loop(each) if each.over == over => body.extend(change(each)),
            mut stmt => {
                stmt.bodies().into_iter().for_each(|inner| replace_loops(inner, over, change));
                body.push(stmt);
            }
        }
    }
}

/// The functions that a body's values come from, each once, in the order of first use.
pub(super) fn callees(body: &[Stmt]) -> Vec<Callee> {
    let mut found = Vec::new();
    for stmt in walk(body) {
        let (Stmt::Let(_, value) | Stmt::Assign(_, value) | Stmt::Store(_, value)) = stmt else { continue };
        value.any(&mut |part| {
            if let Expr::Call(callee, _) = part
                && !found.contains(callee)
            {
                found.push(*callee);
            }
            false
        });
    }
    found
}
