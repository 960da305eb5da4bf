//! sum(src x) W  <->  sum(src (x W)): sweeps the narrower side, counting the backward pass.
//!
//! This adds up the same products in another order. Weights of the rows keep their order, and no difference is crossed.

use super::builder::Builder;
use super::rebuild::{Goal, Visit, rebuild};
use super::rules::{Rewrite, Rewrites};
use super::softmax::is_undivided;
use crate::ir::{Args, Binary, Ir, MapKind, NodeId, Op, Reduction};

/// The other order must save this much, since it may need a masked copy of its rows.
const MARGIN: f64 = 1.3;

pub(super) fn reorder(source: &Goal, rewrites: Rewrites) -> Goal {
    if !rewrites.has(Rewrite::Reorder) {
        return source.clone();
    }
    let ir = &source.ir;
    let uses = ir.use_counts(&ir.ancestors(source.results.iter().copied()), &source.results);
    let mut builder = Builder::new(ir, rewrites.rules());
    let awaits_quotient = |sum: NodeId| matches!(ir[sum].op, Op::Aggregate(Reduction::SUM, map) if is_undivided(ir, map, ir[sum].args[0]));
    let results = rebuild(source, &mut builder, |b, visit| {
        let reordered = match ir[visit.id].op {
            Op::Matmul { .. } => multiply_first(b, ir, &uses, visit),
            // A softmax's sum and its quotient move as one.
            Op::Aggregate(Reduction::SUM, _) if !awaits_quotient(visit.id) => sum_first(b, ir, &uses, visit),
            Op::Binary(Binary::Div) if awaits_quotient(ir[visit.id].args[0]) => sum_first(b, ir, &uses, visit),
            _ => None,
        };
        reordered.unwrap_or_else(|| visit.copy(b))
    });
    Goal { ir: builder.ir, results }
}

fn multiply_first(b: &mut Builder, ir: &Ir, uses: &[u32], visit: &Visit<'_>) -> Option<NodeId> {
    let (transposed, matrix) = (shared_matmul(ir, visit.id)?, visit.args[1]);
    let rows = ir[visit.id].args[0];
    let mut path = linear_path(ir, uses, rows);
    // The path ends above the gather, so that hoisting masks the vertices that no edge reads.
    let gather = path.iter().position(|&(node, _)| matches!(ir[node].op, Op::Gather(_)))?;
    let (gathered, table) = (path[gather].0, ir[path[gather].0].args[0]);
    path.truncate(gather);
    let [narrow, wide] = sweep_costs(b, visit.copies[table.index()], matrix, transposed);
    if uses[rows.index()] > 1 || ir[table].ty.set != ir[rows].ty.set || narrow * MARGIN >= wide {
        return None;
    }
    let product = b.matmul(visit.copies[gathered.index()], matrix, transposed);
    Some(replay(b, ir, visit, &path, product))
}

fn sum_first(b: &mut Builder, ir: &Ir, uses: &[u32], visit: &Visit<'_>) -> Option<NodeId> {
    let path = linear_path(ir, uses, visit.id);
    let &(last, position) = path.last()?;
    let product = ir[last].args[position];
    let transposed = shared_matmul(ir, product)?;
    let [x, matrix] = [0, 1].map(|arg| visit.copies[ir[product].args[arg].index()]);
    let [after, before] = sweep_costs(b, x, matrix, transposed);
    let alone = uses[product.index()] == 1 && path[1..].iter().all(|(node, _)| uses[node.index()] == 1);
    if !alone || ir[product].ty.set != ir[visit.id].ty.set || before * MARGIN >= after {
        return None;
    }
    let map = path.iter().find_map(|&(node, _)| ir[node].op.map())?;
    let sum = replay(b, ir, visit, &path, x);
    let product = b.matmul(sum, matrix, transposed);
    Some(b.where_reached(map, product, 0.0))
}

/// The elements swept for each edge if the sum comes after the product `x W`, and if it comes before.
fn sweep_costs(b: &Builder, x: NodeId, matrix: NodeId, transposed: bool) -> [f64; 2] {
    let passes = |active: bool| if active && b.pending > 0 { 2.0 } else { 1.0 };
    let after = b.shape(matrix).dim(usize::from(!transposed)) as f64 * passes(b.is_active(x) || b.is_active(matrix));
    [after, b.shape(x).last() as f64 * passes(b.is_active(x))]
}

fn shared_matmul(ir: &Ir, node: NodeId) -> Option<bool> {
    match ir[node].op {
        Op::Matmul { map, transposed } if matches!(ir.sets().map(map).kind, MapKind::All(_)) => Some(transposed),
        _ => None,
    }
}

/// The nodes from `top` down that treat all elements of a row alike and linearly, each with its operand on the path.
/// It holds one sum over edges at most, and ends at the first node below `top` that has another use.
fn linear_path(ir: &Ir, uses: &[u32], top: NodeId) -> Vec<(NodeId, usize)> {
    let (mut path, mut node, mut sums) = (Vec::new(), top, 0);
    while path.len() < 8 && (node == top || uses[node.index()] == 1) && !ir.is_wider_than_program(node) {
        let is_number = |arg: usize| ir[ir[node].args[arg]].ty.shape.size() == 1 && ir[node].ty.shape.size() > 1;
        let is_end = |map| matches!(ir.sets().map(map).kind, MapKind::End(..));
        let position = match ir[node].op {
            Op::Binary(Binary::Mul | Binary::Div) if is_number(1) => 0,
            Op::Binary(Binary::Mul) if is_number(0) => 1,
            Op::Gather(map) if is_end(map) => 0,
            Op::Aggregate(Reduction::SUM, map) if is_end(map) && sums == 0 => {
                sums += 1;
                0
            }
            // A mask from hoisting, on rows that the gather above it never reads.
            Op::Select
                if path.iter().any(|&(above, _): &(NodeId, _)| {
                    matches!((ir[above].op, ir[ir[node].args[0]].op), (Op::Gather(read), Op::Degree(map)) if read == map)
                }) && is_number(2) => 1,
            _ => break,
        };
        if ir[ir[node].args[position]].ty.set == crate::ir::SetId::SHARED {
            break;
        }
        path.push((node, position));
        node = ir[node].args[position];
    }
    path
}

/// Applies a path's operators, from its lower end, to other rows.
fn replay(b: &mut Builder, ir: &Ir, visit: &Visit<'_>, path: &[(NodeId, usize)], rows: NodeId) -> NodeId {
    path.iter().rev().fold(rows, |rows, &(node, position)| {
        let mut args: Args = ir[node].args.iter().map(|arg| visit.copies[arg.index()]).collect();
        args[position] = rows;
        let result = b.node(ir[node].op, &args, None);
        b.reshape(result, b.shape(rows))
    })
}
