//! Samples neighbourhoods over several relations, by weight and in time.
//!
//! Invariants: a vertex's draws follow from the seed, the hop, the relation and the vertex; and after the first sample,
//! none takes a time that follows the size of the graph.

use super::hetero::Relation;
use super::places::SparePlaces;
use super::sample::choose;
use super::{Graph, HeteroGraph, IndexMap, NONE, Targets, check_count};
use crate::base::hash::Stream;
use crate::base::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// The time of a target that has none, which sees all edges.
const EVER: i64 = i64::MAX;

/// Draws a bounded number of each vertex's in-edges in each relation, without replacement, hop by hop.
///
/// ```
/// # use sunstar::*;
/// let shop = HeteroGraph::new()
///     .relation("user", "buys", "item", &Graph::bipartite(2, 3, [(0, 0), (0, 2), (1, 2)])?)?
///     .times("buys", &[10, 20, 30])?;
/// let sampler = HeteroSampler::new(&shop, [5]);
/// let sample = sampler.sample(&Targets::vertices("item", &[2]).at(&[30]), 0)?;
/// assert_eq!((sample.vertices("user")?, sample.edge_ids(0, "buys")?), (&[0][..], vec![1]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct HeteroSampler {
    graph: HeteroGraph,
    layers: usize,
    /// For each relation and layer.
    fanouts: Vec<Vec<usize>>,
    /// For each set.
    spare_places: Vec<SparePlaces>,
}

/// The part of a [`HeteroGraph`] that some targets' outputs depend on.
///
/// Each set has rows, of which each layer's destinations are the first. A vertex has a row for each time at which it is
/// seen. [`nn::Blocks`](crate::nn::Blocks) declares the same in a program, and `Inputs::sample` gives it to a call.
#[derive(Clone, Debug)]
pub struct HeteroSample {
    whole: HeteroGraph,
    sets: Vec<Rows>,
    /// For each layer and relation, a block and where its edges are among the relation's sorted ones.
    blocks: Vec<Vec<(Graph, Vec<u32>)>>,
    targets: Vec<usize>,
    links: Option<Graph>,
}

#[derive(Clone, Debug, Default)]
struct Rows {
    vertices: Vec<usize>,
    times: Vec<i64>,
    /// While the sample is drawn: each vertex's row without a time, and the rows with one.
    places: Vec<u32>,
    timed_places: FxHashMap<(u32, i64), u32>,
}

impl Rows {
    #[inline]
    fn place(&mut self, vertex: u32, time: i64) -> u32 {
        let place = match time {
            EVER => &mut self.places[vertex as usize],
            _ => self.timed_places.entry((vertex, time)).or_insert(NONE),
        };
        if *place == NONE {
            *place = self.vertices.len() as u32;
            self.vertices.push(vertex as usize);
            self.times.push(time);
        }
        *place
    }
}

/// A relation, a source and a destination.
type Hidden = FxHashSet<(usize, u32, u32)>;

impl HeteroSampler {
    /// A sampler that keeps at most `fanouts[layer]` in-edges of a vertex in each relation. `usize::MAX` keeps all.
    pub fn new(graph: &HeteroGraph, fanouts: impl AsRef<[usize]>) -> Self {
        let (layers, fanouts) = (fanouts.as_ref().len(), vec![fanouts.as_ref().to_vec(); graph.relations.len()]);
        let spare_places = graph.sets().map(|(_, count)| SparePlaces::new(count)).collect();
        Self { graph: graph.clone(), layers, fanouts, spare_places }
    }

    /// Gives one relation fan-outs of its own.
    pub fn fanouts(mut self, relation: &str, fanouts: impl AsRef<[usize]>) -> Result<Self> {
        let (at, given, layers) = (self.graph.find(relation)?, fanouts.as_ref().len(), self.layers);
        if given != layers {
            return Err(Error::input(format!("{relation:?} has {given} fan-outs, but there are {layers} layers")));
        }
        self.fanouts[at] = fanouts.as_ref().into();
        Ok(self)
    }

