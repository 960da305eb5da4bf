//! sum(p / dst z * message)  ->  sum(p * message) / z, for p = exp(s) and z = sum p: attention in one sweep.
//!
//! Range: scores are shifted, even where the user wrote no shift, so no `p` is above e^8 and `z` is at least 1. The
//! sum is then no more than e^8 times the degree above its greatest message.
//!
//! Digits: the gradient of a score is `p * (dot(g, message) - dot(g, mean))`. Where one weight is 1, the two must cancel
//! exactly. They do, because the mean is then that message bit for bit: only a mask joins `p`, and nothing comes
//! between the sum and its quotient. A shift that is added costs one rounding of `s - m`.

use super::builder::Builder;
use super::product::{Factor, factors, without};
use crate::ir::{Binary, Ir, MapId, NodeId, Op, Reduction, Unary};

/// Not for a backward sum, which finds `z` ready, and whose terms must keep the bits that they have elsewhere.
pub(super) fn divide_last(b: &mut Builder, map: MapId, e: NodeId) -> Option<NodeId> {
    // In a second derivative, small terms would be added to large ones before those cancel.
    if b.pending > 1 {
        return None;
    }
    let all = factors(&b.ir, e);
    let (divisor, total, p) = all.iter().filter(|(role, _)| *role == Binary::Div).find_map(|&(_, divisor)| {
        let (_, total) = b.head(divisor).filter(|(op, _)| *op == Op::Gather(map))?;
        let (_, p) = b.head(unless_zero(b, total)).filter(|(op, _)| *op == Op::Aggregate(Reduction::SUM, map))?;
        let is_once = |node| all.iter().filter(|factor| factor.1 == node).count() == 1;
        let fits = b[p].op == Op::Unary(Unary::Exp) && all.contains(&(Binary::Mul, p));
        // An added shift would lose the gradient of a weight below the least normal number, so it waits for autodiff.
        let may_shift = b.pending == 0 || is_shifted(&b.ir, p);
        (fits && may_shift && is_once(p) && is_once(divisor)).then_some((divisor, total, p))
    })?;
    let multipliers = || all.iter().filter(|(role, _)| *role == Binary::Mul).map(|factor| factor.1);
    let masks: Vec<NodeId> =
        multipliers().filter(|&x| matches!(b[x].op, Op::Keep { .. }) && b[x].ty == b[p].ty).collect();
    // Such as dropout's. Leaving them for later makes nothing larger.
    let is_scale = |&x: &NodeId| b.number(x).is_some_and(|number| (1.0..1e30).contains(&number.abs()));
    let scales: Vec<NodeId> = multipliers().filter(is_scale).collect();
    let mut taken: Vec<Factor> = masks.iter().chain(&scales).chain([&p]).map(|&x| (Binary::Mul, x)).collect();
    taken.push((Binary::Div, divisor));

    let (p, total) = shifted(b, map, p, total);
    let weight = masks.into_iter().fold(p, |weight, mask| b.mul(weight, mask));
    let term = without(b, e, &taken).map_or(weight, |message| b.mul(weight, message));
    let sum = b.sum_by(map, term);
    let mean = b.div(sum, total);
    Some(scales.into_iter().fold(mean, |mean, scale| b.mul(mean, scale)))
}

/// Whether these are the terms of a sum that [`divide_last`] made, which must stay beside its quotient.
pub(super) fn is_undivided(ir: &Ir, map: MapId, terms: NodeId) -> bool {
    let all = factors(ir, terms);
    let is_total = |&(role, x): &Factor| role == Binary::Div && ir[x].op == Op::Gather(map);
    all.iter().any(|factor| is_shifted(ir, factor.1)) && !all.iter().any(is_total)
}

fn is_shifted(ir: &Ir, p: NodeId) -> bool {
    let last = |&node: &NodeId| ir[node].args.last().copied();
    let ops: Vec<Op> = std::iter::successors(Some(p), last).take(4).map(|node| ir[node].op).collect();
    matches!(
        ops[..],
        [Op::Unary(Unary::Exp), Op::Binary(Binary::Sub), Op::Gather(_), Op::Aggregate(Reduction::Shift, _)]
    )
}

/// The weight and its divisor, with the scores shifted. The divisor of an empty sum is 1.
fn shifted(b: &mut Builder, map: MapId, mut p: NodeId, total: NodeId) -> (NodeId, NodeId) {
    let is_guarded = unless_zero(b, total) != total;
    if !is_shifted(&b.ir, p) {
        let score = b[p].args[0];
        let shift = b.node(Op::Aggregate(Reduction::Shift, map), &[score], None);
        let shift = b.gather(map, shift);
        let difference = b.binary(Binary::Sub, score, shift);
        p = b.unary(Unary::Exp, difference);
    }
    let total = b.sum_by(map, p);
    if !is_guarded {
        return (p, b.where_reached(map, total, 1.0));
    }
    let is_zero = b.binary(Binary::Eq, total, 0.0);
    (p, b.select(is_zero, 1.0, total))
}

/// `z`, of `z == 0 ? 1 : z`; or else `x`.
fn unless_zero(b: &Builder, x: NodeId) -> NodeId {
    match (b[x].op, &b[x].args[..]) {
        (Op::Select, &[test, one, z])
            if b.head(test) == Some((Op::Binary(Binary::Eq), z))
                && (b.number(b[test].args[1]), b.number(one)) == (Some(0.0), Some(1.0)) =>
        {
            z
        }
        _ => x,
    }
}
