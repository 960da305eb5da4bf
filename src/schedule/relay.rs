//! Spares a sweep that would gather wide rows only to add up a few numbers from each.
//!
//! If a sweep by the edges' other end has those rows anyway, it *relays* the sum: it leaves the terms in scratch memory,
//! a wave at a time, and a scatter adds them up. So attention's gradient gathers once, and not twice.

use super::network::Network;
use super::roots::{Roots, aliased};
use crate::ir::{End, Ir, MapKind, NodeId, Op, Reduction, SetId};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many sweeps are tried as the host of a sum.
const HOSTS: usize = 4;

/// An aggregate by one end of some edges.
struct Sum {
    node: NodeId,
    edges: SetId,
    end: End,
    /// Its gathers of wide rows: from its own end, and from the other.
    own: Vec<NodeId>,
    others: Vec<NodeId>,
    /// Whether it is a plain sum of terms that are few enough to pass through scratch memory.
    is_narrow: bool,
}

/// The sums to relay, each with the waves that its terms are in.
pub(super) fn choose(ir: &mut Ir, roots: &Roots) -> Vec<(NodeId, Network)> {
    let varies = ir.varies();
    let sums: Vec<Sum> =
        ir.ids().filter(|node| varies[node.index()]).filter_map(|node| Sum::of(ir, roots, node)).collect();
    let mut gathering: FxHashMap<NodeId, Vec<&Sum>> = FxHashMap::default();
    for wide in sums.iter().filter(|sum| !sum.is_narrow) {
        wide.own.iter().chain(&wide.others).for_each(|&row| gathering.entry(row).or_default().push(wide));
    }
    let is_relayed = |sum: &&Sum| {
        let Some(near) = sum.own.first().and_then(|row| gathering.get(row)) else { return false };
        let by = |end: End| near.iter().filter(move |other| other.end == end).take(HOSTS);
        let is_host =
            |host: &&Sum| sum.own.iter().all(|row| host.others.contains(row)) && !follows(ir, host.node, sum.node);
        // With a wide sum beside it, its own sweep stays.
        sum.is_narrow && !sum.others.is_empty() && by(sum.end).next().is_none() && by(sum.end.other()).any(is_host)
    };
    let chosen: Vec<_> = sums.iter().filter(is_relayed).map(|sum| (sum.node, sum.edges, sum.end)).collect();
    chosen.into_iter().map(|(node, edges, end)| (node, Network::new(ir, edges, end.other()))).collect()
}

impl Sum {
    fn of(ir: &Ir, roots: &Roots, node: NodeId) -> Option<Self> {
        let Op::Aggregate(reduction, map) = ir[node].op else { return None };
        let MapKind::End(edges, end) = ir.sets().map(map).kind else { return None };
        if !roots.has(node) || !roots.networks.is_empty() {
            return None;
        }
        let bytes = |node: NodeId| ir[node].ty.shape.size() * ir.storage(node).size();
        let (inner, _) = roots.inside(ir, node, usize::MAX)?;
        let gathers = |end: End| {
            let is_from = |map| ir.sets().map(map).kind == MapKind::End(edges, end);
            let is_wide = |row: &NodeId| bytes(*row) > roots.choices.relayed_bytes;
            inner
                .iter()
                .copied()
                .filter(|&row| matches!(ir[row].op, Op::Gather(map) if is_from(map)))
                .filter(is_wide)
                .collect()
        };
        let terms = aliased(ir, ir[node].args[0], false);
        let is_plain = [node, terms].iter().all(|&it| [ir.storage(it), ir.arithmetic(it)] == [ir.declared.real; 2]);
        let is_narrow = reduction == Reduction::SUM && is_plain && bytes(node) <= roots.choices.relayed_bytes;
        Some(Self { node, edges, end, own: gathers(end), others: gathers(end.other()), is_narrow })
    }
}

/// Whether `later` needs `earlier`. Operands have lower numbers, which bounds the search.
fn follows(ir: &Ir, later: NodeId, earlier: NodeId) -> bool {
    let (mut open, mut seen) = (vec![later], FxHashSet::default());
    while let Some(node) = open.pop() {
        if node == earlier {
            return true;
        }
        open.extend(ir[node].args.iter().filter(|&&arg| arg >= earlier && seen.insert(arg)));
    }
    false
}
