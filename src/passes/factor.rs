//! Moves work out of an aggregate: factors of its own end, and changes of shape.

use super::Builder;
use crate::ir::{Binary, End, Fold, MapId, MapKind, NodeId, Op, Reduction, Type, Unary};

/// How deep a product is searched for factors.
const MAX_DEPTH: u32 = 6;

pub(super) fn factor(b: &mut Builder, op: Op, args: &[NodeId], ty: Type) -> Option<NodeId> {
    let Op::Aggregate(Reduction::Fold(fold), map) = op else { return None };
    let e = args[0];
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
        _ => match b.kind(map) {
            MapKind::All(_) if b[e].op != Op::Expand => total_by_vertex(b, map, e),
            _ => own_factors(b, map, e),
        },
    }
}

/// sum(e * dst y / dst z)  ->  sum(e) * y / z
fn own_factors(b: &mut Builder, map: MapId, e: NodeId) -> Option<NodeId> {
    let mut own = Vec::new();
    let rest = split(b, map, e, Binary::Mul, MAX_DEPTH, &mut own);
    if own.is_empty() {
        return None;
    }
    let sum = match rest {
        Some(rest) => b.sum_by(map, rest),
        None => b.node(Op::Degree(map), &[], None),
    };
    // Constants go first, and a quotient last, where its derivative can use the result.
    own.sort_by_key(|&(f, y)| (f == Binary::Div, b.number(y).is_none()));
    Some(own.into_iter().fold(sum, |sum, (f, y)| {
        // An empty sum must stay 0, even where the factor is infinite or the divisor 0.
        let y = if b.number(y).is_some_and(f64::is_normal) { y } else { b.where_reached(map, y, 1.0) };
        b.binary(f, sum, y)
    }))
}

/// Moves the factors of `e` that are constant within a group to `own`, and returns the product of the others.
fn split(
    b: &mut Builder,
    map: MapId,
    e: NodeId,
    f: Binary,
    depth: u32,
    own: &mut Vec<(Binary, NodeId)>,
) -> Option<NodeId> {
    let factor = match b.head(e) {
        _ if b.is_shared(e) => e,
        Some((Op::Gather(same), y)) if same == map => y,
        Some((Op::Expand, y)) if b.is_shared(y) => y,
        Some((Op::Unary(Unary::Neg), inner)) if depth > 0 => {
            own.push((f, b.constant(-1.0)));
            return split(b, map, inner, f, depth - 1, own);
        }
        Some((Op::Binary(inner @ (Binary::Mul | Binary::Div)), left)) if depth > 0 => {
            let (right, found) = (b[e].args[1], own.len());
            let right_role = if (inner == Binary::Div) == (f == Binary::Div) { Binary::Mul } else { Binary::Div };
            let rest = (split(b, map, left, f, depth - 1, own), split(b, map, right, right_role, depth - 1, own));
            return match rest {
                _ if own.len() == found => Some(e),
                (Some(left), Some(right)) => Some(b.binary(inner, left, right)),
                (None, Some(right)) if inner == Binary::Div => Some(b.div(1.0, right)),
                (left, right) => left.or(right),
            };
        }
        _ => return Some(e),
    };
    own.push((f, factor));
    None
}

/// total(e)  ->  total(sum_dst e), for a gradient that is recomputed from vertices: it joins a sweep that runs anyway.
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
