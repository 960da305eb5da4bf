//! The language's handles without their borrow of the tape, for a binding to hold between calls.

use super::each::Each;
use super::kind::Kind;
use super::place::{Loop, Place};
use super::scope::Scope;
use super::sets::{Edges, Vertices};
use super::trace::Trace;
use super::value::Value;
use super::vertex::{Neighbor, Vertex};
use crate::base::{DType, Error, ErrorKind, Result};
use crate::ir::{NodeId, SetId};

/// A scope, a set, a vertex, a neighbour, a value or a loop, as plain data.
///
/// `into()` makes one. Its methods give the thing back in a later call of the same builder, and refuse any other.
#[derive(Clone, Copy, Debug)]
pub struct Handle {
    tape: u64,
    held: Held,
}

#[derive(Clone, Copy, Debug)]
enum Held {
    Scope(PlainScope),
    Vertices(PlainScope, SetId),
    Edges(PlainEdges),
    Vertex(PlainEdges, u32),
    Neighbor(PlainEdges, Loop),
    Value(PlainValue),
    EachNeighbor(PlainEdges, Loop),
    EachValue { each: Loop, mask: Option<PlainValue>, item: PlainValue },
}

impl Handle {
    /// A scope.
    pub fn scope<'t>(self, t: Scope<'t>) -> Result<Scope<'t>> {
        let Held::Scope(scope) = self.held_by(t)? else { return Err(self.is_not("a scope")) };
        Ok(scope.on(t.trace))
    }

    /// A set of vertices.
    pub fn vertices<'t>(self, t: Scope<'t>) -> Result<Vertices<'t>> {
        let Held::Vertices(scope, set) = self.held_by(t)? else { return Err(self.is_not("a set of vertices")) };
        Ok(Vertices { scope: scope.on(t.trace), set })
    }

    /// A set of edges.
    pub fn edges<'t>(self, t: Scope<'t>) -> Result<Edges<'t>> {
        let Held::Edges(edges) = self.held_by(t)? else { return Err(self.is_not("a set of edges")) };
        Ok(edges.on(t.trace))
    }

    /// A vertex.
    pub fn vertex<'t>(self, t: Scope<'t>) -> Result<Vertex<'t>> {
        let Held::Vertex(edges, closure) = self.held_by(t)? else { return Err(self.is_not("a vertex")) };
        Ok(Vertex { edges: edges.on(t.trace), closure })
    }

    /// A neighbour.
    pub fn neighbor<'t>(self, t: Scope<'t>) -> Result<Neighbor<'t>> {
        let Held::Neighbor(edges, each) = self.held_by(t)? else { return Err(self.is_not("a neighbour")) };
        Ok(Neighbor { edges: edges.on(t.trace), each })
    }

    /// A value.
    pub fn value<'t>(self, t: Scope<'t>) -> Result<Value<'t>> {
        let Held::Value(value) = self.held_by(t)? else { return Err(self.is_not("a value")) };
        Ok(value.on(t.trace))
    }

    /// A loop over neighbours.
    pub fn each_neighbor<'t>(self, t: Scope<'t>) -> Result<Each<'t, Neighbor<'t>>> {
        let Held::EachNeighbor(edges, each) = self.held_by(t)? else {
            return Err(self.is_not("a loop over neighbours"));
        };
        Ok(Each::new(t.trace, each, Neighbor { edges: edges.on(t.trace), each }))
    }

    /// A loop over values.
    pub fn each_value<'t>(self, t: Scope<'t>) -> Result<Each<'t, Value<'t>>> {
        let Held::EachValue { each, mask, item } = self.held_by(t)? else {
            return Err(self.is_not("a loop over values"));
        };
        Ok(Each { trace: t.trace, each, mask: mask.map(|mask| mask.on(t.trace)), items: item.on(t.trace) })
    }

    fn new(trace: Trace<'_>, held: Held) -> Self {
        Self { tape: trace.tape(|tape| tape.id), held }
    }

    fn held_by(self, t: Scope<'_>) -> Result<Held> {
        if self.tape != t.trace.tape(|tape| tape.id) {
            let error = Error::new(ErrorKind::Trace, format!("this is {} of another program", self.describe()));
            return Err(error.help("declare or compute it again in this one"));
        }
        Ok(self.held)
    }

    fn is_not(self, wanted: &str) -> Error {
        Error::new(ErrorKind::Trace, format!("expected {wanted}, but found {}", self.describe()))
    }

    fn describe(self) -> &'static str {
        match self.held {
            Held::Scope(..) => "a scope",
            Held::Vertices(..) => "a set of vertices",
            Held::Edges(..) => "a set of edges",
            Held::Vertex(..) => "a vertex",
            Held::Neighbor(..) => "a neighbour",
            Held::Value(..) => "a value",
            Held::EachNeighbor(..) => "a loop over neighbours",
            Held::EachValue { .. } => "a loop over values",
        }
    }
}

