//! Gives each stored node a buffer. Temporaries whose lives do not overlap share one.

use super::{Phase, Step};
use crate::ir::{Ir, LeafId, NodeId, Op, SetId, entity};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

entity!(
    /// An entry of `Schedule::buffers`.
    BufferId
);

pub(crate) struct Buffer {
    pub home: Home,
    pub set: SetId,
    pub row_bytes: usize,
}

/// Where a buffer comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Leaf(LeafId),
    Table(u32),
    /// Written in this phase and needed after it.
    Kept(Phase),
    /// Free again when this phase ends.
    Temporary(Phase),
}

pub(super) fn plan(ir: &Ir, phases: &[Vec<Step>; 3], results: &[NodeId]) -> (Vec<Buffer>, FxHashMap<NodeId, BufferId>) {
    let row_bytes = |node: NodeId| ir[node].ty.shape.size() * ir.storage(node).size();
    let (mut buffers, mut homes) = (Vec::new(), FxHashMap::default());
    let add = |buffers: &mut Vec<Buffer>, node: NodeId, home| {
        buffers.push(Buffer { home, set: ir[node].ty.set, row_bytes: row_bytes(node) });
        BufferId::new(buffers.len() - 1)
    };
    for node in phases.iter().flatten().flat_map(Step::reads).chain(results.iter().copied()) {
        let home = match ir[node].op {
            Op::Leaf(leaf) => Home::Leaf(leaf),
            Op::Table(table) => Home::Table(table),
            _ => continue,
        };
        homes.entry(node).or_insert_with(|| add(&mut buffers, node, home));
    }
    for (phase, steps) in [Phase::Static, Phase::Main, Phase::Late].into_iter().zip(phases) {
        let later = phases[phase as usize + 1..].iter().flatten().flat_map(Step::reads);
        let kept: FxHashSet<NodeId> = later.chain(results.iter().copied()).collect();
        let touched = |step: &Step| step.reads().into_iter().chain(step.writes());
        let mut last_use: FxHashMap<NodeId, usize> =
            steps.iter().enumerate().flat_map(|(at, step)| touched(step).map(move |node| (node, at))).collect();
        let mut free: BTreeSet<(SetId, usize, BufferId)> = BTreeSet::new();
        for (at, step) in steps.iter().enumerate() {
            for node in step.writes() {
                homes.entry(node).or_insert_with(|| {
                    if kept.contains(&node) {
                        return add(&mut buffers, node, Home::Kept(phase));
                    }
                    // The nearest in size, within a factor of two: a small table should not pin a large buffer.
                    let (set, need) = (ir[node].ty.set, row_bytes(node));
                    let within = |low, high| free.range((set, low, BufferId(0))..(set, high, BufferId(0))).copied();
                    let Some(entry) = within(need, 2 * need + 1).next().or(within(need / 2, need).next_back()) else {
                        return add(&mut buffers, node, Home::Temporary(phase));
                    };
                    free.remove(&entry);
                    buffers[entry.2.index()].row_bytes = entry.1.max(need);
                    entry.2
                });
            }
            for node in touched(step) {
                let (id, buffer) = (homes[&node], &buffers[homes[&node].index()]);
                if buffer.home == Home::Temporary(phase) && last_use.get(&node) == Some(&at) {
                    last_use.remove(&node);
                    free.insert((buffer.set, buffer.row_bytes, id));
                }
            }
        }
    }
    (buffers, homes)
}
