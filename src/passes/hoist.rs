//! f(src x)  ->  src f(x): work on one end alone is done once a vertex, not once an edge.
//!
//! It is the same work on the same numbers, so values keep their bits. A gradient is summed before its slope is applied.
//!
//! `f` then also runs on vertices that no edge reads. Their values go unread, but their gradient of 0 could meet an
//! infinite slope and come out as NaN. So where a gradient is still to be taken, operands are masked by degree.

use super::builder::Builder;
use crate::ir::{Args, Binary, Fold, MapId, MapKind, NodeId, Op, Type, Unary};

pub(super) fn hoist(b: &mut Builder, op: Op, args: &[NodeId], ty: Type) -> Option<NodeId> {
    match op {
        Op::Gather(map) if b.is_last => lower_scale(b, map, args[0]),
        Op::Matmul { map, transposed } if matches!(b.kind(map), MapKind::All(_)) => {
            let (end, x) = b.end_gather(args[0])?;
            Some(matmul(b, end, x, args[1], transposed))
        }
        Op::Expand => None,
        _ if op.is_rowwise() || op == Op::Detach => rowwise(b, op, args, ty),
        _ => None,
    }
}

fn rowwise(b: &mut Builder, op: Op, args: &[NodeId], ty: Type) -> Option<NodeId> {
    let (map, _) = args.iter().find_map(|&arg| b.end_gather(arg))?;
    let at_vertex = |&arg: &NodeId| match b.end_gather(arg) {
        Some((same, table)) => (same == map).then_some(table),
        None => b.is_shared(arg).then_some(arg),
    };
    let mut tables: Args = args.iter().map(at_vertex).collect::<Option<_>>()?;
    // An outer product is cheaper to make again than to read.
    let read: usize = tables.iter().filter(|&&table| !b.is_shared(table)).map(|&table| b.shape(table).size()).sum();
    if ty.shape.size() > read || b.is_last && op == Op::Binary(Binary::Mul) && is_plain_scale(b, map, &tables) {
        return None;
    }
    if b.pending > 0 && !keeps_zero_gradients(b, op, &tables) {
        tables.iter_mut().for_each(|table| *table = guard(b, map, *table));
    }
    let mut result = b.node(op, &tables, Some(Type { set: b.ir.sets().map(map).to, ..ty }));
    if b.pending > 0 && op == Op::Select && b.is_active(result) && !b.ir.sets().is_onto(map) {
        // On edges, its mask also left out the vertices that no edge reads. `Mask` ignores a `select` on the bare
        // degree, so this one compares it with 0.
        let degree = b.node(Op::Degree(map), &[], None);
        let is_read = b.binary(Binary::Lt, 0.0, degree);
        let masked = b.select(is_read, result, 0.0);
        result = b.reshape(masked, ty.shape);
        b.guarded.insert((result, map));
    }
    if tables.iter().all(|&table| !b.is_active(table) || b.guarded.contains(&(table, map))) {
        b.guarded.insert((result, map));
    }
    Some(b.gather(map, result))
}

fn matmul(b: &mut Builder, map: MapId, mut x: NodeId, matrix: NodeId, transposed: bool) -> NodeId {
    if b.pending > 0 {
        // The matrix's gradient adds up all rows of `x`, so here its values must be masked, not only its gradient.
        x = b.where_reached(map, x, 0.0);
    }
    let mut product = b.matmul(x, matrix, transposed);
    if b.pending > 1 {
        // The second gradient adds up all rows of the first.
        product = b.where_reached(map, product, 0.0);
    }
    b.gather(map, product)
}

fn guard(b: &mut Builder, map: MapId, x: NodeId) -> NodeId {
    if !b.is_active(x) || b.guarded.contains(&(x, map)) {
        return x;
    }
    let masked = b.where_reached(map, x, 1.0);
    b.guarded.insert((masked, map));
    masked
}

/// Whether a cotangent of 0 gives the operands 0, whatever their values.
pub(super) fn keeps_zero_gradients(b: &Builder, op: Op, args: &[NodeId]) -> bool {
    match op {
        Op::Unary(f) => matches!(f, Unary::Neg | Unary::Relu) || !op.has_gradient(),
        Op::Binary(Binary::Mul | Binary::Div) => b.number(args[1]).is_some_and(f64::is_normal),
        Op::Binary(f) => f.is_comparison() || matches!(f, Binary::Add | Binary::Sub | Binary::Max | Binary::Min),
        Op::Reduce(fold, _) => fold == Fold::Sum,
        _ => true,
    }
}

/// src (s x)  ->  src s * src x, for a number `s` a row and an `x` that is stored anyway. One small load an edge is
/// cheaper than a pass that copies `x`, and gives the same bits.
fn lower_scale(b: &mut Builder, map: MapId, product: NodeId) -> Option<NodeId> {
    let args = b[product].args.clone();
    let is_end = matches!(b.kind(map), MapKind::End(..));
    if !is_end || b[product].op != Op::Binary(Binary::Mul) || !is_plain_scale(b, map, &args) {
        return None;
    }
    let [left, right] = [args[0], args[1]].map(|x| if b.is_shared(x) { x } else { b.gather(map, b.unguarded(map, x)) });
    Some(b.mul(left, right))
}

fn is_plain_scale(b: &Builder, map: MapId, factors: &[NodeId]) -> bool {
    let is_stored = |x: NodeId| {
        let x = b.unguarded(map, x);
        let op = b.head(x).filter(|(op, _)| *op == Op::Reshape).map_or(b[x].op, |(_, inner)| b[inner].op);
        b.shape(x).size() >= 16 && !b.is_shared(x) && matches!(op, Op::Leaf(_) | Op::Matmul { .. } | Op::Cast(_))
    };
    factors.iter().any(|&x| b.shape(x).size() == 1) && factors.iter().any(|&x| is_stored(x))
}
