//! Moves broadcasts towards the results, so that work is done on the narrow value.
//!
//! Each element is computed as before. Only a sum of copies changes: it is rounded once, as a product.

use super::builder::Builder;
use super::hoist::keeps_zero_gradients;
use crate::ir::{Args, Fold, NodeId, Op, Reduction, SetId, Type};

pub(super) fn sink(b: &mut Builder, op: Op, args: &[NodeId], ty: Type) -> Option<NodeId> {
    let source = |b: &Builder, x: NodeId| b.head(x).filter(|(op, _)| *op == Op::Expand).map(|(_, narrow)| narrow);
    if op.is_elementwise() || op == Op::Detach {
        // f(expand a, b)  ->  expand f(a, b)
        let narrow: Args = args.iter().map(|&arg| source(b, arg).unwrap_or(arg)).collect();
        return (narrow[..] != *args && !awaits_gradient(b, op, &narrow, ty)).then(|| b.node(op, &narrow, None));
    }
    let (wide, x) = (args[0], source(b, args[0])?);
    let (is_lone, rows_only) = (b.shape(x).size() == 1, b.shape(x) == b.shape(wide));
    let keeps_set = b[wide].ty.set == ty.set;
    match op {
        Op::Expand => Some(x),
        Op::Reshape | Op::Slice { .. } | Op::Transpose(..) if is_lone && keeps_set => Some(x),
        Op::Reshape | Op::Slice { .. } | Op::Transpose(..) if rows_only && keeps_set => {
            Some(b.node(op, &[x], Some(Type { shape: ty.shape, ..b[x].ty })))
        }
        Op::Reduce(fold, axis) if is_lone || b.shape(x).dim(axis.into()) == 1 => {
            let copies = b.shape(wide).dim(axis.into()) as f64;
            Some(if fold == Fold::Sum { b.mul(x, copies) } else { x })
        }
        Op::Reduce(..) => Some(b.node(op, &[x], None)),
        Op::Gather(_) | Op::Aggregate(Reduction::Fold(_), _) if !b.is_shared(x) => Some(b.node(op, &[x], None)),
        Op::Gather(map) if !b.ir.sets().is_partial(map) => Some(x),
        _ => None,
    }
}

/// Whether work would leave its rows for the shared one before its gradient is taken. There may be no rows, or a mask
/// may leave all out, and their total of 0 would then meet a slope that is not finite.
fn awaits_gradient(b: &Builder, op: Op, narrow: &[NodeId], ty: Type) -> bool {
    let leaves_rows = ty.set != SetId::SHARED && narrow.iter().all(|&x| b.is_shared(x));
    b.pending > 0 && leaves_rows && narrow.iter().any(|&x| b.is_active(x)) && !keeps_zero_gradients(b, op, narrow)
}
