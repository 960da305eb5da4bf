//! Where a cotangent is 0 because a `select` left the value out.
//!
//! What was left out may be NaN, and 0 times NaN is NaN. So the conditions travel back with the cotangent, and each slope
//! is set to 0 where they fail. They end at an aggregate: its rows may serve other targets too.

use super::builder::Builder;
use super::cotangent::{move_back, unbroadcast};
use crate::ir::{Binary, MapKind, NodeId, Op, Reduction, Type};
use rustc_hash::FxHashSet;

/// More conditions than this are joined into one.
const MAX_CONDITIONS: usize = 8;

/// Conditions, each with the truth that it has wherever the cotangent may be other than 0.
#[derive(Clone, Default)]
pub(super) struct Mask(Vec<(NodeId, bool)>);

impl Mask {
    /// `x` where the conditions hold, and 0 elsewhere.
    pub fn apply(&self, b: &mut Builder, x: NodeId) -> NodeId {
        if b.number(x).is_some_and(f64::is_finite) || matches!(b[x].op, Op::Keep { .. }) {
            return x;
        }
        self.select(b, x)
    }

    /// The rows of a matmul's operand that its matrix's gradient should add up.
    pub fn apply_to_rows(&self, b: &mut Builder, x: NodeId) -> NodeId {
        if self.0.is_empty() || is_as_finite_as_its_sums(b, x) {
            return x;
        }
        let masked = self.filtered(|condition| b.shape(condition).size() == 1).apply(b, x);
        b.reshape(masked, b.shape(x))
    }

    /// The mask of what the cotangent of `node` adds to that of its operand at `position`.
    pub fn pulled_back(&self, b: &mut Builder, node: NodeId, position: usize) -> Self {
        let (op, ty, mut mask) = (b[node].op, b[b[node].args[position]].ty, self.clone());
        match op {
            // A test of the degree is a rewrite's own guard.
            Op::Select if !matches!(b[b[node].args[0]].op, Op::Degree(_)) => {
                if mask.0.len() >= MAX_CONDITIONS {
                    mask = Self(vec![(self.indicator(b), true)]);
                }
                let condition = (b[node].args[0], position == 1);
                mask.0.extend((!mask.0.contains(&condition)).then_some(condition));
            }
            Op::Reshape | Op::Transpose(..) | Op::Slice { .. } | Op::Concat(_) if b[node].ty.set == ty.set => {
                for (condition, _) in &mut mask.0 {
                    if b.shape(*condition).size() > 1 {
                        let whole = b.fit(*condition, b[node].ty);
                        let moved = move_back(b, node, position, whole);
                        *condition = unbroadcast(b, moved, ty);
                    }
                }
            }
            Op::Matmul { .. } if position == 0 => mask = mask.filtered(|condition| b.shape(condition).size() == 1),
            // Hoisting moves work to the vertices, of which those count that some unmasked edge reads.
            Op::Gather(map) if !mask.0.is_empty() && matches!(b.kind(map), MapKind::End(..) | MapKind::Prefix(_)) => {
                let each = self.indicator(b);
                let each = b.fit(each, Type { set: b[node].ty.set, ..b[each].ty });
                mask = Self(vec![(b.sum_by(map, each), true)]);
            }
            Op::Reshape | Op::Gather(_) | Op::Aggregate(..) | Op::Matmul { .. } | Op::Outer(_) => mask.0.clear(),
            _ => {}
        }
        mask.filtered(|condition| {
            let shape = b.shape(condition);
            (b.is_shared(condition) || b[condition].ty.set == ty.set)
                && (shape.size() == 1 || shape.broadcast(ty.shape) == Some(ty.shape))
        })
    }

    /// The mask of the sum of two cotangents.
    pub fn either(&self, b: &mut Builder, other: &Self) -> Self {
        let (mut common, ours): (Vec<_>, Vec<_>) = self.0.iter().partition(|condition| other.0.contains(condition));
        let theirs: Vec<_> = other.0.iter().copied().filter(|condition| !common.contains(condition)).collect();
        match (&ours[..], &theirs[..]) {
            ([], _) | (_, []) => {}
            ([(ours, _)], [(theirs, _)]) if ours == theirs => {}
            _ => {
                let [ours, theirs] = [ours, theirs].map(|rest| Self(rest).indicator(b));
                common.push((b.binary(Binary::Max, ours, theirs), true));
            }
        }
        Self(common)
    }

    fn filtered(&self, keeps: impl Fn(NodeId) -> bool) -> Self {
        Self(self.0.iter().copied().filter(|(condition, _)| keeps(*condition)).collect())
    }

    fn indicator(&self, b: &mut Builder) -> NodeId {
        let one = b.constant(1.0);
        self.select(b, one)
    }

    fn select(&self, b: &mut Builder, x: NodeId) -> NodeId {
        self.0.iter().fold(x, |x, &(test, holds)| if holds { b.select(test, x, 0.0) } else { b.select(test, 0.0, x) })
    }
}

/// Whether `x` is made, by work that keeps rows finite, of sums over edges and of inputs that those read. Such inputs
/// must be finite anyway, so a model's last layers need no masked copy of their rows.
fn is_as_finite_as_its_sums(b: &Builder, x: NodeId) -> bool {
    let (mut open, mut seen, mut sums, mut inputs) = (vec![(x, false)], FxHashSet::default(), Vec::new(), Vec::new());
    while let Some((node, is_scale)) = open.pop() {
        // A sum's own scale is trusted: the matmul may come before that sum, where there is no mask.
        let scales_a_sum = is_summed(b, node, MAX_CONDITIONS);
        let may_fail = match b[node].op {
            Op::Binary(Binary::Div) => b.number(b[node].args[1]).is_none() && !scales_a_sum,
            Op::Unary(f) => !f.keeps_finite(),
            Op::Binary(f) => f == Binary::Pow,
            _ => false,
        };
        match b[node].op {
            _ if b.is_shared(node) || !seen.insert((node, is_scale)) => {}
            _ if may_fail && !is_scale => return false,
            Op::Aggregate(..) => sums.push(node),
            Op::Leaf(_) => inputs.push(node),
            _ => open.extend(b[node].args.iter().map(|&arg| (arg, is_scale || scales_a_sum))),
        }
    }
    let read = b.ir.ancestors(sums);
    inputs.iter().all(|input| read[input.index()])
}

/// Whether `x` is a multiple of a sum over rows.
fn is_summed(b: &Builder, x: NodeId, depth: usize) -> bool {
    match b[x].op {
        Op::Aggregate(Reduction::SUM, _) => true,
        Op::Binary(Binary::Mul | Binary::Div) if depth > 0 => {
            b[x].args.iter().any(|&arg| b[arg].ty == b[x].ty && is_summed(b, arg, depth - 1))
        }
        _ => false,
    }
}
