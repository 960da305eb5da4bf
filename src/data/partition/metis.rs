//! Asks METIS for a partition.

use crate::base::{Error, ErrorKind, Result};
use crate::graph::Graph;
use metis::Idx;
use metis::option::UFactor;

/// METIS cannot be trusted with fewer vertices for each part, and no cut matters in so small a graph.
const LEAST_VERTICES: usize = 16;
/// What the weights of all vertices add up to at most, far from where METIS's 32 bits overflow.
const TOTAL_WEIGHT: usize = 1 << 29;
/// How many thousandths a part may outweigh the mean. Every rank waits for the heaviest.
const IMBALANCE: Idx = 10;

/// Each vertex's part.
pub(super) fn owners(graph: &Graph, parts: usize) -> Result<Vec<u32>> {
    let vertices = graph.source_count();
    if parts == 1 || vertices < parts * LEAST_VERTICES {
        return Ok((0..vertices).map(|vertex| (vertex * parts / vertices) as u32).collect());
    }
    let too_large = || {
        Error::input(format!("{vertices} vertices and {} edges are too many for METIS", graph.edge_count()))
            .help("find the parts with a parallel partitioner, and give them to `sunstar partition --owners`")
    };
    if vertices > TOTAL_WEIGHT {
        return Err(too_large());
    }
    let (offsets, neighbours) = undirected(graph).ok_or_else(too_large)?;
    let (weights, mut owners) = (weights(graph, parts), vec![0; vertices]);
    metis::Graph::new(2, parts as Idx, &offsets, &neighbours)
        .map_err(metis::Error::from)
        .and_then(|graph| graph.set_vwgt(&weights).set_option(UFactor(IMBALANCE)).part_kway(&mut owners))
        .map_err(|cause| {
            let kind = if cause == metis::Error::Memory { ErrorKind::OutOfMemory } else { ErrorKind::Input };
            Error::new(kind, format!("cannot partition the graph: {cause}"))
        })?;
    Ok(owners.into_iter().map(|owner| owner as u32).collect())
}

/// Two weights a vertex, each to be balanced: one for its dense work, and one for its edges.
fn weights(graph: &Graph, parts: usize) -> Vec<Idx> {
    let unit = graph.edge_count().div_ceil(TOTAL_WEIGHT).max(1);
    // A hub that outweighed a part would leave METIS with an empty side to bisect.
    let heaviest = (graph.edge_count() / (4 * parts)).max(1);
    let weigh = |span: &[u32]| [1, 1 + (((span[1] - span[0]) as usize).min(heaviest) / unit) as Idx];
    graph.dst().offsets().windows(2).flat_map(weigh).collect()
}

/// Neighbour lists in both directions, without loops or repeats, as METIS needs them. `None` if they outgrow it.
fn undirected(graph: &Graph) -> Option<(Vec<Idx>, Vec<Idx>)> {
    let (vertices, pairs) = (graph.source_count(), || graph.edges().filter(|(u, v)| u != v));
    let mut ends = vec![0; vertices + 1];
    pairs().for_each(|(u, v)| [u, v].into_iter().for_each(|end| ends[end + 1] += 1));
    (0..vertices).for_each(|vertex| ends[vertex + 1] += ends[vertex]);
    let mut neighbours: Vec<Idx> = vec![0; ends[vertices]];
    for (here, there) in pairs().flat_map(|(u, v)| [(u, v), (v, u)]) {
        neighbours[ends[here]] = there as Idx;
        ends[here] += 1;
    }
    let (mut offsets, mut last_seen_from, mut begin, mut kept) = (vec![0], vec![Idx::MAX; vertices], 0, 0);
    for (vertex, &end) in (0..).zip(&ends[..vertices]) {
        for at in std::mem::replace(&mut begin, end)..end {
            if std::mem::replace(&mut last_seen_from[neighbours[at] as usize], vertex) != vertex {
                neighbours[kept] = neighbours[at];
                kept += 1;
            }
        }
        offsets.push(kept.try_into().ok()?);
    }
    neighbours.truncate(kept);
    neighbours.shrink_to_fit();
    Some((offsets, neighbours))
}
