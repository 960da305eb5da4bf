//! Expands `grad` nodes into ordinary ones, innermost first.

use super::builder::Builder;
use super::derivatives::pull_back;
use super::mask::Mask;
use super::rebuild::{Goal, rebuild};
use super::rules::Rewrites;
use crate::ir::{NodeId, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// Fixes `training`, and anchors each value that is differentiated against, so that no rewrite goes around it.
pub(super) fn anchor(source: &Goal, training: bool, rewrites: Rewrites) -> Goal {
    let anchored: FxHashSet<NodeId> = wanted(source).into_values().flatten().collect();
    let mut builder = Builder::new(&source.ir, rewrites.rules());
    let results = rebuild(source, &mut builder, |b, visit| {
        let copy = match source.ir[visit.id].op {
            Op::Training => b.constant(f64::from(training)),
            _ => visit.copy(b),
        };
        if anchored.contains(&visit.id) { b.node(Op::Anchor(visit.id.0), &[copy], None) } else { copy }
    });
    Goal { ir: builder.ir, results }
}

/// Replaces each `grad`. All the gradients of one number come from one backward pass.
pub(super) fn differentiate(source: &Goal, rewrites: Rewrites) -> Goal {
    let wanted = wanted(source);
    let mut found: FxHashMap<NodeId, FxHashMap<NodeId, NodeId>> = FxHashMap::default();
    // One pass serves all the gradients of a number, so it must suit any of them that is differentiated again.
    let inner = source.ir.ancestors(wanted.keys().copied());
    let inner_grads = source.ir.ids().filter(|id| inner[id.index()] && source.ir[*id].op == Op::Grad);
    let nested: FxHashSet<NodeId> = inner_grads.map(|id| source.ir[id].args[0]).collect();
    let mut builder = Builder::new(&source.ir, rewrites.rules());
    let results = rebuild(source, &mut builder, |b, visit| {
        let node = &source.ir[visit.id];
        if node.op != Op::Grad {
            return visit.copy(b);
        }
        let y = node.args[0];
        let gradients = found.entry(y).or_insert_with(|| {
            if nested.contains(&y) {
                b.pending = b.pending.max(2);
            }
            // What `y` depends on precedes it, and so has its copy.
            let earlier = wanted[&y].iter().filter(|&&x| x <= y);
            backward(b, visit.args[0], &earlier.map(|x| visit.copies[x.index()]).collect())
        });
        gradients.get(&visit.args[1]).copied().unwrap_or_else(|| {
            let zero = b.constant(0.0);
            b.fit(zero, node.ty)
        })
    });
    Goal { ir: builder.ir, results }
}

/// For each number that is differentiated, the values that it is differentiated against.
fn wanted(source: &Goal) -> FxHashMap<NodeId, Vec<NodeId>> {
    let live = source.ir.ancestors(source.results.iter().copied());
    let mut wanted: FxHashMap<NodeId, Vec<NodeId>> = FxHashMap::default();
    for node in source.ir.ids().filter(|id| live[id.index()]).map(|id| &source.ir[id]) {
        if node.op == Op::Grad {
            wanted.entry(node.args[0]).or_default().push(node.args[1]);
        }
    }
    wanted
}

/// The gradient of `y` for each of `anchors` that it depends on.
fn backward(b: &mut Builder, y: NodeId, anchors: &FxHashSet<NodeId>) -> FxHashMap<NodeId, NodeId> {
    let path = between(b, y, anchors);
    let on_path: FxHashSet<NodeId> = path.iter().copied().collect();
    let one = b.constant(1.0);
    let mut cotangents = BTreeMap::from([(y, (b.fit(one, b[y].ty), Mask::default()))]);
    for &node in path.iter().rev() {
        let Some((cotangent, mask)) = cotangents.get(&node).filter(|_| b[node].op.has_gradient()).cloned() else {
            continue;
        };
        b.origin = b[node].origin;
        b.origin.backward = true;
        let cotangent = in_precision_of(b, node, cotangent);
        // The parts for an operand that is taken twice may cancel, so they meet before any other cotangent does.
        let mut parts = BTreeMap::new();
        for (position, arg) in b[node].args.clone().into_iter().enumerate().filter(|(_, arg)| on_path.contains(arg)) {
            if let Some(part) = pull_back(b, node, position, cotangent, &mask) {
                let part = (part, mask.pulled_back(b, node, position));
                accumulate(b, &mut parts, arg, part);
            }
        }
        parts.into_iter().for_each(|(arg, part)| accumulate(b, &mut cotangents, arg, part));
    }
    let reached =
        path.iter().filter(|node| anchors.contains(node)).filter_map(|node| Some((*node, cotangents.get(node)?.0)));
    reached.map(|(node, g)| (node, b.in_precision(g, b.ir.precision(node)))).collect()
}

/// Adds a part, with its mask, to the cotangent of `node`.
fn accumulate(b: &mut Builder, sums: &mut BTreeMap<NodeId, (NodeId, Mask)>, node: NodeId, part: (NodeId, Mask)) {
    let sum = match sums.get(&node) {
        Some((earlier, other)) => (b.add(*earlier, part.0), part.1.either(b, other)),
        None => part,
    };
    sums.insert(node, sum);
}

/// A cotangent is as precise as its value, so that a double computation does not make the whole backward pass double.
/// Its double parts may cancel, so they stay double until they have met: through all that only chooses elements.
fn in_precision_of(b: &mut Builder, node: NodeId, cotangent: NodeId) -> NodeId {
    let only_chooses =
        b[node].op.is_view() || matches!(b[node].op, Op::Gather(_) | Op::Transpose(..) | Op::Concat(_) | Op::Select);
    if only_chooses && b.ir.is_double(cotangent) { cotangent } else { b.in_precision(cotangent, b.ir.precision(node)) }
}

/// The nodes that depend on an anchor and that `y` depends on, in order.
fn between(b: &Builder, y: NodeId, anchors: &FxHashSet<NodeId>) -> Vec<NodeId> {
    let (mut below, mut seen, mut next) = (vec![y], FxHashSet::default(), 0);
    while let Some(&node) = below.get(next) {
        below.extend(b[node].args.iter().filter(|&&arg| b.is_active(arg) && seen.insert(arg)));
        next += 1;
    }
    below.sort_unstable();
    let mut reached = anchors.clone();
    below.retain(|&node| {
        if b[node].op.has_gradient() && b[node].args.iter().any(|arg| reached.contains(arg)) {
            reached.insert(node);
        }
        reached.contains(&node)
    });
    below
}
