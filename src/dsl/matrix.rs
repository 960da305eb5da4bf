//! Matrix products and lookups by id.

use super::kind::Kind;
use super::place::Place;
use super::scope::Scope;
use super::value::Value;
use crate::base::{Init, Shape};
use crate::ir::{LeafId, MapId, MapKind, NodeId, Op, Role, SetId, SetKind, Type};

/// Whether computed ids pick from this table by comparing with each entry. That stores nothing, but reads all of it.
fn is_compared(table: Shape) -> bool {
    table.dim(0) <= if table.stride(0) < 64 { 16 } else { 4 }
}

impl<'t> Value<'t> {
    /// Multiplies the last axis by a `[width, n]` matrix: a shared one, or each row's own.
    ///
    /// With `weights.pick(ids)` as the matrix, rows are grouped by id and no matrix is copied.
    #[track_caller]
    pub fn matmul(self, matrix: Self) -> Self {
        let (trace, shape, matrix_shape) = (self.trace, self.ty().shape, matrix.ty().shape);
        if matrix_shape.rank() != 2 || shape.rank() == 0 || matrix_shape.dim(0) != shape.last() {
            let message = format!("cannot multiply a row of shape {shape:?} by {matrix_shape:?}");
            trace.fail(message, format!("the matrix must be [{}, n]", shape.last()));
            return self;
        }
        let mut operands = [self, matrix];
        let Some(place) = Self::meet(&mut operands) else { return self };
        let [x, matrix] = operands;
        let kind = x.joint_kind(matrix).real();
        let product = if let Some((map, weights)) = matrix.shared_source(x.ty().set) {
            let x = x.repeated_over(trace.sets(|sets| sets.map(map).from));
            Self {
                node: trace.push(Op::Matmul { map, transposed: false }, &[x.node, weights], None),
                kind,
                place,
                trace,
            }
        } else {
            let (inner, outer) = (shape.last(), matrix_shape.dim(1));
            let products = x.reshape([shape.size() / inner, inner, 1]) * matrix.reshape([1, inner, outer]);
            products.sum(1).reshape(shape.with_last(outer).dims())
        };
        // Products are what sweeps gather, so this is where half precision saves its bandwidth.
        if product.dtype().is_half() { product.cast(product.dtype()) } else { product }
    }

    /// The same sum or difference of rows at an edge's ends, with leave to multiply its terms apart.
    ///
    /// `(u.get(x) - v.get(x)).separable().matmul(w)` multiplies once a vertex, not once an edge. Its error is then a
    /// rounding of `x`, not of the difference, so it does not suit rows with a large common part, such as coordinates.
    #[track_caller]
    pub fn separable(self) -> Self {
        self.apply(Op::Separable, None)
    }

    /// A dense layer from the last axis to `width` features, with PyTorch's `weight` and `bias` under `p`.
    #[track_caller]
    pub fn linear(self, p: Scope<'t>, width: usize) -> Self {
        let init = Init::Uniform((self.width() as f64).sqrt().recip());
        let product = self.matmul(p.param("weight", [width, self.width()], init).transpose(0, 1));
        let bias = Shape::new(&vec![1; product.ty().shape.rank()]).with_last(width);
        product + p.param("bias", [width], init).reshape(bias.dims())
    }

    /// The entry along the first axis that each id names: an embedding of a shared table, or an element of a row.
    /// Of a [`table`](Scope::table), it is a row.
    #[track_caller]
    pub fn pick(self, ids: Self) -> Self {
        let (trace, shape) = (self.trace, self.ty().shape);
        let Some(bound) = ids.bound() else { return self };
        if self.is_table() {
            return self.pick_used(ids, bound);
        } else if shape.rank() == 0 || bound > shape.dim(0) {
            let message = format!("ids below {bound} cannot pick from {}", self.describe());
            trace.fail(message, "the first axis needs an entry for each id");
            return self;
        }
        let entry = if shape.rank() == 1 { Shape::ONE } else { Shape::new(&shape.dims()[1..]) };
        let map = ids.as_map(shape.dim(0));
        if self.is_free() && (map.is_some() || !is_compared(shape) && !ids.is_shared()) {
            let rows = Type { set: trace.sets(|sets| sets.intern_set(SetKind::Fixed(shape.dim(0)))), shape: entry };
            let table = trace.push(Op::Reshape, &[self.node], Some(rows));
            let node = match map {
                Some(map) => trace.push(Op::Gather(map), &[table], None),
                None => trace.push(Op::Pick, &[table, ids.node], None),
            };
            return Self { node, place: ids.place, ..self };
        }
        let chosen = self.iota(shape, 0).eq(ids.reshape([1])).select(self, 0.0);
        chosen.sum(0).reshape(entry.dims()).with_kind(self.kind)
    }

