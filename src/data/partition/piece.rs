//! One part of a graph, numbered for itself.

use super::owners::{Partition, check_square};
use crate::base::hash::mix64;
use crate::base::{Error, Result};
use crate::graph::{Graph, IndexMap};
use std::sync::Arc;

/// What all parts of one partition know of the whole.
#[derive(Clone, Copy)]
pub(crate) struct Whole {
    pub parts: usize,
    pub vertices: usize,
    pub edges: usize,
    pub loops: usize,
    /// A digest of the graph and the owners.
    pub identity: u64,
}

/// A part's own vertices come first, in the whole graph's order, and then its halo.
pub(crate) struct Piece {
    /// The numbers that its vertices, its edges and its halo have in the whole graph.
    pub vertices: Vec<u32>,
    pub edges: Vec<u32>,
    pub halo: Vec<u32>,
    /// How many of the halo each part owns. The halo is sorted by owner.
    pub halo_counts: Vec<u32>,
    /// The numbers that its edges other than loops have among such edges of the whole graph.
    pub loopless: Vec<u32>,
    pub sources: Vec<u32>,
    pub destinations: Vec<u32>,
}

/// Cuts any part out of a graph, in time that follows the part's size.
pub(crate) struct Cutter<'a> {
    pub whole: Whole,
    graph: &'a Graph,
    owners: &'a IndexMap,
    edge_owners: Arc<IndexMap>,
    /// Each vertex's number in its own part.
    places: Vec<u32>,
    loops: Vec<u32>,
}

impl<'a> Cutter<'a> {
    pub fn new(graph: &'a Graph, Partition { owners }: &'a Partition) -> Result<Self> {
        check_square(graph)?;
        let (vertices, parts) = (graph.source_count(), owners.bound());
        if owners.len() != vertices {
            return Err(Error::input(format!(
                "the partition has {} vertices, but the graph has {vertices}",
                owners.len()
            )));
        }
        let edge_owners = IndexMap::new(graph.edges().map(|(_, v)| owners.targets()[v]).collect(), parts);
        let mut places = vec![0; vertices];
        for part in 0..parts {
            (0..).zip(group(owners, part)).for_each(|(place, &vertex)| places[vertex as usize] = place);
        }
        let loops: Vec<u32> = (0..).zip(graph.edges()).filter(|(_, (u, v))| u == v).map(|(edge, _)| edge).collect();
        let words =
            graph.edges().map(|(u, v)| (u as u64) << 32 | v as u64).chain(owners.targets().iter().map(|&x| x.into()));
        let identity = words.fold(parts as u64, |digest, word| mix64(digest ^ word));
        let whole = Whole { parts, vertices, edges: graph.edge_count(), loops: loops.len(), identity };
        Ok(Self { whole, graph, owners, edge_owners, places, loops })
    }

    pub fn piece(&self, part: usize) -> Piece {
        let (vertices, edges) = (group(self.owners, part).to_vec(), group(&self.edge_owners, part).to_vec());
        let ends = |end: &'a IndexMap| edges.iter().map(move |&edge| end.targets()[edge as usize]);
        let with_owner = |vertex: u32| (self.owners.targets()[vertex as usize] as usize, vertex);
        let mut halo: Vec<_> = ends(self.graph.src()).map(with_owner).filter(|(owner, _)| *owner != part).collect();
        halo.sort_unstable();
        halo.dedup();
        let mut halo_counts = vec![0; self.whole.parts];
        halo.iter().for_each(|&(owner, _)| halo_counts[owner] += 1);
        let place = |vertex: u32| match with_owner(vertex) {
            (owner, _) if owner == part => self.places[vertex as usize],
            other => (vertices.len() + halo.partition_point(|&known| known < other)) as u32,
        };
        let among_loopless = |&edge: &u32| self.loops.binary_search(&edge).err().map(|before| edge - before as u32);
        Piece {
            sources: ends(self.graph.src()).map(place).collect(),
            destinations: ends(self.graph.dst()).map(place).collect(),
            loopless: edges.iter().filter_map(among_loopless).collect(),
            halo: halo.iter().map(|&(_, vertex)| vertex).collect(),
            vertices,
            edges,
            halo_counts,
        }
    }
}

/// The rows that `part` owns, in rising order.
fn group(owners: &IndexMap, part: usize) -> &[u32] {
    &owners.order()[owners.offsets()[part] as usize..owners.offsets()[part + 1] as usize]
}
