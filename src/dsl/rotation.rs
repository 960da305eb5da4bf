//! Operators that commute with rotations. A feature of degree `l` is a row of `[2l + 1, channels]`.

use super::coupling::{Coupling, clebsch_gordan};
use super::scope::Scope;
use super::shaping::concat;
use super::value::Value;

/// The highest degree, as in e3nn.
const MAX_DEGREE: usize = 12;

impl Value<'_> {
    /// The cross product along `axis`, which is 3 long in both rows. Other axes broadcast.
    #[track_caller]
    pub fn cross(self, other: Self, axis: isize) -> Self {
        let Some(at) = self.axis(axis) else { return self };
        let (ours, theirs) = (self.shape(), other.shape());
        if ours.len() != theirs.len() || ours[at] != 3 || theirs[at] != 3 {
            let message = format!("`cross` of rows of shape {ours:?} and {theirs:?} along axis {at}");
            self.trace.fail(message, "the rows need the same number of axes, and 3 elements along that one");
            return self;
        }
        let (a, b) = (self.split(axis, [1; 3]), other.split(axis, [1; 3]));
        concat([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]], axis)
    }

    /// The real spherical harmonics of this vector's direction: `[2 * degree + 1, 1]` from `[3]`, or
    /// `[2 * degree + 1, channels]` from `[3, channels]`.
    ///
    /// They are e3nn's, with `normalize=True` and `normalization="component"`: each has a mean square of 1, and degree 1
    /// is `sqrt(3) * (x, y, z)`. The zero vector gives 0 above degree 0. The highest degree is 12.
    #[track_caller]
    pub fn spherical_harmonics(self, degree: usize) -> Self {
        let shape = self.shape();
        if !matches!(shape[..], [3] | [3, _]) || degree > MAX_DEGREE {
            let message = format!("`spherical_harmonics` of degree {degree}, for a row of shape {shape:?}");
            self.trace.fail(message, format!("it takes [3] or [3, channels], and a degree up to {MAX_DEGREE}"));
            return self;
        }
        let vector = self.reshape([3, shape.get(1).copied().unwrap_or(1)]);
        let length = vector.norm(0);
        let (is_zero, one) = (length.eq(0.0), Self::literal(self.trace, 1.0));
        if degree == 0 {
            return Self { kind: length.kind, place: length.place, ..one.expand(length.ty()) };
        }
        let direction = (vector / is_zero.select(1.0, length)).split(0, [1; 3]);
        // The polar axis is y, and the azimuth goes from z to x.
        let (x, y, z, square) = (direction[0], direction[1], direction[2], is_zero.select(0.0, 1.0));
        let mut harmonics = vec![legendre(degree, 0, y, square); 2 * degree + 1];
        let (mut cosine, mut sine) = (z, x);
        for order in 1..=degree {
            let polar = legendre(degree, order, y, square);
            (harmonics[degree - order], harmonics[degree + order]) = (polar * sine, polar * cosine);
            (cosine, sine) = (cosine * z - sine * x, sine * z + cosine * x);
        }
        concat(harmonics, 0)
    }

    /// The part of this `degree` in the product of two features, channel by channel: `[2 * degree + 1, channels]`.
    ///
    /// Each row is `[2l + 1, channels]`, or has one channel that serves all, as spherical harmonics do. `degree` lies
    /// from the difference of their degrees to the sum. The coefficients are e3nn's `wigner_3j` times
    /// `sqrt(2 * degree + 1)`, which keeps a mean square of 1.
    ///
    /// ```
    /// # use sunstar::*;
    /// Program::trace(|t| {
    ///     let atoms = t.vertices("atoms");
    ///     let (vectors, direction) = (atoms.input("vectors", [3, 32]), atoms.input("direction", [3]));
    ///     assert_eq!(vectors.tensor_product(direction.spherical_harmonics(2), 3).shape(), [7, 32]);
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn tensor_product(self, other: Self, degree: usize) -> Self {
        let (Some(a), Some(b)) = (self.degree(), other.degree()) else { return self };
        let (ours, theirs, degrees) = (self.width(), other.width(), a.abs_diff(b)..=MAX_DEGREE.min(a + b));
        if !degrees.contains(&degree) {
            let message = format!("the product of degrees {a} and {b} has no part of degree {degree}");
            self.trace.fail(message, format!("choose one from {} to {}", degrees.start(), degrees.end()));
            return self;
        } else if ours != theirs && ours.min(theirs) > 1 {
            let message = format!("`tensor_product` of {ours} channels with {theirs}");
            self.trace.fail(message, "both need the same number, or one of them a single channel");
            return self;
        } else if a == 0 || b == 0 {
            return self * other;
        }
        let (terms, length) = (clebsch_gordan([a, b, degree]), 2 * degree + 1);
        if ours == theirs {
            self.unrolled(other, &terms, length)
        } else if theirs == 1 {
            self.by_columns(other, &terms, length)
        } else {
            let swapped = terms.iter().map(|&term| Coupling { left: term.right, right: term.left, ..term });
            other.by_columns(self, &Vec::from_iter(swapped), length)
        }
    }

    /// A bilinear map, written out without its zeros.
    #[track_caller]
    fn unrolled(self, other: Self, terms: &[Coupling], length: usize) -> Self {
        let (left, right) = (self.components(), other.components());
        let mut sums = vec![Self::literal(self.trace, 0.0); length];
        for term in terms {
            sums[term.result] += left[term.left] * right[term.right] * term.factor;
        }
        concat(sums, 0)
    }

    /// The same where `narrow` has one channel. The coefficients meet it first, once for all channels, and leave a small
    /// matrix. Taken a column at a time, each product has the shape of the result, so a sum over edges is one sweep.
    #[track_caller]
    fn by_columns(self, narrow: Self, terms: &[Coupling], length: usize) -> Self {
        let (wide, count) = (self.components(), narrow.shape()[0]);
        let mut table = vec![0.0; count * wide.len() * length];
        for term in terms {
            table[(term.right * wide.len() + term.left) * length + term.result] = term.factor;
        }
        let table = Scope::root(self.trace).constant(table).reshape([count, wide.len() * length]);
        // As a matmul the matrix is stored. Recomputed, it would nest one sum in another, and gradients would not fuse.
        let columns = narrow.reshape([1, count]).matmul(table).split(1, vec![length; wide.len()]);
        let mut sum = Self::literal(self.trace, 0.0);
        for (column, component) in columns.into_iter().zip(wide) {
            sum += column.reshape([length, 1]) * component;
        }
        sum
    }

    #[track_caller]
    fn components(self) -> Vec<Self> {
        self.split(0, vec![1; self.shape()[0]])
    }

    #[track_caller]
    fn degree(self) -> Option<usize> {
        match self.shape()[..] {
            [length, _] if length % 2 == 1 && length / 2 <= MAX_DEGREE => Some(length / 2),
            ref shape => {
                let help = format!("a feature of degree l is [2l + 1, channels], with l up to {MAX_DEGREE}");
                self.trace.fail(format!("`tensor_product` of a row of shape {shape:?}"), help);
                None
            }
        }
    }
}

/// The associated Legendre function of `cosine` without its power of the sine, scaled for a harmonic with a mean
/// square of 1. `square` is the direction's squared length: 1, or 0 if there is none.
#[track_caller]
fn legendre<'t>(degree: usize, order: usize, cosine: Value<'t>, square: Value<'t>) -> Value<'t> {
    let start = (1..=order).map(|m| (2 * m + 1) as f64 / (2 * m) as f64).product::<f64>();
    let mut now = Value::literal(cosine.trace, if order == 0 { 1.0 } else { (2.0 * start).sqrt() });
    let ratio = |l: usize| ((4 * l * l - 1) as f64 / (l * l - order * order) as f64).sqrt();
    let mut before = None;
    for l in order + 1..=degree {
        let mut next = now * ratio(l) * cosine;
        if let Some(before) = before {
            next -= square * before * (ratio(l) / ratio(l - 1));
        }
        (before, now) = (Some(now), next);
    }
    now
}
