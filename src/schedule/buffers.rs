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
    pub kind: BufferKind,
    pub set: SetId,
    pub row_bytes: usize,
}

/// Where a buffer comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BufferKind {
    Leaf(LeafId),
    Table(u32),
    /// Written in this phase and needed after it.
    LiveOut(Phase),
    /// Free again when this phase ends.
    Temporary(Phase),
}

pub(super) fn plan(ir: &Ir, phases: &[Vec<Step>; 3], results: &[NodeId]) -> (Vec<Buffer>, FxHashMap<NodeId, BufferId>) {
    let row_bytes = |node: NodeId| ir[node].ty.shape.size() * ir.storage(node).size();
    let (mut buffers, mut buffer_of) = (Vec::new(), FxHashMap::default());
    let add = |buffers: &mut Vec<Buffer>, node: NodeId, kind| {
        buffers.push(Buffer { kind, set: ir[node].ty.set, row_bytes: row_bytes(node) });
        BufferId::new(buffers.len() - 1)
    };
    for node in phases.iter().flatten().flat_map(Step::reads).chain(results.iter().copied()) {
        let kind = match ir[node].op {
            Op::Leaf(leaf) => BufferKind::Leaf(leaf),
            Op::Table(table) => BufferKind::Table(table),
            _ => continue,
        };
        buffer_of.entry(node).or_insert_with(|| add(&mut buffers, node, kind));
    }
    for (phase, steps) in [Phase::Static, Phase::Main, Phase::Late].into_iter().zip(phases) {
        let later = phases[phase as usize + 1..].iter().flatten().flat_map(Step::reads);
        let live_out: FxHashSet<NodeId> = later.chain(results.iter().copied()).collect();
        let touched = |step: &Step| step.reads().into_iter().chain(step.writes());
        let mut last_use: FxHashMap<NodeId, usize> =
            steps.iter().enumerate().flat_map(|(at, step)| touched(step).map(move |node| (node, at))).collect();
        let mut free: BTreeSet<(SetId, usize, BufferId)> = BTreeSet::new();
        for (at, step) in steps.iter().enumerate() {
            for node in step.writes() {
                buffer_of.entry(node).or_insert_with(|| {
                    if live_out.contains(&node) {
                        return add(&mut buffers, node, BufferKind::LiveOut(phase));
                    }
                    // The nearest in size, within a factor of two: a small table should not pin a large buffer.
                    let (set, need) = (ir[node].ty.set, row_bytes(node));
                    let within = |low, high| free.range((set, low, BufferId(0))..(set, high, BufferId(0))).copied();
                    let Some(entry) = within(need, 2 * need + 1).next().or(within(need / 2, need).next_back()) else {
                        return add(&mut buffers, node, BufferKind::Temporary(phase));
                    };
                    free.remove(&entry);
                    buffers[entry.2.index()].row_bytes = entry.1.max(need);
                    entry.2
                });
            }
            for node in touched(step) {
                let (id, buffer) = (buffer_of[&node], &buffers[buffer_of[&node].index()]);
                if buffer.kind == BufferKind::Temporary(phase) && last_use.get(&node) == Some(&at) {
                    last_use.remove(&node);
                    free.insert((buffer.set, buffer.row_bytes, id));
                }
            }
        }
    }
    (buffers, buffer_of)
}
