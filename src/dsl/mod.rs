//! Traces a user's closures into the operator graph.
//!
//! Handles never return `Result`: the first mistake is kept with the user's line, an operand stands in for the
//! result, and tracing goes on to the end. Nothing here rewrites, so each node is one that the user asked for.

mod closure;
mod each;
mod edges;
mod kind;
mod math;
mod matrix;
mod precision;
mod reach;
mod scope;
mod shaping;
mod traits;
mod value;

pub use each::Each;
pub use edges::{Edges, Neighbor, Vertex, Vertices};
pub use scope::Scope;
pub use shaping::concat;
pub use traits::{Ends, Items, Operand, Values};
pub use value::Value;

pub(crate) use reach::computed;

use crate::base::{DType, Error, ErrorKind, Line, Result, Shape};
use crate::ir::{Declarations, Ir, LeafId, LineId, MapId, MapKind, Node, NodeId, Op, Origin, Role, Sets, Type, infer};
use closure::Closure;
use kind::Kind;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::sync::Arc;

/// Everything that a closure declared and computed.
pub(crate) struct Traced {
    pub ir: Ir,
    pub outputs: Vec<Output>,
    pub assigns: Vec<(LeafId, NodeId)>,
    /// Shared numbers that a step must find finite, with what to call each.
    pub checks: Vec<(String, NodeId)>,
    pub guards: Vec<Guard>,
}

/// A call that computes `value` fails with `error`, unless the shared number `condition` is true.
#[derive(Clone)]
pub(crate) struct Guard {
    pub value: NodeId,
    pub condition: NodeId,
    pub error: Error,
}

pub(crate) struct Output {
    pub name: String,
    pub node: NodeId,
    pub dtype: DType,
}

/// Runs `body` once and returns what it recorded.
pub(crate) fn trace(line: &'static Location<'static>, body: impl for<'t> FnOnce(Scope<'t>)) -> Result<Traced> {
    let lines = Arc::new(vec![line.into()]);
    let declared = Declarations { sets: Sets::new(), leaves: Vec::new(), tables: Vec::new(), lines, real: DType::F32 };
    let recorder = Recorder {
        tape: RefCell::new(Tape {
            ir: Ir::new(declared),
            outputs: Vec::new(),
            assigns: Vec::new(),
            checks: Vec::new(),
            guards: Vec::new(),
            scopes: vec![String::new()],
            names: FxHashMap::default(),
            locations: FxHashMap::default(),
            last_param: None,
            sites: 0,
            shared_forms: FxHashMap::default(),
            error: None,
        }),
        line: Cell::new(LineId(0)),
        tags: Cell::new(0),
        closure: Cell::new(None),
    };
    let root = Scope::root(Trace { recorder: &recorder, invariant: PhantomData });
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| body(root))) {
        // After a mistake, stand-ins have odd shapes that the user's own code may trip over. The mistake is the cause.
        let earlier = recorder.tape.into_inner().error;
        return Err(earlier.unwrap_or_else(|| *payload.downcast().unwrap_or_else(|theirs| resume_unwind(theirs))));
    }
    recorder.tape.into_inner().finish()
}

struct Recorder {
    tape: RefCell<Tape>,
    /// The last line of the user's own code that called in.
    line: Cell<LineId>,
    tags: Cell<u32>,
    /// The innermost closure that is running.
    closure: Cell<Option<Closure>>,
}

struct Tape {
    ir: Ir,
    outputs: Vec<(String, NodeId, Kind)>,
    assigns: Vec<(LeafId, NodeId)>,
    checks: Vec<(String, NodeId)>,
    guards: Vec<Guard>,
    scopes: Vec<String>,
    /// Every declared name, with its node if it has one.
    names: FxHashMap<(Namespace, String), Option<NodeId>>,
    locations: FxHashMap<&'static Location<'static>, LineId>,
    last_param: Option<LeafId>,
    sites: u32,
    /// For a value that is a closure's row only because of dropout: the same with one draw for all.
    shared_forms: FxHashMap<NodeId, NodeId>,
    error: Option<Error>,
}

/// Names clash only within one of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Namespace {
    Vertices,
    /// Graphs, inputs and state: `vjp` takes the last two by name alone.
    Data,
    Outputs,
}

