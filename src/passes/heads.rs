//! Takes a matmul off the edges where its product is cut into heads, as attention does with edge features.
//!
//! Both rules add up the same products in another order. Each crosses only a sum of which the product is a term, and
//! that is rounded at its own size already.

use super::builder::Builder;
use super::linear::weighted;
use super::softmax::is_undivided;
use crate::base::Shape;
use crate::ir::{Binary, Fold, MapId, MapKind, NodeId, Op, Reduction, Type};

/// Each head gets a matmul of its own on the vertices.
const MAX_HEADS: usize = 16;
/// A head then has the features' width. They may be this many times wider than it was.
const MAX_GROWTH: usize = 4;

/// `rest + (features W)`, in rows of `[heads, width]`.
struct Projection {
    rest: Option<NodeId>,
    features: NodeId,
    matrix: NodeId,
    transposed: bool,
    heads: usize,
    width: usize,
}

pub(super) fn commute(b: &mut Builder, op: Op, args: &[NodeId], _: Type) -> Option<NodeId> {
    if b.origin.backward || b.ir.is_wider_than_program(args[0]) {
        return None;
    }
    match op {
        Op::Reduce(Fold::Sum, 1) if b[args[0]].op == Op::Binary(Binary::Mul) => {
            let [left, right] = [0, 1].map(|at| b[args[0]].args[at]);
            query_first(b, left, right).or_else(|| query_first(b, right, left))
        }
        Op::Aggregate(Reduction::SUM, map) if matches!(b.kind(map), MapKind::End(..)) => sum_first(b, map, args[0]),
        _ => None,
    }
}

/// dst q . (k + a W)  ->  dst q . k + dst (q W') . a
fn query_first(b: &mut Builder, query: NodeId, key: NodeId) -> Option<NodeId> {
    b.end_gather(query).filter(|_| b[query].ty == b[key].ty)?;
    let projection = Projection::of(b, key)?;
    let dot = |b: &mut Builder, left, right| {
        let product = b.mul(left, right);
        b.node(Op::Reduce(Fold::Sum, 1), &[product], None)
    };
    let (turned, features) = (projection.by_head(b, query, !projection.transposed), projection.as_one_head(b));
    let own = dot(b, turned, features);
    Some(projection.rest.map_or(own, |rest| {
        let rest = dot(b, query, rest);
        b.add(rest, own)
    }))
}

/// sum(weight * (v + a W))  ->  sum(weight * v) + sum(weight * a) W, with a weight for each head.
fn sum_first(b: &mut Builder, map: MapId, e: NodeId) -> Option<NodeId> {
    let (term, (f, weight)) = weighted(b, e)?;
    let projection = Projection::of(b, term).filter(|_| !is_undivided(&b.ir, map, e))?;
    let sum = |b: &mut Builder, x| {
        let terms = b.binary(f, x, weight);
        b.sum_by(map, terms)
    };
    let features = projection.as_one_head(b);
    let features = sum(b, features);
    let features = b.fit(features, Type { shape: b.shape(features).with(0, projection.heads), ..b[features].ty });
    let own = projection.by_head(b, features, projection.transposed);
    let own = b.where_reached(map, own, 0.0);
    Some(projection.rest.map_or(own, |rest| {
        let rest = sum(b, rest);
        b.add(rest, own)
    }))
}

impl Projection {
    fn of(b: &Builder, x: NodeId) -> Option<Self> {
        if b[x].op != Op::Binary(Binary::Add) {
            return Self::alone(b, x);
        }
        let [left, right] = [0, 1].map(|at| b[x].args[at]);
        let with_rest = |term, rest| Self::alone(b, term).map(|alone| Self { rest: Some(rest), ..alone });
        with_rest(right, left).or_else(|| with_rest(left, right)).filter(|_| b[left].ty == b[right].ty)
    }

    fn alone(b: &Builder, x: NodeId) -> Option<Self> {
        let (Op::Reshape, product) = b.head(x)? else { return None };
        let (Op::Matmul { map, transposed }, features) = b.head(product)? else { return None };
        let (shape, set) = (b.shape(x), b[x].ty.set);
        let (heads, width) = (shape.dim(0), shape.last());
        let fits = shape.rank() == 2 && b.shape(features).rank() == 1 && b.kind(map) == MapKind::All(set);
        let pays = width > 1 && heads <= MAX_HEADS && b.shape(features).size() <= MAX_GROWTH * width;
        let matrix = b[product].args[1];
        (fits && pays && b.ir.sets().is_edges(set)).then_some(Self {
            rest: None,
            features,
            matrix,
            transposed,
            heads,
            width,
        })
    }

    fn as_one_head(&self, b: &mut Builder) -> NodeId {
        b.reshape(self.features, Shape::new(&[1, b.shape(self.features).size()]))
    }

    /// Each head of `x` times that head's part of the matrix.
    fn by_head(&self, b: &mut Builder, x: NodeId, transposed: bool) -> NodeId {
        let product = |head: usize| {
            let own = b.slice(x, 0, head, 1);
            let part = b.slice(self.matrix, u8::from(!self.transposed), head * self.width, self.width);
            b.matmul(own, part, transposed)
        };
        let products: Vec<NodeId> = (0..self.heads).map(product).collect();
        b.node(Op::Concat(0), &products, None)
    }
}
