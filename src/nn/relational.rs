//! The layer for graphs whose edges have types.

use super::{Aggregation, biased};
use crate::{Edges, Ends, Init, Scope, Value};

/// R-GCN (Schlichtkrull et al., 2018): for each relation, the mean of its neighbours times its own matrix.
///
/// ```
/// # use sunstar::{nn::*, *};
/// Program::trace(|t| {
///     let things = t.vertices("things");
///     let (facts, x) = (t.edges("facts", things, things), things.input("x", [16]));
///     t.output("y", RgcnConv::new(8, facts.ids("relation", 40)).num_bases(4).apply(t / "conv", facts, x));
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RgcnConv<'t> {
    width: usize,
    edge_type: Value<'t>,
    num_bases: Option<usize>,
    aggr: Aggregation,
    root_weight: bool,
    bias: bool,
}

impl<'t> RgcnConv<'t> {
    /// A layer to `width` features. `edge_type` holds each edge's relation, as ids whose bound counts the relations.
    pub fn new(width: usize, edge_type: Value<'t>) -> Self {
        Self { width, edge_type, num_bases: None, aggr: Aggregation::Mean, root_weight: true, bias: true }
    }

    options! {
        /// Makes each relation's matrix a mixture, `comp`, of this many.
        num_bases: usize => Some;
        /// How a relation's neighbours are reduced: `Mean`, as by default, or `Sum`.
        aggr: Aggregation;
        /// Whether a vertex's own features are added, through `root`, as by default.
        root_weight: bool;
        /// Whether there is a bias. By default there is.
        bias: bool;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>) -> Value<'t> {
        let ((src, dst), kind) = (x.ends(), self.edge_type);
        if !matches!(self.aggr, Aggregation::Mean | Aggregation::Sum) {
            p.fail(format!("R-GCN reduces a relation's neighbours by `Mean` or `Sum`, and not by `{:?}`", self.aggr));
        }
        let relations = kind.one_hot().width();
        let mut weight =
            p.param("weight", [self.num_bases.unwrap_or(relations), src.width(), self.width], Init::Glorot);
        if let Some(bases) = self.num_bases {
            let mixed = p
                .param("comp", [relations, bases], Init::Glorot)
                .matmul(weight.reshape([bases, src.width() * self.width]));
            weight = mixed.reshape([relations, src.width(), self.width]);
        }
        let mut y = g.update(|v| {
            let products = v.in_neighbors().map(|u| u.get(src).matmul(weight.pick(u.edge(kind))));
            if self.aggr == Aggregation::Sum {
                return products.sum();
            }
            let counts = v.in_neighbors().map(|u| u.edge(kind)).frequencies();
            products.zip(counts).map(|(product, count)| product / count).sum()
        });
        if self.root_weight {
            y += g.dst().get(dst).matmul(p.param("root", [dst.width(), self.width], Init::Glorot));
        }
        biased(p, y, self.bias)
    }
}
