//! One instruction while it is being decoded. Each modifier must be claimed, or the instruction is refused.

use super::symbols::Symbols;
use crate::error::{Error, Result, ensure, error};
use crate::machine::code::Action;
use crate::machine::lanes::{Mask, Register, Registers, Results, Value};
use crate::ptx::{Instruction, Operand, Type};

pub struct Site<'s, 'a> {
    pub name: &'a str,
    pub symbols: &'s mut Symbols<'a>,
    modifiers: Vec<&'a str>,
    operands: std::slice::Iter<'a, Operand<'a>>,
}

/// Defines a method that applies a function to each lane. The function's types say how the operands are read.
macro_rules! map {
    ($method:ident: $($operand:ident $Type:ident),+) => {
        pub fn $method<$($Type: Value,)+ R: Value>(
            &mut self,
            function: impl Fn($($Type),+) -> R + Send + Sync + 'static,
        ) -> Result<Action> {
            let result = self.destination(R::TYPE)?;
            $(let $operand = self.source($Type::TYPE)?;)+
            compute(move |registers, active| {
                $(let $operand = registers.source::<$Type>($operand);)+
                let results = Results::of(#[inline(always)] |lane| function($($operand.get(lane)),+));
                registers.set::<R>(result, active, &results);
            })
        }
    };
}

/// Evaluates `$body` with `$T` as the Rust type of `$element`, which must be one of those listed.
macro_rules! typed {
    ($element:expr, $T:ident in [$($rust:ty),+], $body:expr) => {
        match $element {
            $(<$rust as $crate::machine::lanes::Value>::TYPE => {
                type $T = $rust;
                $body
            })+
            other => Err($crate::decode::site::wrong_type(other)),
        }
    };
}

pub(super) use typed;

pub fn wrong_type(element: Type) -> Error {
    error!(InvalidPtx, "this form is not modelled for {element:?}")
}

pub fn compute(function: impl Fn(&mut Registers, Mask) + Send + Sync + 'static) -> Result<Action> {
    Ok(Action::Compute(Box::new(function)))
}

impl<'s, 'a> Site<'s, 'a> {
    pub fn new(symbols: &'s mut Symbols<'a>, instruction: &'a Instruction) -> Self {
        let mut modifiers: Vec<_> = instruction.opcode.split('.').collect();
        Site { name: modifiers.remove(0), symbols, modifiers, operands: instruction.operands.iter() }
    }

    map!(map1: a A);
    map!(map2: a A, b B);
    map!(map3: a A, b B, c C);
    map!(map4: a A, b B, c C, d D);

    pub fn finish(mut self) -> Result {
        ensure!(self.modifiers.is_empty(), InvalidPtx, "the modifier `.{}` is not modelled", self.modifiers[0]);
        ensure!(self.operands.next().is_none(), InvalidPtx, "the form with this many operands is not modelled");
        Ok(())
    }

    /// Claims the first modifier that `meaning` knows.
    pub fn claim<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let index = self.modifiers.iter().position(|modifier| meaning(modifier).is_some())?;
        meaning(self.modifiers.remove(index))
    }

    pub fn any_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.claim(|modifier| names.contains(&modifier).then_some(modifier))
    }

    pub fn one_of(&mut self, names: &[&str]) -> Result<&'a str> {
        self.any_of(names).ok_or_else(|| error!(InvalidPtx, "only the forms .{} are modelled", names.join(" .")))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.any_of(&[name]).is_some()
    }

    pub fn has(&self, name: &str) -> bool {
        self.modifiers.contains(&name)
    }

    pub fn element(&mut self) -> Result<Type> {
        self.claim(Type::named).ok_or_else(|| error!(InvalidPtx, "the type is not modelled"))
    }

    pub fn has_float_type(&self) -> bool {
        self.modifiers.iter().any(|modifier| Type::named(modifier).is_some_and(Type::is_float))
    }

    pub fn remaining_operands(&self) -> &'a [Operand<'a>] {
        self.operands.as_slice()
    }

    pub fn operand(&mut self) -> Result<&'a Operand<'a>> {
        self.operands.next().ok_or_else(|| error!(InvalidPtx, "an operand is missing"))
    }

    pub fn source(&mut self, element: Type) -> Result<Register> {
        let operand = self.operand()?;
        self.symbols.source(operand, element)
    }

    pub fn destination(&mut self, element: Type) -> Result<Register> {
        let operand = self.operand()?;
        let register = self.symbols.destination(operand)?;
        ensure!(register.wide == (element.size() == 8), InvalidPtx, "{operand:?} is no {element:?}");
        Ok(register)
    }
}
