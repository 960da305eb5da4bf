//! Finds the products that are needed row by row, whatever becomes of their sums.
//!
//! Taking such a matmul out of a sum as well would spare nothing, and its cotangent would be split before it cancels.

use crate::ir::{Binary, Fold, Ir, NodeId, Op, Reduction, Unary};

/// For each node, whether it is a matmul that reaches a result, or work that is not linear, with no sum on the way.
pub(super) fn staying_products(ir: &Ir, results: &[NodeId], is_live: impl Fn(NodeId) -> bool) -> Vec<bool> {
    let mut stays = vec![false; ir.nodes.len()];
    results.iter().for_each(|result| stays[result.index()] = true);
    for node in ir.ids().rev().filter(|&node| is_live(node)) {
        if !matches!(ir[node].op, Op::Aggregate(Reduction::SUM, _)) {
            for (position, arg) in ir[node].args.iter().enumerate() {
                stays[arg.index()] |= stays[node.index()] || !may_be_linear(ir, node, position);
            }
        }
    }
    ir.ids().map(|node| stays[node.index()] && matches!(ir[node].op, Op::Matmul { .. })).collect()
}

/// In doubt it is: a product that wrongly stays would make its edges a network.
fn may_be_linear(ir: &Ir, node: NodeId, position: usize) -> bool {
    match ir[node].op {
        Op::Binary(Binary::Mul) => ir[node].args[0] != ir[node].args[1],
        Op::Binary(Binary::Div) => position == 0,
        Op::Binary(f) => matches!(f, Binary::Add | Binary::Sub),
        Op::Unary(f) => f == Unary::Neg,
        Op::Reduce(fold, _) => fold == Fold::Sum,
        Op::Select => position > 0,
        Op::Aggregate(..) => false,
        _ => true,
    }
}
