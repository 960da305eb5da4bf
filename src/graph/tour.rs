//! An order of a graph's vertices in which neighbours come close together, so that a sweep finds their rows in cache.
//!
//! Edges keep their numbers. Invariant: a tour follows from the graph and the size of
//! the cache alone.

use super::{Graph, IndexMap};
use crate::base::profile;
use std::cmp::Reverse;
use std::sync::Arc;

/// The neighbours of a vertex that are looked at, so that the search takes no longer on a dense graph.
const SAMPLED: usize = 16;
const MAX_ROUNDS: usize = 10;
/// With fewer edges a vertex, moving its rows costs more than its neighbours gain.
const MIN_DEGREE: usize = 4;

pub(crate) struct Tour {
    /// From a vertex to its place, and back.
    pub places: Arc<IndexMap>,
    pub order: Arc<IndexMap>,
}

impl Graph {
    /// For a cache of so many rows, unless the vertices' own order is about as good.
    pub(crate) fn tour(&self, cached: usize) -> Option<Arc<Tour>> {
        let mut tours = self.0.tours.lock();
        let known = tours.iter().position(|(known, _)| *known == cached).unwrap_or_else(|| {
            tours.push((cached, order(self, cached)));
            tours.len() - 1
        });
        tours[known].1.clone().map(|order| Arc::new(Tour { places: order.inverse().clone(), order }))
    }

    /// From each destination to itself.
    pub(super) fn identity(&self) -> &Arc<IndexMap> {
        self.0.identity.get_or_init(|| IndexMap::identity(self.destination_count()))
    }
}

fn order(graph: &Graph, cached: usize) -> Option<Arc<IndexMap>> {
    let vertices = graph.destination_count();
    let is_whole = graph.source_count() == vertices;
    if !is_whole || vertices < 4 * cached || graph.edge_count() < MIN_DEGREE * vertices || is_local(graph, cached) {
        return None;
    }
    profile::span("order vertices", || search(graph, cached))
}

fn search(graph: &Graph, cached: usize) -> Option<Arc<IndexMap>> {
    let (vertices, neighbors) = (graph.destination_count(), Neighbors::of(graph));
    let parts = neighbors.parts(cached);
    let mut tour = Vec::with_capacity(vertices);
    for part in neighbors.chain(&parts) {
        // With equal degrees together, a CPU foresees where each loop ends, and hubs interrupt few waves.
        let first = tour.len();
        tour.extend(members(&parts, part));
        tour[first..].sort_unstable_by_key(|&vertex: &u32| (Reverse(neighbors.degrees[vertex as usize]), vertex));
    }
    let [before, after] =
        [neighbors.misses(0..vertices as u32, cached), neighbors.misses(tour.iter().copied(), cached)];
    let spared = (before - after) * graph.edge_count() as f64;
    (spared > vertices as f64).then(|| IndexMap::new(tour, vertices))
}

/// Whether most edges join vertices with near numbers, as in a batch of small graphs or a mesh.
fn is_local(graph: &Graph, cached: usize) -> bool {
    let (src, dst) = (graph.src().targets(), graph.dst().targets());
    let probes = (0..src.len()).step_by(src.len().div_ceil(1024));
    4 * probes.clone().filter(|&edge| (src[edge].abs_diff(dst[edge]) as usize) < cached / 2).count() > 3 * probes.len()
}

fn members(parts: &IndexMap, part: usize) -> &[u32] {
    &parts.order()[parts.offsets()[part] as usize..parts.offsets()[part + 1] as usize]
}

struct Neighbors {
    lists: Vec<[u32; SAMPLED]>,
    degrees: Vec<u32>,
}

impl Neighbors {
    fn of(graph: &Graph) -> Self {
        let vertices = graph.destination_count();
        let mut all = Self { lists: vec![[0; SAMPLED]; vertices], degrees: vec![0; vertices] };
        let edges = || graph.edges().filter(|(u, v)| u != v);
        edges().for_each(|(u, v)| all.add(v, u));
        // In a directed graph, a vertex may be placed only by the edges that leave it.
        let is_bare: Vec<bool> = all.degrees.iter().map(|&degree| degree < 2).collect();
        edges().filter(|&(u, _)| is_bare[u]).for_each(|(u, v)| all.add(u, v));
        all
    }

    fn add(&mut self, vertex: usize, neighbor: usize) {
        if let Some(slot) = self.lists[vertex].get_mut(self.degrees[vertex] as usize) {
            *slot = neighbor as u32;
        }
        self.degrees[vertex] = self.degrees[vertex].saturating_add(1);
    }

    fn at(&self, vertex: usize) -> &[u32] {
        &self.lists[vertex][..SAMPLED.min(self.degrees[vertex] as usize)]
    }

