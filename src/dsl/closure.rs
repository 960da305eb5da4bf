//! The closure that is running, for operators that depend on which rows it works on.
//!
//! Tracing keeps a value as narrow as what it reads: a constant in an edge's closure stays one shared row. That is
//! right for arithmetic, but not for a draw or for a batch's statistics, which first move to the closure's rows.

use super::value::Place;
use super::{Each, Kind, Tape, Trace, Value};
use crate::ir::{Args, Node, NodeId, Op, SetId, Type};

#[derive(Clone, Copy)]
pub(super) struct Closure {
    pub place: Place,
    pub set: SetId,
    /// Which rows count, if not all.
    pub mask: Option<NodeId>,
}

impl Trace<'_> {
    /// Runs a user's closure.
    #[track_caller]
    pub(super) fn enter<T>(self, closure: Closure, body: impl FnOnce() -> T) -> T {
        let (line, outer) = (self.here(), self.recorder.closure.replace(Some(closure)));
        let first = self.tape(|tape| NodeId::new(tape.ir.nodes.len()));
        let results = body();
        // What leaves the closure keeps its rows' draws for good.
        self.tape(|tape| tape.shared_forms.retain(|&node, _| node < first));
        self.recorder.closure.set(outer);
        self.recorder.line.set(line);
        results
    }
}

impl<'t> Value<'t> {
    /// As [`rows`](Self::rows), but it works on one row in a closure too, and then loops over every row that the
    /// closure is run for: all edges, say, and not one vertex's. This is how a layer finds the statistics of its batch.
    #[track_caller]
    pub fn all_rows(self) -> Each<'t, Self> {
        let Some((row, closure)) = self.in_closure() else { return self.rows() };
        let table = row.placed(Place::Table);
        closure.mask.map_or(table.rows(), |mask| table.rows_where(Self::table(self.trace, mask, Kind::Bool)))
    }

    /// This value as a row of the running closure, unless there is none or this is a whole table.
    #[track_caller]
    pub(super) fn in_closure(self) -> Option<(Self, Closure)> {
        let closure = self.trace.recorder.closure.get()?;
        let row = match self.place {
            Place::Table if !self.is_shared() => return None,
            Place::Table => self.spread(closure.set).placed(closure.place),
            _ => self.moved_to(closure.place)?,
        };
        Some((row, closure))
    }

    /// What to use with a whole table. A closure may compute tables, and a draw that goes into one is not its row's.
    pub(super) fn for_table(self) -> Self {
        let form = self.trace.tape(|tape| tape.shared_forms.get(&self.node).copied());
        form.map_or(self, |node| Self::table(self.trace, node, self.kind))
    }
}

impl Tape {
    /// Gives a new node a shared form, if some operand has one and all others are shared.
    pub(super) fn follow_shared_forms(&mut self, id: NodeId) {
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
