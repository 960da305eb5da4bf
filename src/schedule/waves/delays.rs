//! Puts off a sum that no pass waits for, such as a weight's gradient, to a pass that has its tables anyway.

use super::tables::Tables;
use super::times::{Place, Time};
use crate::ir::NodeId;
use crate::schedule::tasks::Task;
use rustc_hash::{FxHashMap, FxHashSet};

/// The roots that are better computed later than at their `places`, and when.
pub(super) fn choose(tables: &Tables, tasks: &[Task], places: &[Place]) -> FxHashMap<NodeId, Time> {
    let is_awaited = awaited(tables, tasks, places);
    let (fixed, free): (Vec<_>, Vec<_>) =
        tables.sinks.iter().partition(|sink| is_awaited.contains(&tasks[sink.task].output.root));
    let mut has = vec![FxHashSet::default(); tables.passes.len()];
    for sink in fixed {
        let more = tables.reach(sink.pass, sink.reads.clone(), &has[sink.pass]);
        has[sink.pass].extend(more);
    }
    let mut delays = FxHashMap::default();
    for sink in free {
        let more = |pass: usize| tables.reach(pass, sink.reads.clone(), &has[pass]);
        let (time, network) = tables.passes[sink.pass];
        let mut best = (tables.cost(sink.pass, &more(sink.pass)), sink.pass);
        for (pass, &(later, own)) in tables.passes.iter().enumerate().skip(sink.pass + 1) {
            if best.0 > 0 && (later.phase, own) == (time.phase, network) {
                best = best.min((tables.cost(pass, &more(pass)), pass));
            }
        }
        let (pass, more) = (best.1, more(best.1));
        has[pass].extend(more);
        delays.extend((pass != sink.pass).then(|| (tasks[sink.task].output.root, tables.passes[pass].0)));
    }
    delays
}

/// The roots that some table, or some sum of tables, follows from within their phase.
fn awaited(tables: &Tables, tasks: &[Task], places: &[Place]) -> FxHashSet<NodeId> {
    let reads_tables: FxHashSet<usize> =
        tables.sinks.iter().filter(|sink| !sink.reads.is_empty()).map(|sink| sink.task).collect();
    let mut awaited = FxHashSet::default();
    for (id, (task, place)) in tasks.iter().zip(places).enumerate().rev() {
        if place.is_table || reads_tables.contains(&id) || awaited.contains(&task.output.root) {
            awaited.extend(&task.reads);
        }
    }
    awaited
}
