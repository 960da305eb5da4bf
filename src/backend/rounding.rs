//! The reference in a program's own precision, from which tests learn what rounding can do to each result.
//!
//! Every operator rounds to nearest. A draw also moves each inexact result by up to one rounding of the sum of its
//! terms' magnitudes. Each sum moves on its own, since a rewrite may regroup it. Other moves follow from the numbers
//! alone, so that equal work gives equal bits, as on a device.

use crate::base::{DType, hash};
use crate::ir::{Binary, Fold, Ir, NodeId, Op, Reduction, Unary};
use ndarray::ArrayD;

#[derive(Clone, Copy)]
pub(crate) struct Rounding {
    pub draw: u64,
    /// How many roundings a result may move: 0 for none.
    pub reach: f64,
}

impl Rounding {
    /// A node's elements, given the `exact` ones that its operands make, and the `targets` of its map.
    pub(super) fn apply(
        self,
        ir: &Ir,
        node: NodeId,
        args: &[&ArrayD<f64>],
        exact: &ArrayD<f64>,
        targets: &[u32],
    ) -> Vec<f64> {
        let (real, op, shape) = (ir.declared.real, ir[node].op, ir[node].ty.shape);
        let flat = |table: &ArrayD<f64>| table.iter().copied().collect::<Vec<f64>>();
        let wide = |arg: usize| flat(&super::reference::broadcast(args[arg], &exact.raw_dim()));
        let mut sums = Vec::new();
        let mut add = |at: usize, term: f64| {
            sums.resize(exact.len(), Sum::default());
            sums[at].add(real, term);
        };
        match op {
            Op::Binary(f) => {
                let operands = wide(0).into_iter().zip(wide(1));
                return operands.map(|(a, b)| self.binary(real, f, a, b)).collect();
            }
            Op::Unary(f) => return args[0].iter().map(|&x| self.unary(real, f, x)).collect(),
            Op::Cast(dtype) if dtype.is_float() => return args[0].iter().map(|&x| self.stored(dtype, x)).collect(),
            Op::Const(_) | Op::Table(_) => return exact.iter().map(|&x| self.stored(real, x)).collect(),
            Op::Reduce(Fold::Sum, axis) => {
                let (length, stride) = (args[0].shape()[usize::from(axis) + 1], shape.stride(axis.into()));
                args[0].iter().enumerate().for_each(|(at, &x)| add(at / (length * stride) * stride + at % stride, x));
            }
            Op::Aggregate(Reduction::SUM, _) => {
                let size = shape.size();
                args[0].iter().enumerate().for_each(|(at, &x)| add(targets[at / size] as usize * size + at % size, x));
            }
            Op::Matmul { .. } | Op::Outer(_) => {
                let (rows, other) = (ir[ir[node].args[0]].ty.shape, flat(args[1]));
                let (inner, outer) = (rows.last(), shape.last());
                for (at, &x) in args[0].iter().enumerate() {
                    let (line, k, matrix) =
                        (at / inner, at % inner, targets[at / rows.size()] as usize * inner * outer);
                    for j in 0..outer {
                        let (in_line, in_matrix) = (line * outer + j, matrix + k * outer + j);
                        match op {
                            Op::Matmul { transposed: true, .. } => add(in_line, x * other[matrix + j * inner + k]),
                            Op::Matmul { .. } => add(in_line, x * other[in_matrix]),
                            _ => add(in_matrix, x * other[in_line]),
                        }
                    }
                }
            }
            _ => return flat(exact),
        }
        sums.resize(exact.len(), Sum::default());
        let total = |(at, sum): (usize, Sum)| {
            // Rounding loses no more than the lesser terms, unless the greatest is a product and is rounded itself.
            let most = if matches!(op, Op::Matmul { .. } | Op::Outer(_)) { f64::INFINITY } else { sum.lesser };
            let size = (sum.greatest + sum.lesser).max(sum.partials.sqrt().min(1e3 * sum.lesser));
            self.moved(real, sum.value, (size * unit(real)).min(most), (at * ir.nodes.len() + node.index()) as f64)
        };
        sums.into_iter().enumerate().map(total).collect()
    }

    fn unary(self, real: DType, f: Unary, x: f64) -> f64 {
        let y = f.apply(x);
        match f {
            Unary::Neg | Unary::Abs | Unary::Sign | Unary::Floor | Unary::Relu => y,
            // Kernels give 0 for what is subnormal, and a softmax may find its weights in two factors.
            Unary::Exp | Unary::Sigmoid | Unary::Softplus if y < 4096.0 * least(real) && self.noise(y) > 0.0 => 0.0,
            _ if (x == 0.0 || x == 1.0) && y.fract() == 0.0 => y,
            _ => self.inexact(real, y),
        }
    }

    fn binary(self, real: DType, f: Binary, a: f64, b: f64) -> f64 {
        let y = f.apply(a, b);
        let lost = match f {
            Binary::Add | Binary::Sub => {
                let b = if f == Binary::Sub { -b } else { b };
                if round(real, y) != y || y - a != b || y - b != a {
                    return self.moved(real, y, (y.abs() * unit(real)).min(a.abs()).min(b.abs()), y);
                }
                0.0
            }
            Binary::Mul => a.mul_add(b, -y),
            Binary::Div => y.mul_add(b, -a),
            Binary::Pow => y,
            _ => 0.0,
        };
        if lost == 0.0 && round(real, y) == y { y } else { self.inexact(real, y) }
    }

    fn stored(self, dtype: DType, x: f64) -> f64 {
        if round(dtype, x) == x { x } else { self.inexact(dtype, x) }
    }

    fn inexact(self, dtype: DType, y: f64) -> f64 {
        self.moved(dtype, y, if y == 0.0 { 0.0 } else { y.abs().max(least(dtype)) * unit(dtype) }, y)
    }

    /// `y`, moved by up to `size` in a direction that follows from `key`, and rounded.
    fn moved(self, dtype: DType, y: f64, size: f64, key: f64) -> f64 {
        let step = self.noise(key) * size * y.signum();
        round(dtype, if step.is_finite() { y + step } else { y })
    }

    /// From half the reach to all of it, with either sign.
    fn noise(self, key: f64) -> f64 {
        let bits = hash::mix64(key.abs().to_bits() ^ hash::mix64(self.draw));
        let size = self.reach * (0.5 + f64::from(bits as u16) / 131_072.0);
        if bits >> 63 == 0 { size } else { -size }
    }
}

/// A sum that is rounded after each term.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    /// The greatest of the terms' magnitudes, and the sum of the others.
    greatest: f64,
    lesser: f64,
    /// The sum of the squares of the partial sums, each of which is rounded.
    partials: f64,
}

impl Sum {
    fn add(&mut self, real: DType, term: f64) {
        if term != 0.0 {
            self.value = round(real, self.value + round(real, term));
            self.lesser += self.greatest.min(term.abs());
            self.greatest = self.greatest.max(term.abs());
            self.partials += self.value * self.value;
        }
    }
}

fn round(dtype: DType, x: f64) -> f64 {
    match dtype {
        DType::F64 => x,
        DType::F32 => f64::from(x as f32),
        _ => dtype.round(x),
    }
}

/// The relative size of one rounding. In `f64` it is doubled, or the move would mostly be rounded away.
fn unit(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2f64.powi(-11),
        DType::BF16 => 2f64.powi(-8),
        DType::F32 => 2f64.powi(-24),
        _ => f64::EPSILON,
    }
}

/// The least normal number.
fn least(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2f64.powi(-14),
        DType::F64 => f64::MIN_POSITIVE,
        _ => f64::from(f32::MIN_POSITIVE),
    }
}
