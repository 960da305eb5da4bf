//! Layers that weigh neighbours by a softmax of scores.

use super::{Linear, biased};
use crate::{Edges, Ends, Init, Neighbor, Scope, Value, Vertex, concat};

/// The sum of each edge's message, weighted by a softmax of its score; and those weights before and after dropout.
fn attend<'t>(
    g: Edges<'t>,
    dropout: f64,
    score: impl Fn(Neighbor<'t>, Vertex<'t>) -> Value<'t>,
    message: impl Fn(Neighbor<'t>) -> Value<'t>,
) -> (Value<'t>, Value<'t>, Value<'t>) {
    g.update(|v| {
        let weights = v.in_neighbors().map(|u| score(u, v)).softmax();
        let dropped = weights.map(|weight| weight.dropout(dropout));
        let sum = v.in_neighbors().zip(dropped).map(|(u, weight)| weight * message(u)).sum();
        (sum, weights.per_edge().flatten(), dropped.per_edge().flatten())
    })
}

/// A row of features. As in PyG, attention takes no further axis, since its own is the heads'.
fn features(x: Value<'_>) -> Value<'_> {
    if x.shape().iter().rev().skip(1).any(|&length| length > 1) {
        x.fail(format!("attention needs rows of one axis, but these are {:?}: `flatten` them", x.shape()));
    }
    x.flatten()
}

fn join_heads(x: Value<'_>, concat: bool) -> Value<'_> {
    if concat { x.flatten() } else { x.mean(0).flatten() }
}

/// Declares a layer with GAT's options.
macro_rules! gat_layer {
    ($(#[$doc:meta])* $name:ident { $($(#[$extra_doc:meta])* $extra:ident)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[must_use]
        pub struct $name<'t> {
            width: usize,
            heads: usize,
            concat: bool,
            negative_slope: f64,
            dropout: f64,
            add_self_loops: bool,
            edge_attr: Option<Value<'t>>,
            fill_value: Option<f64>,
            bias: bool,
            residual: bool,
            $($extra: bool,)?
        }

        impl<'t> $name<'t> {
            /// A layer to `width` features a head.
            pub fn new(width: usize) -> Self {
                Self {
                    width,
                    heads: 1,
                    concat: true,
                    negative_slope: 0.2,
                    dropout: 0.0,
                    add_self_loops: true,
                    edge_attr: None,
                    fill_value: None,
                    bias: true,
                    residual: false,
                    $($extra: false,)?
                }
            }

            options! {
                /// The number of heads: by default 1.
                heads: usize;
                /// Whether the heads are put side by side, as by default, or averaged.
                concat: bool;
                /// The slope of the scores' leaky ReLU: by default 0.2.
                negative_slope: f64;
                /// The rate at which attention weights are dropped.
                dropout: f64;
                /// Whether each vertex attends to itself, as by default.
                add_self_loops: bool;
                /// Features of the edges, which enter the scores through `lin_edge`.
                edge_attr: Value<'t> => Some;
                /// The features of a self-loop. By default they are the mean of the vertex's other edges'.
                fill_value: f64 => Some;
                /// Whether there is a bias. By default there is.
                bias: bool;
                /// Whether the input is added to the result, through `res`.
                residual: bool;
                $($(#[$extra_doc])* $extra: bool;)?
            }

            /// Declares the parameters under `p`, and applies the layer.
            #[track_caller]
            pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> Value<'t> {
                self.apply_with_attention(p, g, x).0
            }

            /// The edges that are attended to, and their features.
            fn edges(self, p: Scope<'t>, g: Edges<'t>) -> (Edges<'t>, Option<Value<'t>>) {
                let Some(mut e) = self.edge_attr.map(features) else {
                    return (if self.add_self_loops { g.with_self_loops() } else { g }, None);
                };
                let mut g = g;
                if self.add_self_loops {
                    let (plain, given) = (g.without_self_loops(), e);
                    let mean = || plain.update(|v| v.in_neighbors().map(|u| u.edge(given)).mean());
                    let fill = self.fill_value.map_or_else(mean, |fill| p.constant([fill]));
                    g = plain.with_self_loops();
                    e = g.map(|u, v| u.edge_or(given, v.get(fill)));
                }
                (g, Some(e))
            }

            fn project(self, p: Scope<'t>, x: Value<'t>, bias: bool) -> Value<'t> {
                Linear::glorot(self.heads * self.width).bias(bias).apply(p, features(x)).reshape([self.heads, self.width])
            }

            fn attention_vector(self, p: Scope<'t>, name: &str) -> Value<'t> {
                p.param(name, [1, self.heads, self.width], Init::Glorot).reshape([self.heads, self.width])
            }

            fn finish(self, p: Scope<'t>, sum: Value<'t>, own: Value<'t>) -> Value<'t> {
                let y = join_heads(sum, self.concat);
                let y = if self.residual { y + Linear::glorot(y.width()).apply(p / "res", features(own)) } else { y };
                biased(p, y, self.bias)
            }
        }
    };
}

gat_layer! {
    /// Graph attention (Veličković et al., 2018). A pair of inputs gets `lin_src` and `lin_dst` in place of `lin`.
    GatConv {}
}

impl<'t> GatConv<'t> {
    /// As [`apply`](Self::apply), and also each edge's weights, after the loops were added.
    #[track_caller]
    pub fn apply_with_attention(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> (Value<'t>, Value<'t>) {
        let (is_pair, (x_src, x_dst)) = (x.is_pair(), x.ends());
        let src = self.project(p / if is_pair { "lin_src" } else { "lin" }, x_src, false);
        let dst = if is_pair { self.project(p / "lin_dst", x_dst, false) } else { src };
        let (left, right) =
            (src.dot(self.attention_vector(p, "att_src")), dst.dot(self.attention_vector(p, "att_dst")));
        let (g, e) = self.edges(p, g);
        // `dot(e W, att)` is `e` times a matrix with one column a head, so no edge needs a wide row.
        let e = e.map(|e| {
            let shape = [self.heads * self.width, e.width()];
            let weight =
                (p / "lin_edge").param("weight", shape, Init::Glorot).reshape([self.heads, self.width, e.width()]);
            let columns = (weight * self.attention_vector(p, "att_edge").reshape([self.heads, self.width, 1])).sum(1);
            e.matmul(columns.reshape([self.heads, e.width()]).transpose(0, 1)).reshape([self.heads, 1])
        });
        let score = |u: Neighbor<'t>, v: Vertex<'t>| {
            let sum = u.get(left) + v.get(right);
            e.map_or(sum, |e| sum + u.edge(e)).leaky_relu(self.negative_slope)
        };
        let (sum, _, weights) = attend(g, self.dropout, score, |u| u.get(src));
        (self.finish(p, sum, g.dst().get(x_dst)), weights)
    }
}

gat_layer! {
    /// GATv2 (Brody et al., 2022), whose ranking of neighbours depends on the vertex that asks.
    GatV2Conv {
        /// Whether `lin_l` serves both ends, with no `lin_r`, as in a file from safetensors' `save_model`.
        share_weights
    }
}

impl<'t> GatV2Conv<'t> {
    /// As [`apply`](Self::apply), and also each edge's weights, after the loops were added.
    #[track_caller]
    pub fn apply_with_attention(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> (Value<'t>, Value<'t>) {
        let (is_pair, (x_src, x_dst)) = (x.is_pair(), x.ends());
        let (src, own) = (self.project(p / "lin_l", x_src, self.bias), g.dst().get(x_dst));
        let dst = match (self.share_weights, is_pair) {
            (true, false) => src,
            (true, true) => self.project(p.tied() / "lin_l", own, self.bias),
            (false, _) => self.project(p / "lin_r", own, self.bias),
        };
        let ((g, e), att) = (self.edges(p, g), self.attention_vector(p, "att"));
        let e = e.map(|e| self.project(p / "lin_edge", e, false));
        let score = |u: Neighbor<'t>, v: Vertex<'t>| {
            let sum = u.get(src) + v.get(dst);
            e.map_or(sum, |e| sum + u.edge(e)).leaky_relu(self.negative_slope).dot(att)
        };
        let (sum, _, weights) = attend(g, self.dropout, score, |u| u.get(src));
        (self.finish(p, sum, own), weights)
    }
}

/// Dot-product attention over neighbours (Shi et al., 2021).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TransformerConv<'t> {
    width: usize,
    heads: usize,
    concat: bool,
    beta: bool,
    dropout: f64,
    edge_attr: Option<Value<'t>>,
    bias: bool,
    root_weight: bool,
}

impl<'t> TransformerConv<'t> {
    /// A layer to `width` features a head.
    pub fn new(width: usize) -> Self {
        Self {
            width,
            heads: 1,
            concat: true,
            beta: false,
            dropout: 0.0,
            edge_attr: None,
            bias: true,
            root_weight: true,
        }
    }

    options! {
        /// The number of heads: by default 1.
        heads: usize;
        /// Whether the heads are put side by side, as by default, or averaged.
        concat: bool;
        /// Whether a learnt gate, `lin_beta`, mixes the skip connection in.
        beta: bool;
        /// The rate at which attention weights are dropped.
        dropout: f64;
        /// Features of the edges, which `lin_edge` adds to keys and values.
        edge_attr: Value<'t> => Some;
        /// Whether the dense layers have a bias. By default they have.
        bias: bool;
        /// Whether a vertex's own features are added, through `lin_skip`, as by default.
        root_weight: bool;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> Value<'t> {
        self.apply_with_attention(p, g, x).0
    }

    /// As [`apply`](Self::apply), and also each edge's weights, before dropout.
    #[track_caller]
    pub fn apply_with_attention(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> (Value<'t>, Value<'t>) {
        let (src, dst) = x.ends();
        let dst = features(g.dst().get(dst));
        let project = |name, x, bias| {
            Linear::new(self.heads * self.width)
                .bias(bias)
                .apply(p / name, features(x))
                .reshape([self.heads, self.width])
        };
        let [key, query, value] =
            [("lin_key", src), ("lin_query", dst), ("lin_value", src)].map(|(name, x)| project(name, x, self.bias));
        let e = self.edge_attr.map(|e| project("lin_edge", e, false));
        let with_edge = |u: Neighbor<'t>, x| e.map_or(u.get(x), |e| u.get(x) + u.edge(e));
        let score = |u, v: Vertex<'t>| v.get(query).dot(with_edge(u, key)) * (self.width as f64).sqrt().recip();
        let (sum, weights, _) = attend(g, self.dropout, score, |u| with_edge(u, value));

        let y = join_heads(sum, self.concat);
        // PyG's files hold `lin_skip` even when it is unused.
        let skip = Linear::new(y.width()).bias(self.bias).apply(p / "lin_skip", dst);
        let y = match (self.root_weight, self.beta) {
            (false, _) => y,
            (true, false) => y + skip,
            (true, true) => {
                let gate = Linear::new(1).bias(false).apply(p / "lin_beta", concat([y, skip, y - skip], -1)).sigmoid();
                gate * skip + (1.0 - gate) * y
            }
        };
        (y, weights)
    }
}
