//! Graphs and the index maps behind them: adjacency in both directions, work lists, batching and sampling.
//!
//! Invariant: every index is checked when its map is built, so kernels may trust it. Nothing here knows a device.

mod batch;
mod binding;
mod block;
mod grid;
mod halo;
mod hetero;
mod hetero_sample;
mod index_map;
mod indices;
mod lattice;
mod loader;
mod memo;
mod neighbors;
mod places;
mod sample;
mod share;
mod targets;
mod tour;
mod used;
mod waves;
mod work;

pub use batch::Batch;
pub use hetero::HeteroGraph;
pub use hetero_sample::{HeteroSample, HeteroSampler};
pub use lattice::Lattice;
pub use loader::Loader;
pub use neighbors::NeighborList;
pub use sample::{Sample, Sampler};
pub use targets::Targets;

pub(crate) use binding::Binding;
pub(crate) use halo::{Halo, Transfer};
pub(crate) use index_map::{IndexMap, Used};
pub(crate) use indices::{Indices, NONE};
pub(crate) use tour::Tour;
pub(crate) use waves::{Reversed, Wave, WaveStyle, Waves};
pub(crate) use work::{WorkList, WorkOrder, WorkStyle};

use crate::base::fork::{Lock, Once};
use crate::base::{Error, Result};
use crate::ir::Loops;
use std::fmt;
use std::sync::Arc;

/// The most vertices or edges in one graph. Indices are 32 bits wide, with room for padding and a mark for "none".
pub(crate) const MAX_ROWS: usize = u32::MAX as usize - (1 << 16);

/// A directed multigraph whose edges keep the caller's order. It never changes, and a clone is cheap.
///
/// Adjacency lists and their copies on devices are built on first use and kept with the graph.
///
/// ```
/// let graph = sunstar::Graph::new(3, [(0, 1), (2, 1)])?;
/// assert_eq!(graph.with_self_loops()?.edge_count(), 5);
/// # Ok::<(), sunstar::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph(Arc<Ends>);

struct Ends {
    src: Arc<IndexMap>,
    dst: Arc<IndexMap>,
    /// The graph with one loop a vertex, and with none.
    derived: [Once<Derived>; 2],
    /// Set if this is a block that a sampler drew.
    drawn: Once<Drawn>,
    /// How many loops each vertex has, for the blocks that are drawn from this graph.
    loops: Once<Vec<u32>>,
    /// Set if this is one rank's part of a larger graph.
    share: Once<Share>,
    /// The order of the tour, for each size of cache that has been asked for.
    tours: Lock<Vec<(usize, Option<Arc<IndexMap>>)>>,
    identity: Once<Arc<IndexMap>>,
    /// The destinations, by their sources and then in rising order.
    successors: Once<Vec<u32>>,
}

/// A graph made from another by adding or dropping self-loops.
struct Derived {
    graph: Graph,
    origin: Once<Arc<IndexMap>>,
}

/// Where a sampled block comes from.
struct Drawn {
    whole: Graph,
    /// Begins with the vertex of the whole graph that each source is.
    vertices: Arc<[u32]>,
    /// What was done to the block's loops since, which counts as done to the whole graph's.
    loops: Option<Loops>,
    inflow: Once<Result<Arc<IndexMap>>>,
}

/// How one rank's part lies in the whole graph.
struct Share {
    halo: Arc<Halo>,
    numbering: Numbering,
}

/// Maps from a part's rows to those of the whole graph.
pub(crate) struct Numbering {
    pub vertices: Arc<IndexMap>,
    pub edges: Arc<IndexMap>,
    /// The edges that are not loops, among their kind. Those come first when loops are added or dropped.
    pub loopless: Arc<IndexMap>,
}

impl Graph {
    /// A graph on `vertices` vertices, from `(source, destination)` pairs.
    pub fn new(vertices: usize, pairs: impl IntoIterator<Item = (usize, usize)>) -> Result<Self> {
        Self::bipartite(vertices, vertices, pairs)
    }

    /// A graph whose sources and destinations are numbered separately.
    pub fn bipartite(
        sources: usize,
        destinations: usize,
        pairs: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        check_count(sources.max(destinations), "vertices")?;
        let pairs = pairs.into_iter();
        check_count(pairs.size_hint().0, "edges")?;
        let (mut src, mut dst) = (Vec::with_capacity(pairs.size_hint().0), Vec::with_capacity(pairs.size_hint().0));
        for (edge, (u, v)) in pairs.enumerate() {
            check_count(edge + 1, "edges")?;
            for (end, vertex, bound) in [("source", u, sources), ("destination", v, destinations)] {
                if vertex >= bound {
                    let message =
                        format!("edge {edge} ({u} -> {v}) has {end} {vertex}, but there are {bound} vertices");
                    return Err(Error::input(message).help("vertices are numbered from 0"));
                }
            }
            src.push(u as u32);
            dst.push(v as u32);
        }
        Ok(Self::from_checked(sources, destinations, src, dst))
    }

