//! Layers over several kinds of vertex and of edge, with PyG's names for their weights.

use super::{Aggregation, Linear};
use crate::{Edges, HeteroGraph, Init, Scope, Value, Vertices, concat, einsum};
use std::collections::BTreeMap;

/// A table for each set of vertices, by the set's name.
pub type Tables<'t> = BTreeMap<String, Value<'t>>;

/// A set of edges, with its name and those of the sets at its ends: PyG's edge type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Relation<'t> {
    /// The name of the sources' set.
    pub src: String,
    /// Its own name.
    pub name: String,
    /// The name of the destinations' set.
    pub dst: String,
    /// The edges.
    pub edges: Edges<'t>,
}

impl<'t> Relation<'t> {
    /// The relation with these three names.
    pub fn new([src, name, dst]: [&str; 3], edges: Edges<'t>) -> Self {
        Self { src: src.into(), name: name.into(), dst: dst.into(), edges }
    }

    fn joined(&self, by: &str) -> String {
        [&self.src, &self.name, &self.dst].map(String::as_str).join(by)
    }

    #[track_caller]
    fn ends(&self, p: Scope<'t>, x: &Tables<'t>) -> (Value<'t>, Value<'t>) {
        let [src, dst] = [&self.src, &self.dst].map(|set| {
            x.get(set).copied().unwrap_or_else(|| {
                p.fail(format!(
                    "the relation {:?} needs a table of {set:?}, and there are only {:?}",
                    self.name,
                    x.keys()
                ));
                p.constant([0.0])
            })
        });
        (src, dst)
    }
}

/// The sets and edges of a [`HeteroSample`](crate::HeteroSample), which `Inputs::sample` gives to a call.
///
/// `docs/links.md` has a whole example.
#[derive(Clone, Debug)]
pub struct Blocks<'t> {
    scope: Scope<'t>,
    /// Each set's rows, and then each layer's destinations.
    sets: BTreeMap<String, Vec<Vertices<'t>>>,
    layers: Vec<Vec<Relation<'t>>>,
}

impl<'t> Blocks<'t> {
    /// Declares them for so many layers, under the root scope `t`.
    #[track_caller]
    pub fn new(t: Scope<'t>, graph: &HeteroGraph, layers: usize) -> Self {
        let mut sets = BTreeMap::new();
        for (name, _) in graph.sets() {
            let mut all = vec![t.vertices(name)];
            (0..layers).for_each(|layer| all.push(all[layer].prefix(&format!("{name} after layer {layer}"))));
            sets.insert(name.to_string(), all);
        }
        let block = |layer: usize, names @ [src, name, dst]: [&str; 3]| {
            Relation::new(names, t.edges(&format!("block{layer}.{name}"), sets[src][layer], sets[dst][layer + 1]))
        };
        let layers = (0..layers).map(|layer| graph.relations().map(|names| block(layer, names)).collect()).collect();
        Self { scope: t, sets, layers }
    }

    /// All of a set's rows, which the first layer reads.
    #[track_caller]
    pub fn rows(&self, set: &str) -> Vertices<'t> {
        self.set(set, 0)
    }

    /// A set's rows that are targets, which the last layer writes.
    #[track_caller]
    pub fn targets(&self, set: &str) -> Vertices<'t> {
        self.set(set, self.layers.len())
    }

    /// One layer's relations.
    #[track_caller]
    pub fn layer(&self, layer: usize) -> &[Relation<'t>] {
        if layer >= self.layers.len() {
            self.scope.fail(format!("there is no layer {layer} among {}", self.layers.len()));
        }
        self.layers.get(layer).map_or(&[], Vec::as_slice)
    }

    /// Declares the target links, which lead from the set `src` to the set `dst`.
    #[track_caller]
    pub fn links(&self, src: &str, dst: &str) -> Edges<'t> {
        self.scope.edges("target links", self.targets(src), self.targets(dst))
    }

    #[track_caller]
    fn set(&self, name: &str, at: usize) -> Vertices<'t> {
        self.sets.get(name).map(|all| all[at]).unwrap_or_else(|| {
            self.scope.fail(format!("there is no set of vertices named {name:?}, only {:?}", self.sets.keys()));
            self.scope.vertices(name)
        })
    }
}

/// A layer for each relation, whose results are joined at each set of destinations.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct HeteroConv<F> {
    layer: F,
    aggr: Aggregation,
}

impl<'t, F: Fn(Scope<'t>, &Relation<'t>, (Value<'t>, Value<'t>)) -> Value<'t>> HeteroConv<F> {
    /// `layer` is given a relation's scope, the relation, and the tables at its two ends.
    pub fn new(layer: F) -> Self {
        Self { layer, aggr: Aggregation::Sum }
    }

    options! {
        /// How the relations' results are joined: `Sum`, as by default, `Mean`, `Min` or `Max`.
        aggr: Aggregation;
    }

    /// Declares the parameters under `p`, and gives a table for each set that a relation leads to.
    #[track_caller]
    pub fn apply(&self, p: Scope<'t>, relations: &[Relation<'t>], x: &Tables<'t>) -> Tables<'t> {
        let mut results: BTreeMap<String, Vec<Value<'t>>> = BTreeMap::new();
        for relation in relations {
            let scope = p / "convs" / format!("<{}>", relation.joined("___").replace('.', "#")).as_str();
            results.entry(relation.dst.clone()).or_default().push((self.layer)(scope, relation, relation.ends(p, x)));
        }
        let join = |all: Vec<Value<'t>>| {
            let sum = || all[1..].iter().fold(all[0], |sum, &next| sum + next);
            let stacked = || concat(all.iter().map(|one| one.reshape([&[1], &one.shape()[..]].concat())), 0);
            match self.aggr {
                Aggregation::Sum => sum(),
                Aggregation::Mean => sum() / all.len() as f64,
                Aggregation::Min => stacked().min(0).reshape(all[0].shape()),
                Aggregation::Max => stacked().max(0).reshape(all[0].shape()),
                other => {
                    p.fail(format!("relations are joined by `Sum`, `Mean`, `Min` or `Max`, and not by `{other:?}`"));
                    all[0]
                }
            }
        };
        results.into_iter().map(|(set, all)| (set, join(all))).collect()
    }
}

