//! The vertex classifiers, and the programs that train and evaluate them.

use crate::cli::architecture::{Architecture, Kind};
use crate::cli::metadata::{IDS, ModelFile};
use crate::cli::recipe::Learning;
use crate::cli::report::{Outcome, tell};
use crate::cli::vocabulary::Vocabulary;
use sunstar::data::{Dataset, Split};
use sunstar::nn::*;
use sunstar::{DType, Device, Edges, Init, Program, Result, Scope, Tensor, Value, Vertices};

/// The table that stands in for features where there are none, and its width.
pub const EMBEDDING: &str = "embedding.weight";
pub const EMBEDDING_WIDTH: usize = 64;

/// An architecture, fitted to some data.
#[derive(Clone)]
pub struct Model {
    pub architecture: Architecture,
    pub features: usize,
    /// The number of vertices, if each has an embedding. `x` is then their numbers.
    pub embedded: Option<usize>,
    pub classes: usize,
    pub dtype: DType,
}

/// The labels, or an error that says why there is nothing to train on. Features are not needed.
pub fn labels(data: &Dataset) -> Result<&[i64]> {
    let can_learn = data.vertex_sets().len() == 1 && data.class_count() > 1 && data.mask(Split::Train).contains(&true);
    data.labels().filter(|_| can_learn).map_or_else(|| Ok(data.check_trainable()?.1), Ok)
}

/// The ids that a file's embeddings are for.
pub fn vocabulary<C>(file: &ModelFile<C>) -> Option<Vocabulary> {
    serde_json::from_str(file.notes.get(IDS)?).ok()
}

/// A model's `x`: each vertex's row in a `vocabulary`, or else the features as `dtype`. On the CPU, `f32` features are
/// not copied.
pub fn first_input(data: &Dataset, vocabulary: Option<&Vocabulary>, dtype: DType, device: &Device) -> Outcome<Tensor> {
    if let Some(vocabulary) = vocabulary {
        return Ok(Tensor::new(device, [data.vertex_count()], &vocabulary.all_rows(data, 0..data.vertex_count())?)?);
    }
    let x = data.features().ok_or("this data has no features; give them with --vertices or --features")?;
    warn_of_overflow(data, dtype);
    Ok(Tensor::from_owner(&Device::cpu(), [x.rows(), x.width()], x.clone())?.cast(dtype)?.to(device)?)
}

pub fn warn_of_overflow(data: &Dataset, dtype: DType) {
    if let Some(x) = data.features().filter(|_| dtype == DType::F16)
        && let Some(at) = x.as_slice().iter().position(|value| value.abs() >= 65520.0)
    {
        tell(format_args!("warning: a feature of vertex {} is too large for f16; try bf16", at / x.width()));
    }
}

impl Model {
    pub fn new(architecture: &Architecture, data: &Dataset, vocabulary: Option<&Vocabulary>, dtype: DType) -> Self {
        Self {
            architecture: architecture.clone(),
            features: data.features().filter(|_| vocabulary.is_none()).map_or(EMBEDDING_WIDTH, |x| x.width()),
            embedded: vocabulary.map(Vocabulary::count),
            classes: data.class_count(),
            dtype,
        }
    }

    /// On a whole graph: `graph` and `x` give `logits`. If it learns, `y` and masks give `loss` and accuracies.
    pub fn on_graph(&self, learning: Option<Learning>) -> Result<Program> {
        Program::trace(|t| {
            let vertices = t.with_dtype(self.dtype).vertices("vertices");
            let (g, x) = (t.edges("graph", vertices, vertices), self.input(t, vertices));
            let dropout = learning.map_or(0.0, |learning| learning.dropout);
            let mut logits =
                (0..self.architecture.layers()).fold(x, |h, layer| self.layer(t, layer, g, None, h, dropout));
            if self.architecture.model() == Kind::Appnp {
                logits = Appnp::new(10, 0.1).apply(t, g, logits);
            }
            t.output("logits", logits.cast(DType::F32));
            let Some(learning) = learning else { return };
            let y = vertices.ids("y", self.classes);
            for split in ["val", "test"] {
                t.output(split, logits.argmax(-1).eq(y).rows_where(vertices.mask(split)).mean());
            }
            self.train(t, learning, cross_entropy(logits, y).rows_where(vertices.mask("train")).mean());
        })
    }

    /// On sampled blocks: `block0`, `block1`, ..., `x` and `y` give `loss`.
    pub fn on_blocks(&self, learning: Learning) -> Result<Program> {
        Program::trace(|t| {
            let mut vertices = t.with_dtype(self.dtype).vertices("hop0");
            let mut h = self.input(t, vertices);
            for layer in 0..self.architecture.layers() {
                let sources = vertices;
                vertices = sources.prefix(&format!("hop{}", layer + 1));
                let block = t.edges(&format!("block{layer}"), sources, vertices);
                h = self.layer(t, layer, block, self.block_weights(block, layer), h, learning.dropout);
            }
            self.train(t, learning, cross_entropy(h, vertices.ids("y", self.classes)).rows().mean());
        })
    }

    /// One layer on one block: `block0` and `x` give `h`.
    pub fn one_layer(&self, layer: usize) -> Result<Program> {
        Program::trace(|t| {
            let sources = t.with_dtype(self.dtype).vertices("sources");
            let block = t.edges("block0", sources, sources.prefix("targets"));
            let x = if layer == 0 { self.input(t, sources) } else { sources.input("x", [self.architecture.width()]) };
            t.output("h", self.layer(t, layer, block, self.block_weights(block, 0), x, 0.0));
        })
    }

    fn input<'t>(&self, t: Scope<'t>, vertices: Vertices<'t>) -> Value<'t> {
        let Some(count) = self.embedded else { return vertices.input("x", [self.features]) };
        self.weights(t).table(EMBEDDING, count, [self.features], Init::Normal(0.1)).pick(vertices.ids("x", count))
    }

    /// GCN's scale needs degrees that a block does not show, so it comes as edge weights.
    fn block_weights<'t>(&self, block: Edges<'t>, number: usize) -> Option<Value<'t>> {
        (self.architecture.model() == Kind::Gcn).then(|| block.input(&format!("weight{number}"), [1]))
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
        let [heads, width] = if is_last { [1, self.classes] } else { [shape.heads(), shape.hidden()] };
        let y = match (shape.model(), scale) {
            (Kind::Appnp, _) => x.linear(self.weights(t) / "lins" / index, width),
            (_, Some(scale)) => GcnConv::new(width).normalize(false).edge_weight(scale).apply(p, g, x),
            _ => shape.conv((p, g), ((x, x), None), [heads, width], dropout),
        };
        if is_last { y } else { shape.activate(y) }
    }

    fn train<'t>(&self, t: Scope<'t>, learning: Learning, loss: Value<'t>) {
        t.output("loss", loss.cast(if self.dtype == DType::F64 { DType::F64 } else { DType::F32 }));
        learning.minimize(t, loss, &[]);
    }
}
