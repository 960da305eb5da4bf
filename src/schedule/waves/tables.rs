//! The networks' tables as a graph of their own: what each reads and costs, and which each pass must have.

use super::times::{Place, Time};
use crate::ir::{Ir, NodeId};
use crate::schedule::network::Network;
use crate::schedule::roots::{Roots, is_slow};
use crate::schedule::step::Gemm;
use crate::schedule::tasks::Task;
use rustc_hash::{FxHashMap, FxHashSet};

/// No table is computed again from further back than this many passes, which bounds the searches.
const MAX_DEPTH: usize = 16;
/// What an exponential or its like costs, in multiply-adds.
const SLOW_COST: usize = 64;

pub(super) type Pass = (Time, Network);

pub(super) struct Table {
    pub root: NodeId,
    pub tasks: Vec<usize>,
    pub reads: Vec<usize>,
    /// For each edge: the multiply-adds that it takes, and its bytes.
    pub cost: usize,
    pub bytes: usize,
    /// The first pass that can compute it, which is the one that does if it is stored.
    pub home: usize,
    pub is_stored: bool,
}

/// A task of a pass that is no table: a sum, an outer product or a result.
pub(super) struct Sink {
    pub task: usize,
    pub pass: usize,
    pub reads: Vec<usize>,
}

pub(super) struct Tables {
    pub passes: Vec<Pass>,
    /// Operands first. Those that cannot be computed where they are needed are stored from the start.
    pub all: Vec<Table>,
    pub sinks: Vec<Sink>,
    /// The cost of doing all the passes' work once.
    pub once: usize,
}

impl Tables {
    pub fn new(ir: &Ir, roots: &Roots, tasks: &[Task], places: &[Place]) -> Self {
        let mut passes: Vec<Pass> = places.iter().filter_map(|place| Some((place.time, place.network?))).collect();
        passes.sort_unstable();
        passes.dedup();
        let (mut all, mut sinks, mut once) = (Vec::<Table>::new(), Vec::new(), 0);
        let (mut table_of, mut depths) = (FxHashMap::<NodeId, usize>::default(), Vec::new());
        for (id, (task, place)) in tasks.iter().zip(places).enumerate() {
            let mut reads: Vec<usize> = task.reads.iter().filter_map(|read| table_of.get(read).copied()).collect();
            // Outside its own network's passes, a table must be found whole.
            let is_foreign = |table: &mut usize| Some(passes[all[*table].home].1) != place.network;
            let foreign: Vec<usize> = reads.extract_if(.., is_foreign).collect();
            foreign.into_iter().for_each(|table| all[table].is_stored = true);
            let Some(home) = place.network.and_then(|network| passes.binary_search(&(place.time, network)).ok()) else {
                continue;
            };
            let (root, cost) = (task.output.root, cost(ir, roots, task));
            once += cost;
            if !place.is_table {
                sinks.push(Sink { task: id, pass: home, reads });
                continue;
            }
            let own = *table_of.entry(root).or_insert(all.len());
            if own == all.len() {
                let (bytes, (tasks, reads)) = (ir[root].ty.shape.size() * ir.storage(root).size(), Default::default());
                all.push(Table { root, tasks, reads, cost: 0, bytes, home, is_stored: false });
                depths.push(0);
            }
            for &read in &reads {
                let (table, depth) = (&mut all[read], depths[read]);
                table.is_stored |= table.home < home && depth >= MAX_DEPTH;
                depths[own] = depths[own].max(if table.is_stored { 0 } else { depth + usize::from(table.home < home) });
            }
            all[own].tasks.push(id);
            all[own].reads.extend(reads);
            all[own].cost += cost;
        }
        Self { passes, all, sinks, once }
    }

    /// Whether a pass that needs a table computes it.
    pub fn is_computed(&self, table: usize, pass: usize) -> bool {
        !self.all[table].is_stored || self.all[table].home == pass
    }

    /// The tables that a pass computes or reads for the sake of these, beyond those that it `has` anyway.
    pub fn reach(&self, pass: usize, mut wanted: Vec<usize>, has: &FxHashSet<usize>) -> FxHashSet<usize> {
        let mut reached = FxHashSet::default();
        while let Some(table) = wanted.pop() {
            if !has.contains(&table) && reached.insert(table) && self.is_computed(table, pass) {
                wanted.extend(&self.all[table].reads);
            }
        }
        reached
    }

    pub fn cost(&self, pass: usize, reached: &FxHashSet<usize>) -> usize {
        reached.iter().filter(|&&table| self.is_computed(table, pass)).map(|&table| self.all[table].cost).sum()
    }
}

/// About what a task takes for each edge, in multiply-adds. A processor does two of those for each other operation.
fn cost(ir: &Ir, roots: &Roots, task: &Task) -> usize {
    if let Some(gemm) = Gemm::of(ir, task.output.root) {
        return gemm.stack * gemm.widths[0] * gemm.widths[1];
    }
    let inner = roots.inside(ir, task.output.value(), usize::MAX).unwrap_or_default().0;
    let slow = inner.iter().filter(|&&node| is_slow(ir[node].op));
    2 * task.cost + SLOW_COST * slow.map(|&node| ir[node].ty.shape.size()).sum::<usize>()
}
