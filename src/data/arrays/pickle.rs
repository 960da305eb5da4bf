//! Python pickles, read as data. Nothing is ever called: a call becomes a record of what was asked for.
//!
//! Objects live in one vector and refer to each other by index, so nesting costs no stack and cycles are harmless.
//! `serde-pickle`, `pickled` and `repugnant-pickle` overflow the stack on deep nesting, and the first two cannot fill
//! the `defaultdict` that Planetoid holds.

use super::array::Array;
use super::sparse::Sparse;
use crate::base::Result;
use crate::data::entry::Entry;
use npyz::TypeStr;
use std::collections::HashMap;
use std::io::Cursor;

pub struct Pickle<'a> {
    entry: &'a Entry,
    objects: Vec<Object<'a>>,
    pub root: Value<'a>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    None,
    /// An integer or a boolean.
    Int(i64),
    /// Bytes, or a string in UTF-8.
    Bytes(&'a [u8]),
    Class(Class),
    Object(usize),
}

/// What a pickle may name.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Array,
    /// NumPy's constructor for protocol 5.
    ArrayFromBuffer,
    Dtype,
    Sparse,
    Dict,
    /// A list or a tuple.
    List,
    /// How Python 3 writes bytes in protocol 2: as a string to be encoded in Latin-1.
    Encode,
}

struct Object<'a> {
    class: Class,
    /// A list's items, a dictionary's keys and values in turn, or the arguments of a call.
    items: Vec<Value<'a>>,
    state: Value<'a>,
}

impl<'a> Pickle<'a> {
    pub fn parse(entry: &'a Entry, bytes: &'a [u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        loop {
            let offset = bytes.len() - machine.rest.len();
            match machine.step() {
                Ok(None) => {}
                Ok(Some(root)) => return Ok(Self { entry, objects: machine.objects, root }),
                Err(cause) => return Err(entry.error(format!("at byte {offset}, the pickle {cause}"))),
            }
        }
    }

    pub fn items(&self, value: Value, class: Class) -> Option<&[Value<'a>]> {
        Some(&self.object(value, class)?.items)
    }

    pub fn array(&self, value: Value) -> Result<Array<'a>> {
        self.find_array(value).ok_or_else(|| self.entry.error("the pickle lacks a NumPy array that is needed"))?
    }

    pub fn sparse(&self) -> Result<Sparse> {
        let wrong = || self.entry.error("the pickle does not hold a SciPy CSR matrix");
        let state = self.object(self.root, Class::Sparse).and_then(|matrix| self.items(matrix.state, Class::Dict));
        let field = |name: &str| {
            let pair = state.and_then(|state| state.chunks(2).find(|pair| pair[0] == Value::Bytes(name.as_bytes())));
            pair.map(|pair| pair[1]).ok_or_else(wrong)
        };
        let shape = self.shape(field("_shape")?).and_then(|shape| shape.try_into().ok()).ok_or_else(wrong)?;
        Sparse::new(shape, self.array(field("indptr")?)?, self.array(field("indices")?)?, self.array(field("data")?)?)
    }

    fn object(&self, value: Value, class: Class) -> Option<&Object<'a>> {
        let Value::Object(index) = value else { return None };
        Some(&self.objects[index]).filter(|object| object.class == class)
    }

    fn shape(&self, value: Value) -> Option<Vec<usize>> {
        self.items(value, Class::List)?.iter().map(|axis| axis.index()).collect()
    }

    fn find_array(&self, value: Value) -> Option<Result<Array<'a>>> {
        let (shape, dtype, fortran, content) = match self.items(value, Class::ArrayFromBuffer) {
            Some(&[content, dtype, shape, order]) => (shape, dtype, order == Value::Bytes(b"F"), content),
            _ => match *self.items(self.object(value, Class::Array)?.state, Class::List)? {
                [_, shape, dtype, fortran, content] => (shape, dtype, fortran == Value::Int(1), content),
                _ => return None,
            },
        };
        let dtype = self.object(dtype, Class::Dtype)?;
        let byte_order = self.items(dtype.state, Class::List)?.get(1)?.text()?;
        let element: TypeStr = format!("{byte_order}{}", dtype.items.first()?.text()?).parse().ok()?;
        let bytes = match content {
            Value::Bytes(bytes) => bytes.to_vec(),
            _ => {
                let letters = self.items(content, Class::Encode)?.first()?.text()?.chars();
                letters.map(|letter| letter.try_into().ok()).collect::<Option<_>>()?
            }
        };
        let length = bytes.len() as u64;
        Some(Array::new(self.entry, (element, self.shape(shape)?, fortran), Box::new(Cursor::new(bytes)), length))
    }
}

