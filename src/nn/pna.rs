//! Principal neighbourhood aggregation.

use super::Aggregation;
use crate::{Edges, Init, Neighbor, Scope, Value, concat};

/// How [`PnaConv`] scales an aggregate by the vertex's in-degree `d`, against the mean over the training graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scaler {
    /// By 1.
    Identity,
    /// By `log(d + 1)`.
    Amplification,
    /// By `1 / log(d + 1)`.
    Attenuation,
    /// By `d`.
    Linear,
    /// By `1 / d`.
    InverseLinear,
}

/// PNA (Corso et al., 2020): several aggregates of the messages, each scaled by degree in several ways.
///
/// ```
/// # use sunstar::{nn::*, *};
/// Program::trace(|t| {
///     let atoms = t.vertices("atoms");
///     let (bonds, x) = (t.edges("bonds", atoms, atoms), atoms.input("x", [16]));
///     // The training graphs have no atom without a bond, 30 with one, and 50 with two.
///     let layer = PnaConv::new(16, &[Aggregation::Mean, Aggregation::Std], &[Scaler::Amplification], &[0, 30, 50]);
///     t.output("y", layer.apply(t / "conv", bonds, x));
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PnaConv<'t> {
    width: usize,
    aggregators: Vec<Aggregation>,
    scalers: Vec<Scaler>,
    /// The means of `d` and of `log(d + 1)`.
    means: [f64; 2],
    edge_attr: Option<Value<'t>>,
    towers: usize,
    pre_layers: usize,
    post_layers: usize,
    divide_input: bool,
}

impl<'t> PnaConv<'t> {
    /// A layer to `width` features. `degrees[d]` counts the training vertices whose in-degree is `d`.
    pub fn new(width: usize, aggregators: &[Aggregation], scalers: &[Scaler], degrees: &[usize]) -> Self {
        let sum = |f: fn(f64) -> f64| {
            (0..).zip(degrees).map(|(degree, &count)| f(f64::from(degree)) * count as f64).sum::<f64>()
        };
        let means = [sum(|degree| degree), sum(f64::ln_1p)].map(|total| total / sum(|_| 1.0));
        let (aggregators, scalers) = (aggregators.to_vec(), scalers.to_vec());
        Self {
            width,
            aggregators,
            scalers,
            means,
            edge_attr: None,
            towers: 1,
            pre_layers: 1,
            post_layers: 1,
            divide_input: false,
        }
    }

    options! {
        /// Features of the edges, which join the messages' input through `edge_encoder`.
        edge_attr: Value<'t> => Some;
        /// The number of networks side by side: by default 1.
        towers: usize;
        /// The dense layers before aggregating: by default 1.
        pre_layers: usize;
        /// The dense layers after it: by default 1.
        post_layers: usize;
        /// Whether each tower gets its share of the features, rather than all.
        divide_input: bool;
    }

    /// Declares the parameters under `p`, and applies the layer.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
        let divides = |width: usize| self.towers > 0 && width.is_multiple_of(self.towers);
        if !divides(self.width) || self.divide_input && !divides(x.width()) {
            p.fail(format!(
                "{} towers cannot share {} input and {} output features",
                self.towers,
                x.width(),
                self.width
            ));
            return x;
        } else if self.aggregators.is_empty() || self.scalers.is_empty() || self.means[0].is_nan() {
            p.fail("PNA needs an aggregator, a scaler, and a degree histogram with a vertex in it");
            return x;
        }
        let inner = if self.divide_input { x.width() / self.towers } else { x.width() };
        let e = self.edge_attr.map(|e| e.linear(p / "edge_encoder", inner));
        let mean = |at: usize, name| (p / "aggr_module").buffer(name, [1], Init::Const(self.means[at]));
        let (mean, mean_log) = (mean(0, "avg_deg_lin"), mean(1, "avg_deg_log"));
        let tower = |tower: usize| {
            let x = if self.divide_input { x.slice(-1, tower * inner..(tower + 1) * inner) } else { x };
            let joined = g.update(|v| {
                let input = |u: Neighbor<'t>| concat([v.get(x), u.get(x)].into_iter().chain(e.map(|e| u.edge(e))), -1);
                let messages =
                    v.in_neighbors().map(|u| network(p / "pre_nns" / tower, input(u), inner, self.pre_layers));
                let aggregates: Vec<Value<'t>> = self.aggregators.iter().map(|how| how.reduce(messages)).collect();
                let degree = v.in_degree();
                let scale = |scaler: &Scaler| match scaler {
                    Scaler::Identity => p.constant([1.0]),
                    Scaler::Amplification => degree.ln_1p() / mean_log,
                    Scaler::Attenuation => mean_log / degree.maximum(1.0).ln_1p(),
                    Scaler::Linear => degree / mean,
                    Scaler::InverseLinear => mean / degree.maximum(1.0),
                };
                let scaled =
                    self.scalers.iter().map(scale).flat_map(|scale| aggregates.iter().map(move |&each| each * scale));
                concat([v.get(x)].into_iter().chain(scaled), -1)
            });
            network(p / "post_nns" / tower, joined, self.width / self.towers, self.post_layers)
        };
        concat((0..self.towers).map(tower), -1).linear(p / "lin", self.width)
    }
}

/// Dense layers with ReLUs between them, numbered as in a `Sequential`.
fn network<'t>(p: Scope<'t>, x: Value<'t>, width: usize, layers: usize) -> Value<'t> {
    (1..layers).fold(x.linear(p / 0, width), |h, layer| h.relu().linear(p / (2 * layer), width))
}
