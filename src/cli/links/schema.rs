//! All that a model of links knows of its data.

use crate::cli::architecture::Architecture;
use crate::cli::encoder::Encoder;
use crate::cli::report::{Outcome, tell};
use crate::cli::vocabulary::Vocabulary;
use serde::{Deserialize, Serialize};
use sunstar::data::Dataset;
use sunstar::{Graph, HeteroGraph, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    /// In the data's order.
    pub sets: Vec<Set>,
    pub relations: Vec<Relation>,
    /// The classes of links, if they are not only there or missing.
    pub classes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Set {
    pub name: String,
    pub features: Option<Encoder>,
    pub embedded: Option<Vocabulary>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Relation {
    pub name: String,
    /// The sets at its ends.
    pub ends: [usize; 2],
    /// Whether it has each edge's reverse. If not, the model gets the reverses as another relation.
    pub is_symmetric: bool,
    pub is_predicted: bool,
    /// Whether the model sees each link's past alone.
    pub is_timed: bool,
    pub features: Option<Encoder>,
}

impl Relation {
    /// Its name, and that of its reverse if it needs one.
    pub fn directions(&self) -> impl Iterator<Item = String> + use<> {
        [self.name.clone()].into_iter().chain((!self.is_symmetric).then(|| format!("{} reversed", self.name)))
    }
}

/// The numbers in the data of a relation's edges.
pub fn edges_by_relation(data: &Dataset) -> Vec<Vec<usize>> {
    let mut all = vec![Vec::new(); data.relation_names().len().max(1)];
    (0..data.graph().edge_count()).for_each(|edge| all[data.relations().map_or(0, |of| of[edge] as usize)].push(edge));
    all
}

fn have_times(data: &Dataset, edges: &[usize]) -> bool {
    data.edge_times().zip(edges.first()).is_some_and(|(all, &first)| all[first] != i64::MIN)
}

fn has_each_reverse(graph: &Graph) -> bool {
    graph.edges().all(|(u, v)| graph.has_edge(v, u))
}

impl Schema {
    pub fn new(architecture: &Architecture, data: &Dataset, graph: &HeteroGraph) -> Outcome<Self> {
        let (sets, edges) = (sets(architecture, data)?, edges_by_relation(data));
        let names: Vec<[&str; 3]> = graph.relations().collect();
        let is_labelled = |at: &usize| edges[*at].iter().any(|&edge| data.edge_label(edge).is_some());
        let labelled: Vec<usize> = (0..names.len()).filter(is_labelled).collect();
        let listed = || Vec::from_iter(names.iter().take(8).map(|[_, name, _]| format!("{name:?}"))).join(", ");
        let predicted = match (&architecture.predict, &labelled[..]) {
            (Some(name), _) => {
                let unknown = || format!("there is no relation {name:?} to predict\nhelp: the data has {}", listed());
                Some(names.iter().position(|known| known[1] == name).ok_or_else(unknown)?)
            }
            (None, &[only]) => Some(only),
            _ if names.len() == 1 => Some(0),
            _ if architecture.samples_links() => {
                return Err(format!("the data has several relations: name one of {} with --predict", listed()).into());
            }
            _ => None,
        };
        let mut classes = Vec::new();
        if predicted.is_some_and(|at| labelled.contains(&at)) {
            match (data.edge_class_names(), architecture.samples_links()) {
                ([_], _) => tell("note: all labelled links are of one class, so the labels are not used"),
                (names, true) => classes = names.to_vec(),
                (_, false) => tell("note: this model does not use the links' labels, as sage does"),
            }
        }
        let reads_edges = architecture.reads_edge_features();
        if !reads_edges && data.edge_features().is_some() {
            tell("note: this model's layers do not use the edges' features, as gine's do");
        }

        let mut relations = Vec::new();
        for (at, &[src, name, dst]) in names.iter().enumerate() {
            let (own, is_predicted) = (graph.graph(name)?, predicted.is_none_or(|predicted| predicted == at));
            if let Some([from, target, to]) = predicted.map(|predicted| names[predicted]).filter(|_| !is_predicted)
                && [from, to] == [dst, src]
                && let links = graph.graph(target)?
                && own.edges().filter(|&(u, v)| links.has_edge(v, u)).count() * 2 > own.edge_count()
            {
                tell(format_args!(
                    "note: {name:?} is mostly {target:?} backwards and would give it away, so it is left out"
                ));
                continue;
            }
            let is_timed = architecture.samples_links() && have_times(data, &edges[at]);
            if architecture.samples_links() && !is_timed && predicted.is_some_and(|it| have_times(data, &edges[it])) {
                tell(format_args!("note: {name:?} has no times, so every link sees all of it, even what came later"));
            }
            let is_read = reads_edges || is_predicted && !classes.is_empty();
            let has_values = |e: &&sunstar::data::Features| {
                is_read
                    && edges[at]
                        .iter()
                        .any(|edge| e.as_slice()[edge * e.width()..][..e.width()].iter().any(|&value| value != 0.0))
            };
            relations.push(Relation {
                name: name.into(),
                ends: [src, dst].map(|end| sets.iter().position(|set| set.name == end).unwrap_or(0)),
                is_symmetric: src == dst && own.edge_count() > 0 && has_each_reverse(own) && predicted.is_some(),
                is_predicted,
                is_timed,
                features: data
                    .edge_features()
                    .filter(has_values)
                    .map(|e| Encoder::new(e, edges[at].iter().copied(), false)),
            });
        }
        Ok(Self { sets, relations, classes })
    }

    /// Refuses what `train` cannot have written.
    pub fn check_itself(&self) -> Outcome {
        let is_whole = self.sets.iter().all(|set| set.features.is_some() || set.embedded.is_some())
            && self.relations.iter().flat_map(|relation| relation.ends).all(|end| end < self.sets.len());
        if is_whole && !self.relations.is_empty() { Ok(()) } else { Err("its notes of the data are damaged".into()) }
    }

    /// Refuses data that the model cannot read.
    pub fn check(&self, data: &Dataset, graph: &HeteroGraph) -> Outcome {
        self.check_itself()?;
        let sets = data.vertex_sets();
        let [then, now]: [Vec<&String>; 2] =
            [self.sets.iter().map(|set| &set.name).collect(), sets.iter().map(|set| &set.name).collect()];
        if then != now {
            let help = "give the same description, or the same --bipartite";
            return Err(format!("it was trained on the sets {then:?}, but this data has {now:?}\nhelp: {help}").into());
        }
        for (Set { name, features, .. }, set) in self.sets.iter().zip(sets) {
            features.iter().try_for_each(|encoder| encoder.check(set.features.as_ref(), &format!("{name:?}")))?;
        }
        let edges = edges_by_relation(data);
        for Relation { name, ends, is_symmetric, is_timed, features, .. } in &self.relations {
            let [src, dst] = ends.map(|end| self.sets[end].name.as_str());
            let Some(at) = graph.relations().position(|known| known == [src, name, dst]) else {
                return Err(
                    format!("it was trained with {name:?} from {src:?} to {dst:?}, which this data lacks").into()
                );
            };
            if *is_timed && !edges[at].is_empty() && !have_times(data, &edges[at]) {
                return Err(format!("it was trained with the times of {name:?}\nhelp: name their column").into());
            } else if *is_symmetric && !has_each_reverse(graph.graph(name)?) {
                return Err(
                    format!("it was trained with each edge of {name:?} both ways\nhelp: pass --undirected").into()
                );
            }
            features.iter().try_for_each(|encoder| encoder.check(data.edge_features(), "edges"))?;
        }
        Ok(())
    }

    /// The relation that a sampled model predicts.
    pub fn target(&self) -> usize {
        self.relations.iter().position(|relation| relation.is_predicted).unwrap_or(0)
    }

    /// The graph that a sampled model sees, from each relation's edges and their times.
    pub fn hetero(&self, mut edges: impl FnMut(usize) -> Result<(Graph, Option<Vec<i64>>)>) -> Result<HeteroGraph> {
        let mut all = HeteroGraph::new();
        for (at, relation) in self.relations.iter().enumerate() {
            let ((graph, times), [src, dst]) = (edges(at)?, relation.ends.map(|end| &self.sets[end].name));
            all = all.relation(src, &relation.name, dst, &graph)?;
            all = times.iter().try_fold(all, |all, times| all.times(&relation.name, times))?;
            all = relation.directions().skip(1).try_fold(all, |all, back| all.reversed(&relation.name, &back))?;
        }
        Ok(all)
    }

    /// The sets that have edges.
    pub fn linked_sets(&self) -> impl Iterator<Item = (usize, &Set)> {
        self.sets.iter().enumerate().filter(|(at, _)| self.relations.iter().any(|relation| relation.ends.contains(at)))
    }
}

fn sets(architecture: &Architecture, data: &Dataset) -> Outcome<Vec<Set>> {
    let (all, samples) = (data.vertex_sets(), architecture.samples_links());
    if let Some(name) = architecture.embed.iter().find(|name| all.iter().all(|set| set.name != **name)) {
        let names: Vec<&String> = all.iter().map(|set| &set.name).collect();
        return Err(format!("there is no set of vertices {name:?} to embed\nhelp: the data has {names:?}").into());
    } else if !samples && all.iter().any(|set| set.features.is_some()) {
        tell("note: this model does not use the vertices' features, as sage does");
    }
    let set = |set: sunstar::data::VertexSet| {
        let features = set.features.filter(|_| samples).map(|x| Encoder::new(&x, 0..x.rows(), false));
        let is_embedded = features.is_none() || architecture.embed.contains(&set.name);
        let embedded = is_embedded.then(|| Vocabulary::new(data, set.vertices));
        Set { name: set.name, features, embedded }
    };
    Ok(all.into_iter().map(set).collect())
}
