//! Orders the tasks: which are ready, and which of those starts the next step. A task is named by its position.

use super::exchange;
use super::kernel::Domain;
use super::step::Phase;
use super::tasks::Task;
use crate::ir::{End, Ir, MapKind, NodeId, SetId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// The order in which ready tasks start a step. Sweeps wait, so that more of their kind become ready and share them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// Shared values that rows wait for.
    Setup,
    Gemm,
    Rows,
    /// Rows from other ranks. They wait, so that more travel together.
    Exchange,
    Sweep,
    /// Totals over ranks that no row needs, such as gradients.
    LastExchange,
    /// Shared values that no row needs, such as an optimiser's.
    Last,
}

pub(super) struct Queue<'a> {
    ir: &'a Ir,
    tasks: &'a [Task],
    /// How many ready tasks are looked at.
    candidates: usize,
    priorities: Vec<Priority>,
    /// For each root that tasks compute: the tasks that read it, and how many of its pieces are not yet taken.
    readers: FxHashMap<NodeId, Vec<usize>>,
    pieces_left: FxHashMap<NodeId, usize>,
    /// How many roots each task still waits for.
    waiting: Vec<usize>,
    /// The tasks that wait for nothing, in two orders.
    ready: BTreeSet<(Phase, Priority, usize)>,
    ready_by_set: BTreeSet<(Phase, SetId, usize)>,
}

impl<'a> Queue<'a> {
    pub fn new(ir: &'a Ir, tasks: &'a [Task], candidates: usize) -> Self {
        let mut pieces_left: FxHashMap<NodeId, usize> = FxHashMap::default();
        tasks.iter().for_each(|task| *pieces_left.entry(task.output.root).or_default() += 1);

        let mut readers: FxHashMap<NodeId, Vec<usize>> = FxHashMap::default();
        let mut waiting = vec![0; tasks.len()];
        for (id, task) in tasks.iter().enumerate().rev() {
            for &read in task.reads.iter().filter(|read| pieces_left.contains_key(read)) {
                readers.entry(read).or_default().push(id);
                waiting[id] += 1;
            }
        }

        let priorities = priorities(ir, tasks, &waiting);
        let (ready, ready_by_set) = Default::default();
        let mut queue = Self { ir, tasks, candidates, priorities, readers, pieces_left, waiting, ready, ready_by_set };
        for id in 0..tasks.len() {
            if queue.waiting[id] == 0 {
                queue.mark_ready(id);
            }
        }
        queue
    }

    /// The task that starts the next step.
    pub fn next_seed(&self) -> Option<usize> {
        let &(_, priority, first) = self.ready.first()?;
        if priority == Priority::Sweep { self.narrower_sweep(first).or(Some(first)) } else { Some(first) }
    }

    /// Marks a task as scheduled, and returns those that were waiting for it alone.
    pub fn take(&mut self, id: usize) -> Vec<usize> {
        let (phase, root) = (self.tasks[id].phase, self.tasks[id].output.root);
        self.ready.remove(&(phase, self.priorities[id], id));
        self.ready_by_set.remove(&(phase, self.set(id), id));
        let pieces = self.pieces_left.entry(root).and_modify(|pieces| *pieces -= 1).or_default();
        let mut released = if *pieces == 0 { self.readers(root).to_vec() } else { Vec::new() };
        released.retain(|&reader| {
            self.waiting[reader] -= 1;
            self.waiting[reader] == 0
        });
        released.iter().for_each(|&reader| self.mark_ready(reader));
        released
    }

    /// Takes all the exchanges that are ready.
    pub fn take_exchanges(&mut self, phase: Phase) -> Vec<usize> {
        let taken: Vec<usize> =
            self.ready_with(phase, Priority::Exchange).chain(self.ready_with(phase, Priority::LastExchange)).collect();
        taken.iter().for_each(|&id| _ = self.take(id));
        taken
    }

    pub fn readers(&self, root: NodeId) -> &[usize] {
        self.readers.get(&root).map_or(&[], Vec::as_slice)
    }

    /// The first ready tasks that compute tables of `set`.
    pub fn ready_in(&self, phase: Phase, set: SetId) -> impl Iterator<Item = usize> {
        self.ready_by_set.range((phase, set, 0)..=(phase, set, usize::MAX)).map(|&(.., id)| id).take(self.candidates)
    }

    fn ready_with(&self, phase: Phase, priority: Priority) -> impl Iterator<Item = usize> {
        self.ready.range((phase, priority, 0)..=(phase, priority, usize::MAX)).map(|&(.., id)| id)
    }

    /// A ready sweep over the same edges by their other end, if the sweeps by that end are narrower. They go first, since
    /// the wider sweep can then add their results in as it ends.
    fn narrower_sweep(&self, sweep: usize) -> Option<usize> {
        let (edges, end) = self.swept_end(sweep)?;
        let sweeps_by = |end: End| {
            let ready = self.ready_with(self.tasks[sweep].phase, Priority::Sweep).take(self.candidates);
            ready.filter(move |&id| self.swept_end(id) == Some((edges, end)))
        };
        let width = |end| sweeps_by(end).map(|id| self.ir[self.tasks[id].output.root].ty.shape.size()).sum::<usize>();
        sweeps_by(end.other()).next().filter(|_| width(end.other()) < width(end))
    }

    /// The edges that a task sweeps, and the end by which it groups them.
    fn swept_end(&self, id: usize) -> Option<(SetId, End)> {
        match self.ir.sets().map(self.tasks[id].domain.map()?).kind {
            MapKind::End(edges, end) => Some((edges, end)),
            _ => None,
        }
    }

    fn set(&self, id: usize) -> SetId {
        self.tasks[id].domain.set(self.ir)
    }

    fn mark_ready(&mut self, id: usize) {
        self.ready.insert((self.tasks[id].phase, self.priorities[id], id));
        self.ready_by_set.insert((self.tasks[id].phase, self.set(id), id));
    }
}

fn priorities(ir: &Ir, tasks: &[Task], waiting: &[usize]) -> Vec<Priority> {
    let mut priorities = vec![Priority::Last; tasks.len()];
    let mut needed_by_rows: FxHashSet<NodeId> = FxHashSet::default();
    for (id, task) in tasks.iter().enumerate().rev() {
        let (root, domain) = (task.output.root, task.domain);
        let serves_rows = domain != Domain::Rows(SetId::SHARED) || needed_by_rows.contains(&root);
        if serves_rows {
            needed_by_rows.extend(&task.reads);
        }
        let is_exchange = exchange::operand(ir, root).is_some();
        priorities[id] = match domain {
            _ if is_exchange && serves_rows => Priority::Exchange,
            _ if is_exchange => Priority::LastExchange,
            _ if !task.is_fusable() => Priority::Gemm,
            Domain::Rows(SetId::SHARED) if serves_rows => Priority::Setup,
            Domain::Rows(SetId::SHARED) => Priority::Last,
            Domain::Rows(_) => Priority::Rows,
            // Such as the count of a mask, which lets a loss and its gradient share a kernel.
            Domain::Sweep(_) if waiting[id] == 0 && domain.set(ir) == SetId::SHARED => Priority::Setup,
            Domain::Sweep(_) => Priority::Sweep,
        };
    }
    priorities
}
