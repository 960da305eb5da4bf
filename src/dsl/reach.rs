//! What a call computes, and where its gradients flow, as the program is written.
//!
//! The answers decide which weights are trained and which calls fail, so they must not depend on any rewrite.

use crate::ir::{Binary, Fold, Ir, Node, NodeId, Op, Reduction, Unary};

/// For each node, whether a call for `results` computes it.
pub(crate) fn computed(ir: &Ir, results: impl IntoIterator<Item = NodeId>, training: bool) -> Vec<bool> {
    let mut needed = vec![false; ir.nodes.len()];
    results.into_iter().for_each(|result| needed[result.index()] = true);
    for node in ir.ids().rev() {
        if needed[node.index()] {
            operands(ir, node, training).iter().for_each(|arg| needed[arg.index()] = true);
        }
    }
    needed
}

/// For each node, whether `loss` has a gradient by it in a step, even one that is always 0.
pub(super) fn differentiated(ir: &Ir, loss: NodeId) -> Vec<bool> {
    let mut reached = vec![false; ir.nodes.len()];
    reached[loss.index()] = true;
    for node in ir.ids().rev() {
        match (ir[node].op, &ir[node].args[..]) {
            _ if !reached[node.index()] => {}
            (Op::Grad, &[y, x]) => mark_slopes(ir, y, x, &mut reached),
            _ => flows_to(ir, node).iter().for_each(|arg| reached[arg.index()] = true),
        }
    }
    reached
}

/// Marks what the gradient of `y` by `x` is made of. A bias that is only added to `y`, say, is not.
fn mark_slopes(ir: &Ir, y: NodeId, x: NodeId, reached: &mut [bool]) {
    let mut follows_x = vec![false; ir.nodes.len()];
    for node in ir.ids() {
        follows_x[node.index()] = node == x || flows_to(ir, node).iter().any(|arg| follows_x[arg.index()]);
    }
    let mut on_path = vec![false; ir.nodes.len()];
    on_path[y.index()] = true;
    for node in ir.ids().rev().take_while(|&node| node > x) {
        if !on_path[node.index()] {
            continue;
        }
        for (position, arg) in flows_to(ir, node).iter().enumerate().filter(|(_, arg)| follows_x[arg.index()]) {
            on_path[arg.index()] = true;
            slope_operands(&ir[node], position).iter().for_each(|used| reached[used.index()] = true);
        }
    }
}

/// The operands that a node's derivative by the one at `position` depends on.
fn slope_operands(Node { op, args, .. }: &Node, position: usize) -> &[NodeId] {
    match op {
        Op::Binary(Binary::Add | Binary::Sub) | Op::Unary(Unary::Neg) | Op::Select | Op::Cast(_) => &[],
        Op::Expand | Op::Reshape | Op::Transpose(..) | Op::Slice { .. } | Op::Concat(_) => &[],
        Op::Reduce(Fold::Sum, _) | Op::Gather(_) | Op::Aggregate(Reduction::SUM, _) => &[],
        Op::Binary(Binary::Mul) | Op::Matmul { .. } => std::slice::from_ref(&args[1 - position]),
        Op::Binary(Binary::Div) if position == 0 => &args[1..],
        _ => args,
    }
}

/// The operands that get a gradient in a step. As in PyTorch, a step function gives one of 0, which is not none.
fn flows_to(ir: &Ir, node: NodeId) -> &[NodeId] {
    match (ir[node].op, operands(ir, node, true)) {
        (Op::Select, [_, choices @ ..]) if !choices.is_empty() => choices,
        (op, all) if op.has_gradient() || matches!(op, Op::Unary(_)) => all,
        _ => &[],
    }
}

/// A node's operands. A `select` on `training` has only the side that is taken.
fn operands(ir: &Ir, node: NodeId, training: bool) -> &[NodeId] {
    let args = &ir[node].args;
    match ir[node].op {
        Op::Select if ir[args[0]].op == Op::Training => std::slice::from_ref(&args[if training { 1 } else { 2 }]),
        _ => args,
    }
}
