//! Takes a product apart into its factors, and puts some of them together again.

use super::builder::Builder;
use crate::ir::{Binary, Ir, NodeId, Op};

/// How deep a product is searched.
const MAX_DEPTH: u32 = 6;

/// An operand of a product, which multiplies it or divides it.
pub(super) type Factor = (Binary, NodeId);

pub(super) fn factors(ir: &Ir, product: NodeId) -> Vec<Factor> {
    leaves(ir, (Binary::Mul, product), MAX_DEPTH)
}

/// The product of the factors that are not `taken`, in the order in which it was written.
pub(super) fn without(b: &mut Builder, product: NodeId, taken: &[Factor]) -> Option<NodeId> {
    rest(b, (Binary::Mul, product), MAX_DEPTH, taken)
}

fn leaves(ir: &Ir, product: Factor, depth: u32) -> Vec<Factor> {
    match sides(ir, product, depth) {
        Some((_, sides)) => sides.into_iter().flat_map(|side| leaves(ir, side, depth - 1)).collect(),
        None => vec![product],
    }
}

fn rest(b: &mut Builder, product: Factor, depth: u32, taken: &[Factor]) -> Option<NodeId> {
    let Some((f, sides)) = sides(&b.ir, product, depth) else {
        return (!taken.contains(&product)).then_some(product.1);
    };
    match sides.map(|side| rest(b, side, depth - 1, taken)) {
        [Some(left), Some(right)] => Some(b.binary(f, left, right)),
        [None, Some(right)] if f == Binary::Div => Some(b.div(1.0, right)),
        [left, right] => left.or(right),
    }
}

/// The operator and the two sides of a product or quotient.
fn sides(ir: &Ir, (role, x): Factor, depth: u32) -> Option<(Binary, [Factor; 2])> {
    let Op::Binary(f @ (Binary::Mul | Binary::Div)) = ir[x].op else { return None };
    let right = if f == role { Binary::Mul } else { Binary::Div };
    (depth > 0).then(|| (f, [(role, ir[x].args[0]), (right, ir[x].args[1])]))
}
