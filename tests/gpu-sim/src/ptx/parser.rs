//! Reads a module's declarations and statements.

use super::lexer::{Token, is_word, tokens};
use super::{Function, Instruction, Module, Operand, Space, Statement, Type, Variable};
use crate::error::{Result, ensure, error, fail};

pub fn parse(source: &str) -> Result<Module<'_>> {
    let mut parser = Parser { tokens: tokens(source), position: 0, line: 1 };
    parser.module().map_err(|error| error.within(format_args!("PTX line {}", parser.line)))
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
    /// The line of the last token taken.
    line: u32,
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Result<Module<'a>> {
        let mut module = Module::default();
        ensure!(self.take(".version"), InvalidImage, "this is not PTX, which starts with `.version`");
        let version = self.next()?;
        module.version = version
            .split_once('.')
            .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| error!(InvalidPtx, "`{version}` is not a version"))?;
        self.expect(".target")?;
        let target = self.next()?;
        module.target = target
            .strip_prefix("sm_")
            .and_then(|number| number.parse().ok())
            .ok_or_else(|| error!(InvalidPtx, "the target `{target}` is not modelled"))?;
        self.expect(".address_size")?;
        self.expect("64")?;

        while !self.peek().is_empty() {
            match self.peek() {
                ".visible" | ".weak" | ".extern" => self.position += 1,
                ".file" => self.skip_line()?,
                ".section" => while self.next()? != "}" {},
                ".entry" | ".func" => module.functions.extend(self.function()?),
                _ => {
                    module.variables.push(self.variable()?);
                    self.expect(";")?;
                }
            }
        }
        Ok(module)
    }

    /// Gives nothing for a declaration without a body.
    fn function(&mut self) -> Result<Option<Function<'a>>> {
        let mut function = Function { is_kernel: self.next()? == ".entry", ..Function::default() };
        if self.take("(") {
            function.results = self.list(")", Self::variable)?;
        }
        function.name = self.word()?;
        if self.take("(") {
            function.parameters = self.list(")", Self::variable)?;
        }
        loop {
            match self.next()? {
                ";" => return Ok(None),
                "{" => break,
                ".maxntid" => function.max_threads = Some(self.extents()?.into_iter().fold(1, u32::saturating_mul)),
                ".reqntid" => function.required_block = Some(self.extents()?),
                // These guide register allocation only.
                ".minnctapersm" | ".maxnreg" => drop(self.count()?),
                ".noreturn" => {}
                other => fail!(InvalidPtx, "the directive `{other}` is not modelled"),
            }
        }
        function.body = self.block()?;
        Ok(Some(function))
    }

    fn extents(&mut self) -> Result<[u32; 3]> {
        let mut extents = [self.count()?, 1, 1];
        for extent in &mut extents[1..] {
            if self.take(",") {
                *extent = self.count()?;
            }
        }
        Ok(extents)
    }

    fn variable(&mut self) -> Result<Variable<'a>> {
        let directive = self.next()?;
        let Some(space) = directive.strip_prefix('.').and_then(Space::named) else {
            fail!(InvalidPtx, "the directive `{directive}` is not modelled");
        };
        let alignment = if self.take(".align") { Some(self.count()? as usize) } else { None };
        let element = self.element()?;
        // What a pointer parameter points to is a hint to the optimiser.
        if self.take(".ptr") {
            self.take(".global");
            if self.take(".align") {
                self.count()?;
            }
        }
        let name = self.word()?;
        let mut size = Some(element.size());
        if self.take("[") {
            size = if self.peek() == "]" { None } else { Some(element.size() * self.count()? as usize) };
            self.expect("]")?;
        }
        let initial = match self.take("=").then(|| self.operand()).transpose()? {
            Some(Operand::List(values)) => values,
            value => value.into_iter().collect(),
        };
        Ok(Variable { name, space, element, alignment: alignment.unwrap_or(element.size()).max(1), size, initial })
    }

    fn element(&mut self) -> Result<Type> {
        let name = self.next()?;
        name.strip_prefix('.')
            .and_then(Type::named)
            .ok_or_else(|| error!(InvalidPtx, "the type `{name}` is not modelled"))
    }

    fn block(&mut self) -> Result<Vec<Statement<'a>>> {
        let mut statements = Vec::new();
        loop {
            match self.peek() {
                "}" => return self.next().map(|_| statements),
                "{" => {
                    self.next()?;
                    statements.push(Statement::Block(self.block()?));
                }
                ".loc" => self.skip_line()?,
                ".pragma" => while self.next()? != ";" {},
                ".reg" => {
                    self.next()?;
                    let element = self.element()?;
                    statements.extend(self.list(";", |parser| parser.registers(element))?);
                }
                // Inline assembly often leaves out the space in `.reg .b32`.
                joined if joined.starts_with(".reg.") => {
                    self.tokens[self.position].text = &joined[".reg".len()..];
                    self.tokens.insert(self.position, Token { text: ".reg", line: self.line });
                }
                directive if directive.starts_with('.') => {
                    statements.push(Statement::Variable(self.variable()?));
                    self.expect(";")?;
                }
                _ => statements.push(self.label_or_instruction()?),
            }
        }
    }

    fn registers(&mut self, element: Type) -> Result<Statement<'a>> {
        let name = self.word()?;
        let mut count = None;
        if self.take("<") {
            count = Some(self.count()?);
            self.expect(">")?;
        }
        Ok(Statement::Registers { name, count, element })
    }

    fn label_or_instruction(&mut self) -> Result<Statement<'a>> {
        let mut guard = None;
        if self.take("@") {
            let negated = self.take("!");
            guard = Some((self.word()?, negated));
        }
        let opcode = self.word()?;
        if guard.is_none() && self.take(":") {
            return Ok(Statement::Label(opcode));
        }
        let line = self.line;
        Ok(Statement::Instruction(Instruction { line, guard, opcode, operands: self.list(";", Self::operand)? }))
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if self.take("{") {
            return self.list("}", Self::operand).map(Operand::List);
        }
        if self.take("(") {
            return self.list(")", Self::operand).map(Operand::List);
        }
        if self.take("[") {
            let address = Operand::Address(self.word()?, self.offset()?);
            return self.expect("]").map(|()| address);
        }
        if self.peek().starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            return self.number();
        }
        let mut name = self.word()?;
        if name == "generic" && self.take("(") {
            name = self.word()?;
            self.expect(")")?;
        }
        Ok(match self.peek() {
            "|" => self.next().and_then(|_| self.word()).map(|predicate| Operand::Pair(name, predicate))?,
            "+" => Operand::Offset(name, self.offset()?),
            _ => Operand::Name(name),
        })
    }

    fn offset(&mut self) -> Result<i64> {
        if self.take("+") { self.integer() } else { Ok(0) }
    }

    fn count(&mut self) -> Result<u32> {
        let value = self.integer()?;
        value.try_into().map_err(|_| error!(InvalidPtx, "{value} is out of range"))
    }

    fn integer(&mut self) -> Result<i64> {
        match self.number()? {
            Operand::Integer(value) => Ok(value),
            other => fail!(InvalidPtx, "expected an integer, found {other:?}"),
        }
    }

    fn number(&mut self) -> Result<Operand<'a>> {
        let negative = self.take("-");
        let text = self.next()?;
        let digits = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
        let integer = |bits: u64| Operand::Integer(if negative { bits.wrapping_neg() } else { bits } as i64);
        let number = match text.split_at_checked(2).unwrap_or(("", text)) {
            ("0f" | "0F", hex) if !negative => digits(hex, 16).map(|bits| Operand::Single(f32::from_bits(bits as u32))),
            ("0d" | "0D", hex) if !negative => digits(hex, 16).map(|bits| Operand::Double(f64::from_bits(bits))),
            ("0x" | "0X", hex) => digits(hex, 16).map(integer),
            _ if text.contains('.') => text.parse().ok().map(|x: f64| Operand::Double(if negative { -x } else { x })),
            _ => digits(text, if text.starts_with('0') { 8 } else { 10 }).map(integer),
        };
        number.ok_or_else(|| error!(InvalidPtx, "`{text}` is not a number"))
    }

    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn skip_line(&mut self) -> Result {
        self.next()?;
        while self.tokens.get(self.position).is_some_and(|token| token.line == self.line) {
            self.position += 1;
        }
        Ok(())
    }

    fn word(&mut self) -> Result<&'a str> {
        let text = self.next()?;
        ensure!(text.starts_with(is_word), InvalidPtx, "expected a name, found `{text}`");
        Ok(text)
    }

    fn expect(&mut self, expected: &str) -> Result {
        let text = self.next()?;
        ensure!(text == expected, InvalidPtx, "expected `{expected}`, found `{text}`");
        Ok(())
    }

    fn take(&mut self, text: &str) -> bool {
        self.peek() == text && self.next().is_ok()
    }

    fn peek(&self) -> &'a str {
        self.tokens.get(self.position).map_or("", |token| token.text)
    }

    fn next(&mut self) -> Result<&'a str> {
        let Some(token) = self.tokens.get(self.position) else { fail!(InvalidPtx, "the text ends too soon") };
        self.position += 1;
        self.line = token.line;
        Ok(token.text)
    }
}
