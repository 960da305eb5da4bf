//! Orders the tasks and groups them into kernels: take the most urgent that is ready, then add all that fit with it.

use super::index::Frame;
use super::kernel::{Domain, Instr, Kernel};
use super::lower::Lowering;
use super::roots::Roots;
use super::tasks::Task;
use super::{Gemm, Phase, Step};
use crate::ir::{Ir, MapKind, NodeId, SetId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// Which ready task starts the next step. Sweeps wait, so that more of their kind become ready and share them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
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
    Tail,
}

pub(super) fn fuse(ir: &Ir, roots: &Roots, tasks: &[Task], results: &[NodeId]) -> [Vec<Step>; 3] {
    let mut queue = Queue::new(ir, tasks, roots.choices.candidates);
    let results: FxHashSet<NodeId> = results.iter().copied().collect();
    let mut phases: [Vec<Step>; 3] = Default::default();
    while let Some(seed) = queue.next_seed() {
        if let Some(exchanges) = queue.take_exchanges(seed) {
            phases[tasks[seed].phase as usize].push(Step::Exchange(exchanges));
            continue;
        }
        let step = if let Some(gemm) = Gemm::of(ir, tasks[seed].target.root) {
            queue.take(seed);
            Step::Gemm(gemm)
        } else {
            let Group { members, mut open, .. } = Group::grow(ir, roots, &mut queue, seed);
            let mut kernel = open.swap_remove(0).kernel;
            let is_needed_outside = |root: NodeId| {
                results.contains(&root) || queue.readers(root).iter().any(|reader| !members.contains(reader))
            };
            kernel.stores.retain(|(place, _)| is_needed_outside(place.node));
            Step::Kernel(without_dead_loads(kernel))
        };
        phases[tasks[seed].phase as usize].push(step);
    }
    phases
}

/// Blanks the instructions that no store needs, so that the kernel's loads are exactly what it reads.
fn without_dead_loads(mut kernel: Kernel) -> Kernel {
    let mut live = vec![false; kernel.instrs.len()];
    kernel.stores.iter().for_each(|(_, value)| live[value.index()] = true);
    for id in (0..live.len()).rev() {
        match kernel.instrs[id].instr {
            _ if !live[id] => kernel.instrs[id].instr = Instr::Const(0),
            Instr::Result(sum) => live[kernel.accumulators[sum].value.index()] = true,
            instr => instr.args().iter().for_each(|arg| live[arg.index()] = true),
        }
    }
    kernel
}

/// The tasks that wait, and those whose operands have all been taken.
struct Queue<'a> {
    ir: &'a Ir,
    tasks: &'a [Task],
    /// How many ready tasks are looked at.
    candidates: usize,
    urgencies: Vec<Urgency>,
    readers: FxHashMap<NodeId, Vec<usize>>,
    /// How many tasks each task, and each root, still waits for.
    waiting: Vec<usize>,
    unfinished: FxHashMap<NodeId, usize>,
    ready: BTreeSet<(Phase, Urgency, usize)>,
    ready_by_set: BTreeSet<(Phase, SetId, usize)>,
}