    /// The blocks that lead to `targets`. The same seed gives the same sample.
    pub fn sample(&self, targets: &Targets, seed: u64) -> Result<HeteroSample> {
        let (mut sample, hidden) = self.start(targets, seed)?;
        // Hidden edges end at targets, which without times have no rows but the first.
        let may_hide: Vec<usize> = sample
            .sets
            .iter()
            .map(|rows| if targets.times.is_none() { rows.vertices.len() } else { usize::MAX })
            .collect();
        for layer in (0..self.layers).rev() {
            let counts: Vec<usize> = sample.sets.iter().map(|rows| rows.vertices.len()).collect();
            let (stream, mut drawn) = (Stream::new(seed, "hetero").fork(layer as u64), Vec::new());
            for (at, relation) in self.graph.relations.iter().enumerate() {
                let ([from, to], sorted, stream) = (relation.ends, relation.sorted(), stream.fork(at as u64));
                let (mut chosen, mut destinations) = (Vec::new(), Vec::new());
                for (place, (&vertex, &time)) in
                    (0u32..).zip(sample.sets[to].vertices.iter().zip(&sample.sets[to].times)).take(counts[to])
                {
                    let mut own = stream.fork(vertex as u64).fork(time as u64);
                    draw(relation, visible(relation, vertex, time), self.fanouts[at][layer], &mut own, &mut chosen);
                    destinations.resize(chosen.len(), place);
                }
                check_count(chosen.len() + sample.sets[from].vertices.len(), "edges and vertices")?;
                // In a loop of their own, the cache misses overlap.
                let sources: Vec<u32> = chosen.iter().map(|&position| sorted.sources[position as usize]).collect();
                let [mut src, mut dst, mut positions] =
                    [(); 3].map(|()| Vec::with_capacity(chosen.len() + IndexMap::PADDING));
                for ((source, place), position) in sources.into_iter().zip(destinations).zip(chosen) {
                    let (vertex, time) =
                        (sample.sets[to].vertices[place as usize], sample.sets[to].times[place as usize]);
                    if place as usize >= may_hide[to] || !hidden.contains(&(at, source, vertex as u32)) {
                        src.push(sample.sets[from].place(source, time));
                        dst.push(place);
                        positions.push(position);
                    }
                }
                drawn.push((relation.ends, src, dst, positions));
            }
            let block = |([from, to], src, dst, positions): ([usize; 2], _, _, _)| {
                (Graph::from_checked(sample.sets[from].vertices.len(), counts[to], src, dst), positions)
            };
            sample.blocks.insert(0, drawn.into_iter().map(block).collect());
        }
        for (rows, spare) in sample.sets.iter_mut().zip(&self.spare_places) {
            spare.give_back(std::mem::take(&mut rows.places), &rows.vertices);
            rows.timed_places = FxHashMap::default();
        }
        Ok(sample)
    }

    /// A sample that has only its targets, and the edges that it must leave out.
    fn start(&self, targets: &Targets, seed: u64) -> Result<(HeteroSample, Hidden)> {
        let (graph, count) = (&self.graph, targets.vertices.len());
        if let Some(times) = targets.times.as_ref().filter(|times| times.len() != count) {
            return Err(Error::input(format!("there are {} times for {count} targets", times.len())));
        }
        check_count(count.saturating_mul(targets.negatives.saturating_add(2)), "targets and negatives")?;
        let empty = |spare: &SparePlaces| Rows { places: spare.take(), ..Rows::default() };
        let (mut sets, mut hidden) = (Vec::from_iter(self.spare_places.iter().map(empty)), Hidden::default());
        let mut place = |set: usize, vertex: usize, target: usize| {
            let (name, size) = &graph.sets[set];
            if vertex >= *size {
                return Err(Error::input(format!(
                    "target {target} has vertex {vertex}, but there are {size} of {name:?}"
                )));
            }
            Ok(sets[set].place(vertex as u32, targets.times.as_ref().map_or(EVER, |times| times[target])))
        };
        let (mut rows, mut links) = (Vec::new(), None);
        if let Some(destinations) = &targets.destinations {
            let (at, mut stream) = (graph.find(&targets.name)?, Stream::new(seed, "negatives"));
            let Relation { ends: [from, to], reverse, ref times, .. } = graph.relations[at];
            let (mut src, mut dst) = (Vec::new(), Vec::new());
            for (target, (&u, &v)) in targets.vertices.iter().zip(destinations).enumerate() {
                src.push(place(from, u, target)?);
                dst.push(place(to, v, target)?);
                if !targets.are_visible && (targets.times.is_none() || times.is_none()) {
                    for (u, v) in [(u as u32, v as u32)].into_iter().chain((from == to).then_some((v as u32, u as u32)))
                    {
                        hidden.extend([(at, u, v)].into_iter().chain(reverse.map(|back| (back, v, u))));
                    }
                }
            }
            for target in (0..count).flat_map(|target| std::iter::repeat_n(target, targets.negatives)) {
                src.push(src[target]);
                dst.push(place(to, targets.negative(targets.vertices[target], graph.sets[to].1, &mut stream), target)?);
            }
            links = Some(Graph::from_checked(sets[from].vertices.len(), sets[to].vertices.len(), src, dst));
        } else if targets.negatives > 0 {
            return Err(Error::input("only links have negatives, and these targets are vertices"));
        } else {
            let set = graph.find_set(&targets.name)?;
            for (target, &vertex) in targets.vertices.iter().enumerate() {
                rows.push(place(set, vertex, target)? as usize);
            }
        }
        Ok((HeteroSample { whole: graph.clone(), sets, blocks: Vec::new(), targets: rows, links }, hidden))
    }
}

