//! Directed rounding, worked out from the nearest result and the sign of its error.

use super::float::Float;
use super::site::Site;

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// Claims `.rn` and its kin, with `suffix` after them: "i" for rounding to an integer.
    pub fn claim(site: &mut Site, suffix: &str) -> Option<Rounding> {
        site.claim(|modifier| match modifier.strip_suffix(suffix)? {
            "rn" => Some(Rounding::Nearest),
            "rz" => Some(Rounding::Zero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    #[inline(always)]
    pub fn to_integer(self, x: f64) -> f64 {
        match self {
            Rounding::Nearest => x.round_ties_even(),
            Rounding::Zero => x.trunc(),
            Rounding::Down => x.floor(),
            Rounding::Up => x.ceil(),
        }
    }

    /// `excess` has the sign of the exact result minus `nearest`, and is zero or NaN if they are the same.
    #[inline(always)]
    pub fn adjust<T: Float>(self, nearest: T, excess: f64) -> T {
        let negative = nearest.into().is_sign_negative();
        let down = (self == Rounding::Down) | (self == Rounding::Zero) & !negative;
        let up = (self == Rounding::Up) | (self == Rounding::Zero) & negative;
        let step = i64::from(up & (excess > 0.0)) - i64::from(down & (excess < 0.0));
        // Neighbouring numbers of one sign have neighbouring bits.
        T::from_bits(nearest.bits().wrapping_add_signed(if negative { -step } else { step }))
    }

    /// Rounds the exact sum of two doubles to a `T`.
    #[inline(always)]
    pub fn sum<T: Float>(self, a: f64, b: f64) -> T {
        // Terms that cancel give -0 when rounding down, and +0 otherwise.
        let sum = if self == Rounding::Down { -(-a - b) } else { a + b };
        let from_b = sum - a;
        let lost = (a - (sum - from_b)) + (b - from_b);
        let overflowed = sum.is_infinite() & a.is_finite() & b.is_finite();
        let nearest = T::nearest(sum);
        self.adjust(nearest, if overflowed { -sum } else { (sum - nearest.into()) + lost })
    }
}
