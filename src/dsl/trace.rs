//! How the language's handles reach the tape: each call finds the user's line, and records a node or a mistake.

use super::place::{Closure, Place};
use super::tape::{Namespace, OpenClosure, Tape};
use crate::base::{Error, ErrorKind, Line, Shape};
use crate::ir::{MapId, MapKind, NodeId, Op, Sets, Type, infer};
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::Location;

/// What every handle holds. Invariance keeps the handles of two traces apart.
#[derive(Clone, Copy)]
pub(super) struct Trace<'t> {
    tape: &'t RefCell<Tape>,
    invariant: PhantomData<Cell<&'t ()>>,
}

impl<'t> Trace<'t> {
    pub fn new(tape: &'t RefCell<Tape>) -> Self {
        Self { tape, invariant: PhantomData }
    }

    pub fn tape<T>(self, work: impl FnOnce(&mut Tape) -> T) -> T {
        work(&mut self.tape.borrow_mut())
    }

    /// Notes the user's line. A call from one of Sunstar's own layers counts as the line that called the layer, and
    /// the Rust code of a binding as the line that the binding named.
    #[track_caller]
    pub fn here(self) {
        let (caller, sources) = (Location::caller(), &file!()[..file!().len() - "dsl/trace.rs".len()]);
        let folder = caller.file().strip_prefix(sources).and_then(|rest| rest.split(['/', '\\']).next());
        let mut tape = self.tape.borrow_mut();
        if !matches!(folder, Some("dsl" | "nn")) && tape.current_line().location.is_some_and(|last| last != caller) {
            tape.go_to(caller.into());
        }
    }

    /// The user's line, for an error.
    #[track_caller]
    pub fn line(self) -> Line {
        self.here();
        self.tape(|tape| tape.current_line().clone())
    }

    /// Runs the user's own code, and then comes back to the line that handed it over.
    #[track_caller]
    pub fn call_back<T>(self, body: impl FnOnce() -> T) -> T {
        self.here();
        let line = self.tape(|tape| tape.line);
        let result = body();
        self.tape(|tape| tape.line = line);
        result
    }

    /// Begins a closure.
    #[track_caller]
    pub fn enter(self, closure: Closure) {
        self.here();
        self.tape(|tape| {
            tape.closures.push(OpenClosure { closure, line: tape.line, first_node: NodeId::new(tape.ir.nodes.len()) })
        });
    }

    /// Ends the closure that works on `place`.
    #[track_caller]
    pub fn leave(self, place: Place) {
        match self.tape(|tape| tape.closures.pop_if(|open| open.closure.place == place)) {
            // What leaves the closure keeps its rows' draws for good.
            Some(open) => self.tape(|tape| tape.shared_forms.retain(|&node, _| node < open.first_node)),
            None => self.fail("this is not the innermost open update or loop", "end each once, the last begun first"),
        }
    }

    #[track_caller]
    pub fn fail(self, message: impl Into<String>, help: impl Into<String>) {
        self.report(Error::new(ErrorKind::Trace, message).help(help));
    }

    #[track_caller]
    pub fn report(self, error: Error) {
        let error = error.at(self.line());
        self.tape(|tape| _ = tape.error.get_or_insert(error));
    }

    /// Records a node. Callers check what users can get wrong, so a misfit here follows an earlier mistake.
    #[track_caller]
    pub fn push(self, op: Op, args: &[NodeId], given: Option<Type>) -> NodeId {
        self.here();
        let Some(ty) = self.tape(|tape| infer(&tape.ir, op, args, given)) else {
            self.report(Error::internal(format!("{op:?} does not fit its operands")));
            return args[0];
        };
        if ty.shape.size() > Shape::MAX_SIZE {
            self.fail(format!("a row of shape {:?} is too large", ty.shape), "a row holds fewer than 2^31 elements");
            return args[0];
        }
        self.tape(|tape| tape.push(op, args, ty))
    }

    pub fn ty(self, node: NodeId) -> Type {
        self.tape(|tape| tape.ir[node].ty)
    }

    pub fn sets<T>(self, work: impl FnOnce(&mut Sets) -> T) -> T {
        self.tape(|tape| work(&mut tape.ir.declared.sets))
    }

    pub fn map(self, kind: MapKind) -> MapId {
        self.sets(|sets| sets.intern_map(kind))
    }

    /// A number that tells one closure, or one loop over neighbours, from all others.
    pub fn tag(self) -> u32 {
        self.tape(|tape| {
            tape.tags += 1;
            tape.tags
        })
    }

    #[track_caller]
    pub fn shape(self, dims: &[usize]) -> Shape {
        Shape::checked(dims).unwrap_or_else(|fault| {
            self.fail(format!("the shape {fault}"), "a row has up to six axes, none of them empty");
            Shape::ONE
        })
    }

    /// Takes a name, which must be new.
    #[track_caller]
    pub fn declare(self, space: Namespace, name: &str, node: Option<NodeId>) {
        if self.tape(|tape| tape.names.insert((space, name.into()), node)).is_some() {
            let is_state = self.tape(|tape| node.and_then(|node| tape.state(node)).is_some());
            let help = match space {
                _ if is_state => {
                    "give each layer its own scope, as in `p / \"convs\" / 1`, or share weights with `p.tied()`"
                }
                Namespace::Outputs => "give each output its own name",
                _ => "declare it once and pass it on: what a declaration returns can be copied",
            };
            self.fail(format!("{name:?} is declared twice"), help);
        }
    }
}
