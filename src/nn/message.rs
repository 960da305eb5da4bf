//! Layers built around a network or a gate that the messages pass through.

use super::{Aggregation, Linear, Traced, along_last, biased};
use crate::{Edges, Ends, Init, Neighbor, Scope, Value, Vertex, concat};

/// `(1 + eps) * own + sum`, with `eps` trained or fixed.
fn with_own<'t>(p: Scope<'t>, sum: Value<'t>, own: Value<'t>, eps: f64, train: bool) -> Value<'t> {
    let eps = if train { p.param("eps", [1], Init::Const(eps)) } else { p.buffer("eps", [1], Init::Const(eps)) };
    sum + (1.0 + eps) * own
}

/// The graph isomorphism network (Xu et al., 2019): `nn((1 + eps) x + the sum of the neighbours)`.
///
/// ```
/// # use sunstar::{nn::*, *};
/// # Program::trace(|p| {
/// # let atoms = p.vertices("atoms");
/// # let (g, x) = (p.edges("bonds", atoms, atoms), atoms.input("x", [7]));
/// let y = GinConv::new(|p, h| h.linear(p / 0, 32).relu().linear(p / 2, 32)).apply(p / "conv", g, x);
/// # })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GinConv<'t, F> {
    network: F,
    eps: f64,
    train_eps: bool,
    traced: Traced<'t>,
}

impl<'t, F: Fn(Scope<'t>, Value<'t>) -> Value<'t>> GinConv<'t, F> {
    /// A layer around a network, which is given the scope `nn`.
    pub fn new(network: F) -> Self {
        Self { network, eps: 0.0, train_eps: false, traced: Traced::default() }
    }

    options! {
        /// What `eps` starts as: by default 0.
        eps: f64;
        /// Whether `eps` is trained.
        train_eps: bool;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> Value<'t> {
        let (src, dst) = x.ends();
        let sum = g.update(|v| v.in_neighbors().map(|u| u.get(src)).sum());
        (self.network)(p / "nn", with_own(p, sum, g.dst().get(dst), self.eps, self.train_eps))
    }
}

/// GIN with edge features (Hu et al., 2020): each message is `relu(x + e)`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GineConv<'t, F> {
    network: F,
    edge_attr: Value<'t>,
    project_edges: bool,
    eps: f64,
    train_eps: bool,
}

impl<'t, F: Fn(Scope<'t>, Value<'t>) -> Value<'t>> GineConv<'t, F> {
    /// A layer around a network, which is given the scope `nn`.
    pub fn new(network: F, edge_attr: Value<'t>) -> Self {
        Self { network, edge_attr, project_edges: false, eps: 0.0, train_eps: false }
    }

    options! {
        /// Whether edge features pass through `lin`, as with PyG's `edge_dim`. If their width differs, they always do.
        project_edges: bool;
        /// What `eps` starts as: by default 0.
        eps: f64;
        /// Whether `eps` is trained.
        train_eps: bool;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> Value<'t> {
        let ((src, dst), e) = (x.ends(), self.edge_attr);
        let e = if self.project_edges || e.width() != src.width() { e.linear(p / "lin", src.width()) } else { e };
        let e = along_last(src, e);
        let sum = g.update(|v| v.in_neighbors().map(|u| (u.get(src) + u.edge(e)).relu()).sum());
        (self.network)(p / "nn", with_own(p, sum, g.dst().get(dst), self.eps, self.train_eps))
    }
}

/// Edge convolution (Wang et al., 2019): the maximum over neighbours of `nn(own ++ neighbour - own)`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct EdgeConv<'t, F> {
    network: F,
    aggr: Aggregation,
    separable: bool,
    traced: Traced<'t>,
}

impl<'t, F: Fn(Scope<'t>, Value<'t>) -> Value<'t>> EdgeConv<'t, F> {
    /// A layer around a network, which is given the scope `nn`. To a normalisation in it, the batch is all edges.
    pub fn new(network: F) -> Self {
        Self { network, aggr: Aggregation::Max, separable: false, traced: Traced::default() }
    }

    options! {
        /// How messages are combined: by default their maximum.
        aggr: Aggregation;
        /// Whether `neighbour - own` is [`separable`](Value::separable): faster, but not accurate for coordinates.
        separable: bool;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> Value<'t> {
        let (src, dst) = x.ends();
        g.update(|v| {
            let message = |u: Neighbor<'t>| {
                let difference = u.get(src) - v.get(dst);
                let difference = if self.separable { difference.separable() } else { difference };
                (self.network)(p / "nn", concat([v.get(dst), difference], -1))
            };
            self.aggr.reduce(v.in_neighbors().map(message))
        })
    }
}

/// The residual gated convolution (Bresson and Laurent, 2017): values summed through a gate of key and query.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ResGatedGraphConv<'t> {
    width: usize,
    edge_attr: Option<Value<'t>>,
    root_weight: bool,
    bias: bool,
}

impl<'t> ResGatedGraphConv<'t> {
    /// A layer to `width` features.
    pub fn new(width: usize) -> Self {
        Self { width, edge_attr: None, root_weight: true, bias: true }
    }

    options! {
        /// Features of the edges, which join the input of key, query and value.
        edge_attr: Value<'t> => Some;
        /// Whether a vertex's own features are added, through `lin_skip`, as by default.
        root_weight: bool;
        /// Whether there is a bias. By default there is.
        bias: bool;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> Value<'t> {
        let (src, dst) = x.ends();
        let message = |u: Neighbor<'t>, v: Vertex<'t>| {
            let project =
                |name, x| self.edge_attr.map_or(x, |e| concat([x, u.edge(e)], -1)).linear(p / name, self.width);
            (project("lin_key", v.get(dst)) + project("lin_query", u.get(src))).sigmoid()
                * project("lin_value", u.get(src))
        };
        let mut y = g.update(|v| v.in_neighbors().map(|u| message(u, v)).sum());
        if self.root_weight {
            y += Linear::new(self.width).bias(false).apply(p / "lin_skip", g.dst().get(dst));
        }
        biased(p, y, self.bias)
    }
}
