//! Schedules a program that has edge networks.
//!
//! Time alternates between ordinary steps and *passes*. A pass goes once through a network's edges, a wave at a time,
//! and feeds sums, outer products and results. It computes the edge tables that these need again, into scratch memory,
//! back to the few that are stored.

mod delays;
mod stores;
mod tables;
mod times;

use super::fuse::fuse;
use super::kernel::Domain;
use super::network::Network;
use super::roots::Roots;
use super::step::{Phase, Step, Waves};
use super::tasks::Task;
use crate::ir::{Ir, NodeId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use tables::Tables;
use times::{Place, Time};

pub(super) fn schedule(ir: &Ir, roots: &Roots, tasks: &[Task], results: &[NodeId]) -> [Vec<Step>; 3] {
    let earliest = times::assign(ir, roots, tasks, &FxHashMap::default());
    let delays = delays::choose(&Tables::new(ir, roots, tasks, &earliest), tasks, &earliest);
    let places = times::assign(ir, roots, tasks, &delays);
    let mut tables = Tables::new(ir, roots, tasks, &places);
    let computed = stores::choose(&mut tables, &roots.choices);
    let stored: FxHashSet<NodeId> = tables.all.iter().filter(|table| table.is_stored).map(|table| table.root).collect();

    let mut stages: BTreeMap<(Time, Option<Network>), Vec<usize>> = BTreeMap::new();
    for (id, &Place { time, network, is_table }) in places.iter().enumerate() {
        if !is_table {
            stages.entry((time, network)).or_default().push(id);
        }
    }
    for (&(time, network), computed) in tables.passes.iter().zip(computed) {
        for table in computed {
            stages.entry((time, Some(network))).or_default().extend(&tables.all[table].tasks);
        }
    }

    // What a stage reads without computing it, another must leave in memory.
    let mut is_kept: FxHashSet<NodeId> = results.iter().copied().collect();
    for ids in stages.values() {
        let own: FxHashSet<NodeId> = ids.iter().map(|&id| tasks[id].output.root).collect();
        is_kept.extend(ids.iter().flat_map(|&id| &tasks[id].reads).filter(|read| !own.contains(read)));
    }

    let mut phases: [Vec<Step>; 3] = Default::default();
    for ((Time { phase, .. }, network), mut ids) in stages {
        ids.sort_unstable();
        let domain = |task: &Task| network.map_or(task.domain, |network| Domain::Sweep(network.by));
        let stage: Vec<Task> =
            ids.iter().map(|&id| Task { phase, domain: domain(&tasks[id]), ..tasks[id].clone() }).collect();
        let steps = std::mem::take(&mut fuse(ir, roots, &stage, &is_kept)[phase as usize]);
        let Some(network) = network else {
            phases[phase as usize].extend(steps);
            continue;
        };
        let is_scratch = |node: &NodeId| roots.network_of(ir, *node).is_some() && !stored.contains(node);
        let scratch = steps.iter().flat_map(Step::writes).filter(is_scratch).collect();
        debug_assert!(phase != Phase::Static);
        phases[phase as usize].push(Step::Waves(Waves { network, steps, scratch }));
    }
    phases
}
