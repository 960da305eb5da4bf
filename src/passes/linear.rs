//! Takes matmuls off the edges: they distribute over concatenations and aggregates.
//!
//! Both add up the same products in another order. They do not distribute over the sum or difference of two rows, which
//! may be exact and far smaller than either, unless the user has called it `separable`.

use super::algebra::pieces;
use super::builder::Builder;
use super::softmax::is_undivided;
use crate::ir::{Binary, MapId, MapKind, NodeId, Op, Reduction, SetKind, Type};

/// How deep a sum of terms is searched.
const MAX_DEPTH: u32 = 4;

pub(super) fn commute(b: &mut Builder, op: Op, args: &[NodeId], _: Type) -> Option<NodeId> {
    match op {
        Op::Matmul { map, transposed } if matches!(b.kind(map), MapKind::All(_)) => {
            split(b, args[0], args[1], transposed)
        }
        // A matmul is never double, so a double weight cannot enter it.
        Op::Aggregate(..) if b.ir.is_wider_than_program(args[0]) => None,
        Op::Aggregate(Reduction::SUM, map) if matches!(b.kind(map), MapKind::End(..)) => {
            let stays = !b.origin.backward && is_undivided(&b.ir, map, args[0]);
            (has_matmul(b, args[0], MAX_DEPTH) && !stays).then(|| sum_first(b, map, args[0], &[]))
        }
        _ => None,
    }
}

/// (src a ++ dst b) W  ->  (src a) W1 + (dst b) W2, and a separable (src a - dst b) W likewise. Each part is then hoisted.
fn split(b: &mut Builder, x: NodeId, matrix: NodeId, transposed: bool) -> Option<NodeId> {
    match b[x].op {
        Op::Concat(axis) if usize::from(axis) + 1 == b.shape(x).rank() => {
            let pieces: Vec<_> = pieces(b, x, axis).collect();
            pieces.iter().find(|&&(piece, ..)| b.end_gather(piece).is_some() || separable(b, piece).is_some())?;
            pieces.into_iter().fold(None, |sum, (piece, begin, end)| {
                let part = b.slice(matrix, u8::from(transposed), begin, end - begin);
                let product = b.matmul(piece, part, transposed);
                Some(sum.map_or(product, |sum| b.add(sum, product)))
            })
        }
        _ => separable(b, x).map(|sum| distribute(b, sum, matrix, transposed)),
    }
}

fn distribute(b: &mut Builder, x: NodeId, matrix: NodeId, transposed: bool) -> NodeId {
    let Op::Binary(f) = b[x].op else { return b.matmul(x, matrix, transposed) };
    let [left, right] = [b[x].args[0], b[x].args[1]].map(|term| distribute(b, term, matrix, transposed));
    b.binary(f, left, right)
}

fn separable(b: &Builder, x: NodeId) -> Option<NodeId> {
    b.head(x).filter(|&(op, sum)| op == Op::Separable && is_sum_of_ends(b, sum, MAX_DEPTH)).map(|(_, sum)| sum)
}

fn is_sum_of_ends(b: &Builder, x: NodeId, depth: u32) -> bool {
    match b[x].op {
        Op::Binary(Binary::Add | Binary::Sub) if depth > 0 => {
            b[x].args.iter().all(|&term| b[term].ty == b[x].ty && is_sum_of_ends(b, term, depth - 1))
        }
        _ => b.end_gather(x).is_some(),
    }
}

/// Whether `e` is a sum, with weights that a matmul lets through, of which a term is a matmul.
fn has_matmul(b: &Builder, e: NodeId, depth: u32) -> bool {
    match b[e].op {
        _ if b.is_shared(e) || b.staying.contains(&e) => false,
        Op::Matmul { .. } => true,
        _ if depth == 0 => false,
        // A term that is a product is rounded at its own size already. Still, the user's own difference stays whole.
        Op::Binary(f @ (Binary::Add | Binary::Sub)) if f == Binary::Add || b[e].origin.backward => {
            b[e].args.iter().any(|&term| b[term].ty == b[e].ty && has_matmul(b, term, depth - 1))
        }
        _ => weighted(b, e).is_some_and(|(term, _)| has_matmul(b, term, depth - 1)),
    }
}

/// The term and weight of a product or quotient whose weight is constant along the last axis.
pub(super) fn weighted(b: &Builder, e: NodeId) -> Option<(NodeId, (Binary, NodeId))> {
    let Op::Binary(f @ (Binary::Mul | Binary::Div)) = b[e].op else { return None };
    let (left, right) = (b[e].args[0], b[e].args[1]);
    let fits = |term: NodeId, weight: NodeId| b[term].ty == b[e].ty && b.shape(weight).last() == 1;
    match () {
        () if fits(left, right) => Some((left, (f, right))),
        () if f == Binary::Mul && fits(right, left) => Some((right, (f, left))),
        () => None,
    }
}

/// sum(weight * (e W + c))  ->  sum(weight * e) W + sum(weight * c)
///
/// The weights, outermost first, are applied one by one as they were written: their own product might overflow.
fn sum_first(b: &mut Builder, map: MapId, e: NodeId, weights: &[(Binary, NodeId)]) -> NodeId {
    let weigh = |b: &mut Builder, x: NodeId| weights.iter().rfold(x, |x, &(f, weight)| b.binary(f, x, weight));
    let (op, args) = (b[e].op, b[e].args.clone());
    match op {
        _ if !has_matmul(b, e, MAX_DEPTH) => {
            let term = weigh(b, e);
            b.sum_by(map, term)
        }
        Op::Matmul { map: by, transposed } => {
            let rows = weigh(b, args[0]);
            if matches!(b.kind(by), MapKind::All(_)) {
                let sum = b.sum_by(map, rows);
                let product = b.matmul(sum, args[1], transposed);
                return b.where_reached(map, product, 0.0);
            }
            // With a matrix for each relation: sum to (vertex, relation) pairs, one GEMM a relation, and sum again.
            let pairs = b.ir.declared.sets.intern_set(SetKind::Pairs(map, by));
            let [to_pair, relation, vertex] =
                [MapKind::ToPair, MapKind::Key, MapKind::First].map(|kind| b.map(kind(pairs)));
            let sum = b.sum_by(to_pair, rows);
            let product = b.node(Op::Matmul { map: relation, transposed }, &[sum, args[1]], None);
            b.sum_by(vertex, product)
        }
        Op::Binary(f @ (Binary::Add | Binary::Sub)) => {
            let [left, right] = [args[0], args[1]].map(|term| sum_first(b, map, term, weights));
            b.binary(f, left, right)
        }
        _ => {
            let (term, weight) = weighted(b, e).expect("`has_matmul` found a weighted term");
            sum_first(b, map, term, &[weights, &[weight]].concat())
        }
    }
}
