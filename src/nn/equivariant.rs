//! The blocks of NequIP and its kin.
//!
//! Features are a list with a value of `[2l + 1, channels]` for each degree `l` from 0. Each has the parity of its
//! degree's spherical harmonics, so a model of these blocks commutes with reflections too.

use super::Traced;
use crate::{Edges, Init, Scope, Value, concat};

/// Mixes the channels of each degree, as e3nn's `Linear` does: `x W / sqrt(in)`, with no bias.
///
/// Degree `l` has a standard normal `weight.l` of `[in, out]`.
#[derive(Clone, Debug)]
#[must_use]
pub struct EquivariantLinear<'t> {
    widths: Vec<usize>,
    traced: Traced<'t>,
}

impl<'t> EquivariantLinear<'t> {
    /// A layer to this many channels of each degree from 0.
    pub fn new(widths: impl AsRef<[usize]>) -> Self {
        Self { widths: widths.as_ref().to_vec(), traced: Traced::default() }
    }

    /// Declares the parameters under `p` and applies them. The result has the degrees that have both a feature and a width.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, features: &[Value<'t>]) -> Vec<Value<'t>> {
        check("feature", features);
        let mut mixed = Vec::new();
        for (degree, (x, width)) in features.iter().zip(self.widths).enumerate() {
            let weight = p.param(&format!("weight.{degree}"), [x.width(), width], Init::Normal(1.0));
            mixed.push(x.matmul(weight * (x.width() as f64).sqrt().recip()));
        }
        mixed
    }
}

/// NequIP's convolution: the sum, over a vertex's edges, of weighted tensor products of the source's features with the
/// edge's spherical harmonics. It has no parameters of its own.
///
/// A *path* couples a feature of degree `a` with the harmonics of degree `b` to give degree `c`, where `a + b + c` is even.
/// Each channel of each path has its own weight on each edge. Weights, and the channels of the result, are in the order of
/// `c`, then `a`, then `b`.
///
/// ```
/// # use sunstar::{nn::*, *};
/// Program::trace(|t| {
///     let atoms = t.vertices("atoms");
///     let (near, position) = (t.edges("near", atoms, atoms), atoms.input("position", [3]));
///     let vector = near.map(|u, v| u.get(position) - v.get(position));
///     let harmonics = [0, 1].map(|degree| vector.spherical_harmonics(degree));
///     let features = [atoms.input("scalars", [1, 16]), atoms.input("vectors", [3, 8])];
///     let radial = |width| vector.norm(-1).bessel_basis(8, 5.0).linear(t / "radial", width);
///     let sums = TensorProductConv::new(1).apply(near, &features, &harmonics, radial);
///     assert_eq!([sums[0].shape(), sums[1].shape()], [[1, 16 + 8], [3, 16 + 8]]);
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TensorProductConv<'t> {
    degree: usize,
    traced: Traced<'t>,
}

impl<'t> TensorProductConv<'t> {
    /// A layer to features of up to this degree, or of the highest that a path reaches.
    pub fn new(degree: usize) -> Self {
        Self { degree, traced: Traced::default() }
    }

    /// `features` are tables of the sources, and `harmonics` of the edges, each by degree from 0. `weights` is told how many
    /// an edge needs, and gives a table of the edges with so many.
    #[track_caller]
    pub fn apply(
        self,
        edges: Edges<'t>,
        features: &[Value<'t>],
        harmonics: &[Value<'t>],
        weights: impl FnOnce(usize) -> Value<'t>,
    ) -> Vec<Value<'t>> {
        if features.is_empty() || harmonics.is_empty() {
            weights(1).fail("`TensorProductConv` needs features and harmonics, of degree 0 at least");
            return features.to_vec();
        }
        check("feature", features);
        check("harmonic", harmonics);
        let pairs = || (0..features.len()).flat_map(|a| (0..harmonics.len()).map(move |b| (a, b)));
        let paths_to = |c| pairs().filter(move |&(a, b)| (a.abs_diff(b)..=a + b).contains(&c) && (a + b + c) % 2 == 0);
        let degrees = 0..=self.degree.min(features.len() + harmonics.len() - 2);
        let count = degrees.clone().flat_map(paths_to).map(|(a, _)| features[a].width()).sum();
        let weights = weights(count);
        if weights.shape() != [count] {
            weights.fail(format!("`TensorProductConv` needs [{count}] weights an edge, but got {:?}", weights.shape()));
        }
        let (mut results, mut taken) = (Vec::new(), 0);
        for c in degrees {
            let mut sums = Vec::new();
            for (a, b) in paths_to(c) {
                let width = features[a].width();
                let weight = weights.slice(0, taken..taken + width).reshape([1, width]);
                let product = edges.map(|u, _| u.get(features[a])).tensor_product(harmonics[b], c) * weight;
                sums.push(edges.update(|v| v.in_neighbors().map(|u| u.edge(product)).sum()));
                taken += width;
            }
            results.push(concat(sums, 1));
        }
        results
    }
}

/// The nonlinearity for features of any degree, as e3nn's `Gate`.
///
/// All scalars go through `activation`. The last of them, one for each channel of the higher degrees, then multiply those
/// channels and are dropped. e3nn also scales its activation to a mean square of 1, which is left to you.
#[track_caller]
pub fn equivariant_gate<'t>(features: &[Value<'t>], activation: impl FnOnce(Value<'t>) -> Value<'t>) -> Vec<Value<'t>> {
    check("feature", features);
    let Some((&scalars, higher)) = features.split_first() else { return Vec::new() };
    let (width, gates) = (scalars.width(), Vec::from_iter(higher.iter().map(|x| x.width())));
    let needed: usize = gates.iter().sum();
    if width <= needed {
        scalars.fail(format!("{width} scalars are too few: {needed} become gates, and at least one must be left"));
        return features.to_vec();
    }
    let mut gated = activation(scalars).split(1, [vec![width - needed], gates].concat());
    for (gate, &feature) in gated[1..].iter_mut().zip(higher) {
        *gate *= feature;
    }
    gated
}

#[track_caller]
fn check(what: &str, values: &[Value<'_>]) {
    for (degree, value) in values.iter().enumerate() {
        let (shape, length) = (value.shape(), 2 * degree + 1);
        if shape != [length, value.width()] {
            value.fail(format!("the {what} of degree {degree} has shape {shape:?}, not [{length}, channels]"));
        }
    }
}
