//! Decides what is stored and what is recomputed, groups operators into kernels, and plans their buffers.
//!
//! Invariants: a kernel walks the rows of one index map, once; and every graph gets a schedule, since whatever fits
//! no kernel with its users is stored. A target shows only in the numbers of its `Fusion`.

mod buffers;
mod constants;
mod cost;
mod exchange;
mod fuse;
mod group;
mod index;
mod kernel;
mod lower;
mod network;
mod output;
mod print;
mod queue;
mod relay;
mod roots;
mod step;
mod tasks;
mod waves;

pub(crate) use buffers::{Buffer, BufferId, BufferKind};
pub(crate) use index::{Class, Digit, Frame, Index};
pub(crate) use kernel::{Domain, Instr, InstrId, Kernel, Place, Row, RowId, Stage};
pub(crate) use step::{Exchanges, Gemm, GemmKind, Phase, Scatter, Step, Waves};

use crate::base::profile;
use crate::ir::{Ir, MapId, MapKind, NodeId, SetId};
use crate::passes::{self, Goal};
use crate::target::Fusion;
use network::Network;
use roots::Roots;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The steps that compute a [`Goal`].
pub(crate) struct Schedule {
    pub ir: Ir,
    /// The steps of each [`Phase`].
    pub phases: [Vec<Step>; 3],
    pub buffers: Vec<Buffer>,
    pub results: Vec<NodeId>,
    /// The sets and maps that the static phase follows from.
    pub static_inputs: (Vec<SetId>, Vec<MapId>),
    /// The buffer that holds each stored node.
    buffer_of: FxHashMap<NodeId, BufferId>,
    roots: Roots,
}

/// Schedules a goal. Only its first `early` results are computed in the main phase.
pub(crate) fn schedule(goal: Goal, early: usize, choices: &Fusion) -> Schedule {
    let Goal { mut ir, results } = passes::prepare_networks(goal);
    let networks = network::networks(&mut ir, &results);
    // Dropout draws by the numbers that the caller gave these vertices, whatever they have in a call.
    for vertices in ir.sets().movable().into_iter().filter(|_| choices.cached_rows > 0) {
        ir.declared.sets.intern_map(MapKind::Original(vertices));
    }
    let mut roots = profile::span("choose roots", || Roots::choose(&ir, &results, networks, choices));
    for (sum, waves) in relay::choose(&mut ir, &roots) {
        roots.relay(&ir, sum, waves);
    }
    let tasks = profile::span("fit frames", || tasks::collect(&ir, &mut roots, &results[..early]));
    let results: Vec<NodeId> = results.iter().map(|&result| roots::aliased(&ir, result, false)).collect();
    let mut phases = profile::span("fuse", || match roots.networks.is_empty() {
        true => fuse::fuse(&ir, &roots, &tasks, &results.iter().copied().collect()),
        false => waves::schedule(&ir, &roots, &tasks, &results),
    });
    constants::pass_those_that_differ(&mut phases);
    let (mut buffers, mut buffer_of) = profile::span("plan buffers", || exchange::plan(&ir, &phases, &results));
    buffers::add_scratch(&ir, &phases, &mut buffers, &mut buffer_of);
    let static_inputs = inputs_of(&ir, &phases[Phase::Static as usize], &roots.networks);
    Schedule { ir, phases, buffers, results, static_inputs, buffer_of, roots }
}

/// The sets that these steps depend on, and the maps that those sets' sizes do not settle.
fn inputs_of(ir: &Ir, steps: &[Step], networks: &[Network]) -> (Vec<SetId>, Vec<MapId>) {
    let used = ir.ancestors(steps.iter().flat_map(Step::writes));
    let nodes = || ir.ids().filter(|node| used[node.index()]).map(|node| &ir[node]);
    let mut maps: BTreeSet<MapId> = nodes().filter_map(|node| node.op.map()).collect();
    let sets: BTreeSet<SetId> =
        nodes().map(|node| node.ty.set).chain(maps.iter().map(|&map| ir.sets().map(map).from)).collect();
    // A network's tables are in the order of its graph.
    maps.extend(networks.iter().filter(|network| sets.contains(&network.edges)).map(|network| network.by));
    maps.retain(|&map| !matches!(ir.sets().map(map).kind, MapKind::All(_) | MapKind::Prefix(_)));
    (sets.into_iter().collect(), maps.into_iter().collect())
}

impl Schedule {
    pub fn buffer(&self, node: NodeId) -> BufferId {
        self.buffer_of[&node]
    }

    /// All steps, with those of a pass in its place.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.phases.iter().flatten().flat_map(Step::parts)
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.steps().filter_map(|step| if let Step::Kernel(kernel) = step { Some(kernel) } else { None })
    }
}
