//! The last pass: leaves only what kernels and GEMMs can do.

use super::builder::Builder;
use super::rebuild::{Goal, rebuild};
use super::rules::Rewrites;
use crate::base::{DType, Shape};
use crate::ir::{Fold, MapId, MapKind, NodeId, Op, SetKind, Type};

/// A longer axis is reduced in two steps, so that many threads share it and rounding errors stay small.
const LONGEST_REDUCTION: usize = 4096;

pub(super) fn legalize(source: &Goal, dtypes: &[DType], rewrites: Rewrites) -> Goal {
    let mut builder = Builder::new(&source.ir, rewrites.rules());
    builder.is_last = true;
    let results = rebuild(source, &mut builder, |b, visit| match source.ir[visit.id].op {
        Op::Anchor(_) | Op::Detach | Op::Separable => visit.args[0],
        _ => visit.copy(b),
    });
    // No rewrite runs from here on, so nothing undoes these steps or makes a node that escapes them.
    let source = Goal { ir: builder.ir, results };
    let mut builder = Builder::new(&source.ir, Vec::new());
    let results = rebuild(&source, &mut builder, |b, visit| match source.ir[visit.id].op {
        Op::Matmul { map, transposed } => {
            let [x, matrix] = [0, 1].map(|arg| stored_as(b, visit.args[arg], b.ir.declared.real));
            let Some((unsort, key)) = sorting(b, map) else {
                return b.node(Op::Matmul { map, transposed }, &[x, matrix], None);
            };
            let sorted = b.gather(unsort, visit.args[0]);
            let sorted = stored_as(b, sorted, b.ir.declared.real);
            let product = b.node(Op::Matmul { map: key, transposed }, &[sorted, matrix], None);
            b.sum_by(unsort, product)
        }
        Op::Outer(map) => {
            let sorting = sorting(b, map);
            let operands = [0, 1].map(|arg| {
                let rows = sorting.map_or(visit.args[arg], |(unsort, _)| b.gather(unsort, visit.args[arg]));
                stored_as(b, rows, b.ir.declared.real)
            });
            b.node(Op::Outer(sorting.map_or(map, |(_, key)| key)), &operands, None)
        }
        Op::Reduce(fold, axis) => reduce_in_steps(b, fold, axis, visit.args[0]).unwrap_or_else(|| visit.copy(b)),
        _ => visit.copy(b),
    });
    let results = results.iter().zip(dtypes).map(|(&result, &dtype)| stored_as(&mut builder, result, dtype)).collect();
    Goal { ir: builder.ir, results }
}

fn stored_as(b: &mut Builder, x: NodeId, dtype: DType) -> NodeId {
    if b.ir.storage(x) == dtype { x } else { b.node(Op::Cast(dtype), &[x], None) }
}

/// A GEMM needs the rows of one matrix side by side. Unless they are: the maps from sorted rows to rows and matrices.
fn sorting(b: &mut Builder, map: MapId) -> Option<(MapId, MapId)> {
    if b.ir.sets().is_sorted(map) {
        return None;
    }
    let sorted = b.ir.declared.sets.intern_set(SetKind::Sorted(map));
    Some((b.map(MapKind::Unsort(sorted)), b.map(MapKind::Key(sorted))))
}

fn reduce_in_steps(b: &mut Builder, fold: Fold, axis: u8, x: NodeId) -> Option<NodeId> {
    let Type { shape, .. } = b[x].ty;
    let length = shape.dim(axis.into());
    if length <= LONGEST_REDUCTION || shape.stride(axis.into()) > 1 {
        return None;
    }
    let part = (16..=LONGEST_REDUCTION).rev().find(|part| length % part == 0)?;
    let parts = b.reshape(x, Shape::new(&[shape.size() / length, length / part, part]));
    let parts = b.node(Op::Reduce(fold, 2), &[parts], None);
    let whole = reduce_in_steps(b, fold, 1, parts).unwrap_or_else(|| b.node(Op::Reduce(fold, 1), &[parts], None));
    Some(b.reshape(whole, shape.with(axis.into(), 1)))
}
