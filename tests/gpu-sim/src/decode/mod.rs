//! Turns a parsed kernel into steps that need no more looking up. Whatever it does not know, it refuses.
//!
//! Calls are expanded in place, so the machine needs no stack, and recursion is refused.

mod bits;
mod convert;
mod float;
mod integer;
mod memory;
mod order;
mod rounding;
mod site;
mod symbols;
mod sync;

use std::collections::HashMap;

use crate::card::{DEFAULT_SHARED, MAX_LOCAL};
use crate::error::{Result, ensure, fail};
use crate::machine::code::{Action, Kernel, Step, total_size};
use crate::machine::lanes::Register;
use crate::ptx::{Function, Instruction, Module, Operand, Space, Statement, Type};
use site::Site;
use symbols::{Symbol, Symbols};

/// `globals` has the addresses of the module's global and constant variables.
pub fn decode<'a>(module: &'a Module, function: &'a Function, globals: &'a HashMap<&str, u64>) -> Result<Kernel> {
    let mut decoder = Decoder { module, symbols: Symbols::new(module, globals), labels: Vec::new(), calls: Vec::new() };
    let mut parameter_bytes = 0usize;
    for parameter in &function.parameters {
        parameter_bytes = parameter_bytes.next_multiple_of(parameter.alignment) + parameter.size.unwrap_or(0);
        decoder.symbols.declare(parameter, Space::Parameter)?;
    }
    decoder.block(&function.body)?;
    decoder.push(None, Action::Exit, None);

    let mut kernel = decoder.symbols.kernel;
    for step in &mut kernel.steps {
        if let Action::Branch(label) = &mut step.action {
            *label = decoder.labels[*label];
        }
    }
    kernel.ranks = order::ranks(&kernel.steps);
    kernel.name = function.name.into();
    kernel.max_threads = function.max_threads;
    kernel.required_block = function.required_block;

    let max_parameters = if module.version >= (8, 1) { 32764 } else { 4096 };
    for (what, used, limit) in [
        ("parameters", parameter_bytes, max_parameters),
        ("static shared memory", total_size(&kernel.shared), DEFAULT_SHARED),
        ("local memory", total_size(&kernel.locals), MAX_LOCAL),
    ] {
        ensure!(used <= limit, InvalidPtx, "{used} bytes of {what} are over the limit of {limit}");
    }
    Ok(kernel)
}

struct Decoder<'a> {
    module: &'a Module<'a>,
    symbols: Symbols<'a>,
    /// The step at each label. Branches hold a label's number until all are known.
    labels: Vec<usize>,
    /// The functions being expanded, each with the label that follows it.
    calls: Vec<(&'a str, usize)>,
}

impl<'a> Decoder<'a> {
    fn block(&mut self, statements: &'a [Statement]) -> Result {
        self.symbols.open_scope();
        for statement in statements {
            if let Statement::Label(name) = statement {
                let label = self.new_label();
                self.symbols.bind(name, Symbol::Label(label));
            }
        }
        for statement in statements {
            match statement {
                Statement::Block(inner) => self.block(inner)?,
                Statement::Label(name) => self.place(self.symbols.label(name)?),
                &Statement::Registers { name, count, element } => self.symbols.declare_registers(name, count, element),
                // The arguments of a call live in the thread's local memory.
                Statement::Variable(variable) if variable.space == Space::Parameter => {
                    self.symbols.declare(variable, Space::Local)?;
                }
                Statement::Variable(variable) => self.symbols.declare(variable, variable.space)?,
                Statement::Instruction(instruction) => self.instruction(instruction).map_err(|error| {
                    error.within(format_args!("`{}` on PTX line {}", instruction.opcode, instruction.line))
                })?,
            }
        }
        self.symbols.close_scope();
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a Instruction) -> Result {
        let guard = match instruction.guard {
            Some((name, negated)) => Some((self.symbols.source(&Operand::Name(name), Type::Predicate)?, negated)),
            None => None,
        };
        let action = match (instruction.opcode, &instruction.operands[..]) {
            ("bra" | "bra.uni", [Operand::Name(label)]) => Action::Branch(self.symbols.label(label)?),
            ("ret" | "ret.uni", []) => self.calls.last().map_or(Action::Exit, |&(_, end)| Action::Branch(end)),
            ("exit", []) => Action::Exit,
            ("trap", []) => Action::Trap,
            ("call" | "call.uni", operands) => {
                let end = self.new_label();
                if let Some((predicate, negated)) = guard {
                    self.push(Some((predicate, !negated)), Action::Branch(end), Some(instruction));
                }
                return self.call(operands, end);
            }
            _ => operation(Site::new(&mut self.symbols, instruction))?,
        };
        self.push(guard, action, Some(instruction));
        Ok(())
    }

