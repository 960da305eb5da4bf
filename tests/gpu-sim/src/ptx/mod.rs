//! PTX as it is written. Nothing here knows what an instruction means.

mod lexer;
mod parser;

pub use parser::parse;

#[derive(Default)]
pub struct Module<'a> {
    pub version: (u32, u32),
    pub target: u32,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

#[derive(Default)]
pub struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    pub body: Vec<Statement<'a>>,
}

pub struct Variable<'a> {
    pub name: &'a str,
    pub space: Space,
    pub element: Type,
    pub alignment: usize,
    /// In bytes. Dynamic shared memory has none.
    pub size: Option<usize>,
    pub initial: Vec<Operand<'a>>,
}

pub enum Statement<'a> {
    Block(Vec<Statement<'a>>),
    Label(&'a str),
    /// One register, or `count` of them numbered from 0.
    Registers {
        name: &'a str,
        count: Option<u32>,
        element: Type,
    },
    Variable(Variable<'a>),
    Instruction(Instruction<'a>),
}

pub struct Instruction<'a> {
    pub line: u32,
    /// The predicate, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    /// With its modifiers, as in `ld.global.f32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Debug)]
pub enum Operand<'a> {
    Name(&'a str),
    /// A variable's address plus an offset.
    Offset(&'a str, i64),
    Integer(i64),
    Single(f32),
    Double(f64),
    /// `[base + offset]`
    Address(&'a str, i64),
    /// `value|predicate`
    Pair(&'a str, &'a str),
    /// `{a, b}`, or a call's `(a, b)`.
    List(Vec<Operand<'a>>),
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl Space {
    pub fn named(name: &str) -> Option<Space> {
        Some(match name {
            "global" => Space::Global,
            "const" => Space::Constant,
            "shared" => Space::Shared,
            "local" => Space::Local,
            "param" => Space::Parameter,
            _ => return None,
        })
    }
}

/// Untyped bits (`.b32`) count as unsigned.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Type {
    Predicate,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    F16,
    BF16,
    F32,
    F64,
}

impl Type {
    pub fn named(name: &str) -> Option<Type> {
        Some(match name {
            "pred" => Type::Predicate,
            "u8" | "b8" => Type::U8,
            "u16" | "b16" => Type::U16,
            "u32" | "b32" => Type::U32,
            "u64" | "b64" => Type::U64,
            "s8" => Type::S8,
            "s16" => Type::S16,
            "s32" => Type::S32,
            "s64" => Type::S64,
            "f16" => Type::F16,
            "bf16" => Type::BF16,
            "f32" => Type::F32,
            "f64" => Type::F64,
            _ => return None,
        })
    }

    pub fn size(self) -> usize {
        match self {
            Type::U8 | Type::S8 => 1,
            Type::U16 | Type::S16 | Type::F16 | Type::BF16 => 2,
            Type::Predicate | Type::U32 | Type::S32 | Type::F32 => 4,
            Type::U64 | Type::S64 | Type::F64 => 8,
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Type::S8 | Type::S16 | Type::S32 | Type::S64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::F16 | Type::BF16 | Type::F32 | Type::F64)
    }
}

impl Operand<'_> {
    /// The bits of a number when it is used as an `element`.
    pub fn literal(&self, element: Type) -> Option<u64> {
        Some(match (self, element) {
            (&Operand::Integer(value), Type::Predicate) => -i64::from(value != 0) as u64,
            (&Operand::Integer(value), _) if !element.is_float() => value as u64,
            (&Operand::Single(value), Type::F32 | Type::U32) => value.to_bits().into(),
            (&Operand::Single(value), Type::F64) => f64::from(value).to_bits(),
            (&Operand::Double(value), Type::F64 | Type::U64) => value.to_bits(),
            (&Operand::Double(value), Type::F32) => (value as f32).to_bits().into(),
            _ => return None,
        })
    }
}
