//! Prints the loop IR as C or CUDA. The two differ in their integers' widths, a pragma, and how functions begin.

use super::tree::{Access, Base, Callee, Expr, Extent, Form, Function, Helper, LANE, Loop, Module, Moves, NONE};
use super::tree::{Operator, Stmt, Var, call, choose, unequal};
use crate::base::DType;
use crate::schedule::Place;
use crate::target::Language;

pub(super) struct Renderer {
    pub language: Language,
    /// The lanes of a vector.
    pub lanes: usize,
    /// The threads of a block.
    pub block: usize,
}

/// How tightly expressions bind, as in C.
const CHOICE: u8 = 0;
const PREFIX: u8 = 6;
const POSTFIX: u8 = 7;

impl Renderer {
    pub fn module(&self, module: &Module) -> String {
        let mut text = String::new();
        for (name, fields) in &module.records {
            let fields: String = fields.iter().map(|&field| self.declaration(field) + "; ").collect();
            text +=
                &format!("typedef struct {{ {}}} {name};\n", if fields.is_empty() { "char unused; " } else { &fields });
        }
        module.functions.iter().for_each(|function| self.function(function, &mut text));
        text
    }

    fn function(&self, Function { name, returns, parameters, body }: &Function, text: &mut String) {
        let returns = returns.map_or("void", |base| self.base(base));
        let start = match (*name == Helper::Kernel.into(), self.language) {
            (false, _) => format!("SS_INLINE {returns}"),
            (true, Language::C) => returns.into(),
            (true, Language::Cuda) => format!("extern \"C\" __global__ {returns} __launch_bounds__({})", self.block),
        };
        let parameters: Vec<String> = parameters.iter().map(|&parameter| self.parameter(parameter)).collect();
        let parameters = if parameters.len() > 5 {
            format!("\n    {}\n", parameters.join(",\n    "))
        } else {
            parameters.join(", ")
        };
        *text += &format!("{start} {}({parameters}) {{\n", callee(*name));
        self.body(body, 1, text);
        *text += "}\n";
    }

    fn body(&self, body: &[Stmt], depth: usize, text: &mut String) {
        body.iter().for_each(|stmt| self.statement(stmt, depth, text));
    }

    fn statement(&self, stmt: &Stmt, depth: usize, text: &mut String) {
        let (indent, show) = ("    ".repeat(depth), |value: &Expr| self.expression(value, CHOICE));
        let mut braces = |head: String, body: &[Stmt], is_last: bool| {
            *text += &format!("{indent}{head}{{\n");
            self.body(body, depth + 1, text);
            text.extend(is_last.then(|| format!("{indent}}}\n")));
        };
        let line = match stmt {
            Stmt::Let(var, value) if matches!(var.form, Form::Reads | Form::Writes) => {
                format!("{} = {}", self.declaration(*var), show(value))
            }
            Stmt::Let(var, value) => format!("const {} = {}", self.declaration(*var), show(value)),
            Stmt::Declare(var, None) => self.declaration(*var),
            Stmt::Declare(var, Some(value)) => format!("{} = {}", self.declaration(*var), show(value)),
            Stmt::Assign(place, value) => format!("{} = {}", show(place), show(value)),
            Stmt::Do(value) => show(value),
            Stmt::Return(None) => "return".into(),
            Stmt::Return(Some(value)) => format!("return {}", show(value)),
            Stmt::Load(var, access) => return self.body(&self.load(*var, access), depth, text),
            Stmt::Store(access, value) => return self.statement(&self.store(access, value.clone()), depth, text),
            Stmt::Block(body) => return braces(String::new(), body, true),
            Stmt::Loop(each) => return braces(self.loop_head(each, &indent), &each.body, true),
            Stmt::If { condition, is_rare, then, otherwise } => {
                let condition = match (is_rare, self.language) {
                    (true, Language::C) => format!("__builtin_expect({}, 0)", show(condition)),
                    _ => show(condition),
                };
                braces(format!("if ({condition}) "), then, otherwise.is_empty());
                if !otherwise.is_empty() {
                    braces("} else ".into(), otherwise, true);
                }
                return;
            }
        };
        *text += &format!("{indent}{line};\n");
    }

