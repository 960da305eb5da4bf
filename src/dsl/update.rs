//! The closures that work on each vertex or each edge.

use super::each::Each;
use super::items::Values;
use super::place::{Closure, Loop, Place};
use super::sets::Edges;
use super::value::Value;
use super::vertex::{Neighbor, Vertex};

impl<'t> Edges<'t> {
    /// Runs a closure for each destination. What it returns becomes tables with a row for each destination.
    ///
    /// ```
    /// # use sunstar::*;
    /// # Program::trace(|t| {
    /// # let papers = t.vertices("papers");
    /// # let (g, x) = (t.edges("cites", papers, papers), papers.input("x", [8]));
    /// let y = g.update(|v| v.in_neighbors().map(|u| u.get(x) - v.get(x)).mean());
    /// # }).unwrap();
    /// ```
    ///
    /// A loop must end in a reduction:
    ///
    /// ```compile_fail,E0277
    /// # use sunstar::*;
    /// # Program::trace(|t| {
    /// # let papers = t.vertices("papers");
    /// # let (g, x) = (t.edges("cites", papers, papers), papers.input("x", [8]));
    /// let y = g.update(|v| v.in_neighbors().map(|u| u.get(x)));
    /// # });
    /// ```
    ///
    /// A closure runs once, when it is traced, so it cannot add to a variable as it goes:
    ///
    /// ```compile_fail,E0594
    /// # use sunstar::*;
    /// # Program::trace(|t| {
    /// # let papers = t.vertices("papers");
    /// # let (g, x) = (t.edges("cites", papers, papers), papers.input("x", [8]));
    /// let mut total = x;
    /// let y = g.update(|v| v.in_neighbors().map(|u| { total = total + u.get(x); total }).sum());
    /// # });
    /// ```
    ///
    /// And a value cannot leave its trace:
    ///
    /// ```compile_fail,E0521
    /// # use sunstar::*;
    /// let mut kept = None;
    /// Program::trace(|t| kept = Some(t.constant([1.0])));
    /// ```
    #[track_caller]
    pub fn update<V: Values<'t>>(self, body: impl Fn(Vertex<'t>) -> V) -> V {
        let vertex = begin_update(self);
        end_update(vertex, self.trace().call_back(|| body(vertex)))
    }

    /// Runs a closure on the source and destination of each edge. What it returns has a row for each edge.
    #[track_caller]
    pub fn map<V: Values<'t>>(self, body: impl Fn(Neighbor<'t>, Vertex<'t>) -> V) -> V {
        let vertex = Vertex { edges: self, closure: self.trace().tag() };
        vertex.in_neighbors().map(|u| body(u, vertex)).per_edge()
    }
}

impl<'t> Vertex<'t> {
    /// The number of edges into this vertex.
    #[track_caller]
    pub fn in_degree(self) -> Value<'t> {
        self.in_neighbors().count()
    }

    /// A loop over the edges into this vertex. A duplicate edge is met twice.
    #[track_caller]
    pub fn in_neighbors(self) -> Each<'t, Neighbor<'t>> {
        let trace = self.edges.trace();
        trace.here();
        let each = Loop { closure: self.closure, map: self.edges.to_dst(), tag: trace.tag() };
        Each::new(trace, each, Neighbor { edges: self.edges, each })
    }
}

/// What [`Edges::update`] does before its closure.
#[track_caller]
pub fn begin_update(edges: Edges<'_>) -> Vertex<'_> {
    let vertex = Vertex { edges, closure: edges.trace().tag() };
    edges.trace().enter(Closure { place: vertex.place(), set: edges.dst().set, mask: None });
    vertex
}

/// What [`Edges::update`] does with its closure's results.
#[track_caller]
pub fn end_update<'t, V: Values<'t>>(vertex: Vertex<'t>, results: V) -> V {
    let edges = vertex.edges;
    edges.trace().leave(vertex.place());
    results.map_values(|value| match value.place {
        Place::Table if value.is_shared() => value.repeated_over(edges.dst().set),
        // What `per_edge` gives.
        Place::Table if value.ty().set == edges.set => value,
        _ => value.moved_to(vertex.place()).unwrap_or(value).placed(Place::Table),
    })
}
