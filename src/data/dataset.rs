//! A graph with whatever its files say about it.

use super::features::Features;
use super::parts::Parts;
use super::split::{Masks, Split, settle};
use super::{builtin, limits};
use crate::base::{Error, Result};
use crate::graph::{Graph, MAX_ROWS};
use std::collections::HashMap;
use std::fmt;
use unicode_normalization::UnicodeNormalization;

/// A graph with its features, labels and split, in host memory.
///
/// A set of many graphs is one graph with no edges between its members: see [`Dataset::membership`].
#[derive(Clone)]
pub struct Dataset {
    name: String,
    graph: Graph,
    masks: Masks,
    edge_masks: Option<Masks>,
    /// The rest. Its ends and masks have moved to the fields above.
    pub(super) parts: Parts,
}

impl Dataset {
    /// A generated graph like a citation network, the same on every call: 2,400 vertices in 6 classes.
    ///
    /// A vertex's own features say little about its class, and those of its neighbours say much.
    pub fn builtin() -> Self {
        Self::new(builtin::NAME.into(), builtin::generate(), 0).expect("the built-in graph is within the limits")
    }

    /// The graph. Its edges are in the file's order, unless they were merged.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The number of vertices. Those of a bipartite graph are its sources and then its destinations.
    pub fn vertex_count(&self) -> usize {
        self.parts.vertices
    }

    /// What the files call `vertex`, or `None` if there is no such vertex.
    pub fn id(&self, vertex: usize) -> Option<String> {
        (vertex < self.vertex_count()).then(|| self.parts.ids.get(vertex).to_string())
    }

    /// The features of the vertices.
    pub fn features(&self) -> Option<&Features> {
        self.parts.features.as_ref()
    }

    /// Each vertex's class, below [`Dataset::class_count`]. A vertex without a label has 0 here and is in no mask.
    pub fn labels(&self) -> Option<&[i64]> {
        Some(&self.parts.labels.as_ref()?.values)
    }

    /// The number of classes: of the vertices or, if only whole graphs have labels, of the graphs. 0 without labels.
    pub fn class_count(&self) -> usize {
        self.class_names().len()
    }

    /// What the files call each class.
    pub fn class_names(&self) -> &[String] {
        let of_graphs = || self.parts.collection.as_ref()?.labels.as_ref();
        self.parts.labels.as_ref().or_else(of_graphs).map_or(&[], |labels| &labels.names)
    }

    /// For each vertex, whether it is in `split`. Labelled data that has no split gets a seeded one.
    pub fn mask(&self, split: Split) -> &[bool] {
        &self.masks[split as usize]
    }

    /// Each edge's weight. `None` means that each weighs 1.
    pub fn edge_weights(&self) -> Option<&[f32]> {
        self.parts.edges.weights.as_deref()
    }

    /// Each edge's relation, as an index into [`Dataset::relation_names`].
    pub fn relations(&self) -> Option<&[i64]> {
        self.parts.edges.relations.as_deref()
    }

    /// What the files call each relation.
    pub fn relation_names(&self) -> &[String] {
        &self.parts.relation_names
    }

    /// Each edge's time. Whole numbers are as written, others in millionths, and dates in microseconds since 1970. An
    /// edge of a table without times has `i64::MIN`.
    pub fn edge_times(&self) -> Option<&[i64]> {
        self.parts.edges.times.as_deref()
    }

    /// The features of the edges. Those of a table that has fewer than another end in zeros.
    pub fn edge_features(&self) -> Option<&Features> {
        self.parts.edges.features.as_ref()
    }

    /// An edge's class, if it has one, as an index into [`Dataset::edge_class_names`].
    pub fn edge_label(&self, edge: usize) -> Option<usize> {
        self.parts.edges.labels.as_ref().filter(|labels| edge < labels.known.len())?.get(edge)
    }

    /// What the files call each class of edges.
    pub fn edge_class_names(&self) -> &[String] {
        self.parts.edges.labels.as_ref().map_or(&[], |labels| &labels.names)
    }

    /// For edges that come with a split, whether each is in `split`. The graph holds the edges of all three.
    pub fn edge_mask(&self, split: Split) -> Option<&[bool]> {
        Some(&self.edge_masks.as_ref()?[split as usize])
    }

    /// The number of graphs: 1, unless this is a set of many.
    pub fn graph_count(&self) -> usize {
        self.parts.collection.as_ref().map_or(1, |collection| collection.graphs)
    }

    /// In a set of many graphs, the one that each vertex belongs to, below [`Dataset::graph_count`].
    pub fn membership(&self) -> Option<&[i64]> {
        Some(&self.parts.collection.as_ref()?.membership)
    }

    /// Each graph's class, below [`Dataset::class_count`]. A graph without a label has 0 here and is in no mask.
    pub fn graph_labels(&self) -> Option<&[i64]> {
        Some(&self.parts.collection.as_ref()?.labels.as_ref()?.values)
    }

    /// Each graph's numbers to predict, as many for each, with NaN for a missing one.
    pub fn graph_values(&self) -> Option<&[f32]> {
        Some(&self.parts.collection.as_ref()?.values.as_ref()?.0)
    }

