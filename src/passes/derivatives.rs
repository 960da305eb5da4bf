//! Each operator's derivative, as ordinary nodes. A linear operator's is its transpose.

use super::builder::Builder;
use super::cotangent::{move_back, unbroadcast};
use super::mask::Mask;
use crate::base::Shape;
use crate::ir::{Binary, Fold, MapKind, NodeId, Op, Reduction, SetId, SetKind, Type, Unary};

/// What the cotangent `g` of `node` adds to that of its operand at `position`. `g` is 0 outside `mask`.
pub(super) fn pull_back(b: &mut Builder, node: NodeId, position: usize, g: NodeId, mask: &Mask) -> Option<NodeId> {
    let (op, args) = (b[node].op, b[node].args.clone());
    let x = args[position];
    let ty = b[x].ty;
    let part = match op {
        Op::Unary(f) => unary(b, f, x, node, g, mask)?,
        Op::Binary(f) => binary(b, f, [args[0], args[1]], position, node, g, mask)?,
        Op::Select if position == 1 => b.select(args[0], g, 0.0),
        Op::Select if position == 2 => b.select(args[0], 0.0, g),
        Op::Cast(_) | Op::Anchor(_) | Op::Separable | Op::Expand => g,

        Op::Reshape | Op::Transpose(..) | Op::Slice { .. } | Op::Concat(_) => move_back(b, node, position, g),
        Op::Reduce(..) if b[node].ty == ty => g,
        Op::Reduce(Fold::Sum, _) => b.fit(g, ty),
        Op::Reduce(_, axis) => {
            let is_extreme = b.binary(Binary::Eq, x, node);
            let ties = b.node(Op::Reduce(Fold::Sum, axis), &[is_extreme], None);
            let share = share(b, g, ties);
            b.select(is_extreme, share, 0.0)
        }

        Op::Gather(map) => b.sum_by(map, g),
        Op::Pick if position == 0 => sum_by_ids(b, args[1], g, ty),
        Op::Aggregate(Reduction::SUM, map) => b.gather(map, g),
        Op::Aggregate(Reduction::Fold(_), map) => {
            let extreme = b.gather(map, node);
            let is_extreme = b.binary(Binary::Eq, x, extreme);
            let ties = b.sum_by(map, is_extreme);
            let share = share(b, g, ties);
            let share = b.gather(map, share);
            b.select(is_extreme, share, 0.0)
        }
        Op::Matmul { map, transposed } if position == 0 => {
            b.node(Op::Matmul { map, transposed: !transposed }, &[g, args[1]], None)
        }
        Op::Matmul { map, transposed } => {
            let rows = mask.apply_to_rows(b, args[0]);
            b.node(Op::Outer(map), &if transposed { [g, rows] } else { [rows, g] }, None)
        }
        Op::Outer(map) => b.node(Op::Matmul { map, transposed: position == 0 }, &[args[1 - position], g], None),
        _ => return None,
    };
    Some(unbroadcast(b, part, ty))
}

/// Adds each row of `g` to the row of `table` that its id names. Computed ids have no sorted lists to sweep, so this is
/// a matmul with their one-hot rows, which are no wider than the scores that an `argmax` took them from.
fn sum_by_ids(b: &mut Builder, ids: NodeId, g: NodeId, table: Type) -> NodeId {
    let &SetKind::Fixed(bound) = b.ir.sets().set(table.set) else { unreachable!("only a fixed set is picked from") };
    let all = b.node(Op::Iota, &[], Some(Type { set: SetId::SHARED, shape: Shape::new(&[bound]) }));
    let (ids, rows) = (b.reshape(ids, Shape::ONE), b.map(MapKind::All(b[ids].ty.set)));
    let (one_hot, g) = (b.binary(Binary::Eq, all, ids), b.reshape(g, Shape::new(&[table.shape.size()])));
    // What is not finite is counted apart, or 0 times it would spoil every other entry.
    let nothing = b.binary(Binary::Sub, g, g);
    let is_bad = b.binary(Binary::Ne, nothing, 0.0);
    let [sums, bad] = [b.select(is_bad, 0.0, g), is_bad].map(|terms| b.node(Op::Outer(rows), &[one_hot, terms], None));
    let sums = b.select(bad, f64::NAN, sums);
    b.node(Op::Reshape, &[sums], Some(table))
}

