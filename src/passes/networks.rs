//! Readies edge networks for waves, whose tables are in the order of the waves, and whose totals are by vertex.

use super::builder::Builder;
use super::rebuild::{Goal, rebuild};
use crate::ir::{MapKind, NodeId, Op, Reduction};

/// The lanes of the widest vectors, and how many more of them may be idle one way round than the other.
const LANES: usize = 16;
const MAX_PADDING: f64 = 1.25;

pub(crate) fn prepare_networks(source: Goal) -> Goal {
    let networks = source.ir.edge_networks(&source.results);
    if networks.is_empty() {
        return source;
    }
    let mut builder = Builder::new(&source.ir, Vec::new());
    let results = rebuild(&source, &mut builder, |b, visit| {
        let (op, end) = (source.ir[visit.id].op, visit.args.first().and_then(|&x| networks.get(&b[x].ty.set)));
        let (Some(&end), Some(MapKind::All(edges))) = (end, op.map().map(|map| b.kind(map))) else {
            return visit.copy(b);
        };
        match op {
            // fold(e)  ->  fold(fold.dst(e)): the same terms in another order.
            Op::Aggregate(fold @ Reduction::Fold(_), _) => {
                let by = b.map(MapKind::End(edges, end));
                let parts = b.node(Op::Aggregate(fold, by), visit.args, None);
                let all = b.map(MapKind::All(b[parts].ty.set));
                b.node(Op::Aggregate(fold, all), &[parts], None)
            }
            Op::Matmul { .. } | Op::Outer(_) => {
                let operands = [0, 1].map(|at| visit.args[at]);
                let operands = operands.map(|x| if b[x].ty.set == edges && is_input(b, x) { copy(b, x) } else { x });
                let [left, right] = operands.map(|x| b.shape(x).last());
                if matches!(op, Op::Outer(_)) && padding(right) > MAX_PADDING * padding(left) {
                    // a' b  ->  (b' a)': the same sums, with the longer rows along the vectors.
                    let swapped = b.node(op, &[operands[1], operands[0]], None);
                    return b.node(Op::Transpose(0, 1), &[swapped], None);
                }
                b.node(op, &operands, None)
            }
            _ => visit.copy(b),
        }
    });
    let in_users_order =
        |&x: &NodeId| if networks.contains_key(&builder[x].ty.set) { copy(&mut builder, x) } else { x };
    let results = results.iter().map(in_users_order).collect();
    Goal { ir: builder.ir, results }
}

/// The time of a product's columns, over what they would take in full panels of two vectors.
fn padding(columns: usize) -> f64 {
    columns.next_multiple_of(LANES).max(2 * LANES) as f64 / columns as f64
}

fn is_input(b: &Builder, x: NodeId) -> bool {
    let mut below = std::iter::successors(Some(x), |&x| (b[x].op == Op::Reshape).then(|| b[x].args[0]));
    below.any(|x| matches!(b[x].op, Op::Leaf(_)))
}

/// A table of its own with the same numbers. Inputs and results are in the user's order, so no matmul can use them.
fn copy(b: &mut Builder, x: NodeId) -> NodeId {
    b.intern_apart(Op::Cast(b.ir.storage(x)), x)
}
