//! Moves broadcasts towards the results, so that work is done on the narrow value.
//!
//! Each element is computed as before. Only a sum of copies changes: it is rounded once, as a product.

use super::builder::Builder;
use super::hoist::keeps_zero_gradients;
use crate::ir::{Args, Fold, MapKind, NodeId, Op, Reduction, SetId, Type};

pub(super) fn sink(b: &mut Builder, op: Op, args: &[NodeId], ty: Type) -> Option<NodeId> {
    let source = |b: &Builder, x: NodeId| b.head(x).filter(|(op, _)| *op == Op::Expand).map(|(_, narrow)| narrow);
    if op.is_elementwise() || op == Op::Detach {
        // f(expand a, b)  ->  expand f(a, b)
        let narrow: Args = args.iter().map(|&arg| source(b, arg).unwrap_or(arg)).collect();
        return (narrow[..] != *args).then(|| {
            let narrow = guarded(b, op, narrow, ty.set);
            b.node(op, &narrow, None)
        });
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

/// Work that leaves its rows for the shared one runs even if there are none, and its gradient of 0 could meet a slope
/// that is not finite. So its operands are masked by the count of rows, as `hoist` masks them by degree.
fn guarded(b: &mut Builder, op: Op, narrow: Args, set: SetId) -> Args {
    let leaves_rows = set != SetId::SHARED && narrow.iter().all(|&x| b.is_shared(x));
    if b.pending == 0 || !leaves_rows || keeps_zero_gradients(b, op, &narrow) {
        return narrow;
    }
    let all = b.map(MapKind::All(set));
    narrow.into_iter().map(|x| if b.is_active(x) { b.where_reached(all, x, 1.0) } else { x }).collect()
}
