//! Grows one kernel from a seed task, by adding each ready task that fits and costs little more than it would alone.

use super::index::Frame;
use super::kernel::{Domain, Kernel};
use super::lower::Lowering;
use super::queue::Queue;
use super::roots::Roots;
use super::step::Phase;
use super::tasks::Task;
use crate::ir::{Ir, SetId};
use std::collections::BTreeSet;

/// The order in which candidates are tried. Row work goes before a sweep can claim the kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Rows,
    Sweep,
    Total,
}

pub(super) struct Group<'a> {
    ir: &'a Ir,
    roots: &'a Roots,
    tasks: &'a [Task],
    phase: Phase,
    domain: Domain,
    members: Vec<usize>,
    /// The members' kernel in each of its best frames, the cheapest first.
    lowerings: Vec<Lowering<'a>>,
    /// Ready tasks that have not been tried.
    candidates: BTreeSet<(Work, usize)>,
}

impl<'a> Group<'a> {
    /// Takes `seed` from the queue, and all the tasks that join it.
    pub fn grow(ir: &'a Ir, roots: &'a Roots, tasks: &'a [Task], queue: &mut Queue<'_>, seed: usize) -> Self {
        let (phase, domain) = (tasks[seed].phase, tasks[seed].domain);
        let (members, lowerings, candidates) = Default::default();
        let mut group = Self { ir, roots, tasks, phase, domain, members, lowerings, candidates };
        group.add(queue, seed, domain, group.lowerings_with(seed, domain));

        let mut tries_left = 2 * roots.choices.candidates;
        while group.members.len() < roots.choices.members
            && tries_left > 0
            && let Some((_, id)) = group.candidates.pop_first()
        {
            let Some(domain) = group.domain_with(id) else { continue };
            tries_left -= 1;
            let lowerings = group.lowerings_with(id, domain);
            if lowerings.first().is_some_and(|fused| group.is_worth_fusing(id, fused)) {
                group.add(queue, id, domain, lowerings);
            }
        }
        group
    }

    /// The members, and their cheapest kernel.
    pub fn finish(mut self) -> (Vec<usize>, Kernel) {
        (self.members, self.lowerings.swap_remove(0).kernel)
    }

    /// Makes a task a member. What is ready in a new domain, and what waited for the task, become candidates.
    fn add(&mut self, queue: &mut Queue<'_>, id: usize, domain: Domain, lowerings: Vec<Lowering<'a>>) {
        if self.members.is_empty() || domain != self.domain {
            queue.ready_in(self.phase, domain.set(self.ir)).for_each(|ready| self.consider(ready));
        }
        queue.take(id).into_iter().for_each(|released| self.consider(released));
        self.members.push(id);
        (self.domain, self.lowerings) = (domain, lowerings);
    }

    fn consider(&mut self, id: usize) {
        let work = match self.tasks[id].domain {
            Domain::Rows(_) => Work::Rows,
            sweep if sweep.set(self.ir) == SetId::SHARED => Work::Total,
            Domain::Sweep(_) => Work::Sweep,
        };
        self.candidates.insert((work, id));
    }

    /// The domain of this kernel with one more task, if it may have it.
    fn domain_with(&self, id: usize) -> Option<Domain> {
        let task = &self.tasks[id];
        if task.phase != self.phase || !task.is_fusable() || self.members.contains(&id) {
            return None;
        }
        match (self.domain, task.domain) {
            (ours, theirs) if ours == theirs => Some(ours),
            (Domain::Rows(set), sweep @ Domain::Sweep(map)) | (sweep @ Domain::Sweep(map), Domain::Rows(set)) => {
                let map = self.ir.sets().map(map);
                let reads_a_member = self.members.iter().any(|&id| task.reads.contains(&self.tasks[id].output.root));
                (reads_a_member && [map.from, map.to].contains(&set)).then_some(sweep)
            }
            _ => None,
        }
    }

    /// One kernel may compute somewhat more than two, since it spares a launch and a pass over memory. An edge network's
    /// tables are in the cache, so it spares less.
    fn is_worth_fusing(&self, id: usize, fused: &Lowering<'_>) -> bool {
        let apart = self.lowerings[0].cost() + self.tasks[id].cost;
        let is_in_waves = self.roots.networks.iter().any(|network| self.domain == Domain::Sweep(network.by));
        fused.cost() <= apart + apart / if is_in_waves { 16 } else { 2 } + 8
    }

    /// The best kernels for the members and one more task, the cheapest first.
    fn lowerings_with(&self, id: usize, domain: Domain) -> Vec<Lowering<'a>> {
        let task = &self.tasks[id];
        let lower = |frame| self.members_in(domain, frame)?.with(task.output).ok();
        // A task alone must have its kernel, however long.
        let is_short = |lowering: &Lowering<'_>| {
            self.members.is_empty() || lowering.kernel.instrs.len() <= self.roots.choices.instructions
        };
        let mut lowerings: Vec<_> = self.frames_with(task).into_iter().filter_map(lower).filter(is_short).collect();
        lowerings.sort_by_cached_key(|lowering| (lowering.cost(), lowering.kernel.frame()));
        lowerings.truncate(self.roots.choices.open_frames);
        lowerings
    }

    /// The members' frames and the task's own, where they cover its row.
    fn frames_with(&self, task: &Task) -> Vec<Frame> {
        let ours: Vec<Frame> = self.lowerings.iter().map(|lowering| lowering.kernel.frame()).collect();
        let theirs = task.frames.iter().filter(|frame| !ours.contains(frame));
        // A row is written out only in a frame of its own.
        let suits = |task: &Task, frame: &Frame| {
            task.frames.contains(frame) || !frame.covers(self.ir[task.output.value()].ty.shape.size(), 1).is_empty()
        };
        let covers = |frame: &Frame| suits(task, frame) && self.members.iter().all(|&id| suits(&self.tasks[id], frame));
        ours.iter().chain(theirs).copied().filter(covers).collect()
    }

    /// The members' kernel in this domain and frame, if they fit it.
    fn members_in(&self, domain: Domain, frame: Frame) -> Option<Lowering<'a>> {
        match self.lowerings.iter().find(|known| (known.kernel.domain, known.kernel.frame()) == (domain, frame)) {
            Some(known) => Some(known.clone()),
            None => {
                let empty = Lowering::new(self.ir, self.roots, domain, frame);
                self.members.iter().try_fold(empty, |lowering, &id| lowering.with(self.tasks[id].output)).ok()
            }
        }
    }
}
