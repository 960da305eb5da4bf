//! Samples neighbourhoods for mini-batches.
//!
//! Invariant: a vertex's draws follow from the seed, the hop and the vertex, so threads never change a sample.

use super::places::SparePlaces;
use super::{Graph, NONE, check_count};
use crate::base::hash::Stream;
use crate::base::parallel::{cores, in_parallel};
use crate::base::{Error, Result};
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

/// The destinations that one thread samples at a time.
const CHUNK: usize = 2048;

/// Draws a bounded number of each vertex's in-edges, without replacement, hop by hop. A clone is cheap.
///
/// ```
/// # use sunstar::*;
/// let star = Graph::new(100, (1..100).map(|leaf| (leaf, 0)))?;
/// let Sample { vertices, blocks, .. } = Sampler::new(&star, [5]).sample(&[0], 42)?;
/// assert_eq!((vertices[0], vertices.len()), (0, 6));
/// assert_eq!((blocks[0].source_count(), blocks[0].destination_count()), (6, 1));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Sampler {
    graph: Graph,
    fanouts: Arc<[usize]>,
    threads: Option<usize>,
    spare_places: SparePlaces,
}

/// The part of a graph that some targets' outputs depend on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// The vertex of the whole graph that each source of the first block is. The targets come first.
    pub vertices: Vec<usize>,
    /// A graph for each layer, in their order. Its destinations are its first sources, and the next one's sources.
    pub blocks: Vec<Graph>,
    whole: Graph,
    /// Where each block's edges are among the whole graph's, sorted by destination.
    positions: Vec<Vec<u32>>,
}

impl Sample {
    /// The edge of the whole graph that each edge of a block is, for taking rows of edge features.
    pub fn edge_ids(&self, block: usize) -> Option<Vec<usize>> {
        let order = self.whole.dst().order();
        Some(self.positions.get(block)?.iter().map(|&position| order[position as usize] as usize).collect())
    }
}

impl Sampler {
    /// A sampler that keeps at most `fanouts[layer]` in-edges of a vertex. `usize::MAX` keeps all.
    pub fn new(graph: &Graph, fanouts: impl AsRef<[usize]>) -> Self {
        let spare_places = SparePlaces::new(graph.source_count());
        Self { graph: graph.clone(), fanouts: fanouts.as_ref().into(), threads: None, spare_places }
    }

    /// The most threads that draw one sample: by default one a core, or only the caller's if that is in a rayon pool.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The blocks that lead to `targets`. The same seed gives the same sample.
    pub fn sample(&self, targets: &[usize], seed: u64) -> Result<Sample> {
        let count = self.graph.source_count();
        if count != self.graph.destination_count() {
            return Err(Error::input(format!("cannot sample a bipartite graph: {:?}", self.graph)));
        } else if let Some(at) = targets.iter().position(|&target| target >= count) {
            return Err(Error::input(format!("target {at} is vertex {}, but there are {count} vertices", targets[at])));
        }
        check_count(targets.len() + count, "targets and vertices")?;
        let mut places = self.spare_places.take();
        let mut sample =
            Sample { vertices: targets.to_vec(), blocks: Vec::new(), whole: self.graph.clone(), positions: Vec::new() };
        (0..targets.len()).rev().for_each(|at| places[targets[at]] = at as u32);
        for (layer, &fanout) in self.fanouts.iter().enumerate().rev() {
            let destinations = sample.vertices.len();
            let [dst, positions, mut src] =
                self.draw(&sample.vertices, fanout, &Stream::new(seed, "sample").fork(layer as u64));
            check_count(src.len(), "edges")?;
            for (source, &destination) in src.iter_mut().zip(&dst) {
                // A target that is given twice has two places, and a loop must stay a loop at each.
                if sample.vertices[destination as usize] == *source as usize {
                    *source = destination;
                    continue;
                }
                let place = &mut places[*source as usize];
                if *place == NONE {
                    *place = sample.vertices.len() as u32;
                    sample.vertices.push(*source as usize);
                }
                *source = *place;
            }
            sample.blocks.insert(0, Graph::from_checked(sample.vertices.len(), destinations, src, dst));
            sample.positions.insert(0, positions);
        }
        self.spare_places.give_back(places, &sample.vertices);
        let vertices: Arc<[u32]> = sample.vertices.iter().map(|&vertex| vertex as u32).collect();
        sample.blocks.iter().for_each(|block| block.set_whole(&self.graph, &vertices));
        Ok(sample)
    }

    /// For each edge drawn: its destination's place in `vertices`, its position, and its source in the whole graph.
    fn draw(&self, vertices: &[usize], fanout: usize, stream: &Stream) -> [Vec<u32>; 3] {
        let (offsets, sources) = (self.graph.dst().offsets(), self.graph.dst().column(self.graph.src()));
        let draw_chunk = |&(chunk, vertices): &(usize, &[usize])| {
            let (mut dst, mut positions) = (Vec::new(), Vec::new());
            for (place, &vertex) in (chunk * CHUNK..).zip(vertices) {
                choose(offsets[vertex]..offsets[vertex + 1], fanout, &mut stream.fork(vertex as u64), &mut positions);
                dst.resize(positions.len(), place as u32);
            }
            // In a loop of their own, the cache misses overlap.
            let src = positions.iter().map(|&position| sources[position as usize]).collect();
            Ok::<_, Infallible>([dst, positions, src])
        };
        let threads = self.threads.unwrap_or_else(|| if rayon::current_thread_index().is_some() { 1 } else { cores() });
        let chunks: Vec<_> = vertices.chunks(CHUNK).enumerate().collect();
        // A thread takes about as long to start as a chunk to draw.
        let Ok(chunks) = in_parallel(threads.min(chunks.len() / 2), &chunks, draw_chunk);
        [0, 1, 2].map(|part| chunks.iter().map(|chunk| &chunk[part][..]).collect::<Vec<_>>().concat())
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sampler({:?} of {:?})", self.fanouts, self.graph)
    }
}

/// Adds `count` distinct members of `range`, or all of them, to `chosen`.
pub(super) fn choose(range: std::ops::Range<u32>, count: usize, stream: &mut Stream, chosen: &mut Vec<u32>) {
    let (first, size) = (chosen.len(), range.len());
    if count >= size {
        chosen.extend(range);
    } else if count * count <= 16 * size {
        // Floyd's method, whose time does not depend on the size.
        for last in size - count..size {
            let drawn = range.start + stream.below(last + 1) as u32;
            chosen.push(if chosen[first..].contains(&drawn) { range.start + last as u32 } else { drawn });
        }
    } else {
        for (seen, member) in range.enumerate() {
            if stream.below(size - seen) < count - (chosen.len() - first) {
                chosen.push(member);
            }
        }
    }
}
