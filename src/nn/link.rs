//! Models and scores for links.

use super::GcnConv;
use crate::{Edges, Ends, Init, Scope, Value};

/// For each link, the dot product of the rows at its ends.
#[track_caller]
pub fn dot_score<'t>(links: Edges<'t>, h: impl Ends<'t>) -> Value<'t> {
    let (src, dst) = h.ends();
    links.map(|u, v| u.get(src).dot(v.get(dst)))
}

/// DistMult (Yang et al., 2015): for each link, the dot product of its ends' rows, weighted by its relation's row.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DistMult<'t> {
    relation: Value<'t>,
}

impl<'t> DistMult<'t> {
    /// `relation` holds each link's relation, as ids whose bound counts the relations.
    pub fn new(relation: Value<'t>) -> Self {
        Self { relation }
    }

    /// Declares `rel_emb.weight` under `p`, and scores the links.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, links: Edges<'t>, h: impl Ends<'t>) -> Value<'t> {
        let (src, dst) = h.ends();
        let rows = (p / "rel_emb").param("weight", [self.relation.one_hot().width(), src.width()], Init::Glorot);
        links.map(|u, v| (u.get(src) * rows.pick(u.edge(self.relation))).dot(v.get(dst)))
    }
}

/// LightGCN (He et al., 2020): a weighted sum of embeddings that are spread over 0, 1, 2 and more hops.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LightGcn<'t> {
    width: usize,
    layers: usize,
    edge_weight: Option<Value<'t>>,
}

impl<'t> LightGcn<'t> {
    /// Embeddings of `width` features, spread over up to `layers` hops.
    pub fn new(width: usize, layers: usize) -> Self {
        Self { width, layers, edge_weight: None }
    }

    options! {
        /// A weight for each edge.
        edge_weight: Value<'t> => Some;
    }

    /// Declares `embedding.weight` and the buffer `alpha` under `p`. `ids` holds each vertex's row of the embeddings.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, ids: Value<'t>) -> Value<'t> {
        let mut h = (p / "embedding").param("weight", [ids.one_hot().width(), self.width], Init::Glorot).pick(ids);
        let alpha = p.buffer("alpha", [self.layers + 1], Init::Const(1.0 / (self.layers + 1) as f64));
        let spread =
            self.edge_weight.into_iter().fold(GcnConv::new(self.width).add_self_loops(false), GcnConv::edge_weight);
        let mut sum = h * alpha.slice(0, ..1);
        for hop in 1..=self.layers {
            h = spread.propagate(p, g, 0.0, h);
            sum += h * alpha.slice(0, hop..=hop);
        }
        sum
    }
}
