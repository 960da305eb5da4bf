//! The model of whole graphs: layers with batch norm, a pool, and a linear head.

use crate::cli::architecture::{Architecture, Pool, Task};
use crate::cli::encoder::{Encoder, moments};
use crate::cli::recipe::Learning;
use crate::cli::report::{Outcome, tell};
use serde::{Deserialize, Serialize};
use sunstar::data::{Dataset, Split};
use sunstar::nn::*;
use sunstar::{Program, Result};

pub const OUTPUT: &str = "y";
/// Vertices without features are told apart by their in-degrees, up to this.
pub const DEGREES: usize = 32;

/// All that the model knows of its data.
#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    pub vertices: Option<Encoder>,
    pub edges: Option<Encoder>,
    /// The relations that stand in for features of edges.
    pub relations: Vec<String>,
    pub head: Head,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Head {
    Classes(Vec<String>),
    /// So many questions of yes or no.
    Flags(usize),
    /// Each number's mean and deviation. The program predicts it in those units.
    Values(Vec<[f32; 2]>),
}

impl Head {
    pub fn width(&self) -> usize {
        match self {
            Self::Classes(names) => names.len(),
            Self::Flags(count) => *count,
            Self::Values(scales) => scales.len(),
        }
    }

    fn new(task: Task, data: &Dataset, train: &[bool]) -> Outcome<Self> {
        if task == Task::Graphs && data.graph_labels().is_some() {
            return match data.class_names() {
                [_] => Err("nothing to train on: there is only one class".into()),
                names => Ok(Self::Classes(names.to_vec())),
            };
        }
        let values = values(data).ok_or("--task regression needs numbers, and the graphs' labels are names")?;
        let width = values.len() / train.len();
        if task == Task::Graphs {
            let are_flags = values.iter().all(|value| value.is_nan() || [0.0, 1.0].contains(value));
            return if are_flags {
                Ok(Self::Flags(width))
            } else {
                Err("the graphs have no classes: try --task regression".into())
            };
        }
        let rows = || values.chunks(width).zip(train).filter_map(|(row, &is_in)| is_in.then_some(row));
        let scale = |column: usize| moments(rows().map(move |row| row[column]).filter(|value| !value.is_nan()));
        Ok(Self::Values((0..width).map(scale).collect()))
    }
}

/// The graphs' numbers, which may have been read as the names of classes.
pub fn values(data: &Dataset) -> Option<Vec<f32>> {
    let named = || data.graph_labels()?.iter().map(|&class| data.class_names()[class as usize].parse().ok()).collect();
    data.graph_values().map(<[f32]>::to_vec).or_else(named)
}

impl Schema {
    pub fn new(architecture: &Architecture, data: &Dataset) -> Outcome<Self> {
        let train = data.graph_mask(Split::Train).filter(|mask| mask.contains(&true));
        let train = train.ok_or("nothing to train on: this data has no labelled graphs for training")?;
        let encoder = |features, count, things: &str| {
            let encoder = Encoder::new(features, 0..count, true);
            encoder.has_categories().then(|| {
                tell(format_args!(
                    "note: the {things}' features are all small whole numbers, and are taken as categories"
                ))
            });
            encoder
        };
        let reads_edges = architecture.reads_edge_features();
        if !reads_edges && data.edge_features().is_some() {
            tell("note: this model does not use the edges' features, as gine does");
        }
        let edges = data.edge_features().filter(|_| reads_edges).map(|e| encoder(e, e.rows(), "edges"));
        let has_relations = reads_edges && data.relation_names().len() > 1;
        Ok(Self {
            vertices: data.features().map(|x| encoder(x, x.rows(), "vertices")),
            relations: if has_relations { data.relation_names().to_vec() } else { Vec::new() },
            edges,
            head: Head::new(architecture.task(), data, train)?,
        })
    }

    pub fn check(&self, data: &Dataset) -> Outcome {
        if data.vertex_sets().len() > 1 {
            return Err("a model of whole graphs needs one set of vertices, and this data has several".into());
        }
        self.vertices.iter().try_for_each(|encoder| encoder.check(data.features(), "vertices"))?;
        self.edges.iter().try_for_each(|encoder| encoder.check(data.edge_features(), "edges"))?;
        match data.relation_names().iter().find(|name| !self.relations.contains(name)) {
            _ if self.relations.is_empty() => Ok(()),
            Some(name) => Err(format!("it was not trained on edges of the kind {name:?}").into()),
            None if data.relations().is_none() => {
                Err("it was trained on edges of several kinds, which this data lacks".into())
            }
            None => Ok(()),
        }
    }

    /// `graph`, `membership`, `x` and perhaps `e` and `relation` give [`OUTPUT`]. If it learns, `target` gives `loss`,
    /// with a `share` for each number if there are no classes.
    pub fn program(&self, shape: &Architecture, learning: Option<Learning>) -> Result<Program> {
        Program::trace(|t| {
            let (vertices, graphs) = (t.vertices("vertices"), t.vertices("graphs"));
            let (g, membership) = (t.edges("graph", vertices, vertices), t.edges("membership", vertices, graphs));
            let x = match &self.vertices {
                Some(encoder) => vertices.input("x", [encoder.width()]),
                None => vertices.ids("x", DEGREES).one_hot().select(1.0, 0.0),
            };
            let features = self.edges.iter().map(|encoder| g.input("e", [encoder.width()]));
            let kinds = (!self.relations.is_empty()).then(|| g.input("relation", [self.relations.len()]));
            let e = features.chain(kinds).reduce(|a, b| sunstar::concat([a, b], 0));
            let (dropout, mut buffers) = (learning.map_or(0.0, |learning| learning.dropout), Vec::new());
            let mut h = x.linear(t / "encoder", shape.width());
            for layer in 0..shape.layers() {
                h = shape.conv((t / "convs" / layer, g), ((h, h), e), [shape.heads(), shape.hidden()], dropout);
                h = BatchNorm::new().torch_names(true).allow_single_element(true).apply(t / "norms" / layer, h);
                h = shape.activate(h).dropout(dropout);
                buffers.extend(["mean", "var"].map(|part| (format!("norms.{layer}.running_{part}"), shape.width())));
            }
            let pool = if shape.pool() == Pool::Sum { global_add_pool } else { global_mean_pool };
            let (y, width) = (pool(membership, h).linear(t / "head", self.head.width()), self.head.width());
            t.output(OUTPUT, y);
            let Some(learning) = learning else { return };
            let loss = if let Head::Classes(_) = self.head {
                cross_entropy(y, graphs.ids("target", width)).rows().mean()
            } else {
                let target = graphs.input("target", [width]);
                let each = match self.head {
                    Head::Flags(_) => target * (-y).softplus() + (1.0 - target) * y.softplus(),
                    _ => (y - target).abs(),
                };
                each.dot(graphs.input("share", [width])).rows().sum()
            };
            t.output("loss", loss);
            learning.minimize(t, loss, &buffers);
        })
    }
}
