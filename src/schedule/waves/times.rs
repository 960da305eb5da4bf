//! Gives each task its earliest time, and says whether it is part of a pass.

use crate::ir::{Ir, MapKind, NodeId, Op};
use crate::schedule::kernel::Domain;
use crate::schedule::network::Network;
use crate::schedule::roots::Roots;
use crate::schedule::step::Phase;
use crate::schedule::tasks::Task;
use rustc_hash::FxHashMap;

/// Passes have the odd ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Time {
    pub phase: Phase,
    pub tick: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub time: Time,
    /// The network whose pass it is part of.
    pub network: Option<Network>,
    /// Whether it is one of that network's own tables, which any pass from its time on may compute.
    pub is_table: bool,
}

impl Time {
    /// The first tick from this one on that is a pass's, or is not.
    fn rounded(self, in_pass: bool) -> Self {
        Self { tick: self.tick + u32::from(self.tick % 2 != u32::from(in_pass)), ..self }
    }

    fn next(self) -> Self {
        Self { tick: self.tick + 1, ..self }
    }
}

/// A root that is among the `delays` comes no earlier than they say.
pub(super) fn assign(ir: &Ir, roots: &Roots, tasks: &[Task], delays: &FxHashMap<NodeId, Time>) -> Vec<Place> {
    let mut clock = Clock { ir, roots, delays, known: FxHashMap::default(), is_whole_in_wave: FxHashMap::default() };
    // The pieces of a concatenation are one table, and so have one place.
    let roots = tasks.chunk_by(|a, b| a.output.root == b.output.root);
    roots.flat_map(|pieces| vec![clock.place(pieces); pieces.len()]).collect()
}

struct Clock<'a> {
    ir: &'a Ir,
    roots: &'a Roots,
    delays: &'a FxHashMap<NodeId, Time>,
    known: FxHashMap<NodeId, Place>,
    /// For a root of a pass, whether each wave finishes the rows of it that are the wave's own.
    is_whole_in_wave: FxHashMap<NodeId, bool>,
}

impl Clock<'_> {
    fn place(&mut self, pieces: &[Task]) -> Place {
        let (root, phase) = (pieces[0].output.root, pieces[0].phase);
        let own = self.roots.network_of(self.ir, root).filter(|_| phase != Phase::Static);
        let start = self.delays.get(&root).copied().unwrap_or(Time { phase, tick: 0 });
        let earliest = |network| pieces.iter().map(|task| self.earliest(task, network)).fold(start, Time::max);
        let network = own.or_else(|| self.fed_by(pieces)).or_else(|| {
            // Work on the sums of a pass joins it, if nothing else holds it up.
            let (network, time) = self.follows_sums(pieces)?;
            (earliest(Some(network)) == time).then_some(network)
        });
        let place = Place { time: earliest(network).rounded(network.is_some()), network, is_table: own.is_some() };
        let is_whole = own.is_some() || pieces[0].is_fusable() && network.is_some();
        self.known.insert(root, place);
        self.is_whole_in_wave.insert(root, is_whole);
        place
    }

    /// The network whose tables a root takes a wave at a time: as a sum, an outer product or a result.
    fn fed_by(&self, pieces: &[Task]) -> Option<Network> {
        let (root, sets) = (pieces[0].output.root, self.ir.sets());
        let tables = pieces.iter().flat_map(|task| &task.reads).filter_map(|read| self.known.get(read));
        let networks = tables.filter(|place| place.is_table).filter_map(|place| place.network);
        let mut networks =
            networks.chain(self.roots.networks.iter().copied().filter(|_| self.roots.is_scattered(self.ir, root)));
        networks.find(|network| match self.ir[root].op {
            Op::Aggregate(_, map) => {
                map == network.by || map == network.other && self.roots.is_scattered(self.ir, root)
            }
            Op::Outer(map) => sets.map(map).kind == MapKind::All(network.edges),
            _ => pieces[0].is_fusable() && self.ir[root].ty.set == network.edges,
        })
    }

    /// The last pass whose sums a root reads, if it has a row for each of that pass's vertices.
    fn follows_sums(&self, pieces: &[Task]) -> Option<(Network, Time)> {
        let sums = pieces.iter().flat_map(|task| &task.reads).filter_map(|read| self.known.get(read));
        let last = sums.filter(|place| !place.is_table).max_by_key(|place| place.time)?;
        let vertices = self.ir.sets().map(last.network?.by).to;
        let fits =
            |task: &Task| task.is_fusable() && task.domain == Domain::Rows(vertices) && task.phase == last.time.phase;
        pieces.iter().all(fits).then_some((last.network?, last.time))
    }

    /// When all that a task reads is there, if it is part of a pass of `network`, or else of none.
    fn earliest(&self, task: &Task, network: Option<Network>) -> Time {
        let elsewhere = network.map(|network| self.read_elsewhere(task, network)).unwrap_or_default();
        let ready = |read: &NodeId| {
            let place = self.known.get(read)?;
            let is_at_hand = place.network == network && self.is_whole_in_wave[read] && !elsewhere.contains(read);
            Some(if is_at_hand || place.network.is_none() { place.time } else { place.time.next() })
        };
        task.reads.iter().filter_map(ready).fold(Time { phase: task.phase, tick: 0 }, Time::max)
    }

    /// The roots that a task reads at other rows than its own edge's, or its own vertex's.
    fn read_elsewhere(&self, task: &Task, network: Network) -> Vec<NodeId> {
        let value = task.output.value();
        if !task.is_fusable() || task.output.piece.is_some() && self.roots.has(value) {
            return Vec::new();
        }
        let inner = self.roots.inside(self.ir, value, usize::MAX).unwrap_or_default().0;
        let leaves_the_row = |node: &NodeId| match self.ir[*node].op {
            Op::Gather(map) => map != network.by,
            op => op == Op::Pick,
        };
        inner
            .into_iter()
            .filter(leaves_the_row)
            .flat_map(|node| self.roots.inside(self.ir, node, usize::MAX).unwrap_or_default().1)
            .collect()
    }
}
