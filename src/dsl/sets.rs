//! Sets of vertices and edges.

use super::kind::Kind;
use super::place::Place;
use super::scope::Scope;
use super::tape::Namespace;
use super::trace::Trace;
use super::value::Value;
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

/// Whether two handles are the same set.
impl PartialEq for Vertices<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.set == other.set
    }
}

impl Eq for Vertices<'_> {}

impl fmt::Debug for Vertices<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vertices({})", self.scope.trace.sets(|sets| sets.name(self.set)))
    }
}

impl fmt::Debug for Edges<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [name, src, dst] =
            [self.set, self.src().set, self.dst().set].map(|set| self.trace().sets(|sets| sets.name(set)));
        write!(f, "Edges({name} from {src} to {dst})")
    }
}

impl<'t> Scope<'t> {
    /// A set of vertices. Its size comes from the graphs and tensors of each call.
    #[track_caller]
    pub fn vertices(self, name: &str) -> Vertices<'t> {
        self.declare_vertices(SetKind::Vertices(self.path(name)), &self.path(name))
    }

    /// The edges of the graph that is given under `name`, leading from `src` to `dst`.
    #[track_caller]
    pub fn edges(self, name: &str, src: Vertices<'t>, dst: Vertices<'t>) -> Edges<'t> {
        let name = self.path(name);
        self.trace.declare(Namespace::Data, &name, None);
        let set = self.trace.sets(|sets| sets.intern_set(SetKind::Edges { name, src: src.set, dst: dst.set }));
        Edges { scope: self, set, reversed: false }
    }

    #[track_caller]
    fn declare_vertices(self, kind: SetKind, name: &str) -> Vertices<'t> {
        self.trace.declare(Namespace::Vertices, name, None);
        Vertices { scope: self, set: self.trace.sets(|sets| sets.intern_set(kind)) }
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
        let (trace, whole) = (self.scope.trace, x.ty().set);
        if x.place != Place::Table {
            let help = "for this vertex's own, use the value as it is; for a neighbour's, make it a table first, as in \
                        `let degree = g.update(|v| v.in_degree())`";
            trace.fail("`get` reads a whole table, but this is one row inside a closure", help);
        } else if x.is_shared() {
            return x.repeated_over(self.set);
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
        Value::literal(trace, 0.0).repeated_over(self.set)
    }
}

impl<'t> Edges<'t> {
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

    pub(super) fn trace(self) -> Trace<'t> {
        self.scope.trace
    }

    pub(super) fn to_dst(self) -> MapId {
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