impl Tape {
    fn finish(mut self) -> Result<Traced> {
        if let Some(error) = self.error {
            return Err(error);
        }
        if self.needs_f64() {
            self.ir.declared.real = DType::F64;
        }
        self.ir.verify("tracing")?;
        let real = self.ir.declared.real;
        let outputs = self.outputs.into_iter().map(|(name, node, kind)| Output { name, node, dtype: kind.dtype(real) });
        Ok(Traced {
            outputs: outputs.collect(),
            ir: self.ir,
            assigns: self.assigns,
            checks: self.checks,
            guards: self.guards,
        })
    }

    fn intern_location(&mut self, location: &'static Location<'static>) -> LineId {
        *self.locations.entry(location).or_insert_with(|| {
            let lines = Arc::make_mut(&mut self.ir.declared.lines);
            lines.push(location.into());
            LineId::new(lines.len() - 1)
        })
    }

    /// The parameter, buffer or slot that a node is.
    fn state(&self, node: NodeId) -> Option<LeafId> {
        match self.ir[node].op {
            Op::Leaf(leaf) if matches!(self.ir.leaf(leaf).role, Role::State(..)) => Some(leaf),
            _ => None,
        }
    }
}

/// What every handle holds. Invariance keeps the handles of two traces apart.
#[derive(Clone, Copy)]
struct Trace<'t> {
    recorder: &'t Recorder,
    invariant: PhantomData<Cell<&'t ()>>,
}

impl Trace<'_> {
    /// The user's line. A call from one of Sunstar's own layers counts as the line that called the layer.
    #[track_caller]
    fn here(self) -> LineId {
        let (caller, sources) = (Location::caller(), &file!()[..file!().len() - "dsl/mod.rs".len()]);
        let folder = caller.file().strip_prefix(sources).and_then(|rest| rest.split(['/', '\\']).next());
        if !matches!(folder, Some("dsl" | "nn")) {
            self.recorder.line.set(self.tape(|tape| tape.intern_location(caller)));
        }
        self.recorder.line.get()
    }

    /// [`here`](Self::here), for an error.
    #[track_caller]
    fn line(self) -> Line {
        let line = self.here();
        self.tape(|tape| tape.ir.source_line(line).clone())
    }

    fn tape<T>(self, work: impl FnOnce(&mut Tape) -> T) -> T {
        work(&mut self.recorder.tape.borrow_mut())
    }

    #[track_caller]
    fn fail(self, message: impl Into<String>, help: impl Into<String>) {
        self.report(Error::new(ErrorKind::Trace, message).help(help));
    }

    #[track_caller]
    fn report(self, error: Error) {
        let error = error.at(self.line());
        self.tape(|tape| _ = tape.error.get_or_insert(error));
    }

    /// Records a node. Callers check what users can get wrong, so a misfit here follows an earlier mistake.
    #[track_caller]
    fn push(self, op: Op, args: &[NodeId], given: Option<Type>) -> NodeId {
        let line = self.here();
        let Some(ty) = self.tape(|tape| infer(&tape.ir, op, args, given)) else {
            self.report(Error::internal(format!("{op:?} does not fit its operands")));
            return args[0];
        };
        if ty.shape.size() > Shape::MAX_SIZE {
            self.fail(format!("a row of shape {:?} is too large", ty.shape), "a row holds fewer than 2^31 elements");
            return args[0];
        }
        self.tape(|tape| {
            let origin = Origin { line, near: tape.last_param, backward: false };
            let node = tape.ir.push(Node { op, args: args.into(), ty, origin });
            tape.follow_shared_forms(node);
            node
        })
    }

    fn ty(self, node: NodeId) -> Type {
        self.tape(|tape| tape.ir[node].ty)
    }

    fn sets<T>(self, work: impl FnOnce(&mut Sets) -> T) -> T {
        self.tape(|tape| work(&mut tape.ir.declared.sets))
    }

    fn map(self, kind: MapKind) -> MapId {
        self.sets(|sets| sets.intern_map(kind))
    }

    /// A number that tells one closure, or one loop over neighbours, from all others.
    fn tag(self) -> u32 {
        self.recorder.tags.replace(self.recorder.tags.get() + 1)
    }

    #[track_caller]
    fn shape(self, dims: &[usize]) -> Shape {
        Shape::checked(dims).unwrap_or_else(|fault| {
            self.fail(format!("the shape {fault}"), "a row has up to six axes, none of them empty");
            Shape::ONE
        })
    }

    /// Takes a name, which must be new.
    #[track_caller]
    fn declare(self, space: Namespace, name: &str, node: Option<NodeId>) {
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