    fn call(&mut self, operands: &'a [Operand], end: usize) -> Result {
        let (results, name, arguments): (&[Operand], _, &[Operand]) = match operands {
            [Operand::List(results), Operand::Name(name), Operand::List(arguments)] => (results, name, arguments),
            [Operand::List(results), Operand::Name(name)] => (results, name, &[]),
            [Operand::Name(name), Operand::List(arguments)] => (&[], name, arguments),
            [Operand::Name(name)] => (&[], name, &[]),
            _ => fail!(InvalidPtx, "indirect calls are not modelled"),
        };
        let Some(callee) = self.module.functions.iter().find(|function| function.name == *name) else {
            fail!(InvalidPtx, "`{name}` is not defined in the module, and external functions are not modelled");
        };
        ensure!(self.calls.iter().all(|(caller, _)| caller != name), InvalidPtx, "recursion is not modelled");
        let matches = (results.len(), arguments.len()) == (callee.results.len(), callee.parameters.len());
        ensure!(matches, InvalidPtx, "the call does not match the parameters of `{name}`");

        let bindings = (callee.results.iter().chain(&callee.parameters).zip(results.iter().chain(arguments)))
            .map(|(parameter, argument)| Ok((parameter.name, self.symbols.argument(argument)?)))
            .collect::<Result<Vec<_>>>()?;
        let caller = self.symbols.enter_function();
        bindings.into_iter().for_each(|(name, symbol)| self.symbols.bind(name, symbol));
        self.calls.push((name, end));
        self.block(&callee.body)?;
        self.calls.pop();
        self.symbols.leave_function(caller);
        self.place(end);
        Ok(())
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    fn place(&mut self, label: usize) {
        self.push(None, Action::Join, None);
        self.labels[label] = self.symbols.kernel.steps.len();
    }

    fn push(&mut self, guard: Option<(Register, bool)>, action: Action, from: Option<&Instruction>) {
        let kernel = &mut self.symbols.kernel;
        kernel.steps.push(Step { guard, action });
        kernel.origins.push(from.map(|from| (from.line, from.opcode.into())).unwrap_or_default());
    }
}

fn operation(mut site: Site) -> Result<Action> {
    let is_float = site.has_float_type();
    let action = match site.name {
        "mov" | "selp" | "and" | "or" | "xor" | "not" | "shl" | "shr" => bits::logic(&mut site),
        "popc" | "clz" | "brev" | "bfind" | "bfe" | "bfi" | "bmsk" | "prmt" | "shf" | "lop3" => bits::field(&mut site),
        "setp" => bits::compare(&mut site),
        "cvt" => convert::convert(&mut site),
        "add" | "sub" | "mul" | "fma" | "mad" if is_float => float::arithmetic(&mut site),
        "div" | "min" | "max" | "abs" | "neg" | "copysign" if is_float => float::function(&mut site),
        "rcp" | "sqrt" | "rsqrt" | "ex2" | "lg2" | "sin" | "cos" | "tanh" | "testp" => float::function(&mut site),
        "add" | "sub" | "mul" | "mad" | "div" | "rem" | "min" | "max" | "abs" | "neg" => integer::arithmetic(&mut site),
        "addc" | "subc" | "madc" => integer::with_carry(&mut site),
        "ld" | "ldu" | "st" => memory::load_or_store(&mut site),
        "atom" | "red" => memory::atomic(&mut site),
        "cvta" => memory::convert_address(&mut site),
        "prefetch" => memory::prefetch(&mut site),
        "bar" | "barrier" => sync::barrier(&mut site),
        "membar" | "fence" => sync::fence(&mut site),
        "shfl" | "vote" | "redux" => sync::collective(&mut site),
        "activemask" => sync::active_mask(&mut site),
        name => fail!(InvalidPtx, "the opcode `{name}` is not modelled"),
    }?;
    site.finish()?;
    Ok(action)
}
