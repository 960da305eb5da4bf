//! Normalisation.

use super::Traced;
use crate::{DType, Edges, Init, Scope, Value};

fn affine<'t>(p: Scope<'t>, x: Value<'t>, wanted: bool) -> Value<'t> {
    let param = |name, start| p.param(name, [x.width()], Init::Const(start));
    if wanted { x * param("weight", 1.0) + param("bias", 0.0) } else { x }
}

/// Layer normalisation. As in PyG, the statistics are by default those of all elements of all rows.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LayerNorm<'t> {
    eps: f64,
    affine: bool,
    per_vertex: bool,
    per_graph: Option<Edges<'t>>,
}

impl Default for LayerNorm<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'t> LayerNorm<'t> {
    /// The layer with its defaults.
    pub fn new() -> Self {
        Self { eps: 1e-5, affine: true, per_vertex: false, per_graph: None }
    }

    options! {
        /// What keeps the divisor from 0: by default 1e-5.
        eps: f64;
        /// Whether a `weight` and a `bias` follow, as by default.
        affine: bool;
        /// Whether each row has its own statistics: PyTorch's `LayerNorm`, and PyG's `mode="node"`.
        per_vertex: bool;
        /// Gives each graph of a batch its own statistics. The edges lead from each vertex to its graph.
        per_graph: Edges<'t> => Some;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, x: Value<'t>) -> Value<'t> {
        let mean = |x: Value<'t>| match (self.per_vertex, self.per_graph) {
            (true, _) => x.mean(-1),
            (false, None) => x.mean(-1).rows().mean(),
            (false, Some(membership)) => {
                let means = super::global_mean_pool(membership, x.mean(-1));
                membership.reversed().update(|vertex| vertex.in_neighbors().map(|graph| graph.get(means)).sum())
            }
        };
        let centred = x - mean(x);
        let variance = mean(centred.square());
        // PyG adds `eps` outside the root in just this case.
        let is_whole = !self.per_vertex && self.per_graph.is_none();
        let deviation = if is_whole {
            variance.le(0.0).select(1.0, variance).sqrt() * variance.gt(0.0) + self.eps
        } else {
            (variance + self.eps).sqrt()
        };
        affine(p, centred / deviation, self.affine)
    }
}

/// Batch normalisation: over the rows in a step, and by running statistics in a run.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BatchNorm<'t> {
    eps: f64,
    momentum: f64,
    affine: bool,
    track_running_stats: bool,
    torch_names: bool,
    traced: Traced<'t>,
}

impl Default for BatchNorm<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'t> BatchNorm<'t> {
    /// The layer with its defaults.
    pub fn new() -> Self {
        Self {
            eps: 1e-5,
            momentum: 0.1,
            affine: true,
            track_running_stats: true,
            torch_names: false,
            traced: Traced::default(),
        }
    }

    options! {
        /// What is added to the variance: by default 1e-5.
        eps: f64;
        /// How far each step moves the running statistics: by default 0.1.
        momentum: f64;
        /// Whether a `weight` and a `bias` follow, as by default.
        affine: bool;
        /// Whether runs use running statistics, as by default, or those of their own rows.
        track_running_stats: bool;
        /// Whether the state is directly under `p`, as in PyTorch's `BatchNorm1d`, and not under PyG's `module`.
        torch_names: bool;
    }

    /// Declares the state under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, x: Value<'t>) -> Value<'t> {
        let (p, rows) = (if self.torch_names { p } else { p / "module" }, x.rows());
        let mut mean = rows.mean();
        let mut variance = rows.map(|x| (x - mean).square()).mean();
        if self.track_running_stats {
            let count = rows.count();
            let track = |name, start, now: Value<'t>, kept: Value<'t>| {
                let running = p.buffer(name, x.shape(), Init::Const(start));
                // Fewer than two rows have no variance to learn from.
                p.assign(running, count.gt(1.0).select(running + (kept - running) * self.momentum, running));
                p.training().select(now, running)
            };
            mean = track("running_mean", 0.0, mean, mean);
            variance = track("running_var", 1.0, variance, variance * count / (count - 1.0));
            let batches = p.with_dtype(DType::I64).buffer("num_batches_tracked", [], Init::Const(0.0));
            p.assign(batches, batches + 1.0);
        }
        affine(p, (x - mean) * (variance + self.eps).pow(-0.5), self.affine)
    }
}