fn unary(b: &mut Builder, f: Unary, x: NodeId, y: NodeId, g: NodeId, mask: &Mask) -> Option<NodeId> {
    let slope = match f {
        Unary::Sign | Unary::Floor => return None,
        Unary::Neg => return Some(b.unary(Unary::Neg, g)),
        Unary::Ln => return Some(over(b, g, x, mask)),
        Unary::Relu => {
            // The result is tested, since it is what the next matmul keeps anyway.
            let positive = b.binary(Binary::Lt, 0.0, y);
            return Some(b.select(positive, g, 0.0));
        }
        Unary::Abs => b.unary(Unary::Sign, x),
        Unary::Sqrt => b.div(0.5, y),
        Unary::Exp => y,
        Unary::Expm1 => b.add(y, 1.0),
        Unary::Ln1p => {
            let argument = b.add(x, 1.0);
            b.div(1.0, argument)
        }
        Unary::Sin => b.unary(Unary::Cos, x),
        Unary::Cos => {
            let sine = b.unary(Unary::Sin, x);
            b.unary(Unary::Neg, sine)
        }
        Unary::Acos => {
            // 1 - x^2 would lose its digits near both ends.
            let sides = [b.binary(Binary::Sub, 1.0, x), b.add(x, 1.0)];
            let square = b.mul(sides[0], sides[1]);
            let sine = b.unary(Unary::Sqrt, square);
            b.div(-1.0, sine)
        }
        Unary::Tanh => {
            let square = b.mul(y, y);
            b.binary(Binary::Sub, 1.0, square)
        }
        Unary::Sigmoid => {
            let rest = b.binary(Binary::Sub, 1.0, y);
            b.mul(y, rest)
        }
        Unary::Softplus => b.unary(Unary::Sigmoid, x),
        Unary::Erf => {
            let square = b.mul(x, x);
            let exponent = b.unary(Unary::Neg, square);
            let bell = b.unary(Unary::Exp, exponent);
            b.mul(bell, std::f64::consts::FRAC_2_SQRT_PI)
        }
    };
    Some(times(b, g, slope, mask))
}

fn binary(
    b: &mut Builder,
    f: Binary,
    args: [NodeId; 2],
    position: usize,
    y: NodeId,
    g: NodeId,
    mask: &Mask,
) -> Option<NodeId> {
    // These slopes work on each operand alone, before it meets the other.
    let args =
        args.map(|x| if matches!(f, Binary::Pow | Binary::Atan2) { b.in_precision(x, b.ir.precision(y)) } else { x });
    let (x, other) = (args[position], args[1 - position]);
    Some(match (f, position) {
        (Binary::Add, _) | (Binary::Sub, 0) => g,
        (Binary::Sub, _) => b.unary(Unary::Neg, g),
        (Binary::Mul, _) => times(b, g, other, mask),
        (Binary::Div, 0) => over(b, g, other, mask),
        (Binary::Div, _) => {
            // Written with the quotient, this is attention's `dot(out, d_out)`.
            let scaled = over(b, g, x, mask);
            let product = times(b, scaled, y, mask);
            let sum = unbroadcast(b, product, b[x].ty);
            b.unary(Unary::Neg, sum)
        }
        (Binary::Pow, 0) => {
            // An exponent of 0 stays 0, so that `0 * x^-1` is not NaN at 0.
            let lowered = b.binary(Binary::Sub, other, 1.0);
            let lowered = b.select(other, lowered, 0.0);
            let power = b.binary(Binary::Pow, x, lowered);
            let slope = b.mul(power, other);
            times(b, g, slope, mask)
        }
        (Binary::Pow, _) => {
            let base = b.select(other, other, 1.0);
            let logarithm = b.unary(Unary::Ln, base);
            let slope = b.mul(y, logarithm);
            times(b, g, slope, mask)
        }
        (Binary::Atan2, _) => {
            let squares = args.map(|side| b.mul(side, side));
            let radius = b.add(squares[0], squares[1]);
            // As in PyTorch, the gradient is 0 at the origin.
            let radius = b.select(radius, radius, 1.0);
            let slope = b.div(other, radius);
            let slope = if position == 0 { slope } else { b.unary(Unary::Neg, slope) };
            times(b, g, slope, mask)
        }
        (Binary::Max | Binary::Min, _) => {
            let loses = if f == Binary::Max { b.binary(Binary::Lt, x, other) } else { b.binary(Binary::Lt, other, x) };
            let (ties, half) = (b.binary(Binary::Eq, args[0], args[1]), b.mul(g, 0.5));
            let part = b.select(ties, half, g);
            b.select(loses, 0.0, part)
        }
        (Binary::Lt | Binary::Le | Binary::Eq | Binary::Ne, _) => return None,
    })
}

/// The slope is masked, not the product, which a sum then rounds as it would with no mask.
fn times(b: &mut Builder, g: NodeId, slope: NodeId, mask: &Mask) -> NodeId {
    let slope = mask.apply(b, slope);
    b.mul(g, slope)
}

fn over(b: &mut Builder, g: NodeId, divisor: NodeId, mask: &Mask) -> NodeId {
    let quotient = b.div(g, divisor);
    if b.number(divisor).is_some_and(f64::is_normal) { quotient } else { mask.apply(b, quotient) }
}

/// `g` divided among `ties`, of which an empty group has none.
fn share(b: &mut Builder, g: NodeId, ties: NodeId) -> NodeId {
    let ties = b.binary(Binary::Max, ties, 1.0);
    b.div(g, ties)
}
