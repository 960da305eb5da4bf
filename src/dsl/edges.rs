//! Sets of vertices and edges, and the closures that work on one of them at a time.

use super::value::{Loop, Place};
use super::{Closure, Each, Kind, Operand, Scope, Trace, Value, Values};
use crate::base::DType;
use crate::ir::{End, Loops, MapId, MapKind, Op, SetId, SetKind};
use std::fmt;

/// A set of vertices, whose size is known only when the program runs.
#[derive(Clone, Copy)]
#[must_use]
pub struct Vertices<'t> {
    pub(super) scope: Scope<'t>,
    pub(super) set: SetId,
}

/// A set of edges, seen in one direction.
#[derive(Clone, Copy)]
#[must_use]
pub struct Edges<'t> {
    pub(super) scope: Scope<'t>,
    pub(super) set: SetId,
    pub(super) reversed: bool,
}

/// The destination that a closure works on.
#[derive(Clone, Copy)]
pub struct Vertex<'t> {
    edges: Edges<'t>,
    closure: u32,
}

/// The source of one edge into a [`Vertex`], and that edge.
#[derive(Clone, Copy)]
pub struct Neighbor<'t> {
    edges: Edges<'t>,
    pub(super) each: Loop,
}

/// Whether two handles are the same set.
impl PartialEq for Vertices<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.set == other.set
    }
}

impl Eq for Vertices<'_> {}

impl fmt::Debug for Vertices<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vertices({})", self.scope.trace().sets(|sets| sets.name(self.set)))
    }
}

impl fmt::Debug for Edges<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [name, src, dst] =
            [self.set, self.src().set, self.dst().set].map(|set| self.trace().sets(|sets| sets.name(set)));
        write!(f, "Edges({name} from {src} to {dst})")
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

macro_rules! inputs {
    ($set:ident, $row:literal) => {
        impl<'t> $set<'t> {
            #[doc = concat!("An input with a row of this shape for each ", $row, ".")]
            #[track_caller]
            pub fn input(self, name: &str, shape: impl AsRef<[usize]>) -> Value<'t> {
                self.scope.input_of(self.set, name, shape.as_ref())
            }

            /// The same set, whose inputs have this element type.
            pub fn with_dtype(self, dtype: DType) -> Self {
                Self { scope: self.scope.with_dtype(dtype), ..self }
            }

            #[doc = concat!("An input with a whole number below `bound` for each ", $row, ".")]
            #[track_caller]
            pub fn ids(self, name: &str, bound: usize) -> Value<'t> {
                self.scope.ids_of(self.set, name, bound)
            }

            #[doc = concat!("An input with a `bool` for each ", $row, ".")]
            #[track_caller]
            pub fn mask(self, name: &str) -> Value<'t> {
                self.scope.mask_of(self.set, name)
            }
        }
    };
}

inputs!(Vertices, "vertex");
inputs!(Edges, "edge");

impl<'t> Vertices<'t> {
    /// A set made of this one's first rows, as the destinations of a sampled block are of its sources.
    #[track_caller]
    pub fn prefix(self, name: &str) -> Self {
        let name = self.scope.path(name);
        self.scope.declare_vertices(SetKind::Prefix { name: name.clone(), parent: self.set }, &name)
    }