    /// What the files call one of a set of many graphs, or `None` if there is no such graph.
    pub fn graph_id(&self, graph: usize) -> Option<String> {
        self.parts.collection.as_ref().filter(|set| graph < set.graphs).map(|set| set.ids.get(graph).to_string())
    }

    /// In a set of many graphs, whether each is in `split`. A labelled set that has no split gets a seeded one.
    pub fn graph_mask(&self, split: Split) -> Option<&[bool]> {
        Some(&self.parts.collection.as_ref()?.masks.as_ref()?[split as usize])
    }

    /// The name of the format that was recognised, for people to read.
    pub fn format(&self) -> &str {
        self.parts.format
    }

    /// What the reader skipped or assumed, a sentence each. Show these to the user.
    pub fn notes(&self) -> &[String] {
        &self.parts.notes
    }

    /// The features and labels, or an error that says why a vertex classifier cannot be trained on this data.
    pub fn check_trainable(&self) -> Result<(&Features, &[i64])> {
        let refuse = |cause: &str, help: &str| {
            Err(Error::input(format!("{}: nothing to train on: {cause}", self.name)).help(help))
        };
        let has_training = self.mask(Split::Train).contains(&true) || self.parts.whole_has_training;
        match (self.features(), self.labels()) {
            _ if self.parts.destinations.is_some() => {
                refuse("the graph is bipartite", "a vertex classifier needs a square adjacency matrix")
            }
            (_, None) if self.graph_labels().is_some() => {
                refuse("the labels are of whole graphs", "a vertex classifier needs labels of vertices")
            }
            (_, None) => refuse(
                "the vertices have no labels",
                "give a vertex table with --vertices, and name its labels with --label-column; in an .npz they are `y`; \
                 --task links needs none",
            ),
            (None, _) => refuse(
                "the vertices have no features",
                "give them with --features, or as columns of the vertex table; in an .npz they are `x`",
            ),
            _ if !has_training => {
                refuse("no labelled vertex is in the training set", "mark some, or leave out the split to get one")
            }
            _ if self.class_count() < 2 => refuse("there is only one class", "check which column holds the labels"),
            (Some(features), Some(labels)) => Ok((features, labels)),
        }
    }

    #[cfg(feature = "partition")]
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    #[cfg(feature = "partition")]
    pub(super) fn of_part(name: String, graph: Graph, masks: Masks, parts: Parts) -> Self {
        Self { name, graph, masks, edge_masks: None, parts }
    }

    pub(super) fn new(name: String, mut parts: Parts, split_seed: u64) -> Result<Self> {
        limits::check(parts.vertices, MAX_ROWS, "vertices")?;
        limits::check(parts.edges.len(), MAX_ROWS, "edges")?;
        // Without any class, not even the 0 of an unlabelled row would be in range.
        let sets = parts.collection.iter_mut().map(|set| &mut set.labels);
        for labels in sets.chain([&mut parts.labels, &mut parts.edges.labels]) {
            labels.take_if(|labels| !labels.known.contains(&true));
            parts.notes.extend(labels.as_ref().and_then(|labels| spelt_alike("classes", &labels.names)));
        }
        parts.notes.extend(spelt_alike("relations", &parts.relation_names));
        let known = parts.labels.as_ref().map(|labels| &labels.known[..]);
        let masks = settle(parts.masks.take(), known, parts.vertices, split_seed, &mut parts.notes);
        if let Some(set) = &mut parts.collection {
            let rows = set.values.as_ref().map(|(values, width)| values.chunks(*width));
            let has_value = rows.map(|rows| rows.map(|row| row.iter().any(|value| !value.is_nan())).collect());
            if let Some(known) = set.labels.as_ref().map(|labels| labels.known.clone()).or(has_value) {
                set.masks = Some(settle(set.masks.take(), Some(&known), set.graphs, split_seed, &mut parts.notes));
            }
        }
        let in_split = |splits: Vec<Split>| Split::ALL.map(|split| splits.iter().map(|&of| of == split).collect());
        let edge_masks = parts.edges.splits.take().map(in_split);
        let [src, dst] = [&mut parts.edges.src, &mut parts.edges.dst].map(|ends| {
            ends.shrink_to_fit();
            std::mem::take(ends)
        });
        let sources = parts.vertices - parts.destinations.unwrap_or(0);
        let graph = Graph::from_checked(sources, parts.destinations.unwrap_or(sources), src, dst);
        Ok(Self { name, graph, masks, edge_masks, parts })
    }
}

/// A note of two names that are likely to be one.
fn spelt_alike(things: &str, names: &[String]) -> Option<String> {
    let mut seen = HashMap::new();
    let (first, second) = names.iter().find_map(|name| {
        Some((seen.insert(name.trim_end_matches('.').to_lowercase().nfkc().collect::<String>(), name)?, name))
    })?;
    Some(format!("{first:?} and {second:?} are kept as two {things}"))
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({}: {:?}, {:?}, {} classes)", self.name, self.graph, self.features(), self.class_count())
    }
}
