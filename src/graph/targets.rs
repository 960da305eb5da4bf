//! What a sample is drawn for: vertices, or links with their negatives.

use super::Graph;
use crate::base::hash::Stream;

/// The draws for a filtered negative, before all destinations are looked through.
const TRIES: usize = 32;

/// The vertices or links that one sample leads to.
#[derive(Clone, Debug)]
#[must_use]
pub struct Targets {
    /// A set of vertices, or for links a relation.
    pub(super) name: String,
    pub(super) vertices: Vec<usize>,
    /// For links, where each leads.
    pub(super) destinations: Option<Vec<usize>>,
    pub(super) times: Option<Vec<i64>>,
    pub(super) negatives: usize,
    pub(super) are_visible: bool,
    known: Option<Graph>,
}

impl Targets {
    /// These vertices of a set.
    pub fn vertices(set: &str, vertices: &[usize]) -> Self {
        Self {
            name: set.into(),
            vertices: vertices.into(),
            destinations: None,
            times: None,
            negatives: 0,
            are_visible: false,
            known: None,
        }
    }

    /// These links of a relation, which its graph need not have. The sample leaves them out, and their reverses: those
    /// of the [`reversed`](crate::HeteroGraph::reversed) relation, and with one set at both ends, its own too.
    pub fn links(relation: &str, links: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let (sources, destinations): (Vec<usize>, _) = links.into_iter().unzip();
        Self { destinations: Some(destinations), ..Self::vertices(relation, &sources) }
    }

    /// Gives each target a time. It sees only edges from before then, at every hop, and so does a link's negative.
    /// An earlier edge between a link's own ends is then history, and stays.
    pub fn at(self, times: &[i64]) -> Self {
        Self { times: Some(times.into()), ..self }
    }

    /// Lets the sample have the links themselves, as when they are known to be there and only their classes are wanted.
    pub fn visible(self) -> Self {
        Self { are_visible: true, ..self }
    }

    /// Adds so many links for each, from the same source to a destination that is drawn evenly.
    pub fn negatives(self, each: usize) -> Self {
        Self { negatives: each, ..self }
    }

    /// Draws no negative that is an edge of `known`, unless its source is linked to all destinations.
    pub fn filtered(self, known: &Graph) -> Self {
        Self { known: Some(known.clone()), ..self }
    }

    /// A destination below `bound` for a negative from `source`.
    pub(super) fn negative(&self, source: usize, bound: usize, stream: &mut Stream) -> usize {
        let is_new =
            |&destination: &usize| !self.known.as_ref().is_some_and(|known| known.has_edge(source, destination));
        if let Some(found) = (0..TRIES).map(|_| stream.below(bound)).find(is_new) {
            return found;
        }
        let left: Vec<usize> = (0..bound).filter(is_new).collect();
        if left.is_empty() { stream.below(bound) } else { left[stream.below(left.len())] }
    }
}

impl Graph {
    /// Whether there is an edge from `source` to `destination`. The first call sorts the edges.
    pub fn has_edge(&self, source: usize, destination: usize) -> bool {
        let offsets = self.src().offsets();
        let sorted = self.0.successors.get_or_init(|| {
            let mut all = self.src().column(self.dst()).to_vec();
            offsets.windows(2).for_each(|span| all[span[0] as usize..span[1] as usize].sort_unstable());
            all
        });
        let own = offsets
            .get(source..)
            .and_then(|from| from.get(..2))
            .map(|span| &sorted[span[0] as usize..span[1] as usize]);
        own.is_some_and(|own| own.binary_search_by_key(&destination, |&it| it as usize).is_ok())
    }
}