/// Weights that add up to 1 over all of a vertex's edges in several sets, which lead to the same vertices. Each set
/// comes with a table of its edges' scores, and gets a table of their weights.
#[track_caller]
pub fn softmax_across<'t>(scores: &[(Edges<'t>, Value<'t>)]) -> Vec<Value<'t>> {
    let totals = scores.iter().map(|&(g, score)| g.update(|v| v.in_neighbors().map(|u| u.edge(score)).log_sum_exp()));
    let weights = |(&(g, score), share): (&(Edges<'t>, Value<'t>), Value<'t>)| {
        g.update(|v| v.in_neighbors().map(|u| u.edge(score)).softmax().map(|weight| weight * v.get(share)).per_edge())
    };
    scores.iter().zip(shares(totals.collect())).map(weights).collect()
}

/// Each set's share of a softmax across all, from the logarithm of its total.
#[track_caller]
fn shares(totals: Vec<Value<'_>>) -> Vec<Value<'_>> {
    let Some(shape) = totals.first().map(|first| first.shape()) else { return totals };
    let all = concat(totals.iter().map(|total| total.flatten().reshape([shape.iter().product(), 1])), 1).softmax(1);
    (0..totals.len()).map(|at| all.slice(1, at..=at).reshape(&shape)).collect()
}

/// The heterogeneous graph transformer (Hu et al., 2020): attention across all relations into a vertex.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct HgtConv {
    width: usize,
    heads: usize,
}

impl HgtConv {
    /// A layer to `width` features in all.
    pub fn new(width: usize) -> Self {
        Self { width, heads: 1 }
    }

    options! {
        /// The number of heads, which divides the width.
        heads: usize;
    }

    /// Declares the parameters under `p`, and gives a table for each set that a relation leads to. To share weights
    /// with PyG, give the relations in the order of its metadata.
    #[track_caller]
    pub fn apply<'t>(self, p: Scope<'t>, relations: &[Relation<'t>], x: &Tables<'t>) -> Tables<'t> {
        let Self { width, heads } = self;
        if heads == 0 || !width.is_multiple_of(heads) || relations.is_empty() {
            p.fail(format!("HGT needs a relation, and a width that its heads divide: not {width} and {heads}"));
            return x.clone();
        }
        let (size, count) = (width / heads, relations.len());
        let [of_keys, of_values] = ["k_rel", "v_rel"].map(|name| {
            let all =
                (p / name).param("weight", [heads * count, size, size], Init::Uniform((size as f64).sqrt().recip()));
            all.reshape([heads, count, size * size])
        });
        let matrix = |all: Value<'t>, at: usize| all.slice(1, at..=at).reshape([heads, size, size]);
        // Keys, queries and values apart, so that each is computed only for the rows that need it.
        let project = |set: &str, rows: Value<'t>, part: usize| {
            let (p, usual) =
                ((p / "kqv_lin" / "lins" / set).tied(), Init::Uniform((rows.width() as f64).sqrt().recip()));
            let own = |all: Value<'t>| all.slice(0, part * width..(part + 1) * width);
            let weight = own(p.param("weight", [3 * width, rows.width()], usual)).transpose(0, 1);
            (rows.matmul(weight) + own(p.param("bias", [3 * width], usual))).reshape([heads, size])
        };

        let mut results = Tables::new();
        for (set, &rows) in x {
            let (mut totals, mut means, mut own) = (Vec::new(), Vec::new(), None);
            for (at, relation) in relations.iter().enumerate().filter(|(_, relation)| relation.dst == *set) {
                let (g, (sources, _)) = (relation.edges, relation.ends(p, x));
                let (keys, values) = (project(&relation.src, sources, 0), project(&relation.src, sources, 2));
                let prior =
                    (p / "p_rel").param(&relation.joined("__"), [1, heads], Init::Const(1.0)).reshape([heads, 1]);
                // The relation's matrices go to the destinations' side, which in a sample has far fewer rows.
                let queries = project(set, *own.insert(g.dst().get(rows)), 1);
                let queries = einsum("he,hde->hd", [queries, matrix(of_keys, at)]) * (prior / (size as f64).sqrt());
                let (total, mean) = g.update(|v| {
                    let scores = v.in_neighbors().map(|u| u.get(keys).dot(v.get(queries)));
                    (
                        scores.log_sum_exp(),
                        v.in_neighbors().zip(scores.softmax()).map(|(u, weight)| weight * u.get(values)).sum(),
                    )
                });
                totals.push(total);
                means.push(einsum("hd,hde->he", [mean, matrix(of_values, at)]));
            }
            // As in PyG, a set that no relation leads to has these too.
            let skip = (p / "skip").param(set, [1], Init::Const(1.0)).sigmoid();
            let joined = means.into_iter().zip(shares(totals)).map(|(mean, share)| mean * share).reduce(|a, b| a + b);
            let joined = joined.unwrap_or_else(|| project(set, rows, 1));
            let y = Linear::new(width).apply(p / "out_lin" / "lins" / set.as_str(), joined.flatten().gelu());
            results.extend(
                own.map(|own| (set.clone(), if own.width() == width { skip * y + (1.0 - skip) * own } else { y })),
            );
        }
        relations.iter().for_each(|relation| _ = relation.ends(p, x));
        results
    }
}