impl<'a> Value<'a> {
    pub fn index(self) -> Option<usize> {
        let Self::Int(number) = self else { return None };
        number.try_into().ok()
    }

    fn text(self) -> Option<&'a str> {
        let Self::Bytes(bytes) = self else { return None };
        std::str::from_utf8(bytes).ok()
    }
}

/// The stack machine of protocols 2 to 5. Its errors complete "the pickle ...".
#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: HashMap<usize, Value<'a>>,
    objects: Vec<Object<'a>>,
}

const CUT_SHORT: &str = "is cut short";
const DAMAGED: &str = "is damaged";

impl<'a> Machine<'a> {
    /// Carries out one opcode, and returns the result at the last. The comments give Python's names for them.
    fn step(&mut self) -> Result<Option<Value<'a>>, String> {
        let opcode = self.take(1)?[0];
        match opcode {
            b'.' => return self.pop().map(Some),       // STOP
            0x80 => _ = self.take(1)?,                 // PROTO
            0x95 => _ = self.take(8)?,                 // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'q' | b'r' | 0x94 => {
                // BINPUT, LONG_BINPUT, MEMOIZE
                let key =
                    if opcode == 0x94 { self.memo.len() } else { self.unsigned(if opcode == b'q' { 1 } else { 4 })? };
                self.memo.insert(key, *self.stack.last().ok_or(DAMAGED)?);
            }
            b'a' => self.pop_last(1).and_then(|items| self.extend(Class::List, items))?, // APPEND
            b'e' => self.pop_marked().and_then(|items| self.extend(Class::List, items))?, // APPENDS
            b's' => self.pop_last(2).and_then(|items| self.extend(Class::Dict, items))?, // SETITEM
            b'u' => self.pop_marked().and_then(|items| self.extend(Class::Dict, items))?, // SETITEMS
            b'b' => {
                // BUILD
                let state = self.pop()?;
                self.top()?.state = state;
            }
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(value);
            }
        }
        Ok(None)
    }

    /// The value that an opcode pushes.
    fn value(&mut self, opcode: u8) -> Result<Value<'a>, String> {
        Ok(match opcode {
            b'N' => Value::None,                                                                          // NONE
            0x88 => Value::Int(1),                                                                        // NEWTRUE
            0x89 => Value::Int(0),                                                                        // NEWFALSE
            b'K' => Value::Int(self.unsigned(1)? as i64),                                                 // BININT1
            b'M' => Value::Int(self.unsigned(2)? as i64),                                                 // BININT2
            b'J' => Value::Int((self.unsigned(4)? as i32).into()),                                        // BININT
            0x8a => Value::Int(signed(self.counted(1)?).ok_or("holds an integer of more than 64 bits")?), // LONG1
            b'U' | b'C' | 0x8c => Value::Bytes(self.counted(1)?), // SHORT_BINSTRING, -BYTES, -UNICODE
            b'T' | b'B' | b'X' => Value::Bytes(self.counted(4)?), // BINSTRING, -BYTES, -UNICODE
            0x8e | 0x96 => Value::Bytes(self.counted(8)?),        // BINBYTES8, BYTEARRAY8
            b')' | b']' => self.create(Class::List, Vec::new()),  // EMPTY_TUPLE, EMPTY_LIST
            b'}' => self.create(Class::Dict, Vec::new()),         // EMPTY_DICT
            b't' | 0x85..=0x87 => {
                // TUPLE, TUPLE1 to TUPLE3
                let items = if opcode == b't' { self.pop_marked()? } else { self.pop_last((opcode - 0x84).into())? };
                self.create(Class::List, items)
            }
            b'h' | b'j' => {
                // BINGET, LONG_BINGET
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                *self.memo.get(&key).ok_or(DAMAGED)?
            }
            b'c' => class(self.line()?, self.line()?)?, // GLOBAL
            0x93 => match self.pop_last(2)?[..] {
                // STACK_GLOBAL
                [Value::Bytes(module), Value::Bytes(name)] => class(module, name)?,
                _ => return Err(DAMAGED.into()),
            },
            b'R' | 0x81 => self.call()?, // REDUCE, NEWOBJ
            _ => return Err(format!("has the opcode {opcode:#04x}, which no array or list in protocol 2 to 5 needs")),
        })
    }

    fn call(&mut self) -> Result<Value<'a>, String> {
        const MOST_ARGUMENTS: usize = 8;
        let [Value::Class(class), Value::Object(arguments)] = self.pop_last(2)?[..] else { return Err(DAMAGED.into()) };
        // The argument of a `defaultdict` is no item of it.
        let kept = if class == Class::Dict { 0 } else { MOST_ARGUMENTS };
        let arguments = self.objects[arguments].items.iter().take(kept).copied().collect();
        Ok(self.create(class, arguments))
    }

    fn create(&mut self, class: Class, items: Vec<Value<'a>>) -> Value<'a> {
        self.objects.push(Object { class, items, state: Value::None });
        Value::Object(self.objects.len() - 1)
    }

    fn extend(&mut self, class: Class, items: Vec<Value<'a>>) -> Result<(), String> {
        let object = self.top()?;
        if object.class != class || (class == Class::Dict && !items.len().is_multiple_of(2)) {
            return Err(DAMAGED.into());
        }
        object.items.extend(items);
        Ok(())
    }

    fn top(&mut self) -> Result<&mut Object<'a>, String> {
        let Some(&Value::Object(index)) = self.stack.last() else { return Err(DAMAGED.into()) };
        Ok(&mut self.objects[index])
    }

    fn pop(&mut self) -> Result<Value<'a>, String> {
        Ok(self.stack.pop().ok_or(DAMAGED)?)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Value<'a>>, String> {
        Ok(self.stack.drain(self.stack.len().checked_sub(count).ok_or(DAMAGED)?..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Value<'a>>, String> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark)).ok_or(DAMAGED)?;
        self.pop_last(count)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], String> {
        Ok(self.rest.split_off(..length).ok_or(CUT_SHORT)?)
    }

    fn unsigned(&mut self, bytes: usize) -> Result<usize, String> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their length.
    fn counted(&mut self, length_bytes: usize) -> Result<&'a [u8], String> {
        let length = self.unsigned(length_bytes)?;
        self.take(length)
    }

    fn line(&mut self) -> Result<&'a [u8], String> {
        let length = self.rest.iter().position(|&byte| byte == b'\n').ok_or(CUT_SHORT)?;
        Ok(&self.take(length + 1)?[..length])
    }
}

fn signed(bytes: &[u8]) -> Option<i64> {
    let mut wide = [if bytes.last().is_some_and(|&last| last >= 0x80) { 0xff } else { 0 }; 8];
    wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(i64::from_le_bytes(wide))
}

fn class(module: &[u8], name: &[u8]) -> Result<Value<'static>, String> {
    // NumPy and SciPy have moved these between their own modules over the years.
    let package = module.split(|&byte| byte == b'.').next().unwrap_or_default();
    Ok(Value::Class(match (package, name) {
        (b"numpy", b"_reconstruct" | b"ndarray") => Class::Array,
        (b"numpy", b"_frombuffer") => Class::ArrayFromBuffer,
        (b"numpy", b"dtype") => Class::Dtype,
        (b"scipy", b"csr_matrix" | b"csr_array") => Class::Sparse,
        (b"collections", b"defaultdict") => Class::Dict,
        (b"__builtin__" | b"builtins", b"list") => Class::List,
        (b"_codecs", b"encode") => Class::Encode,
        _ => {
            let [module, name] = [module, name].map(|part| part[..part.len().min(60)].escape_ascii());
            return Err(format!("names {module}.{name}, but only arrays, CSR matrices, lists and dicts are read"));
        }
    }))
}