impl From<Scope<'_>> for Handle {
    fn from(scope: Scope<'_>) -> Self {
        Self::new(scope.trace, Held::Scope(PlainScope::of(scope)))
    }
}

impl From<Vertices<'_>> for Handle {
    fn from(vertices: Vertices<'_>) -> Self {
        Self::new(vertices.scope.trace, Held::Vertices(PlainScope::of(vertices.scope), vertices.set))
    }
}

impl From<Edges<'_>> for Handle {
    fn from(edges: Edges<'_>) -> Self {
        Self::new(edges.trace(), Held::Edges(PlainEdges::of(edges)))
    }
}

impl From<Vertex<'_>> for Handle {
    fn from(vertex: Vertex<'_>) -> Self {
        Self::new(vertex.edges.trace(), Held::Vertex(PlainEdges::of(vertex.edges), vertex.closure))
    }
}

impl From<Neighbor<'_>> for Handle {
    fn from(neighbor: Neighbor<'_>) -> Self {
        Self::new(neighbor.edges.trace(), Held::Neighbor(PlainEdges::of(neighbor.edges), neighbor.each))
    }
}

impl From<Value<'_>> for Handle {
    fn from(value: Value<'_>) -> Self {
        Self::new(value.trace, Held::Value(PlainValue::of(value)))
    }
}

impl<'t> From<Each<'t, Neighbor<'t>>> for Handle {
    fn from(Each { trace, each, items, .. }: Each<'t, Neighbor<'t>>) -> Self {
        Self::new(trace, Held::EachNeighbor(PlainEdges::of(items.edges), each))
    }
}

impl<'t> From<Each<'t, Value<'t>>> for Handle {
    fn from(Each { trace, each, mask, items }: Each<'t, Value<'t>>) -> Self {
        Self::new(trace, Held::EachValue { each, mask: mask.map(PlainValue::of), item: PlainValue::of(items) })
    }
}

#[derive(Clone, Copy, Debug)]
struct PlainScope {
    name: usize,
    tied: bool,
    dtype: DType,
}

impl PlainScope {
    fn of(Scope { trace: _, name, tied, dtype }: Scope<'_>) -> Self {
        Self { name, tied, dtype }
    }

    fn on(self, trace: Trace<'_>) -> Scope<'_> {
        Scope { trace, name: self.name, tied: self.tied, dtype: self.dtype }
    }
}

#[derive(Clone, Copy, Debug)]
struct PlainEdges {
    scope: PlainScope,
    set: SetId,
    reversed: bool,
}

impl PlainEdges {
    fn of(Edges { scope, set, reversed }: Edges<'_>) -> Self {
        Self { scope: PlainScope::of(scope), set, reversed }
    }

    fn on(self, trace: Trace<'_>) -> Edges<'_> {
        Edges { scope: self.scope.on(trace), set: self.set, reversed: self.reversed }
    }
}

#[derive(Clone, Copy, Debug)]
struct PlainValue {
    node: NodeId,
    kind: Kind,
    place: Place,
}

impl PlainValue {
    fn of(Value { trace: _, node, kind, place }: Value<'_>) -> Self {
        Self { node, kind, place }
    }

    fn on(self, trace: Trace<'_>) -> Value<'_> {
        Value { trace, node: self.node, kind: self.kind, place: self.place }
    }
}