impl<'a> Queue<'a> {
    fn new(ir: &'a Ir, tasks: &'a [Task], candidates: usize) -> Self {
        let (readers, unfinished, ready, ready_by_set) = Default::default();
        let (waiting, urgencies) = (vec![0; tasks.len()], vec![Urgency::Tail; tasks.len()]);
        let mut queue = Self { ir, tasks, candidates, urgencies, readers, waiting, unfinished, ready, ready_by_set };
        tasks.iter().for_each(|task| *queue.unfinished.entry(task.target.root).or_default() += 1);
        let mut feeds_rows: FxHashSet<NodeId> = FxHashSet::default();
        for (id, task) in tasks.iter().enumerate().rev() {
            for &read in task.reads.iter().filter(|read| queue.unfinished.contains_key(read)) {
                queue.readers.entry(read).or_default().push(id);
                queue.waiting[id] += 1;
            }
            let (root, domain) = (task.target.root, task.target.domain(ir));
            let is_awaited = feeds_rows.contains(&root);
            if is_awaited || domain != Domain::Rows(SetId::SHARED) {
                feeds_rows.extend(&task.reads);
            }
            queue.urgencies[id] = match domain {
                _ if super::exchange::operand(ir, root).is_some() => {
                    if is_awaited || domain != Domain::Rows(SetId::SHARED) {
                        Urgency::Exchange
                    } else {
                        Urgency::LastExchange
                    }
                }
                _ if task.frames.is_empty() => Urgency::Gemm,
                Domain::Rows(SetId::SHARED) => {
                    if is_awaited {
                        Urgency::Setup
                    } else {
                        Urgency::Tail
                    }
                }
                Domain::Rows(_) => Urgency::Rows,
                // Such as the count of a mask, which lets a loss and its gradient share a kernel.
                Domain::Sweep(_) if queue.waiting[id] == 0 && domain.set(ir) == SetId::SHARED => Urgency::Setup,
                Domain::Sweep(_) => Urgency::Sweep,
            };
        }
        (0..tasks.len())
            .filter(|&id| queue.waiting[id] == 0)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| queue.release(id));
        queue
    }

    fn readers(&self, root: NodeId) -> &[usize] {
        self.readers.get(&root).map_or(&[], Vec::as_slice)
    }

    fn set(&self, id: usize) -> SetId {
        self.ir[self.tasks[id].target.root].ty.set
    }

    fn release(&mut self, id: usize) {
        self.ready.insert((self.tasks[id].phase, self.urgencies[id], id));
        self.ready_by_set.insert((self.tasks[id].phase, self.set(id), id));
    }

    /// Marks a task as scheduled, and returns those that were waiting for it alone.
    fn take(&mut self, id: usize) -> Vec<usize> {
        let (phase, root) = (self.tasks[id].phase, self.tasks[id].target.root);
        self.ready.remove(&(phase, self.urgencies[id], id));
        self.ready_by_set.remove(&(phase, self.set(id), id));
        let pieces = self.unfinished.entry(root).and_modify(|pieces| *pieces -= 1).or_default();
        let mut released = if *pieces == 0 { self.readers(root).to_vec() } else { Vec::new() };
        released.retain(|&reader| {
            self.waiting[reader] -= 1;
            self.waiting[reader] == 0
        });
        released.iter().for_each(|&reader| self.release(reader));
        released
    }

    /// If `seed` is an exchange, takes all that are ready.
    fn take_exchanges(&mut self, seed: usize) -> Option<super::Exchanges> {
        let (tasks, phase) = (self.tasks, self.tasks[seed].phase);
        super::exchange::operand(self.ir, tasks[seed].target.root)?;
        let of = |urgency| self.ready.range((phase, urgency, 0)..=(phase, urgency, usize::MAX)).map(|entry| entry.2);
        let taken: Vec<usize> = of(Urgency::Exchange).chain(of(Urgency::LastExchange)).collect();
        taken.iter().for_each(|&id| _ = self.take(id));
        let (nodes, operands) = taken.iter().map(|&id| (tasks[id].target.root, tasks[id].reads[0])).unzip();
        Some(super::Exchanges { nodes, operands })
    }

    fn ready_in(&self, phase: Phase, set: SetId) -> impl Iterator<Item = usize> {
        self.ready_by_set.range((phase, set, 0)..=(phase, set, usize::MAX)).map(|entry| entry.2).take(self.candidates)
    }

    fn next_seed(&self) -> Option<usize> {
        let &(phase, urgency, first) = self.ready.first()?;
        let end = |id: usize| match self.ir.sets().map(self.tasks[id].target.domain(self.ir).map()?).kind {
            MapKind::End(edges, end) => Some((edges, end)),
            _ => None,
        };
        let Some((edges, near)) = end(first).filter(|_| urgency == Urgency::Sweep) else { return Some(first) };
        // Of two sweeps over the same edges, the narrower goes first: the other can then add it in as it ends.
        let ready = self.ready.range((phase, urgency, 0)..=(phase, urgency, usize::MAX)).take(self.candidates);
        let at = |side| ready.clone().map(|entry| entry.2).filter(move |&id| end(id) == Some((edges, side)));
        let width = |side| at(side).map(|id| self.ir[self.tasks[id].target.root].ty.shape.size()).sum::<usize>();
        at(near.other()).next().filter(|_| width(near.other()) < width(near)).or(Some(first))
    }
}