/// Where a vertex's edges from before `time` are among the sorted ones.
fn visible(relation: &Relation, vertex: usize, time: i64) -> Range<u32> {
    let offsets = relation.graph.dst().offsets();
    let (begin, end) = (offsets[vertex], offsets[vertex + 1]);
    if time == EVER || relation.times.is_none() {
        return begin..end;
    }
    begin..begin + relation.sorted().times[begin as usize..end as usize].partition_point(|&other| other < time) as u32
}

fn draw(relation: &Relation, range: Range<u32>, count: usize, stream: &mut Stream, chosen: &mut Vec<u32>) {
    let Some(weights) = &relation.weights else { return choose(range, count, stream, chosen) };
    // Each edge waits for a random time that falls with its weight, and the first to come are taken.
    let weight = |position: u32| f64::from(weights[relation.sorted().edges[position as usize] as usize]);
    let wait = |position| (-(1.0 - stream.uniform()).ln() / weight(position), position);
    let mut waits: Vec<(f64, u32)> = range.filter(|&position| weight(position) > 0.0).map(wait).collect();
    if count < waits.len() {
        waits.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0));
        waits.truncate(count);
        waits.sort_unstable_by_key(|wait| wait.1);
    }
    chosen.extend(waits.iter().map(|wait| wait.1));
}

impl HeteroSample {
    /// The vertex of the whole graph that each of a set's rows is.
    pub fn vertices(&self, set: &str) -> Result<&[usize]> {
        Ok(&self.sets[self.whole.find_set(set)?].vertices)
    }

    /// The time of the target that each of a set's rows serves, or `i64::MAX` if that has none.
    pub fn times(&self, set: &str) -> Result<&[i64]> {
        Ok(&self.sets[self.whole.find_set(set)?].times)
    }

    /// For targets that are vertices, the row of each. Unless one came twice at one time, these are 0, 1, 2 and so on.
    pub fn target_rows(&self) -> &[usize] {
        &self.targets
    }

    /// For targets that are links: those, and then each one's negatives, between the last layer's destinations.
    pub fn links(&self) -> Option<&Graph> {
        self.links.as_ref()
    }

    /// A relation's edges in one layer.
    pub fn block(&self, layer: usize, relation: &str) -> Result<&Graph> {
        Ok(&self.drawn(layer, relation)?.0)
    }

    /// The edge of the whole graph that each of those is, for taking rows of edge features.
    pub fn edge_ids(&self, layer: usize, relation: &str) -> Result<Vec<usize>> {
        let edges = &self.whole.relations[self.whole.find(relation)?].sorted().edges;
        Ok(self.drawn(layer, relation)?.1.iter().map(|&position| edges[position as usize] as usize).collect())
    }

    /// Each block, with its layer and its relation's name.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (usize, &str, &Graph)> {
        let layers = self.blocks.iter().enumerate();
        layers.flat_map(|(layer, all)| {
            all.iter().zip(&self.whole.relations).map(move |(it, of)| (layer, of.name.as_str(), &it.0))
        })
    }

    fn drawn(&self, layer: usize, relation: &str) -> Result<&(Graph, Vec<u32>)> {
        let missing = || Error::input(format!("there is no layer {layer} among {}", self.blocks.len()));
        Ok(&self.blocks.get(layer).ok_or_else(missing)?[self.whole.find(relation)?])
    }
}
