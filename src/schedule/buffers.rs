//! Gives each stored node a buffer. Temporaries whose lives do not overlap share one.

use super::step::{Phase, Step};
use crate::ir::{Ir, LeafId, NodeId, Op, SetId, entity};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

entity!(
    /// An entry of `Schedule::buffers`.
    BufferId
);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Buffer {
    pub kind: BufferKind,
    pub set: SetId,
    pub row_bytes: usize,
}

/// Where a buffer comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BufferKind {
    Leaf(LeafId),
    Table(u32),
    /// Written in this phase and needed after it.
    LiveOut(Phase),
    /// Free again when this phase ends.
    Temporary(Phase),
    /// A table of an edge network, of which there is only a wave at a time unless the budget has room for it.
    Scratch,
}

pub(super) fn plan(ir: &Ir, phases: &[Vec<Step>; 3], results: &[NodeId]) -> (Vec<Buffer>, FxHashMap<NodeId, BufferId>) {
    let mut planner = Planner { ir, buffers: Vec::new(), buffer_of: FxHashMap::default(), free: BTreeSet::new() };
    // What the phases from `first` on read, or give as a result.
    let needed_from =
        |first: usize| phases[first..].iter().flatten().flat_map(Step::reads).chain(results.iter().copied());
    needed_from(0).for_each(|node| planner.add_if_given(node));
    for (phase, steps) in [Phase::Static, Phase::Main, Phase::Late].into_iter().zip(phases) {
        planner.plan_phase(phase, steps, &needed_from(phase as usize + 1).collect());
    }
    (planner.buffers, planner.buffer_of)
}

pub(super) fn add_scratch(
    ir: &Ir,
    phases: &[Vec<Step>; 3],
    buffers: &mut Vec<Buffer>,
    buffer_of: &mut FxHashMap<NodeId, BufferId>,
) {
    for step in phases.iter().flatten() {
        let Step::Waves(waves) = step else { continue };
        for &node in &waves.scratch {
            buffer_of.entry(node).or_insert_with(|| {
                let row_bytes = ir[node].ty.shape.size() * ir.storage(node).size();
                buffers.push(Buffer { kind: BufferKind::Scratch, set: ir[node].ty.set, row_bytes });
                BufferId::new(buffers.len() - 1)
            });
        }
    }
}

struct Planner<'a> {
    ir: &'a Ir,
    buffers: Vec<Buffer>,
    buffer_of: FxHashMap<NodeId, BufferId>,
    /// This phase's temporaries that hold nothing, by their set and the bytes of a row.
    free: BTreeSet<(SetId, usize, BufferId)>,
}

impl Planner<'_> {
    fn add_if_given(&mut self, node: NodeId) {
        match self.ir[node].op {
            _ if self.buffer_of.contains_key(&node) => {}
            Op::Leaf(leaf) => self.add(node, BufferKind::Leaf(leaf)),
            Op::Table(table) => self.add(node, BufferKind::Table(table)),
            _ => {}
        }
    }

    fn plan_phase(&mut self, phase: Phase, steps: &[Step], live_out: &FxHashSet<NodeId>) {
        let touched = |step: &Step| step.reads().into_iter().chain(step.writes());
        let last_use: FxHashMap<NodeId, usize> =
            steps.iter().enumerate().flat_map(|(at, step)| touched(step).map(move |node| (node, at))).collect();
        self.free.clear();
        for (at, step) in steps.iter().enumerate() {
            for node in step.writes() {
                if self.buffer_of.contains_key(&node) {
                    continue;
                } else if live_out.contains(&node) {
                    self.add(node, BufferKind::LiveOut(phase));
                } else {
                    self.add_temporary(node, phase);
                }
            }
            touched(step).filter(|node| last_use[node] == at).for_each(|node| self.release(node, phase));
        }
    }

    /// Reuses the free buffer nearest in size, within a factor of two: a small table should not pin a large buffer.
    fn add_temporary(&mut self, node: NodeId, phase: Phase) {
        let (set, need) = (self.ir[node].ty.set, self.row_bytes(node));
        let within = |low, high| self.free.range((set, low, BufferId(0))..(set, high, BufferId(0))).copied();
        let Some((_, size, id)) = within(need, 2 * need + 1).next().or(within(need / 2, need).next_back()) else {
            return self.add(node, BufferKind::Temporary(phase));
        };
        self.free.remove(&(set, size, id));
        self.buffers[id.index()].row_bytes = size.max(need);
        self.buffer_of.insert(node, id);
    }

    fn release(&mut self, node: NodeId, phase: Phase) {
        let id = self.buffer_of[&node];
        let Buffer { kind, set, row_bytes } = self.buffers[id.index()];
        if kind == BufferKind::Temporary(phase) {
            self.free.insert((set, row_bytes, id));
        }
    }

    fn add(&mut self, node: NodeId, kind: BufferKind) {
        self.buffer_of.insert(node, BufferId::new(self.buffers.len()));
        self.buffers.push(Buffer { kind, set: self.ir[node].ty.set, row_bytes: self.row_bytes(node) });
    }

    fn row_bytes(&self, node: NodeId) -> usize {
        self.ir[node].ty.shape.size() * self.ir.storage(node).size()
    }
}
