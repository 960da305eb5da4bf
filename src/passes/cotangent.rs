//! Brings a cotangent to the layout, the type and the precision of an operand.

use super::builder::Builder;
use crate::base::Shape;
use crate::ir::{Fold, MapKind, NodeId, Op, SetId, Type};

/// The transpose of a node that only moves elements: puts those of `g` where they were in the operand at `position`.
pub(super) fn move_back(b: &mut Builder, node: NodeId, position: usize, g: NodeId) -> NodeId {
    let (op, args) = (b[node].op, b[node].args.clone());
    let ty = b[args[position]].ty;
    match op {
        Op::Reshape => b.node(op, &[g], Some(ty)),
        Op::Transpose(..) => b.node(op, &[g], None),
        Op::Slice { axis, start } => pad(b, g, axis, start as usize, ty),
        Op::Concat(axis) => {
            let start = args[..position].iter().map(|&before| b.shape(before).dim(axis.into())).sum();
            b.slice(g, axis, start, ty.shape.dim(axis.into()))
        }
        _ => unreachable!("{op:?} does more than move elements"),
    }
}

/// `g` at `start` along `axis` of `ty`, and zeros around it.
fn pad(b: &mut Builder, g: NodeId, axis: u8, start: usize, ty: Type) -> NodeId {
    let after = ty.shape.dim(axis.into()) - start - b.shape(g).dim(axis.into());
    let zero = b.constant(0.0);
    let mut zeros =
        |length| (length > 0).then(|| b.fit(zero, Type { shape: ty.shape.with(axis.into(), length), ..ty }));
    let pieces: Vec<NodeId> = [zeros(start), Some(g), zeros(after)].into_iter().flatten().collect();
    b.node(Op::Concat(axis), &pieces, None)
}

/// The transpose of broadcasting from `to`: sums over the axes, and the rows, that it lacks.
pub(super) fn unbroadcast(b: &mut Builder, mut g: NodeId, to: Type) -> NodeId {
    let from = b[g].ty;
    let all = (from.set != to.set && to.set == SetId::SHARED).then(|| b.map(MapKind::All(from.set)));
    // A total over edges goes by way of a vertex table, which should be narrow. Elsewhere, axes are summed just once.
    let (early, late) = if b.ir.sets().is_edges(from.set) { (None, all) } else { (all, None) };
    g = early.map_or(g, |all| b.sum_by(all, g));
    if to.shape.size() == 1 && from.shape.size() > 1 {
        g = b.reshape(g, Shape::new(&[from.shape.size()]));
        g = b.node(Op::Reduce(Fold::Sum, 0), &[g], None);
    } else if from.shape.size() > to.shape.size() {
        for axis in (0..from.shape.rank()).rev().filter(|&axis| from.shape.dim(axis) > to.shape.dim(axis)) {
            g = b.node(Op::Reduce(Fold::Sum, axis as u8), &[g], None);
        }
    }
    g = late.map_or(g, |all| b.sum_by(all, g));
    b.reshape(g, to.shape)
}