/// A kernel that is being grown, lowered in each of its best frames, the cheapest first.
struct Group<'a> {
    ir: &'a Ir,
    roots: &'a Roots,
    members: Vec<usize>,
    open: Vec<Lowering<'a>>,
}

impl<'a> Group<'a> {
    fn grow(ir: &'a Ir, roots: &'a Roots, queue: &mut Queue<'_>, seed: usize) -> Self {
        let (tasks, phase) = (queue.tasks, queue.tasks[seed].phase);
        let mut group = Self { ir, roots, members: Vec::new(), open: Vec::new() };
        let mut domain = tasks[seed].target.domain(ir);
        group.open = group.lowered_with(tasks, seed, domain);
        // Row work goes before a sweep can claim the kernel, and a sweep before a total.
        let rank = |id: usize| match tasks[id].target.domain(ir) {
            Domain::Rows(_) => (0, id),
            sweep => (1 + usize::from(sweep.set(ir) == SetId::SHARED), id),
        };
        let mut candidates: BTreeSet<(usize, usize)> = queue.ready_in(phase, domain.set(ir)).map(rank).collect();
        let (mut next, mut tried) = (Some(seed), 0);
        while let Some(member) = next.take() {
            group.members.push(member);
            candidates.extend(queue.take(member).into_iter().map(rank));
            while let Some((_, id)) = candidates
                .pop_first()
                .filter(|_| group.members.len() < roots.choices.members && tried < 2 * roots.choices.candidates)
            {
                let is_open = tasks[id].phase == phase && !tasks[id].frames.is_empty() && !group.members.contains(&id);
                let Some(wider) = group.domain_with(tasks, id, domain).filter(|_| is_open) else { continue };
                tried += 1;
                let open = group.lowered_with(tasks, id, wider);
                let apart = group.open[0].cost() + tasks[id].cost;
                if open.first().is_some_and(|best| best.cost() <= apart + apart / 2 + 8) {
                    if wider != domain {
                        candidates.extend(queue.ready_in(phase, wider.set(ir)).map(rank));
                    }
                    (group.open, domain, next) = (open, wider, Some(id));
                    break;
                }
            }
        }
        group
    }

    /// The domain of this kernel with one more task, if it may have it.
    fn domain_with(&self, tasks: &[Task], id: usize, domain: Domain) -> Option<Domain> {
        let is_linked = self.members.iter().any(|&member| tasks[id].reads.contains(&tasks[member].target.root));
        let touches = |map, set| [self.ir.sets().map(map).from, self.ir.sets().map(map).to].contains(&set);
        match (domain, tasks[id].target.domain(self.ir)) {
            (ours, theirs) if ours == theirs => Some(ours),
            (Domain::Rows(set), sweep @ Domain::Sweep(map)) | (sweep @ Domain::Sweep(map), Domain::Rows(set)) => {
                (is_linked && touches(map, set)).then_some(sweep)
            }
            _ => None,
        }
    }

    fn lowered_with(&self, tasks: &[Task], id: usize, domain: Domain) -> Vec<Lowering<'a>> {
        let mut frames: Vec<Frame> = self.open.iter().map(|open| open.kernel.frame()).collect();
        frames.extend(
            tasks[id].frames.iter().filter(|frame| self.open.iter().all(|open| open.kernel.frame() != **frame)),
        );
        let size = self.ir[tasks[id].target.value()].ty.shape.size();
        frames.retain(|frame| [1, frame.heads, frame.width, frame.heads * frame.width].contains(&size));
        let lower = |frame: Frame| {
            let start = match self.open.iter().find(|open| (open.kernel.domain, open.kernel.frame()) == (domain, frame))
            {
                Some(open) => open.clone(),
                None => {
                    let empty = Lowering::new(self.ir, self.roots, domain, frame);
                    self.members.iter().try_fold(empty, |kernel, &member| kernel.with(tasks[member].target)).ok()?
                }
            };
            let lowering = start.with(tasks[id].target).ok()?;
            (self.members.is_empty() || lowering.kernel.instrs.len() <= self.roots.choices.instructions)
                .then_some(lowering)
        };
        let mut open: Vec<Lowering<'a>> = frames.into_iter().filter_map(lower).collect();
        open.sort_by_cached_key(|open| (open.cost(), open.kernel.frame()));
        open.truncate(self.roots.choices.open_frames);
        open
    }
}
