//! Initial values of parameters.

use super::hash::Stream;

/// How a parameter, buffer or slot starts out.
///
/// The values depend on the seed and the name alone, so adding a layer leaves the others as they were. For values of
/// your own, follow [`Program::init`](crate::Program::init) by [`State::set`](crate::State::set).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// Every element is this number.
    Const(f64),
    /// Uniform between minus and plus this bound.
    Uniform(f64),
    /// Normal around 0 with this standard deviation.
    Normal(f64),
    /// Uniform within `sqrt(6 / (a + b))`, where `a` and `b` are the last two axes: PyG's `glorot`.
    Glorot,
}

impl Init {
    pub(crate) fn values(self, dims: &[usize], seed: u64, name: &str) -> impl Iterator<Item = f64> + use<> {
        let mut stream = Stream::new(seed, name);
        let fans = dims.iter().rev().chain(&[1, 1]).take(2).sum::<usize>();
        (0..dims.iter().product::<usize>()).map(move |_| match self {
            Self::Const(value) => value,
            Self::Uniform(bound) => bound * (2.0 * stream.uniform() - 1.0),
            Self::Normal(deviation) => deviation * stream.normal(),
            Self::Glorot => (6.0 / fans as f64).sqrt() * (2.0 * stream.uniform() - 1.0),
        })
    }
}