    /// A graph from ends that are already known to be in range, of equal length and within [`MAX_ROWS`].
    pub(crate) fn from_checked(sources: usize, destinations: usize, src: Vec<u32>, dst: Vec<u32>) -> Self {
        assert_eq!(src.len(), dst.len());
        let (src, dst) = (IndexMap::new(src, sources), IndexMap::new(dst, destinations));
        Self(Arc::new(Ends {
            src,
            dst,
            derived: Default::default(),
            drawn: Once::new(),
            loops: Once::new(),
            share: Once::new(),
            tours: Lock::default(),
            identity: Once::new(),
            successors: Once::new(),
        }))
    }

    /// The number of vertices that edges may start from: all of them, unless the graph is bipartite.
    pub fn source_count(&self) -> usize {
        self.0.src.bound()
    }

    /// The number of vertices that edges may lead to: all of them, unless the graph is bipartite.
    pub fn destination_count(&self) -> usize {
        self.0.dst.bound()
    }

    /// The number of edges.
    pub fn edge_count(&self) -> usize {
        self.0.src.len()
    }

    /// The `(source, destination)` pairs, in the order they were given.
    pub fn edges(&self) -> impl ExactSizeIterator<Item = (usize, usize)> + Clone + '_ {
        self.0.src.targets().iter().zip(self.0.dst.targets().iter()).map(|(&u, &v)| (u as usize, v as usize))
    }

    /// The graph with exactly one loop on each destination: the other edges in their order, then the loops.
    ///
    /// Destination `i` is taken to be source `i`, so there may be no more destinations than sources.
    pub fn with_self_loops(&self) -> Result<Self> {
        if self.destination_count() > self.source_count() {
            let (sources, destinations) = (self.source_count(), self.destination_count());
            return Err(Error::input(format!("cannot add self-loops: {destinations} destinations, {sources} sources"))
                .help("the destinations must be the sources, or the first of them"));
        }
        self.with_loops(Loops::One).cloned()
    }

    pub(crate) fn src(&self) -> &Arc<IndexMap> {
        &self.0.src
    }

    pub(crate) fn dst(&self) -> &Arc<IndexMap> {
        &self.0.dst
    }

    /// The vertices that are both sources and destinations, and so can have a loop.
    fn loop_count(&self) -> usize {
        self.source_count().min(self.destination_count())
    }

    pub(crate) fn with_loops(&self, loops: Loops) -> Result<&Self> {
        Ok(&self.derived(loops)?.graph)
    }

    /// For each edge of `with_loops(loops)`, the edge of this graph whose data it has, or [`NONE`].
    pub(crate) fn origin(&self, loops: Loops) -> Result<&Arc<IndexMap>> {
        Ok(self.derived(loops)?.origin.get_or_init(|| {
            let mut origin = Vec::new();
            let mut last_loop = vec![NONE; if loops == Loops::One { self.loop_count() } else { 0 }];
            for (edge, (u, v)) in self.edges().enumerate() {
                if u != v {
                    origin.push(edge as u32);
                } else if let Some(slot) = last_loop.get_mut(u) {
                    *slot = edge as u32;
                }
            }
            origin.append(&mut last_loop);
            IndexMap::partial(origin, self.edge_count())
        }))
    }

    fn derived(&self, loops: Loops) -> Result<&Derived> {
        let added = if loops == Loops::One { self.loop_count() } else { 0 };
        check_count(self.edge_count() + added, "edges")?;
        Ok(self.0.derived[loops as usize].get_or_init(|| {
            let end = |pick: fn((usize, usize)) -> usize| {
                let mut ends = Vec::with_capacity(self.edge_count() + added);
                ends.extend(self.edges().filter(|(u, v)| u != v).map(|edge| pick(edge) as u32).chain(0..added as u32));
                ends
            };
            let graph = Self::from_checked(self.source_count(), self.destination_count(), end(|e| e.0), end(|e| e.1));
            graph.inherit_whole(self, loops);
            graph.inherit_share(self, loops);
            Derived { graph, origin: Once::new() }
        }))
    }
}

pub(crate) fn check_count(count: usize, what: &str) -> Result<()> {
    if count > MAX_ROWS {
        return Err(Error::input(format!("{count} {what} are more than the limit of {MAX_ROWS}")));
    }
    Ok(())
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sources, destinations, edges) = (self.source_count(), self.destination_count(), self.edge_count());
        write!(f, "Graph({sources} sources, {destinations} destinations, {edges} edges)")
    }
}
