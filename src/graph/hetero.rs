//! A graph with several kinds of vertex and of edge.

use super::Graph;
use crate::base::fork::Once;
use crate::base::{Error, Result, nearest};
use std::fmt;
use std::sync::Arc;

/// Named sets of vertices, and named relations between them. A clone is cheap.
///
/// ```
/// # use sunstar::*;
/// let shop = HeteroGraph::new()
///     .relation("user", "buys", "item", &Graph::bipartite(2, 3, [(0, 0), (0, 2), (1, 2)])?)?
///     .times("buys", &[10, 20, 30])?
///     .reversed("buys", "bought_by")?;
/// assert!(shop.sets().eq([("user", 2), ("item", 3)]));
/// assert!(shop.relations().eq([["user", "buys", "item"], ["item", "bought_by", "user"]]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct HeteroGraph {
    pub(super) sets: Vec<(String, usize)>,
    pub(super) relations: Vec<Relation>,
}

#[derive(Clone)]
pub(super) struct Relation {
    pub name: String,
    /// The sets of its sources and of its destinations.
    pub ends: [usize; 2],
    pub graph: Graph,
    pub weights: Option<Arc<[f32]>>,
    pub times: Option<Arc<[i64]>>,
    /// The relation that has the same edges the other way.
    pub reverse: Option<usize>,
    sorted: Arc<Once<Sorted>>,
}

/// Edges by their destinations, and then by their times.
pub(super) struct Sorted {
    pub edges: Vec<u32>,
    pub sources: Vec<u32>,
    pub times: Vec<i64>,
}

impl HeteroGraph {
    /// No vertices and no edges.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a relation, and the sets at its ends if they are new. Its edges lead from the set `src` to the set `dst`.
    pub fn relation(mut self, src: &str, name: &str, dst: &str, graph: &Graph) -> Result<Self> {
        if self.find(name).is_ok() {
            return Err(Error::input(format!("there are two relations named {name:?}")));
        }
        let mut ends = [0; 2];
        for (end, (set, count)) in ends.iter_mut().zip([(src, graph.source_count()), (dst, graph.destination_count())])
        {
            *end = self.find_set(set).unwrap_or(self.sets.len());
            self.sets.extend((*end == self.sets.len()).then(|| (set.into(), count)));
            if self.sets[*end].1 != count {
                let known = self.sets[*end].1;
                return Err(Error::input(format!("{name:?} has {count} of {set:?}, but there are {known} elsewhere")));
            }
        }
        let (weights, times, reverse, sorted) = Default::default();
        self.relations.push(Relation {
            name: name.into(),
            ends,
            graph: graph.clone(),
            weights,
            times,
            reverse,
            sorted,
        });
        Ok(self)
    }

    /// Adds a relation that has another's edges the other way, in the same order, with its weights and times.
    pub fn reversed(self, relation: &str, name: &str) -> Result<Self> {
        let (at, new) = (self.find(relation)?, self.relations.len());
        let Relation { ends, graph, weights, times, .. } = self.relations[at].clone();
        let back =
            Graph::bipartite(graph.destination_count(), graph.source_count(), graph.edges().map(|(u, v)| (v, u)))?;
        let [src, dst] = ends.map(|end| self.sets[end].0.clone());
        let mut this = self.relation(&dst, name, &src, &back)?;
        this.relations[new] = Relation { weights, times, reverse: Some(at), ..this.relations[new].clone() };
        this.relations[at].reverse = Some(new);
        Ok(this)
    }

    /// Makes a sampler draw a relation's edges in proportion to these, and never one that weighs 0. Its reverse follows.
    pub fn weights(self, relation: &str, weights: &[f32]) -> Result<Self> {
        if let Some(at) = weights.iter().position(|weight| !(0.0..f32::INFINITY).contains(weight)) {
            return Err(Error::input(format!("edge {at} of {relation:?} weighs {}", weights[at]))
                .help("a weight is finite, and not negative"));
        }
        let weights: Arc<[f32]> = weights.into();
        self.with_each(relation, weights.len(), "weights", |edges| edges.weights = Some(weights.clone()))
    }

    /// Gives each edge of a relation a time, in any unit, before which no target sees it. Its reverse follows.
    pub fn times(self, relation: &str, times: &[i64]) -> Result<Self> {
        let times: Arc<[i64]> = times.into();
        self.with_each(relation, times.len(), "times", |edges| {
            (edges.times, edges.sorted) = (Some(times.clone()), Arc::default())
        })
    }

    /// Each set's name and size, in the order in which they first came.
    pub fn sets(&self) -> impl ExactSizeIterator<Item = (&str, usize)> {
        self.sets.iter().map(|(name, count)| (name.as_str(), *count))
    }

    /// Each relation's sources, name and destinations, in the order in which they were added.
    pub fn relations(&self) -> impl ExactSizeIterator<Item = [&str; 3]> {
        self.relations
            .iter()
            .map(|it| [&self.sets[it.ends[0]].0, &it.name, &self.sets[it.ends[1]].0].map(String::as_str))
    }

    /// A relation's edges.
    pub fn graph(&self, relation: &str) -> Result<&Graph> {
        Ok(&self.relations[self.find(relation)?].graph)
    }

    pub(super) fn find(&self, relation: &str) -> Result<usize> {
        position("relation", relation, self.relations.iter().map(|it| it.name.as_str()))
    }

    pub(super) fn find_set(&self, set: &str) -> Result<usize> {
        position("set of vertices", set, self.sets.iter().map(|it| it.0.as_str()))
    }

    fn with_each(mut self, relation: &str, count: usize, what: &str, change: impl Fn(&mut Relation)) -> Result<Self> {
        let at = self.find(relation)?;
        let edges = self.relations[at].graph.edge_count();
        if count != edges {
            return Err(Error::input(format!("there are {count} {what} for the {edges} edges of {relation:?}")));
        }
        self.relations[at].reverse.into_iter().chain([at]).for_each(|each| change(&mut self.relations[each]));
        Ok(self)
    }
}

fn position<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Result<usize> {
    let missing = || Error::input(format!("there is no {what} named {name:?}")).help(nearest(name, known.clone()));
    known.clone().position(|other| other == name).ok_or_else(missing)
}

impl Relation {
    pub fn sorted(&self) -> &Sorted {
        self.sorted.get_or_init(|| {
            let (by, sources) = (self.graph.dst(), self.graph.src().targets());
            let (mut edges, times) = (by.order()[..by.len()].to_vec(), self.times.as_deref());
            for (span, times) in by.offsets().windows(2).filter_map(|span| Some((span, times?))) {
                edges[span[0] as usize..span[1] as usize].sort_by_key(|&edge| times[edge as usize]);
            }
            Sorted {
                sources: edges.iter().map(|&edge| sources[edge as usize]).collect(),
                times: times.iter().flat_map(|times| edges.iter().map(|&edge| times[edge as usize])).collect(),
                edges,
            }
        })
    }
}

impl fmt::Debug for HeteroGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HeteroGraph({:?}, {:?})", self.sets, Vec::from_iter(self.relations()))
    }
}
