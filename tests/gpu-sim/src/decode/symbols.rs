//! Gives names and literals their registers and addresses.

use std::collections::HashMap;

use crate::error::{Result, ensure, error, fail};
use crate::machine::code::{Kernel, Slot, Special};
use crate::machine::lanes::Register;
use crate::memory::variable_address;
use crate::ptx::{Module, Operand, Space, Type, Variable};

#[derive(Clone, Copy)]
pub enum Symbol {
    Register(Register),
    /// The address is within the variable's own space.
    Variable(Space, u64),
    Label(usize),
}

#[derive(Default)]
pub struct Scope<'a> {
    names: HashMap<&'a str, Symbol>,
    /// Declared registers, which get rows only once they are used.
    declared: Vec<(&'a str, Option<u32>, Type)>,
}

pub struct Symbols<'a> {
    pub kernel: Kernel,
    module: &'a Module<'a>,
    globals: &'a HashMap<&'a str, u64>,
    scopes: Vec<Scope<'a>>,
    constants: HashMap<(u64, bool), Register>,
    /// The module's shared variables that this kernel uses.
    shared: HashMap<&'a str, Symbol>,
    carry: Option<Register>,
}

impl<'a> Symbols<'a> {
    pub fn new(module: &'a Module, globals: &'a HashMap<&str, u64>) -> Symbols<'a> {
        let (kernel, constants, shared) = Default::default();
        Symbols { kernel, module, globals, scopes: vec![Scope::default()], constants, shared, carry: None }
    }

    pub fn open_scope(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn close_scope(&mut self) {
        self.scopes.pop();
    }

    /// Hides the caller's names, and returns them for `leave_function`.
    pub fn enter_function(&mut self) -> Vec<Scope<'a>> {
        std::mem::replace(&mut self.scopes, vec![Scope::default()])
    }

    pub fn leave_function(&mut self, caller: Vec<Scope<'a>>) {
        self.scopes = caller;
    }

    pub fn bind(&mut self, name: &'a str, symbol: Symbol) {
        self.innermost().names.insert(name, symbol);
    }

    pub fn declare_registers(&mut self, name: &'a str, count: Option<u32>, element: Type) {
        self.innermost().declared.push((name, count, element));
    }

    pub fn declare(&mut self, variable: &'a Variable, space: Space) -> Result {
        let symbol = self.place(variable, space)?;
        self.bind(variable.name, symbol);
        Ok(())
    }

    pub fn label(&self, name: &str) -> Result<usize> {
        match self.scopes.iter().rev().find_map(|scope| scope.names.get(name)) {
            Some(&Symbol::Label(label)) => Ok(label),
            _ => fail!(InvalidPtx, "`{name}` is not a label"),
        }
    }

    pub fn argument(&mut self, operand: &Operand<'a>) -> Result<Symbol> {
        match operand {
            Operand::Name(name) => self.find(name),
            _ => fail!(InvalidPtx, "passing {operand:?} to a function is not modelled"),
        }
    }

    /// A register that holds the operand, whatever kind of operand it is.
    pub fn source(&mut self, operand: &Operand<'a>, element: Type) -> Result<Register> {
        let wide = element.size() == 8;
        let (name, offset) = match *operand {
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) => (name, offset),
            _ => {
                let bits =
                    operand.literal(element).ok_or_else(|| error!(InvalidPtx, "{operand:?} is no {element:?}"))?;
                return Ok(self.constant(bits, wide));
            }
        };
        match self.find(name)? {
            Symbol::Register(register) if offset == 0 && (register.wide || !wide) => Ok(register),
            Symbol::Variable(_, address) => Ok(self.constant(address.wrapping_add_signed(offset), wide)),
            _ => fail!(InvalidPtx, "`{name}` is no {element:?}"),
        }
    }

    pub fn destination(&mut self, operand: &Operand<'a>) -> Result<Register> {
        match *operand {
            Operand::Name("_") => Ok(self.new_register(true)),
            Operand::Name(name) => self
                .declared(name)
                .and_then(|symbol| match symbol {
                    Symbol::Register(register) => Some(register),
                    _ => None,
                })
                .ok_or_else(|| error!(InvalidPtx, "`{name}` is not a register")),
            _ => fail!(InvalidPtx, "{operand:?} is not modelled as a result"),
        }
    }

    pub fn carry(&mut self) -> Register {
        let carry = self.carry.unwrap_or_else(|| self.new_register(false));
        *self.carry.insert(carry)
    }

    pub fn new_register(&mut self, wide: bool) -> Register {
        let register = Register { row: self.kernel.rows, wide };
        self.kernel.rows += 1 + u32::from(wide);
        register
    }

    pub fn constant(&mut self, bits: u64, wide: bool) -> Register {
        if let Some(&register) = self.constants.get(&(bits, wide)) {
            return register;
        }
        let register = self.new_register(wide);
        self.kernel.constants.push((register.row, bits as u32));
        if wide {
            self.kernel.constants.push((register.row + 1, (bits >> 32) as u32));
        }
        self.constants.insert((bits, wide), register);
        register
    }

    pub fn find(&mut self, name: &'a str) -> Result<Symbol> {
        if let Some(symbol) = self.declared(name).or_else(|| self.special(name).map(Symbol::Register)) {
            return Ok(symbol);
        }
        if let Some(&address) = self.globals.get(name) {
            return Ok(Symbol::Variable(Space::Global, address));
        }
        let Some(variable) = self.module.variables.iter().find(|variable| variable.name == name) else {
            fail!(InvalidPtx, "`{name}` is not declared, or not modelled");
        };
        // All arrays of dynamic shared memory are the same memory.
        let key = if variable.size.is_some() { name } else { "" };
        if !self.shared.contains_key(key) {
            let symbol = self.place(variable, variable.space)?;
            self.shared.insert(key, symbol);
        }
        Ok(self.shared[key])
    }

    fn declared(&mut self, name: &'a str) -> Option<Symbol> {
        let is_named = |&&(prefix, count, _): &&(&str, Option<u32>, Type)| match (name.strip_prefix(prefix), count) {
            (Some(number), Some(count)) => number.parse().is_ok_and(|number: u32| number < count),
            (rest, _) => rest == Some(""),
        };
        for depth in (0..self.scopes.len()).rev() {
            if let Some(&symbol) = self.scopes[depth].names.get(name) {
                return Some(symbol);
            }
            if let Some(&(.., element)) = self.scopes[depth].declared.iter().find(is_named) {
                let symbol = Symbol::Register(self.new_register(element.size() == 8));
                self.scopes[depth].names.insert(name, symbol);
                return Some(symbol);
            }
        }
        None
    }

    fn special(&mut self, name: &str) -> Option<Register> {
        let axis = |axis| ["x", "y", "z"].iter().position(|&name| name == axis);
        let special = match name.split_once('.').unwrap_or((name, "")) {
            ("WARP_SZ", "") => return Some(self.constant(32, false)),
            ("%laneid", "") => Special::Lane,
            ("%tid", name) => Special::Thread(axis(name)?),
            ("%ntid", name) => Special::BlockSize(axis(name)?),
            ("%ctaid", name) => Special::Block(axis(name)?),
            ("%nctaid", name) => Special::GridSize(axis(name)?),
            _ => return None,
        };
        if let Some(&(row, _)) = self.kernel.specials.iter().find(|(_, known)| *known == special) {
            return Some(Register { row, wide: false });
        }
        let register = self.new_register(false);
        self.kernel.specials.push((register.row, special));
        Some(register)
    }

    fn place(&mut self, variable: &Variable, space: Space) -> Result<Symbol> {
        let slots = match space {
            Space::Shared => &mut self.kernel.shared,
            Space::Local => &mut self.kernel.locals,
            Space::Parameter => &mut self.kernel.parameters,
            _ => fail!(InvalidPtx, "a {space:?} variable inside a function is not modelled"),
        };
        ensure!(variable.size.is_some() || space == Space::Shared, InvalidPtx, "`{}` has no size", variable.name);
        let may_be_unwritten = variable.space == Space::Parameter;
        slots.push(Slot { name: variable.name.into(), size: variable.size, may_be_unwritten });
        Ok(Symbol::Variable(space, variable_address(slots.len() - 1)))
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a function has a scope")
    }
}