    /// Grows parts from evenly spaced seeds: each vertex joins the part that most of its neighbours are in, with a
    /// liking for small parts. The last part has the vertices that none reached.
    fn parts(&self, cached: usize) -> Arc<IndexMap> {
        let (vertices, spacing, limit) = (self.lists.len(), cached / 4, cached * 3 / 2);
        let seeds = vertices.div_ceil(spacing);
        let mut part_of = vec![seeds as u32; vertices];
        for (part, seed) in (0u32..).zip((0..vertices).step_by(spacing)) {
            self.at(seed).iter().chain([&(seed as u32)]).for_each(|&vertex| part_of[vertex as usize] = part);
        }
        let (mut sizes, mut votes) = (vec![0usize; seeds + 1], vec![0u8; seeds + 1]);
        part_of.iter().for_each(|&part| sizes[part as usize] += 1);
        for _ in 0..MAX_ROUNDS {
            let mut moved = 0;
            for vertex in 0..vertices {
                let (own, mut near) = (part_of[vertex] as usize, [0; SAMPLED]);
                near.iter_mut()
                    .zip(self.at(vertex))
                    .for_each(|(part, &other)| *part = part_of[other as usize] as usize);
                let near = &near[..self.at(vertex).len()];
                near.iter().for_each(|&part| votes[part] += 1);
                (votes[seeds], sizes[own]) = (0, sizes[own] - 1);
                let liking = |part: usize| if sizes[part] < limit { 2 * limit - sizes[part] } else { 0 };
                let score = |&part: &usize| ((votes[part] as usize * liking(part)) as u64) << 32 | part as u64;
                let best =
                    near.iter().map(score).max().filter(|best| best >> 32 > 0).map_or(own as u32, |it| it as u32);
                near.iter().for_each(|&part| votes[part] = 0);
                (part_of[vertex], moved) = (best, moved + usize::from(best as usize != own));
                sizes[best as usize] += 1;
            }
            if moved < vertices / 50 {
                break;
            }
        }
        IndexMap::new(part_of, seeds + 1)
    }

    /// The parts, each followed by the one that the last few have the most edges to, for its size.
    fn chain(&self, parts: &IndexMap) -> Vec<usize> {
        let (mut left, mut chain) = (Vec::from_iter(0..parts.bound()), Vec::new());
        let mut links = vec![0u64; parts.bound()];
        let pull = |links: &[u64], part: usize| (links[part] << 16) / (members(parts, part).len() as u64 + 1);
        while let Some(at) = (0..left.len()).max_by_key(|&at| pull(&links, left[at])) {
            let part = left.swap_remove(at);
            links.iter_mut().for_each(|links| *links /= 2);
            let near = members(parts, part).iter().flat_map(|&vertex| self.at(vertex as usize).iter().take(4));
            near.for_each(|&other| links[parts.targets()[other as usize] as usize] += 1);
            chain.push(part);
        }
        chain
    }

    /// The share of neighbours that a sweep in this order reads after `cached` other rows have come in.
    fn misses(&self, order: impl Iterator<Item = u32>, cached: usize) -> f64 {
        let (mut last_read, mut now) = (vec![0u32; self.lists.len()], cached as u32 + 1);
        let (mut missed, mut read) = (0u64, 1u64);
        for &other in order.flat_map(|vertex| self.at(vertex as usize)) {
            let is_gone = now.wrapping_sub(last_read[other as usize]) > cached as u32;
            (now, missed, read) = (now.wrapping_add(is_gone.into()), missed + u64::from(is_gone), read + 1);
            last_read[other as usize] = now;
        }
        missed as f64 / read as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERTICES: usize = 4096;

    /// Vertices that are equal modulo `groups` have all their edges among them.
    fn grouped(groups: usize, degree: usize) -> Graph {
        let mut random = 1u64;
        let mut source = |vertex: usize| {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (random >> 33) as usize % (VERTICES / groups) * groups + vertex % groups
        };
        Graph::new(VERTICES, (0..VERTICES * degree).map(|edge| (source(edge / degree), edge / degree))).unwrap()
    }

    #[test]
    fn a_tour_brings_interleaved_groups_together() {
        let graph = grouped(15, 8);
        let places = graph.tour(256).unwrap().places.clone();
        let mut sorted = places.targets().to_vec();
        sorted.sort_unstable();
        assert!(sorted.into_iter().eq(0..VERTICES as u32));
        let near = graph.edges().filter(|&(u, v)| places.targets()[u].abs_diff(places.targets()[v]) < 300).count();
        assert!(near > graph.edge_count() * 9 / 10, "{near} of {}", graph.edge_count());
    }

    #[test]
    fn there_is_none_where_it_cannot_pay() {
        let path = Graph::new(VERTICES, (0..VERTICES * 8).map(|edge| ((edge / 8 + edge % 8) % VERTICES, edge / 8)));
        assert!(order(&path.unwrap(), 256).is_none(), "it is local already");
        assert!(order(&grouped(15, 8), 2048).is_none(), "it nearly fits the cache");
        assert!(order(&grouped(15, 2), 256).is_none(), "it has few edges");
        assert!(order(&grouped(1, 8), 64).is_none(), "it has no groups");
    }
}
