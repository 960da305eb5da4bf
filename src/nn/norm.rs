//! Normalisation.

use super::{Traced, along_last};
use crate::{DType, Edges, Init, Scope, Value};

/// Scales and shifts each of `x`'s channels, whose numbers `along_channels` lays on their axis.
fn affine<'t>(
    p: Scope<'t>,
    x: Value<'t>,
    channels: usize,
    along_channels: impl Fn(Value<'t>) -> Value<'t>,
) -> Value<'t> {
    let param = |name, start| along_channels(p.param(name, [channels], Init::Const(start)));
    x * param("weight", 1.0) + param("bias", 0.0)
}

/// Layer normalisation. As in PyG, the statistics are by default those of all elements of all rows. The
/// `weight` and the `bias` go along a row's last axis.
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
        /// Whether the statistics are taken along each row's last axis: PyTorch's `LayerNorm`, and PyG's `mode="node"`.
        per_vertex: bool;
        /// Gives each graph of a batch its own statistics. The edges lead from each vertex to its graph.
        per_graph: Edges<'t> => Some;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, x: Value<'t>) -> Value<'t> {
        let mean = |x: Value<'t>| match (self.per_vertex, self.per_graph) {
            (true, _) => x.mean(-1),
            (false, None) => x.flatten().mean(0).all_rows().mean(),
            (false, Some(membership)) => {
                let means = super::global_mean_pool(membership, x.flatten().mean(0));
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
        let y = centred / deviation;
        if self.affine { affine(p, y, y.width(), |each| along_last(y, each)) } else { y }
    }
}

/// Batch normalisation: over the rows in a step, and by running statistics in a run.
///
/// As in PyTorch, the channels are a row's first axis, and further axes count as more of the batch. In a closure, the
/// batch is all the edges or vertices that it works on. A batch with one value for each channel is an error.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BatchNorm<'t> {
    eps: f64,
    momentum: f64,
    affine: bool,
    track_running_stats: bool,
    allow_single_element: bool,
    torch_names: bool,
    frozen: bool,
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
            allow_single_element: false,
            torch_names: false,
            frozen: false,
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
        /// Whether a step on a single row uses the running statistics, and leaves them as they are.
        allow_single_element: bool;
        /// Whether the state is directly under `p`, as in PyTorch's `BatchNorm1d`, and not under PyG's `module`.
        torch_names: bool;
        /// Whether steps too use the running statistics, and leave them as they are, as after PyTorch's `eval()`. The
        /// `weight` and the `bias` still learn, if they are in an optimiser's scope.
        frozen: bool;
    }

    /// Declares the state under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, x: Value<'t>) -> Value<'t> {
        let p = if self.torch_names { p } else { p / "module" };
        if self.eps.is_nan() || self.eps < 0.0 {
            p.fail(format!("batch norm's `eps` is {}, but it must not be negative", self.eps));
        } else if self.frozen && !self.track_running_stats {
            p.fail("a frozen batch norm needs the running statistics that `track_running_stats` keeps");
        } else if self.allow_single_element && !self.track_running_stats {
            p.fail("`allow_single_element` needs the running statistics that `track_running_stats` keeps");
        }
        let (shape, rows) = (x.shape(), x.all_rows());
        let (channels, places) = shape.split_at(shape.len().min(1));
        let [width, size] = [channels, places].map(|axes| axes.iter().product::<usize>());
        let along_channels = |each: Value<'t>| each.reshape([channels, &vec![1; places.len()]].concat());
        let by_channel = |row: Value<'t>| match places {
            [] => row,
            _ => row.reshape([width, size]).mean(1).reshape(channels),
        };
        let (count, mut mean) = (rows.count() * size as f64, by_channel(rows.mean()));
        if !self.allow_single_element {
            mean = mean.require(count.ne(1.0), SINGLE_ELEMENT);
        }
        let centre = along_channels(mean);
        let mut variance = by_channel(rows.map(|x| (x - centre).square()).mean());
        if self.track_running_stats {
            // An empty batch has nothing to learn from, nor has one that is allowed a single row.
            let learns = if self.allow_single_element { rows.count() } else { count }.gt(1.0);
            let track = |name, start, mut now: Value<'t>, observed: Value<'t>| {
                let running = p.buffer(name, channels, Init::Const(start));
                if self.frozen {
                    return running;
                }
                p.assign_with(running, |old| {
                    if self.allow_single_element {
                        now = learns.select(now, old.detach());
                    }
                    learns.select(old * (1.0 - self.momentum) + observed * self.momentum, old)
                });
                p.training().select(now, running)
            };
            mean = track("running_mean", 0.0, mean, mean);
            variance = track("running_var", 1.0, variance, variance * (count / (count - 1.0)));
            let batches = p.with_dtype(DType::I64).buffer("num_batches_tracked", [], Init::Const(0.0));
            if !self.frozen {
                p.assign_with(batches, |old| if self.allow_single_element { old + learns } else { old + 1.0 });
            }
        }
        let y = (x - along_channels(mean)) * along_channels((variance + self.eps).pow(-0.5));
        if self.affine { affine(p, y, width, along_channels) } else { y }
    }
}

const SINGLE_ELEMENT: &str = "batch norm has only one value for each channel, which has no variance: give it a larger \
    batch, or set `allow_single_element`";
