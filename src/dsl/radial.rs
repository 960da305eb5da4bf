//! Functions of a distance: bases to expand it in, and envelopes that take it smoothly to 0 at a cutoff.

use super::value::Value;
use std::f64::consts::PI;

/// The highest power of a polynomial cutoff, which is written out term by term.
const MAX_POWER: usize = 64;

impl Value<'_> {
    /// `sqrt(2 / cutoff) * sin(n * pi * r / cutoff) / r` for `n` from 1 to `count`, from a row of one distance `r`.
    ///
    /// At 0 it has its limit. It goes on past the cutoff, so multiply it by an envelope.
    #[track_caller]
    pub fn bessel_basis(self, count: usize, cutoff: f64) -> Self {
        let Some((r, places)) = self.basis(count, 1, cutoff) else { return self };
        let (frequencies, is_zero) = ((places + 1.0) * (PI / cutoff), r.eq(0.0));
        is_zero.select(frequencies, (r * frequencies).sin() / is_zero.select(1.0, r)) * (2.0 / cutoff).sqrt()
    }

    /// `count` Gaussians of height 1, from a row of one distance. Their centres go evenly from 0 to `cutoff`, a standard
    /// deviation apart, as in PyG's `GaussianSmearing`.
    #[track_caller]
    pub fn gaussian_basis(self, count: usize, cutoff: f64) -> Self {
        let Some((r, places)) = self.basis(count, 2, cutoff) else { return self };
        ((r * ((count - 1) as f64 / cutoff) - places).square() * -0.5).exp()
    }

    /// `(cos(pi * r / cutoff) + 1) / 2` up to `cutoff`, and then 0. Its first derivative is continuous.
    #[track_caller]
    pub fn cosine_cutoff(self, cutoff: f64) -> Self {
        self.check_cutoff(cutoff);
        self.ge(cutoff).select(0.0, (self * (0.5 * PI / cutoff)).cos().square())
    }

    /// The envelope of DimeNet and NequIP: 1 at 0, and 0 from `cutoff` on, with two continuous derivatives. It starts
    /// to fall as `r` to this `power`, which is usually 6.
    #[track_caller]
    pub fn polynomial_cutoff(self, power: usize, cutoff: f64) -> Self {
        self.check_cutoff(cutoff);
        if !(1..=MAX_POWER).contains(&power) {
            self.trace.fail(format!("the cutoff's power is {power}"), format!("a power is from 1 to {MAX_POWER}"));
            return self;
        }
        // With its triple root taken out, no terms cancel near the cutoff.
        let (x, mut rest) = (self / cutoff, Self::literal(self.trace, (power * (power + 1) / 2) as f64));
        for k in (1..power).rev() {
            rest = rest * x + (k * (k + 1) / 2) as f64;
        }
        self.ge(cutoff).select(0.0, (1.0 - x).pow(3.0) * rest)
    }

    /// The distance as `[1]`, and `0, 1, 2, ...` for each function of a basis.
    #[track_caller]
    fn basis(self, count: usize, least: usize, cutoff: f64) -> Option<(Self, Self)> {
        self.check_cutoff(cutoff);
        if self.ty().shape.size() != 1 {
            let message = format!("a basis expands one distance, but this row has shape {:?}", self.shape());
            self.trace.fail(message, "take a vector's length with `norm(-1)`");
            return None;
        } else if count < least {
            self.trace.fail(format!("the basis has {count} functions"), format!("it needs at least {least}"));
            return None;
        }
        Some((self.flatten(), self.iota(self.trace.shape(&[count]), 0)))
    }

    #[track_caller]
    fn check_cutoff(self, cutoff: f64) {
        if !(cutoff > 0.0 && cutoff.is_finite()) {
            self.trace.fail(format!("the cutoff is {cutoff}"), "a cutoff is positive and finite");
        }
    }
}
