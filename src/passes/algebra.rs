//! Constants, identities, and operators that undo each other.
//!
//! All are exact, but for the sign of a zero and for `power`. None reassociates.

use super::builder::Builder;
use crate::ir::{Binary, NodeId, Op, Type, Unary};

pub(super) fn simplify(b: &mut Builder, op: Op, args: &[NodeId], ty: Type) -> Option<NodeId> {
    let x = args[0];
    match (op, b.head(x)) {
        (Op::Unary(f), _) if b.number(x).is_some() => fold(b, f.apply(b.ir.declared.real.round(b.number(x)?))),
        (Op::Unary(Unary::Neg), Some((Op::Unary(Unary::Neg), inner))) => Some(inner),
        (Op::Binary(f), _) => binary(b, f, x, args[1], ty),
        (Op::Select, _) if args[1] == args[2] => Some(args[1]),
        (Op::Select, _) if matches!(b[x].op, Op::Degree(map) if b.ir.sets().is_onto(map)) => Some(args[1]),
        (Op::Cast(dtype), _) if dtype == b.ir.declared.real && b.number(x).is_some() => fold(b, b.number(x)?),
        (Op::Cast(dtype), _) if dtype == b.ir.precision(x) || dtype == b.ir.storage(x) => Some(x),

        (Op::Expand | Op::Reshape | Op::Slice { .. } | Op::Concat(_) | Op::Reduce(..), _) if b[x].ty == ty => Some(x),
        (Op::Reshape, Some((Op::Reshape, inner))) => Some(b.node(op, &[inner], Some(ty))),
        (Op::Transpose(..), Some((inner_op, inner))) if inner_op == op => Some(inner),
        // With at most one long axis between them, the elements keep their order.
        (Op::Transpose(first, last), _) if (first..=last).filter(|&a| ty.shape.dim(a.into()) > 1).count() <= 1 => {
            Some(b.reshape(x, ty.shape))
        }
        (Op::Slice { axis, start }, Some((Op::Slice { axis: same, start: before }, inner))) if axis == same => {
            Some(b.node(Op::Slice { axis, start: before + start }, &[inner], Some(ty)))
        }
        (Op::Slice { axis, start }, Some((Op::Concat(same), _))) if axis == same => {
            let (start, length) = (start as usize, ty.shape.dim(axis.into()));
            let (piece, begin, _) =
                pieces(b, x, axis).find(|&(_, begin, end)| begin <= start && start + length <= end)?;
            Some(b.slice(piece, axis, start - begin, length))
        }
        // x (W')  ->  the same product with the flag turned.
        (Op::Matmul { map, transposed }, _) => match b.head(args[1])? {
            (Op::Transpose(0, 1), matrix) => {
                Some(b.node(Op::Matmul { map, transposed: !transposed }, &[x, matrix], None))
            }
            _ => None,
        },
        // (a' b)'  ->  b' a
        (Op::Transpose(0, 1), Some((outer @ Op::Outer(_), left))) => Some(b.node(outer, &[b[x].args[1], left], None)),
        _ => None,
    }
}

/// A computed constant, rounded as a kernel would have it.
fn fold(b: &mut Builder, number: f64) -> Option<NodeId> {
    Some(b.constant(b.ir.declared.real.round(number)))
}

fn binary(b: &mut Builder, f: Binary, x: NodeId, y: NodeId, ty: Type) -> Option<NodeId> {
    let negated = |b: &Builder, node| b.head(node).filter(|(op, _)| *op == Op::Unary(Unary::Neg)).map(|head| head.1);
    let real = b.ir.declared.real;
    match (f, b.number(x), b.number(y)) {
        (_, Some(left), Some(right)) => fold(b, f.apply(real.round(left), real.round(right))),
        // One order of operands, constants last, lets equal nodes be shared.
        (Binary::Add | Binary::Mul, left, None) if left.is_some() || y < x => Some(b.binary(f, y, x)),
        (Binary::Add | Binary::Sub, _, Some(0.0)) | (Binary::Mul | Binary::Div, _, Some(1.0)) => Some(x),
        (Binary::Mul | Binary::Div, _, Some(-1.0)) => Some(b.unary(Unary::Neg, x)),
        (Binary::Pow, _, Some(exponent)) => power(b, x, exponent),
        (Binary::Add, ..) => match (negated(b, x), negated(b, y)) {
            (_, Some(y)) => Some(b.binary(Binary::Sub, x, y)),
            (Some(x), _) => Some(b.binary(Binary::Sub, y, x)),
            _ => add_padded(b, x, y, ty),
        },
        _ => None,
    }
}

/// Costs three roundings at most. A partial product lies between 1 and the result, or between 1 and its inverse.
fn power(b: &mut Builder, x: NodeId, exponent: f64) -> Option<NodeId> {
    match exponent {
        0.0 => Some(b.constant(1.0)),
        1.0 => Some(x),
        2.0 | 3.0 | 4.0 => {
            let (half, rest) = (power(b, x, (exponent / 2.0).floor())?, power(b, x, (exponent / 2.0).ceil())?);
            Some(b.mul(half, rest))
        }
        // Roots and quotients have other gradients at 0 and infinity than powers do, so they wait for autodiff to end.
        0.5 if b.pending == 0 => Some(b.unary(Unary::Sqrt, x)),
        -0.5 | -1.0 | -2.0 if b.pending == 0 => {
            let inverse = power(b, x, -exponent)?;
            Some(b.div(1.0, inverse))
        }
        _ => None,
    }
}

/// (a ++ 0) + (0 ++ b)  ->  a ++ b: the gradients of a row's slices are put side by side, not added to zeros.
fn add_padded(b: &mut Builder, x: NodeId, y: NodeId, ty: Type) -> Option<NodeId> {
    let Op::Concat(axis) = b[x].op else { return None };
    let is_zero = |&(piece, ..): &(NodeId, usize, usize)| b.number(b.head(piece).map_or(piece, |h| h.1)) == Some(0.0);
    if b[y].op != b[x].op
        || b[x].ty != ty
        || b[y].ty != ty
        || !pieces(b, x, axis).chain(pieces(b, y, axis)).any(|p| is_zero(&p))
    {
        return None;
    }
    let mut cuts: Vec<usize> = pieces(b, x, axis).chain(pieces(b, y, axis)).map(|(_, _, end)| end).chain([0]).collect();
    cuts.sort_unstable();
    cuts.dedup();
    let sum = |span: &[usize]| {
        let [x, y] = [x, y].map(|whole| b.slice(whole, axis, span[0], span[1] - span[0]));
        b.add(x, y)
    };
    let sums: Vec<NodeId> = cuts.windows(2).map(sum).collect();
    Some(b.node(Op::Concat(axis), &sums, None))
}

/// The operands of a concatenation, each with where it begins and ends.
pub(super) fn pieces(b: &Builder, concat: NodeId, axis: u8) -> impl Iterator<Item = (NodeId, usize, usize)> {
    b[concat].args.iter().scan(0, move |end, &piece| {
        let begin = std::mem::replace(end, *end + b.shape(piece).dim(axis.into()));
        Some((piece, begin, *end))
    })
}