    fn loop_head(&self, each: &Loop, indent: &str) -> String {
        let pragma = match (each.unrolled, self.language) {
            (None, _) => String::new(),
            (Some(true), Language::C) => format!("#pragma GCC unroll {}\n{indent}", each.trips().unwrap_or(0).max(16)),
            (Some(false), Language::C) => format!("#pragma GCC unroll 1\n{indent}"),
            (Some(true), Language::Cuda) => format!("#pragma unroll\n{indent}"),
            (Some(false), Language::Cuda) => format!("#pragma unroll 1\n{indent}"),
        };
        let (var, begin, end) = (name(each.var), self.expression(&each.begin, CHOICE), self.expression(&each.end, 4));
        let next = if each.step == 1 { format!("{var}++") } else { format!("{var} += {}", each.step) };
        format!("{pragma}for ({} = {begin}; {var} < {end}; {next}) ", self.declaration(each.var))
    }

    /// A load, as calls of the prelude.
    fn load(&self, var: Var, access: &Access) -> Vec<Stmt> {
        let (address, place) = (access.address(access.row.into(), access.element.clone()), access.place);
        let or = |value: Expr, zero: Expr| match access.may_be_absent {
            true => choose(unequal(access.row, NONE), value, zero),
            false => value,
        };
        let zeros = call!(Helper::Splat, 0);
        let one = or(call!(Callee::Read(Extent::Element, place), address.clone()), 0.into());
        match access.moves.clone() {
            Moves::One => vec![Stmt::Let(var, call!(Helper::Narrow, one))],
            Moves::Vector(count) => {
                vec![Stmt::Let(var, or(call!(Callee::Read(Extent::Vector, place), address, count), zeros))]
            }
            Moves::Lanes(count) => {
                vec![Stmt::Declare(var, Some(zeros)), Stmt::Assign(var.at(LANE), one).for_lanes(self.lanes, count)]
            }
            Moves::Row(thread) => {
                vec![Stmt::Declare(var, None), Stmt::Do(call!(Callee::Read(Extent::Row, place), address, thread, var))]
            }
        }
    }

    fn store(&self, access: &Access, value: Expr) -> Stmt {
        let address = access.address(access.row.into(), access.element.clone());
        let write = |extent| Callee::Write(extent, access.place);
        match access.moves.clone() {
            Moves::One => Stmt::Do(call!(write(Extent::Element), address, call!(Helper::Number, value))),
            Moves::Vector(count) => Stmt::Do(call!(write(Extent::Vector), address, count, value)),
            Moves::Lanes(count) => {
                Stmt::Do(call!(write(Extent::Element), address, value.at(LANE))).for_lanes(self.lanes, count)
            }
            Moves::Row(thread) => Stmt::Do(call!(write(Extent::Row), address, thread, value)),
        }
    }

    /// An expression, in parentheses if it binds less tightly than `least`.
    fn expression(&self, value: &Expr, least: u8) -> String {
        let list = |all: &[Expr]| all.iter().map(|one| self.expression(one, CHOICE)).collect::<Vec<_>>().join(", ");
        let (text, binding) = match value {
            Expr::Int(number) => (number.to_string(), POSTFIX),
            Expr::Real(number) => (real(*number), PREFIX),
            Expr::Builtin(name) => (name.to_string(), POSTFIX),
            Expr::Var(var) => (name(*var), POSTFIX),
            Expr::Binary(operator, pair) => {
                let own = binding(*operator);
                let (a, b) = (self.expression(&pair[0], own), self.expression(&pair[1], own + 1));
                (format!("{a} {} {b}", operator.name()), own)
            }
            Expr::Choose(three) => {
                let [condition, a, b] = three.each_ref().map(|part| self.expression(part, CHOICE + 1));
                (format!("{condition} ? {a} : {b}"), CHOICE)
            }
            Expr::Cast(base, form, value) => {
                let ty = self.declaration(Var::new("", *base).in_form(*form));
                (format!("({}){}", ty.trim_end(), self.expression(value, PREFIX)), PREFIX)
            }
            Expr::At(pair) => (format!("{}[{}]", self.expression(&pair[0], POSTFIX), list(&pair[1..])), POSTFIX),
            Expr::Field(record, field) => (format!("{}.{}", self.expression(record, POSTFIX), name(*field)), POSTFIX),
            Expr::Call(function, args) => (format!("{}({})", callee(*function), list(args)), POSTFIX),
            Expr::Shuffle(pair, lanes) => {
                let lanes: Vec<Expr> = lanes.iter().map(|&lane| lane.into()).collect();
                (format!("SS_SHUFFLE({}, {})", list(&pair[..]), list(&lanes)), POSTFIX)
            }
            Expr::List(values) => (format!("{{{}}}", list(values)), POSTFIX),
        };
        if binding < least { format!("({text})") } else { text }
    }

