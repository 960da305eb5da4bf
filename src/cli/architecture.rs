//! The flags that make a model what it is, and the layers that they choose.

use super::metadata::{self, Metadata};
use super::report::wrong_flags;
use clap::{ValueEnum, value_parser};
use sunstar::data::Dataset;
use sunstar::nn::*;
use sunstar::{Edges, Scope, Value};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Task {
    /// Classify vertices
    Vertices,
    /// Predict links, or classify them if they have labels
    Links,
    /// Classify whole graphs
    Graphs,
    /// Predict numbers of whole graphs
    Regression,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    Gcn,
    Gat,
    Gatv2,
    Sage,
    Gin,
    Transformer,
    Appnp,
    Gine,
    Hgt,
    Rgcn,
    Lightgcn,
}

#[derive(Clone, Copy, ValueEnum)]
enum Activation {
    Relu,
    Elu,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Pool {
    Mean,
    Sum,
}

/// What weights must agree with. Those that Sunstar saved give the flags that are left out.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct Architecture {
    /// What to learn [default: what the data has labels for, or the links of triples and of several sets]
    #[arg(long, value_enum)]
    task: Option<Task>,
    /// The kind of layer [default: gcn for vertices, gine for graphs and edge features, rgcn for triples, or sage]
    #[arg(long, value_enum)]
    model: Option<Kind>,
    /// The number of layers [default: 2, or 3 for whole graphs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    layers: Option<u16>,
    /// Hidden features, for each head [default: 64 in all, or 16 for vertices with gcn]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    hidden: Option<u16>,
    /// Attention heads, in all layers but a vertex classifier's last [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    heads: Option<u16>,
    /// What comes between layers [default: attention elu, others relu]
    #[arg(long, value_enum)]
    activation: Option<Activation>,
    /// How a whole graph's vertices are joined [default: mean, or sum for regression]
    #[arg(long, value_enum)]
    pool: Option<Pool>,
    /// The relation whose links are predicted [default: the only one, the one with labels, or for rgcn all]
    #[arg(long, value_name = "RELATION")]
    pub predict: Option<String>,
    /// Sets of vertices that get learned embeddings although they have features
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    pub embed: Vec<String>,
}

impl Architecture {
    /// Chooses the task and the model that were left to the data, and ends the command if they do not go together.
    pub fn settle(&mut self, data: &Dataset) {
        let has_sets = data.vertex_sets().len() > 1;
        let are_triples = data.relation_names().len() > 1 && !has_sets;
        let has_edge_labels = !data.edge_class_names().is_empty();
        let width = data.graph_values().map(|values| values.len() / data.graph_count());
        let is_flag = |value: &f32| value.is_nan() || [0.0, 1.0].contains(value);
        let task = *self.task.get_or_insert(match self.model {
            Some(Kind::Hgt | Kind::Rgcn | Kind::Lightgcn) => Task::Links,
            _ if self.predict.is_some() => Task::Links,
            _ if data.labels().is_some() => Task::Vertices,
            _ if data.graph_labels().is_some() => Task::Graphs,
            _ if width > Some(1) && data.graph_values().is_some_and(|all| all.iter().all(is_flag)) => Task::Graphs,
            _ if width.is_some() => Task::Regression,
            _ if has_sets || are_triples || has_edge_labels => Task::Links,
            _ => Task::Vertices,
        });
        self.model = self.model.or(match task {
            Task::Links if are_triples && !has_edge_labels && data.edge_times().is_none() => Some(Kind::Rgcn),
            Task::Links if data.edge_features().is_some() => Some(Kind::Gine),
            _ => None,
        });
        self.check();
    }

    pub fn check(&self) {
        use Kind::*;
        let kinds: &[Kind] = match self.task() {
            Task::Vertices => &[Gcn, Gat, Gatv2, Sage, Gin, Transformer, Appnp],
            Task::Links => &[Sage, Gin, Gine, Transformer, Hgt, Rgcn, Lightgcn],
            Task::Graphs | Task::Regression => &[Gcn, Gat, Gatv2, Sage, Gin, Gine, Transformer],
        };
        if !kinds.contains(&self.model()) {
            let names: Vec<String> = kinds.iter().copied().map(metadata::choice).collect();
            let (task, model) = (metadata::choice(self.task()), metadata::choice(self.model()));
            wrong_flags(&format!("--task {task} has no --model {model}, only {}", names.join(", ")));
        }
    }

    pub fn task(&self) -> Task {
        self.task.unwrap_or(Task::Vertices)
    }

    pub fn model(&self) -> Kind {
        self.model.unwrap_or(match self.task() {
            Task::Vertices => Kind::Gcn,
            Task::Links => Kind::Sage,
            Task::Graphs | Task::Regression => Kind::Gine,
        })
    }

