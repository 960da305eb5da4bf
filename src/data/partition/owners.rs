//! Which part owns each vertex.

use super::metis;
use crate::base::{Error, Result};
use crate::graph::{Graph, IndexMap, check_count};
use std::fmt;
use std::sync::Arc;

/// More parts than this are a mistake, and each would cost a file.
const MAX_PARTS: usize = 1 << 16;

/// Which part owns each vertex of a graph. A part also holds the edges into its vertices.
///
/// ```
/// use sunstar::data::{Dataset, Partition};
///
/// let data = Dataset::builtin();
/// let partition = Partition::new(data.graph(), 2)?;
/// let cut = data.graph().edges().filter(|&(u, v)| partition.owner(u) != partition.owner(v)).count();
/// assert!(cut < data.graph().edge_count() / 3);
/// # Ok::<(), sunstar::Error>(())
/// ```
#[derive(Clone)]
pub struct Partition {
    pub(crate) owners: Arc<IndexMap>,
}

impl Partition {
    /// Finds parts with about as many vertices and edges each, and few edges between them. It uses METIS.
    pub fn new(graph: &Graph, parts: usize) -> Result<Self> {
        check_parts(parts)?;
        check_square(graph)?;
        Ok(Self { owners: IndexMap::new(metis::owners(graph, parts)?, parts) })
    }

    /// Takes each vertex's part from elsewhere, such as another partitioner. A part may be empty.
    pub fn from_owners(owners: impl IntoIterator<Item = usize>, parts: usize) -> Result<Self> {
        check_parts(parts)?;
        let checked = |(vertex, owner): (usize, usize)| match owner < parts {
            true => check_count(vertex + 1, "vertices").map(|()| owner as u32),
            false => Err(Error::input(format!("vertex {vertex} is in part {owner}, but there are {parts} parts"))
                .help("parts are numbered from 0")),
        };
        Ok(Self { owners: IndexMap::new(owners.into_iter().enumerate().map(checked).collect::<Result<_>>()?, parts) })
    }

    /// The number of parts.
    pub fn part_count(&self) -> usize {
        self.owners.bound()
    }

    /// The part that owns `vertex`, or `None` if there is no such vertex.
    pub fn owner(&self, vertex: usize) -> Option<usize> {
        self.owners.targets().get(vertex).map(|&owner| owner as usize)
    }
}

fn check_parts(parts: usize) -> Result<()> {
    if !(1..=MAX_PARTS).contains(&parts) {
        return Err(Error::input(format!("a partition has from 1 to {MAX_PARTS} parts, not {parts}")));
    }
    Ok(())
}

pub(super) fn check_square(graph: &Graph) -> Result<()> {
    let (sources, destinations) = (graph.source_count(), graph.destination_count());
    if graph.halo().is_some() {
        return Err(Error::input("this graph is one rank's part already"));
    }
    if sources != destinations {
        return Err(Error::input(format!(
            "a graph of {sources} sources and {destinations} destinations cannot be partitioned"
        ))
        .help("its edges must lead from one set of vertices to the same"));
    }
    // With a loop on each vertex, every edge of the whole graph still needs a number for dropout.
    check_count(graph.edge_count() + sources, "edges and vertices")
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Partition({} vertices in {} parts)", self.owners.len(), self.part_count())
    }
}
