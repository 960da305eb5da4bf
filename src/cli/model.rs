//! The vertex classifiers, and the programs that train and evaluate them.

use super::metadata::{self, Metadata};
use clap::{ValueEnum, value_parser};
use sunstar::nn::*;
use sunstar::{DType, Edges, Init, Program, Result, Scope, Value};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    Gcn,
    Gat,
    Gatv2,
    Sage,
    Gin,
    Transformer,
    Appnp,
}

#[derive(Clone, Copy, ValueEnum)]
enum Activation {
    Relu,
    Elu,
}

#[derive(Clone, Copy, ValueEnum)]
enum Optimizer {
    Adam,
    Sgd,
}

/// What weights must agree with. Those that Sunstar saved give the flags that are left out.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct Architecture {
    /// The kind of layer. Its defaults are its paper's recipe for Cora
    #[arg(long, value_enum, default_value = "gcn")]
    pub model: Kind,
    /// The number of layers
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(1..=1024))]
    layers: u16,
    /// Hidden features, for each head [default: gcn 16, attention 8, others 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    hidden: Option<u16>,
    /// Attention heads, in all layers but the last [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    heads: Option<u16>,
    /// What comes between layers [default: attention elu, others relu]
    #[arg(long, value_enum)]
    activation: Option<Activation>,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Optimiser")]
pub struct Recipe {
    /// The learning rate [default: attention 0.005, others 0.01]
    #[arg(long, value_name = "RATE", value_parser = not_negative)]
    lr: Option<f64>,
    /// Added to each gradient, times the weight
    #[arg(long, value_name = "RATE", default_value_t = 5e-4, value_parser = not_negative)]
    weight_decay: f64,
    /// Before each layer and on attention weights [default: attention 0.6, others 0.5]
    #[arg(long, value_name = "RATE", value_parser = probability)]
    dropout: Option<f64>,
    /// Adam, or plain gradient descent
    #[arg(long, value_enum, default_value = "adam")]
    optimizer: Optimizer,
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or("give a finite number, 0 or more")
}

fn probability(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..1.0).contains(number)).ok_or("give a number from 0 to less than 1")
}

/// An architecture, fitted to some data.
#[derive(Clone)]
pub struct Model {
    pub architecture: Architecture,
    pub features: usize,
    pub classes: usize,
    pub dtype: DType,
}

/// The slots in which a run that may stop early keeps its best weights, its best accuracy, and the epoch of that.
pub const BEST: &str = "best.";
pub const BEST_SCORE: &str = "best_score";

impl Architecture {
    pub fn layers(&self) -> usize {
        self.layers.into()
    }

    pub fn notes(&self) -> Metadata {
        metadata::of([
            ("model", metadata::choice(self.model)),
            ("layers", self.layers.to_string()),
            ("hidden", self.hidden().to_string()),
            ("heads", self.heads().to_string()),
            ("activation", metadata::choice(self.activation())),
        ])
    }

    fn attends(&self) -> bool {
        matches!(self.model, Kind::Gat | Kind::Gatv2 | Kind::Transformer)
    }

    fn hidden(&self) -> usize {
        let usual = match self.model {
            Kind::Gcn => 16,
            _ if self.attends() => 8,
            _ => 64,
        };
        self.hidden.unwrap_or(usual).into()
    }

    fn heads(&self) -> usize {
        if self.attends() { self.heads.unwrap_or(8).into() } else { 1 }
    }

    fn activation(&self) -> Activation {
        self.activation.unwrap_or(if self.attends() { Activation::Elu } else { Activation::Relu })
    }
}

impl Recipe {
    pub fn notes(&self, architecture: &Architecture) -> Metadata {
        metadata::of([
            ("lr", format!("{:?}", self.rate(architecture))),
            ("weight-decay", format!("{:?}", self.weight_decay)),
            ("dropout", format!("{:?}", self.dropout(architecture))),
            ("optimizer", metadata::choice(self.optimizer)),
        ])
    }

    fn rate(&self, architecture: &Architecture) -> f64 {
        self.lr.unwrap_or(if architecture.attends() { 0.005 } else { 0.01 })
    }

    fn dropout(&self, architecture: &Architecture) -> f64 {
        self.dropout.unwrap_or(if architecture.attends() { 0.6 } else { 0.5 })
    }
}

impl Model {
    /// On a whole graph: `graph` and `x` give `logits`. With a recipe, `y` and masks give `loss` and accuracies.
    pub fn on_graph(&self, recipe: Option<&Recipe>, keeps_best: bool) -> Result<Program> {
        Program::trace(|t| {
            let vertices = t.with_dtype(self.dtype).vertices("vertices");
            let (g, x) = (t.edges("graph", vertices, vertices), vertices.input("x", [self.features]));
            let dropout = recipe.map_or(0.0, |recipe| recipe.dropout(&self.architecture));
            let mut logits =
                (0..self.architecture.layers()).fold(x, |h, layer| self.layer(t, layer, g, None, h, dropout));
            if self.architecture.model == Kind::Appnp {
                logits = Appnp::new(10, 0.1).apply(t, g, logits);
            }
            t.output("logits", logits.cast(DType::F32));
            let Some(recipe) = recipe else { return };
            let y = vertices.ids("y", self.classes);
            for split in ["val", "test"] {
                t.output(split, logits.argmax(-1).eq(y).rows_where(vertices.mask(split)).mean());
            }
            self.train(t, recipe, cross_entropy(logits, y).rows_where(vertices.mask("train")).mean(), keeps_best);
        })
    }

