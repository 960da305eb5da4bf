//! What has been recorded so far. It is plain data, and borrows nothing.

use super::kind::Kind;
use super::place::Closure;
use crate::base::{DType, Error, Line};
use crate::ir::{Args, Declarations, Ir, LeafId, LineId, Node, NodeId, Op, Origin, Role, SetId, Sets, Type};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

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

pub(super) struct Tape {
    /// Tells this tape from all others of the process.
    pub id: u64,
    pub ir: Ir,
    pub outputs: Vec<(String, NodeId, Kind)>,
    pub assigns: Vec<(LeafId, NodeId)>,
    pub checks: Vec<(String, NodeId)>,
    pub guards: Vec<Guard>,
    pub scopes: Vec<String>,
    /// Every declared name, with its node if it has one.
    pub names: FxHashMap<(Namespace, String), Option<NodeId>>,
    /// The last line of the user's own code that called in.
    pub line: LineId,
    line_ids: FxHashMap<Line, LineId>,
    pub last_param: Option<LeafId>,
    /// How many dropouts there are, and how many closures and loops.
    pub sites: u32,
    pub tags: u32,
    /// The closures that are running, the innermost last.
    pub closures: Vec<OpenClosure>,
    /// For a value that is a closure's row only because of dropout: the same with one draw for all.
    pub shared_forms: FxHashMap<NodeId, NodeId>,
    /// The first mistake.
    pub error: Option<Error>,
}

pub(super) struct OpenClosure {
    pub closure: Closure,
    pub line: LineId,
    pub first_node: NodeId,
}

/// Names clash only within one of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Namespace {
    Vertices,
    /// Graphs, inputs and state: `vjp` takes the last two by name alone.
    Data,
    Outputs,
}

impl Tape {
    pub fn new(line: Line) -> Self {
        static TAPES: AtomicU64 = AtomicU64::new(0);
        let lines = Arc::new(vec![line]);
        let declared =
            Declarations { sets: Sets::new(), leaves: Vec::new(), tables: Vec::new(), lines, real: DType::F32 };
        Self {
            id: TAPES.fetch_add(1, Ordering::Relaxed),
            ir: Ir::new(declared),
            outputs: Vec::new(),
            assigns: Vec::new(),
            checks: Vec::new(),
            guards: Vec::new(),
            scopes: vec![String::new()],
            names: FxHashMap::default(),
            line: LineId(0),
            line_ids: FxHashMap::default(),
            last_param: None,
            sites: 0,
            tags: 0,
            closures: Vec::new(),
            shared_forms: FxHashMap::default(),
            error: None,
        }
    }

    pub fn current_line(&self) -> &Line {
        self.ir.source_line(self.line)
    }

    /// Makes `line` the origin of what is recorded next.
    pub fn go_to(&mut self, line: Line) {
        self.line = *self.line_ids.entry(line).or_insert_with_key(|line| {
            let lines = Arc::make_mut(&mut self.ir.declared.lines);
            lines.push(line.clone());
            LineId::new(lines.len() - 1)
        });
    }

    pub fn push(&mut self, op: Op, args: &[NodeId], ty: Type) -> NodeId {
        let origin = Origin { line: self.line, near: self.last_param, backward: false };
        let node = self.ir.push(Node { op, args: args.into(), ty, origin });
        self.follow_shared_forms(node);
        node
    }

    /// The parameter, buffer or slot that a node is.
    pub fn state(&self, node: NodeId) -> Option<LeafId> {
        match self.ir[node].op {
            Op::Leaf(leaf) if matches!(self.ir.leaf(leaf).role, Role::State(..)) => Some(leaf),
            _ => None,
        }
    }

    /// Gives a new node a shared form, if some operand has one and all others are shared.
    fn follow_shared_forms(&mut self, id: NodeId) {
        let Node { op, args, ty, origin } = &self.ir[id];
        if !(op.is_rowwise() || *op == Op::Detach) || !args.iter().any(|arg| self.shared_forms.contains_key(arg)) {
            return;
        }
        let shared = |&arg: &NodeId| {
            self.shared_forms.get(&arg).copied().or((self.ir[arg].ty.set == SetId::SHARED).then_some(arg))
        };
        if let Some(args) = args.iter().map(shared).collect::<Option<Args>>() {
            let form = self.ir.push(Node { op: *op, args, ty: Type { set: SetId::SHARED, ..*ty }, origin: *origin });
            self.shared_forms.insert(id, form);
        }
    }
}
