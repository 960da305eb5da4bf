//! Moves work out of an aggregate: changes of shape and sign, a softmax's total, and a gate's cotangent.
//!
//! The first two keep every term as it is, and at most add the terms in another order. Other factors stay inside, even
//! those of the aggregate's own end: in `sum(e / dst z)`, the sum of `e` alone may overflow.

use super::builder::Builder;
use super::product::{factors, without};
use super::softmax;
use crate::ir::{Binary, End, Fold, MapId, MapKind, NodeId, Op, Reduction, Type, Unary};

pub(super) fn factor(b: &mut Builder, op: Op, args: &[NodeId], ty: Type) -> Option<NodeId> {
    let Op::Aggregate(Reduction::Fold(fold), map) = op else { return None };
    // A part that is taken out of a double sum might be computed in `f32`.
    let e = Some(args[0]).filter(|&e| !b.ir.is_wider_than_program(e))?;
    match b.head(e)? {
        (Op::Reshape, inner) if b[inner].ty.set == b[e].ty.set => {
            let reduced = b.node(op, &[inner], None);
            Some(b.reshape(reduced, ty.shape))
        }
        // sum(a ++ b)  ->  sum a ++ sum b
        (concat @ Op::Concat(_), _) => {
            let pieces: Vec<NodeId> = b[e].args.clone().iter().map(|&piece| b.node(op, &[piece], None)).collect();
            Some(b.node(concat, &pieces, None))
        }
        // A sweep reduces only the last axis, so a sum over heads comes after it.
        (across @ Op::Reduce(same, axis), inner)
            if same == fold && fold == Fold::Sum && b.shape(inner).stride(axis.into()) > 1 =>
        {
            let reduced = b.node(op, &[inner], None);
            Some(b.node(across, &[reduced], None))
        }
        _ if fold != Fold::Sum => None,
        (Op::Expand, y) if b.is_shared(y) => Some(copies(b, map, y)),
        (Op::Gather(same), y) if same == map => Some(copies(b, map, y)),
        _ if matches!(b.kind(map), MapKind::All(_)) => total_by_vertex(b, map, e),
        (Op::Unary(Unary::Neg), inner) => {
            let sum = b.sum_by(map, inner);
            Some(b.unary(Unary::Neg, sum))
        }
        _ if b.origin.backward => gate_first(b, map, e),
        _ => softmax::divide_last(b, map, e),
    }
}

/// sum(dst y)  ->  degree * y: the same number, rounded once.
fn copies(b: &mut Builder, map: MapId, y: NodeId) -> NodeId {
    let degree = b.node(Op::Degree(map), &[], None);
    // An empty sum must stay 0, even where `y` is infinite.
    let y = if b.number(y).is_some_and(f64::is_normal) { y } else { b.where_reached(map, y, 1.0) };
    b.mul(degree, y)
}

/// sum(dst g * e * slope)  ->  sum(e * slope) * g, for a gate's slope: the sum then joins the forward sweep.
///
/// The slope is at most 1, so no term is larger than `e`, which the forward pass adds up as well.
fn gate_first(b: &mut Builder, map: MapId, e: NodeId) -> Option<NodeId> {
    let all = factors(&b.ir, e);
    let unbounded: Vec<_> = all.iter().filter(|&&(role, x)| role == Binary::Div || !is_gate(b, x)).collect();
    let [&(Binary::Mul, first), &(Binary::Mul, second)] = unbounded[..] else { return None };
    let own = [first, second].into_iter().find(|&x| b[x].op == Op::Gather(map))?;
    if all.len() == 2 || first == second {
        return None;
    }
    let terms = without(b, e, &[(Binary::Mul, own)])?;
    let (sum, g) = (b.sum_by(map, terms), b.where_reached(map, b[own].args[0], 1.0));
    Some(b.mul(sum, g))
}

/// Whether `x` is a sigmoid, or 1 less one.
fn is_gate(b: &Builder, x: NodeId) -> bool {
    let is_rest = b[x].op == Op::Binary(Binary::Sub) && b.number(b[x].args[0]) == Some(1.0);
    b[if is_rest { b[x].args[1] } else { x }].op == Op::Unary(Unary::Sigmoid)
}

/// total(e)  ->  total(sum_dst e), for a gradient that is recomputed from vertices: it joins a sweep that runs anyway.
/// The terms are the same, in another order.
fn total_by_vertex(b: &mut Builder, all: MapId, e: NodeId) -> Option<NodeId> {
    let edges = b.ir.sets().map(all).from;
    if !b.origin.backward || !b.ir.sets().is_edges(edges) {
        return None;
    }
    let (mut below, mut next, mut reads_vertices) = (vec![e], 0, false);
    while let Some(&node) = below.get(next).filter(|_| next < 64) {
        next += 1;
        match b[node].op {
            Op::Matmul { .. } => return None,
            Op::Gather(_) => reads_vertices |= b.end_gather(node).is_some(),
            _ => {
                for &arg in b[node].args.iter().filter(|&&arg| b[arg].ty.set == edges) {
                    if !below.contains(&arg) {
                        below.push(arg);
                    }
                }
            }
        }
    }
    reads_vertices.then(|| {
        let to_dst = b.map(MapKind::End(edges, End::Dst));
        let by_vertex = b.sum_by(to_dst, e);
        let all = b.map(MapKind::All(b[by_vertex].ty.set));
        b.sum_by(all, by_vertex)
    })
}