    /// For each id, a row as long as the ids' bound, with 1 at the id and 0 elsewhere. Rows of several ids gain a last
    /// axis.
    #[track_caller]
    pub fn one_hot(self) -> Self {
        let bound = if let Kind::Whole(Some(bound)) = self.kind { Some(bound) } else { self.bound() };
        let Some(bound) = bound else { return self };
        let axes = if self.ty().shape.size() == 1 { Vec::new() } else { self.shape() };
        let (ids, shape) =
            (self.reshape([&axes[..], &[1]].concat()), self.trace.shape(&[&axes[..], &[bound]].concat()));
        self.iota(shape, shape.rank() - 1).eq(ids).with_kind(Kind::Loose)
    }

    #[track_caller]
    pub(super) fn bound(self) -> Option<usize> {
        match self.kind {
            Kind::Whole(Some(bound)) if self.ty().shape.size() == 1 => Some(bound),
            _ => {
                let message = format!("expected one id a row, but found {}", self.describe());
                self.trace.fail(message, "declare ids with `ids(name, bound)`, or take an `argmax`");
                None
            }
        }
    }

    /// These ids as an index map, if they are an input, perhaps read through other maps.
    pub(super) fn as_map(self, bound: usize) -> Option<MapId> {
        self.as_map_of(|leaf, from| MapKind::Ids { leaf, from, bound })
    }

    /// Whether its rows are the used ones of a table.
    pub(super) fn is_table(self) -> bool {
        let set = self.ty().set;
        self.trace.sets(|sets| sets.table_rows(set).is_some())
    }

    #[track_caller]
    fn pick_used(self, ids: Self, bound: usize) -> Self {
        let to = self.ty().set;
        let rows = self.trace.sets(|sets| sets.table_rows(to)).unwrap_or(0);
        match ids.as_map_of(|leaf, from| MapKind::Picks { leaf, from, to }) {
            Some(map) if bound <= rows => {
                return Self { node: self.trace.push(Op::Gather(map), &[self.node], None), place: ids.place, ..self };
            }
            Some(_) => self.trace.fail(
                format!("ids below {bound} cannot pick from a table of {rows} rows"),
                "it needs a row for each id",
            ),
            None => self.trace.fail(
                "the rows of a table are chosen before the call, so their ids must be an input of vertices or edges",
                "for ids that are computed, declare it with `param`",
            ),
        }
        self
    }

    fn as_map_of(self, kind: impl Fn(LeafId, SetId) -> MapKind) -> Option<MapId> {
        self.trace.tape(|tape| {
            let (mut node, mut through) = (self.node, Vec::new());
            while let Op::Gather(map) = tape.ir[node].op {
                through.push(map);
                node = tape.ir[node].args[0];
            }
            let Op::Leaf(leaf) = tape.ir[node].op else { return None };
            let (from, is_ids) = (tape.ir[node].ty.set, matches!(tape.ir.leaf(leaf).role, Role::Ids(_)));
            let sets = &mut tape.ir.declared.sets;
            if !is_ids || from == SetId::SHARED || through.iter().any(|&map| sets.is_partial(map)) {
                return None;
            }
            let ids = sets.intern_map(kind(leaf, from));
            Some(through.iter().rev().fold(ids, |rest, &first| sets.intern_map(MapKind::Then(first, rest))))
        })
    }

    /// The map by which rows of `set` find their matrix in a shared table, and that table.
    fn shared_source(self, set: SetId) -> Option<(MapId, NodeId)> {
        if self.place == Place::Table && self.is_shared() {
            return Some((self.trace.map(MapKind::All(set)), self.node));
        }
        self.trace.tape(|tape| match tape.ir[self.node].op {
            Op::Gather(map) if tape.ir.sets().is_fixed(tape.ir.sets().map(map).to) => {
                Some((map, tape.ir[self.node].args[0]))
            }
            _ => None,
        })
    }
}