    /// On sampled blocks: `block0`, `block1`, ..., `x` and `y` give `loss`.
    pub fn on_blocks(&self, recipe: &Recipe, keeps_best: bool) -> Result<Program> {
        Program::trace(|t| {
            let mut vertices = t.with_dtype(self.dtype).vertices("hop0");
            let mut h = vertices.input("x", [self.features]);
            for layer in 0..self.architecture.layers() {
                let sources = vertices;
                vertices = sources.prefix(&format!("hop{}", layer + 1));
                let block = t.edges(&format!("block{layer}"), sources, vertices);
                h = self.layer(
                    t,
                    layer,
                    block,
                    self.block_weights(block, layer),
                    h,
                    recipe.dropout(&self.architecture),
                );
            }
            self.train(t, recipe, cross_entropy(h, vertices.ids("y", self.classes)).rows().mean(), keeps_best);
        })
    }

    /// One layer on one block: `block0` and `x` give `h`.
    pub fn one_layer(&self, layer: usize) -> Result<Program> {
        Program::trace(|t| {
            let sources = t.with_dtype(self.dtype).vertices("sources");
            let block = t.edges("block0", sources, sources.prefix("targets"));
            let width = if layer == 0 { self.features } else { self.architecture.hidden() * self.architecture.heads() };
            t.output("h", self.layer(t, layer, block, self.block_weights(block, 0), sources.input("x", [width]), 0.0));
        })
    }

    /// GCN's scale needs degrees that a block does not show, so it comes as edge weights.
    fn block_weights<'t>(&self, block: Edges<'t>, number: usize) -> Option<Value<'t>> {
        (self.architecture.model == Kind::Gcn).then(|| block.input(&format!("weight{number}"), [1]))
    }

    /// Half-precision weights would round their updates away.
    fn weights<'t>(&self, t: Scope<'t>) -> Scope<'t> {
        t.with_dtype(if self.dtype == DType::F64 { DType::F64 } else { DType::F32 })
    }

    fn layer<'t>(
        &self,
        t: Scope<'t>,
        index: usize,
        g: Edges<'t>,
        scale: Option<Value<'t>>,
        x: Value<'t>,
        dropout: f64,
    ) -> Value<'t> {
        let (shape, x) = (&self.architecture, x.dropout(dropout));
        let (p, is_last) = (self.weights(t) / "convs" / index, index + 1 == shape.layers());
        let (width, heads) = if is_last { (self.classes, 1) } else { (shape.hidden(), shape.heads()) };
        let y = match (shape.model, scale) {
            (Kind::Gcn, None) => GcnConv::new(width).apply(p, g, x),
            (Kind::Gcn, Some(scale)) => GcnConv::new(width).normalize(false).edge_weight(scale).apply(p, g, x),
            (Kind::Gat, _) => GatConv::new(width).heads(heads).dropout(dropout).apply(p, g, x),
            (Kind::Gatv2, _) => GatV2Conv::new(width).heads(heads).dropout(dropout).apply(p, g, x),
            (Kind::Transformer, _) => TransformerConv::new(width).heads(heads).dropout(dropout).apply(p, g, x),
            (Kind::Sage, _) => SageConv::new(width).apply(p, g, x),
            (Kind::Gin, _) => {
                GinConv::new(|p, h| h.linear(p / 0, shape.hidden()).relu().linear(p / 2, width)).apply(p, g, x)
            }
            (Kind::Appnp, _) => x.linear(self.weights(t) / "lins" / index, width),
        };
        match shape.activation() {
            _ if is_last => y,
            Activation::Relu => y.relu(),
            Activation::Elu => y.elu(),
        }
    }

    fn train<'t>(&self, t: Scope<'t>, recipe: &Recipe, loss: Value<'t>, keeps_best: bool) {
        let (p, rate) = (self.weights(t), recipe.rate(&self.architecture));
        t.output("loss", loss.cast(if self.dtype == DType::F64 { DType::F64 } else { DType::F32 }));
        match recipe.optimizer {
            Optimizer::Adam => Adam::new(rate).weight_decay(recipe.weight_decay).minimize(t, loss),
            Optimizer::Sgd => Sgd::new(rate).weight_decay(recipe.weight_decay).minimize(t, loss),
        }
        if keeps_best {
            for (name, weight) in t.params() {
                _ = p.slot(&format!("{BEST}{name}"), weight.shape(), Init::Const(0.0));
            }
            _ = t.slot(BEST_SCORE, [2], Init::Const(-1.0));
        }
    }
}
