//! The links of each relation, and which of them are held out.

use super::schema::{Schema, edges_by_relation};
use rustc_hash::FxHashMap;
use sunstar::data::{Dataset, Split, VertexSet};
use sunstar::{Graph, HeteroGraph, Result};

const SPLITS: [Split; 3] = [Split::Train, Split::Valid, Split::Test];

#[derive(Clone, Copy)]
pub struct Link {
    /// Each within its set.
    ends: [u32; 2],
    /// Its number in the data.
    edge: u32,
    /// `None` unless it is a target.
    pub split: Option<Split>,
}

impl Link {
    pub fn ends(&self) -> [usize; 2] {
        self.ends.map(|end| end as usize)
    }

    pub fn pair(&self) -> (usize, usize) {
        self.ends().into()
    }

    pub fn edge(&self) -> usize {
        self.edge as usize
    }

    pub fn is_held_out(&self) -> bool {
        self.split > Some(Split::Train)
    }
}

pub struct Links {
    pub data: Dataset,
    pub schema: Schema,
    pub sets: Vec<VertexSet>,
    /// For each of the schema's relations.
    pub all: Vec<Vec<Link>>,
}

/// Random bits that follow from a seed and a number.
pub fn mix(seed: u64, number: u64) -> u64 {
    let scramble = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let bits = scramble(scramble(scramble(seed.wrapping_add(1)) ^ number).wrapping_add(0x9e37_79b9_7f4a_7c15));
    bits ^ bits >> 32
}

impl Links {
    /// The data, which the schema has checked, with no targets.
    pub fn new(data: &Dataset, graph: &HeteroGraph, schema: Schema) -> Result<Self> {
        let places: FxHashMap<&str, usize> = graph.relations().map(|[_, name, _]| name).zip(0..).collect();
        let (edges, mut all) = (edges_by_relation(data), Vec::new());
        for name in schema.relations.iter().map(|relation| relation.name.as_str()) {
            let link = |((u, v), &edge): ((usize, usize), &usize)| Link {
                ends: [u as u32, v as u32],
                edge: edge as u32,
                split: None,
            };
            all.push(graph.graph(name)?.edges().zip(&edges[places[name]]).map(link).collect());
        }
        Ok(Self { data: data.clone(), sets: data.vertex_sets(), schema, all })
    }

    /// Makes targets of the predicted relations' links, and says how they were split if the data does not.
    pub fn split(&mut self, held_out: f64, seed: u64) -> Option<String> {
        let Self { data, schema, all, .. } = self;
        let stored =
            |link: &Link| SPLITS.into_iter().find(|&split| data.edge_mask(split).is_some_and(|mask| mask[link.edge()]));
        // What the data holds out of another relation is no context either.
        let others = all.iter_mut().zip(&schema.relations).filter(|(_, relation)| !relation.is_predicted);
        others.for_each(|(links, _)| links.retain(|link| stored(link) <= Some(Split::Train)));
        let is_target = |link: &Link| schema.classes.is_empty() || data.edge_label(link.edge()).is_some();
        let predicted = all.iter_mut().zip(&schema.relations).filter(|(_, relation)| relation.is_predicted);
        let mut targets: Vec<(&mut Link, bool)> = Vec::new();
        for (links, relation) in predicted {
            targets.extend(
                links
                    .iter_mut()
                    .filter(|link| is_target(link))
                    .map(|link| (link, relation.ends[0] == relation.ends[1])),
            );
        }
        if targets.iter().any(|(link, _)| stored(link) > Some(Split::Train)) {
            targets.iter_mut().for_each(|(link, _)| link.split = stored(link));
            return None;
        }
        let shares = [1.0 - held_out, 1.0 - held_out / 2.0];
        let time = |link: &Link| data.edge_times().map(|times| times[link.edge()]).filter(|&time| time != i64::MIN);
        let mut times: Vec<i64> = targets.iter().filter_map(|(link, _)| time(link)).collect();
        times.sort_unstable();
        let starts = shares.map(|share| times.get((times.len() as f64 * share) as usize).copied());
        for (link, has_one_set) in &mut targets {
            // A link's reverse and its repeats would give it away, so they share its fate.
            let [u, v] =
                if *has_one_set { [link.ends[0].min(link.ends[1]), link.ends[0].max(link.ends[1])] } else { link.ends };
            let place = mix(seed, u64::from(u) << 32 | u64::from(v)) as f64 / u64::MAX as f64;
            let passed = match time(link) {
                Some(time) => starts.iter().filter(|start| start.is_some_and(|start| time >= start)).count(),
                None => shares.iter().filter(|&&share| place > share).count(),
            };
            link.split = Some(SPLITS[passed]);
        }
        let [train, valid, test] =
            SPLITS.map(|split| targets.iter().filter(|(link, _)| link.split == Some(split)).count());
        let how = if times.is_empty() {
            format!("by --split-seed {seed}")
        } else {
            "in time, with equal times together".into()
        };
        Some(format!("the links are split {how}: {train} for training, {valid} for validation and {test} for the test"))
    }

    pub fn sizes(&self, relation: usize) -> [usize; 2] {
        self.schema.relations[relation].ends.map(|end| self.sets[end].vertices.len())
    }

    pub fn graph<'a>(&self, relation: usize, links: impl IntoIterator<Item = &'a Link>) -> Result<Graph> {
        let [sources, destinations] = self.sizes(relation);
        Graph::bipartite(sources, destinations, links.into_iter().map(Link::pair))
    }

    /// The times of some of a relation's links, if it has any.
    pub fn times(&self, relation: usize, links: &[Link]) -> Option<Vec<i64>> {
        self.is_timed(relation)
            .then(|| self.data.edge_times().iter().flat_map(|all| links.iter().map(|link| all[link.edge()])).collect())
    }

    pub fn is_timed(&self, relation: usize) -> bool {
        self.schema.relations[relation].is_timed
    }

    pub fn of_split(&self, relation: usize, split: Split) -> Vec<Link> {
        self.all[relation].iter().filter(|link| link.split == Some(split)).copied().collect()
    }

    /// A link that is stored both ways is one target, which leads one way or the other.
    pub fn for_training(&self, relation: usize) -> impl Iterator<Item = Link> {
        let is_symmetric =
            self.schema.relations[relation].is_symmetric && !self.is_timed(relation) && self.schema.classes.is_empty();
        let is_chosen = |[u, v]: [u32; 2]| u == v || (u < v) == (mix(u.min(v).into(), u.max(v).into()) & 1 == 0);
        self.of_split(relation, Split::Train).into_iter().filter(move |link| !is_symmetric || is_chosen(link.ends))
    }

    /// For each vertex at one `end` of a relation's links that are `wanted`, those at the other, in rising order.
    pub fn neighbors(
        &self,
        relation: usize,
        end: usize,
        wanted: impl Fn(&Link) -> bool,
    ) -> FxHashMap<usize, Vec<usize>> {
        let mut all: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
        for ends in self.all[relation].iter().filter(|link| wanted(link)).map(Link::ends) {
            all.entry(ends[end]).or_default().push(ends[1 - end]);
        }
        for others in all.values_mut() {
            others.sort_unstable();
            others.dedup();
        }
        all
    }
}