    pub fn is_of_graphs(&self) -> bool {
        matches!(self.task(), Task::Graphs | Task::Regression)
    }

    /// Whether a model of links sees sampled blocks, and not the whole graph.
    pub fn samples_links(&self) -> bool {
        self.task() == Task::Links && !matches!(self.model(), Kind::Rgcn | Kind::Lightgcn)
    }

    pub fn reads_edge_features(&self) -> bool {
        self.task() != Task::Vertices && (self.model() == Kind::Gine || self.attends() && self.model() != Kind::Hgt)
    }

    pub fn layers(&self) -> usize {
        self.layers.map_or(if self.is_of_graphs() { 3 } else { 2 }, usize::from)
    }

    pub fn attends(&self) -> bool {
        matches!(self.model(), Kind::Gat | Kind::Gatv2 | Kind::Transformer | Kind::Hgt)
    }

    pub fn hidden(&self) -> usize {
        let usual = match (self.task(), self.model()) {
            (Task::Vertices, Kind::Gcn) => 16,
            _ if self.attends() => 8,
            _ => 64,
        };
        self.hidden.unwrap_or(usual).into()
    }

    pub fn heads(&self) -> usize {
        if self.attends() { self.heads.unwrap_or(8).into() } else { 1 }
    }

    /// The features between layers.
    pub fn width(&self) -> usize {
        self.hidden() * self.heads()
    }

    pub fn pool(&self) -> Pool {
        self.pool.unwrap_or(if self.task() == Task::Regression { Pool::Sum } else { Pool::Mean })
    }

    fn activation(&self) -> Activation {
        self.activation.unwrap_or(if self.attends() { Activation::Elu } else { Activation::Relu })
    }

    pub fn notes(&self) -> Metadata {
        let mut notes = metadata::of([
            ("model", metadata::choice(self.model())),
            ("layers", self.layers().to_string()),
            ("hidden", self.hidden().to_string()),
            ("heads", self.heads().to_string()),
            ("activation", metadata::choice(self.activation())),
        ]);
        let embed = (!self.embed.is_empty()).then(|| self.embed.join(","));
        let task = ("task", metadata::choice(self.task()));
        notes.extend(match self.task() {
            Task::Vertices => Metadata::new(),
            Task::Links => metadata::of([
                task,
                ("predict", metadata::optional(self.predict.as_ref())),
                ("embed", metadata::optional(embed)),
            ]),
            Task::Graphs | Task::Regression => metadata::of([task, ("pool", metadata::choice(self.pool()))]),
        });
        notes
    }

    /// Each of these flags that not all models use, and whether this one does.
    pub fn uses(&self) -> [(&'static str, bool); 6] {
        let is_one_layer = self.layers() == 1 && !self.is_of_graphs();
        let has_hidden = !is_one_layer || self.task() == Task::Links;
        [
            ("hidden", has_hidden || self.model() == Kind::Gin),
            ("heads", self.attends() && has_hidden),
            ("activation", !is_one_layer && self.model() != Kind::Lightgcn),
            ("pool", self.is_of_graphs()),
            ("predict", self.task() == Task::Links),
            ("embed", self.samples_links()),
        ]
    }

    pub fn activate<'t>(&self, h: Value<'t>) -> Value<'t> {
        match self.activation() {
            Activation::Relu => h.relu(),
            Activation::Elu => h.elu(),
        }
    }

    /// A layer of the chosen kind, to `heads` times `width` features. `e` has a row for each edge.
    pub fn conv<'t>(
        &self,
        (p, g): (Scope<'t>, Edges<'t>),
        (x, e): ((Value<'t>, Value<'t>), Option<Value<'t>>),
        [heads, width]: [usize; 2],
        dropout: f64,
    ) -> Value<'t> {
        let network = |p: Scope<'t>, h: Value<'t>| h.linear(p / 0, self.hidden()).relu().linear(p / 2, width);
        macro_rules! attention {
            ($layer:ident) => {
                e.into_iter().fold($layer::new(width).heads(heads).dropout(dropout), $layer::edge_attr)
            };
        }
        match (self.model(), e) {
            (Kind::Gat, _) => attention!(GatConv).apply(p, g, x.0),
            (Kind::Gatv2, _) => attention!(GatV2Conv).apply(p, g, x.0),
            (Kind::Transformer, _) => attention!(TransformerConv).apply(p, g, x),
            (Kind::Sage, _) => SageConv::new(width).apply(p, g, x),
            (Kind::Gine, Some(e)) => GineConv::new(network, e).project_edges(true).apply(p, g, x),
            (Kind::Gin | Kind::Gine, _) => GinConv::new(network).apply(p, g, x),
            _ => GcnConv::new(width).apply(p, g, x.0),
        }
    }
}
