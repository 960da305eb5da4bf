//! The vertex and the neighbour that a closure is given, and how they read tables.

use super::kind::Kind;
use super::operand::Operand;
use super::place::{Loop, Place};
use super::sets::Edges;
use super::value::Value;
use crate::ir::{Loops, MapKind, Op, SetKind};
use std::fmt;

/// The destination that a closure works on.
#[derive(Clone, Copy)]
pub struct Vertex<'t> {
    pub(super) edges: Edges<'t>,
    pub(super) closure: u32,
}

/// The source of one edge into a [`Vertex`], and that edge.
#[derive(Clone, Copy)]
pub struct Neighbor<'t> {
    pub(super) edges: Edges<'t>,
    pub(super) each: Loop,
}

impl<'t> Vertex<'t> {
    /// This vertex's row of a table.
    #[track_caller]
    pub fn get(self, x: Value<'t>) -> Value<'t> {
        self.edges.dst().get(x).placed(self.place())
    }

    pub(super) fn place(self) -> Place {
        Place::Vertex { closure: self.closure }
    }
}

impl<'t> Neighbor<'t> {
    /// The neighbour's row of a table.
    #[track_caller]
    pub fn get(self, x: Value<'t>) -> Value<'t> {
        let to_src = self.edges.reversed().to_dst();
        self.edges.src().get(x).apply(Op::Gather(to_src), None).placed(Place::Item(self.each))
    }

    /// This edge's row of a table of edges.
    #[track_caller]
    pub fn edge(self, e: Value<'t>) -> Value<'t> {
        let (value, present) = self.read_edge(e);
        if present.is_some() {
            self.edges.trace().fail(
                format!("self-loops were added to these edges, and they have no row in {}", e.describe()),
                "say what an added loop holds, with `u.edge_or(e, fill)`",
            );
        }
        value
    }

    /// This edge's row of a table of edges, or `fill` on a self-loop that was added.
    #[track_caller]
    pub fn edge_or(self, e: Value<'t>, fill: impl Operand<'t>) -> Value<'t> {
        match self.read_edge(e) {
            (value, Some(present)) => present.select(value, fill),
            (value, None) => value,
        }
    }

    /// The row, and whether this edge has one, unless all edges do.
    #[track_caller]
    fn read_edge(self, e: Value<'t>) -> (Value<'t>, Option<Value<'t>>) {
        let e = e.for_table();
        let (trace, place, whole) = (self.edges.trace(), Place::Item(self.each), e.ty().set);
        let (mut set, mut chain) = (self.edges.set, Vec::new());
        while set != whole
            && let SetKind::Looped { base, loops } = trace.sets(|sets| sets.set(set).clone())
        {
            chain.push((trace.map(MapKind::Origin(set)), loops));
            set = base;
        }
        if e.is_free() {
            return (e.repeated_over(self.edges.set).placed(place), None);
        } else if set != whole || e.place != Place::Table {
            let name = trace.sets(|sets| sets.name(self.edges.set));
            let help = "read a table of vertices with `u.get(x)`, and a table of other edges in a closure of those";
            trace.fail(format!("this edge is one of {name}, and cannot read {}", e.describe()), help);
            return (e, None);
        }
        trace.here();
        let read =
            |x: Value<'t>| chain.iter().rev().fold(x, |x, (map, _)| x.apply(Op::Gather(*map), None)).placed(place);
        // The outermost change decides: dropping loops also drops those that were added before.
        let gaps = chain.first().is_some_and(|(_, loops)| *loops == Loops::One);
        (read(e), gaps.then(|| read(Value::literal(trace, 1.0).repeated_over(whole)).with_kind(Kind::Bool)))
    }
}

impl fmt::Debug for Vertex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Vertex").field(&self.edges).finish()
    }
}

impl fmt::Debug for Neighbor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Neighbor").field(&self.edges).finish()
    }
}