    /// The rows of `x` that belong to this set. `x` is a table of it, or of a set that it is a prefix of.
    #[track_caller]
    pub fn get(self, x: Value<'t>) -> Value<'t> {
        let x = x.for_table();
        let (trace, whole) = (self.scope.trace(), x.ty().set);
        if x.place != Place::Table {
            let help = "for this vertex's own, use the value as it is; for a neighbour's, make it a table first, as in \
                        `let degree = g.update(|v| v.in_degree())`";
            trace.fail("`get` reads a whole table, but this is one row inside a closure", help);
        } else if x.is_shared() {
            return x.spread(self.set);
        } else if trace.sets(|sets| sets.is_within(self.set, whole)) {
            let parent = |&set: &SetId| match trace.sets(|sets| sets.set(set).clone()) {
                SetKind::Prefix { parent, .. } if parent != whole => Some(parent),
                _ => None,
            };
            let chain: Vec<SetId> = std::iter::successors((self.set != whole).then_some(self.set), parent).collect();
            trace.here();
            return chain.iter().rev().fold(x, |x, &set| x.apply(Op::Gather(trace.map(MapKind::Prefix(set))), None));
        } else {
            let help = match trace.sets(|sets| sets.is_edges(whole)) {
                true => "read a table of edges with `u.edge(e)`",
                false => "`u` is an edge's source and `v` its destination: each reads the tables of its own set",
            };
            let name = trace.sets(|sets| sets.name(self.set));
            trace.fail(format!("this vertex is one of {name}, and cannot read {}", x.describe()), help);
        }
        Value::literal(trace, 0.0).spread(self.set)
    }
}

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
        let vertex = Vertex { edges: self, closure: self.trace().tag() };
        let closure = Closure { place: vertex.place(), set: self.dst().set, mask: None };
        let results = self.trace().enter(closure, || body(vertex));
        results.map_values(|value| match value.place {
            Place::Table if value.is_shared() => value.spread(self.dst().set),
            // What `per_edge` gives.
            Place::Table if value.ty().set == self.set => value,
            _ => value.moved_to(vertex.place()).unwrap_or(value).placed(Place::Table),
        })
    }

    /// Runs a closure on the source and destination of each edge. What it returns has a row for each edge.
    #[track_caller]
    pub fn map<V: Values<'t>>(self, body: impl Fn(Neighbor<'t>, Vertex<'t>) -> V) -> V {
        let vertex = Vertex { edges: self, closure: self.trace().tag() };
        vertex.in_neighbors().map(|u| body(u, vertex)).per_edge()
    }

    /// These edges with exactly one loop on each vertex that both ends' sets have: the others in their order, then the
    /// loops.
    ///
    /// A loop that was there keeps its data (the last, if there were several).
    #[track_caller]
    pub fn with_self_loops(self) -> Self {
        if !self.has_common_vertices() {
            let [src, dst] = [self.src(), self.dst()].map(|end| self.trace().sets(|sets| sets.name(end.set)));
            self.trace().fail(
                format!("cannot add self-loops to edges from {src} to {dst}"),
                "the destinations must be the sources or a `prefix` of them; turn a layer's `add_self_loops` off",
            );
            return self;
        }
        self.looped(Loops::One)
    }

    /// These edges without their loops.
    pub fn without_self_loops(self) -> Self {
        if self.has_common_vertices() { self.looped(Loops::None) } else { self }
    }

    /// For a block, whose destinations are a [`prefix`](Vertices::prefix) of its sources: each source's in-degree in
    /// the whole graph, with loops added or dropped as they are here. `None` for other edges.
    ///
    /// A call that needs it must be given a block from a [`Sampler`](crate::Sampler), or a whole graph.
    #[track_caller]
    pub fn whole_degrees(self) -> Option<Value<'t>> {
        let (trace, src, dst) = (self.trace(), self.src().set, self.dst().set);
        if self.reversed || src == dst || !trace.sets(|sets| sets.is_within(dst, src)) {
            return None;
        }
        let inflow = trace.map(MapKind::Inflow(trace.sets(|sets| sets.intern_set(SetKind::Inflow(self.set)))));
        Some(Value::table(trace, trace.push(Op::Degree(inflow), &[], None), Kind::Whole(None)))
    }

    /// The same edges, in the same order, pointing the other way.
    pub fn reversed(self) -> Self {
        Self { reversed: !self.reversed, ..self }
    }

    /// The set that the edges start from.
    pub fn src(self) -> Vertices<'t> {
        self.reversed().dst()
    }

    /// The set that the edges lead to.
    pub fn dst(self) -> Vertices<'t> {
        let map = self.to_dst();
        Vertices { scope: self.scope, set: self.trace().sets(|sets| sets.map(map).to) }
    }

    fn trace(self) -> Trace<'t> {
        self.scope.trace()
    }

    fn to_dst(self) -> MapId {
        self.trace().map(MapKind::End(self.set, if self.reversed { End::Src } else { End::Dst }))
    }

    fn has_common_vertices(self) -> bool {
        let (src, dst) = (self.src().set, self.dst().set);
        self.trace().sets(|sets| sets.is_within(dst, src) || sets.is_within(src, dst))
    }

    fn looped(self, loops: Loops) -> Self {
        let set = self.trace().sets(|sets| match *sets.set(self.set) {
            SetKind::Looped { loops: already, .. } if already == loops => self.set,
            _ => sets.intern_set(SetKind::Looped { base: self.set, loops }),
        });
        Self { set, ..self }
    }
}

impl<'t> Vertex<'t> {
    /// This vertex's row of a table.
    #[track_caller]
    pub fn get(self, x: Value<'t>) -> Value<'t> {
        self.edges.dst().get(x).placed(self.place())
    }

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

    fn place(self) -> Place {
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
            return (e.spread(self.edges.set).placed(place), None);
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
        (read(e), gaps.then(|| read(Value::literal(trace, 1.0).spread(whole)).with_kind(Kind::Bool)))
    }
}
