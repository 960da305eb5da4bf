//! Layers that weigh neighbours by the graph alone.

use super::{Aggregation, Linear, Traced, biased};
use crate::{Edges, Ends, Neighbor, Scope, Value};

/// The graph convolution of Kipf and Welling (2017): `D^-1/2 (A + I) D^-1/2 x W + b`.
///
/// On a block from a [`Sampler`](crate::Sampler), the degrees are the whole graph's, and a vertex's drawn edges are
/// scaled up to stand for all of its own. So with all neighbours, the result is the whole graph's. Between two
/// unrelated sets, sources are scaled by their out-degree.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GcnConv<'t> {
    width: usize,
    bias: bool,
    improved: bool,
    add_self_loops: Option<bool>,
    normalize: bool,
    edge_weight: Option<Value<'t>>,
}

impl<'t> GcnConv<'t> {
    /// A layer to `width` features.
    pub fn new(width: usize) -> Self {
        Self { width, bias: true, improved: false, add_self_loops: None, normalize: true, edge_weight: None }
    }

    options! {
        /// Whether there is a bias. By default there is.
        bias: bool;
        /// Whether a loop that is added among weighted edges weighs 2 rather than 1.
        improved: bool;
        /// Whether normalising first gives each vertex a loop. By default it does. Only normalising can.
        add_self_loops: bool => Some;
        /// Whether to add loops and scale by degree, as by default, or to take the edges as they are.
        normalize: bool;
        /// A weight for each edge.
        edge_weight: Value<'t> => Some;
    }

    /// Declares `lin.weight` and `bias` under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
        let h = Linear::glorot(self.width).apply(p / "lin", x);
        if self.add_self_loops == Some(true) && !self.normalize {
            p.fail("GCN adds self-loops only as it normalises: for loops alone, give it `g.with_self_loops()`");
        }
        biased(p, self.propagate(p, g, 0.0, h), self.bias)
    }

    /// Multiplies by the normalised adjacency, whose entries are dropped at the rate `dropout`.
    pub(super) fn propagate(self, p: Scope<'t>, g: Edges<'t>, dropout: f64, h: Value<'t>) -> Value<'t> {
        let adds_loops = self.normalize && self.add_self_loops.unwrap_or(true);
        let drawn = if adds_loops { g.without_self_loops() } else { g };
        if let Some(degrees) = drawn.whole_degrees().filter(|_| self.normalize) {
            if self.edge_weight.is_some() {
                p.fail(
                    "a block does not hold the weights that its sources' degrees add up: normalise them on the whole \
                     graph, and set `normalize(false)`",
                );
            }
            return propagate_in_block(drawn, degrees, adds_loops, dropout, h);
        }
        let g = if adds_loops { g.with_self_loops() } else { g };
        let fill = if self.improved { 2.0 } else { 1.0 };
        let weight = |u: Neighbor<'t>| self.edge_weight.map_or(p.constant([1.0]), |weight| u.edge_or(weight, fill));
        let scale = |g: Edges<'t>| match self.normalize {
            true => inverse_root(g.update(|v| v.in_neighbors().map(weight).sum())),
            false => p.constant([1.0]),
        };
        let dst_scale = scale(g);
        let src_scale = if g.src() == g.dst() { dst_scale } else { scale(g.reversed()) };
        g.update(|v| {
            let message = |u: Neighbor<'t>| (u.get(src_scale) * weight(u)).dropout(dropout) * u.get(h);
            v.in_neighbors().map(message).sum() * v.get(dst_scale)
        })
    }
}

/// The same on a block, from its sources' `degrees` in the whole graph. The edges that were drawn stand for all of
/// their vertex's, but for the added loop, which is always there.
fn propagate_in_block<'t>(g: Edges<'t>, degrees: Value<'t>, adds_loops: bool, dropout: f64, h: Value<'t>) -> Value<'t> {
    let scale = inverse_root(degrees + f64::from(adds_loops));
    g.update(|v| {
        let drawn = v.in_neighbors().map(|u| u.get(scale).dropout(dropout) * u.get(h)).sum();
        let all = drawn * (v.get(degrees) / v.in_degree().maximum(1.0));
        (if adds_loops { all + v.get(scale).dropout(dropout) * v.get(h) } else { all }) * v.get(scale)
    })
}

fn inverse_root(degree: Value<'_>) -> Value<'_> {
    degree.eq(0.0).select(f64::INFINITY, degree).pow(-0.5)
}

/// Personalised PageRank (Gasteiger et al., 2019): `K` times, `h = (1 - alpha) A h + alpha x`, with GCN's `A`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Appnp<'t> {
    steps: usize,
    alpha: f64,
    dropout: f64,
    add_self_loops: bool,
    normalize: bool,
    edge_weight: Option<Value<'t>>,
}

impl<'t> Appnp<'t> {
    /// `steps` steps, each of which returns to the start with probability `alpha`.
    pub fn new(steps: usize, alpha: f64) -> Self {
        Self { steps, alpha, dropout: 0.0, add_self_loops: true, normalize: true, edge_weight: None }
    }

    options! {
        /// The rate at which each step drops edges: afresh, as in the paper, whereas PyG's stay dropped in later steps.
        dropout: f64;
        /// As for [`GcnConv`].
        add_self_loops: bool;
        /// As for [`GcnConv`].
        normalize: bool;
        /// A weight for each edge.
        edge_weight: Value<'t> => Some;
    }

    /// Applies the layer, which has no parameters.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
        let (Self { add_self_loops, normalize, edge_weight, .. }, restart) = (self, g.dst().get(x) * self.alpha);
        if self.steps > 1 && g.src() != g.dst() {
            p.fail(format!("{} steps of APPNP need a whole graph, since a block holds only one hop", self.steps));
        }
        let gcn = GcnConv { add_self_loops: Some(add_self_loops), normalize, edge_weight, ..GcnConv::new(1) };
        (0..self.steps).fold(x, |h, _| gcn.propagate(p, g, self.dropout, h) * (1.0 - self.alpha) + restart)
    }
}

/// GraphSAGE (Hamilton et al., 2017): `lin_l(mean of the neighbours) + lin_r(x)`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SageConv<'t> {
    width: usize,
    aggr: Aggregation,
    bias: bool,
    normalize: bool,
    root_weight: bool,
    project: bool,
    traced: Traced<'t>,
}

impl<'t> SageConv<'t> {
    /// A layer to `width` features.
    pub fn new(width: usize) -> Self {
        let traced = Traced::default();
        Self { width, aggr: Aggregation::Mean, bias: true, normalize: false, root_weight: true, project: false, traced }
    }

    options! {
        /// How neighbours are combined: by default their mean.
        aggr: Aggregation;
        /// Whether `lin_l` has a bias. By default it has.
        bias: bool;
        /// Whether each result is scaled to length 1.
        normalize: bool;
        /// Whether a vertex's own features are added, as by default.
        root_weight: bool;
        /// Whether neighbours first pass through `lin` and a ReLU.
        project: bool;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> Value<'t> {
        let (src, dst) = x.ends();
        let src = if self.project { src.linear(p / "lin", src.width()).relu() } else { src };
        let neighbors = g.update(|v| self.aggr.reduce(v.in_neighbors().map(|u| u.get(src))));
        let mut y = Linear::new(self.width).bias(self.bias).apply(p / "lin_l", neighbors);
        if self.root_weight {
            y += Linear::new(self.width).bias(false).apply(p / "lin_r", g.dst().get(dst));
        }
        if self.normalize { y / y.norm(-1).maximum(1e-12) } else { y }
    }
}
