//! The Clebsch-Gordan coefficients of real spherical harmonics, with e3nn's signs.

use std::f64::consts::FRAC_1_SQRT_2;

/// Smaller coefficients are rounding errors of a zero.
const NEGLIGIBLE: f64 = 1e-11;

/// One term of a bilinear map: `result[result] += factor * left[left] * right[right]`.
#[derive(Clone, Copy)]
pub(super) struct Coupling {
    pub left: usize,
    pub right: usize,
    pub result: usize,
    pub factor: f64,
}

/// The terms that are not zero, for degrees that form a triangle. The squares of each result's factors add up to 1.
pub(super) fn clebsch_gordan(degrees: [usize; 3]) -> Vec<Coupling> {
    let [a, b, c] = degrees.map(|degree| degree as i32);
    let mut terms = Vec::new();
    for (i, j, k) in (-a..=a).flat_map(|i| (-b..=b).flat_map(move |j| (-c..=c).map(move |k| (i, j, k)))) {
        let mut factor = 0.0;
        for (left, right) in parts(a, i).flat_map(|left| parts(b, j).map(move |right| (left, right))) {
            for result in parts(c, k).filter(|result| result.order == left.order + right.order) {
                let real = [1.0, 0.0, -1.0, 0.0][(left.turns + right.turns - result.turns).rem_euclid(4) as usize];
                factor += real * left.size * right.size * result.size * complex([a, b, c], left.order, right.order);
            }
        }
        if f64::abs(factor) > NEGLIGIBLE {
            let [left, right, result] = [a + i, b + j, c + k].map(|place| place as usize);
            terms.push(Coupling { left, right, result, factor });
        }
    }
    terms
}

/// `size * i^turns` times the complex harmonic of this order.
#[derive(Clone, Copy)]
struct Part {
    order: i32,
    size: f64,
    turns: i32,
}

/// The complex harmonics that make up a real one: a sine if `order` is negative, and else a cosine.
fn parts(degree: i32, order: i32) -> impl Iterator<Item = Part> {
    let (size, count) = if order == 0 { (1.0, 1) } else { (FRAC_1_SQRT_2, 2) };
    let (m, sine) = (order.abs(), i32::from(order < 0));
    let both = [Part { order: -m, size, turns: -sine - degree }, Part { order: m, size, turns: 2 * m + sine - degree }];
    both.into_iter().take(count)
}

/// `<a m, b n | c m + n>`, by Racah's formula.
fn complex([a, b, c]: [i32; 3], m: i32, n: i32) -> f64 {
    let factorials = |numbers: &[i32]| numbers.iter().flat_map(|&top| 1..=top).map(f64::from).product::<f64>();
    let triangle = f64::from(2 * c + 1) * factorials(&[c + a - b, c - a + b, a + b - c]) / factorials(&[a + b + c + 1]);
    let orders = factorials(&[c + m + n, c - m - n, a - m, a + m, b - n, b + n]);
    let term = |k: i32| {
        let below = [k, a + b - c - k, a - m - k, b + n - k, c - b + m + k, c - a - n + k];
        below.iter().all(|&number| number >= 0).then(|| f64::powi(-1.0, k) / factorials(&below))
    };
    (triangle * orders).sqrt() * (0..=a + b - c).filter_map(term).sum::<f64>()
}