    /// No two tables of a kernel overlap where it writes. Its slots are read and written.
    fn parameter(&self, var: Var) -> String {
        match (var.form, var.base) {
            (Form::Writes, Base::Record(_)) => self.declaration(var),
            _ => self.declaration(var).replace('*', "*__restrict__ "),
        }
    }

    fn declaration(&self, var: Var) -> String {
        let (base, name) = (self.base(var.base), name(var));
        match var.form {
            Form::One => format!("{base} {name}"),
            Form::Reads => format!("const {base} *{name}"),
            Form::Writes => format!("{base} *{name}"),
            Form::Array(lengths) => {
                let lengths = lengths.into_iter().filter(|&length| length > 0).map(|length| format!("[{length}]"));
                format!("{base} {name}{}", lengths.collect::<String>())
            }
        }
    }

    fn base(&self, base: Base) -> &'static str {
        match (base, self.language) {
            (Base::Int, _) | (Base::Index, Language::Cuda) => "int",
            (Base::U32 | Base::Row, _) | (Base::Position, Language::Cuda) => "u32",
            (Base::U64, _) | (Base::Position, Language::C) => "u64",
            (Base::Element(DType::I64), _) | (Base::Index, Language::C) => "i64",
            (Base::Real, _) => "real",
            (Base::Narrow, _) => "nar",
            (Base::Wide, _) => "vec",
            (Base::Element(DType::F16 | DType::BF16), _) => "u16",
            (Base::Element(DType::F32), _) => "float",
            (Base::Element(DType::F64), _) => "double",
            (Base::Element(DType::Bool), _) => "u8",
            (Base::Record(name), _) => name,
        }
    }
}

fn binding(operator: Operator) -> u8 {
    match operator {
        Operator::And => 1,
        Operator::Equal | Operator::Unequal => 2,
        Operator::Less | Operator::AtLeast => 3,
        Operator::Add | Operator::Sub => 4,
        Operator::Mul | Operator::Div | Operator::Rem => 5,
    }
}

fn name(var: Var) -> String {
    var.number.map_or(var.name.into(), |number| format!("{}{number}", var.name))
}

fn real(number: f64) -> String {
    match number {
        f64::INFINITY => "SS_INF".into(),
        f64::NEG_INFINITY => "-SS_INF".into(),
        _ if number.is_nan() => "SS_NAN".into(),
        _ => format!("(real){number:?}"),
    }
}

fn callee(callee: Callee) -> String {
    let of = |place: Place| if place.is_residue { "residue".into() } else { place.dtype.to_string() };
    match callee {
        Callee::Unary(f) => format!("ss_{}", f.name()),
        Callee::Binary(f) => format!("ss_{}", f.name()),
        Callee::Helper(f) => format!("ss_{}", f.name()),
        Callee::Select(test) => format!("ss_select_{}", test.name()),
        Callee::Round(dtype) => format!("ss_round_{dtype}"),
        Callee::Across(fold) => format!("ss_across_{}", fold.name()),
        Callee::Each(fold) => format!("ss_each_{}", fold.name()),
        Callee::Read(Extent::Element, place) => format!("ss_read_{}", of(place)),
        Callee::Read(Extent::Vector, place) => format!("ss_load_{}", of(place)),
        Callee::Read(Extent::Row, place) => format!("ss_load_row<ss_load_{}>", of(place)),
        Callee::Write(Extent::Element, place) => format!("ss_write_{}", of(place)),
        Callee::Write(Extent::Vector, place) => format!("ss_store_{}", of(place)),
        Callee::Write(Extent::Row, place) => format!("ss_store_row<ss_store_{}>", of(place)),
    }
}
