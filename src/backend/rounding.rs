//! The reference in a program's own precision, from which tests learn what rounding can do to each result.
//!
//! Every operator rounds to nearest. A draw also moves each inexact result by up to one rounding of the sum of its
//! terms' magnitudes. Sums may be regrouped, so each can move on its own, and the terms of a sum of sums, or of a
//! multiple of one, are the inner ones. Other moves follow from the numbers alone, so that equal work gives equal
//! bits, as on a device.

use super::Call;
use super::evaluate::{Table, broadcast, evaluate, shaped, targets};
use crate::base::{DType, Result, hash};
use crate::ir::{Binary, Fold, Ir, NodeId, Op, Reduction, Unary};
use ndarray::Zip;

/// The rows of a long list that are added up in turn: a CPU's `stretch`, and a GPU's `part`.
const PART: u32 = 128;

#[derive(Clone, Copy)]
pub(crate) struct Rounding {
    pub draw: u64,
    /// How many roundings a result may move: 0 for none.
    pub reach: f64,
}

impl Rounding {
    /// A node's elements, given the `exact` ones that its operands make. A node that is a multiple of a sum has in
    /// `magnitudes` the same multiple of the sum of that sum's terms' magnitudes.
    pub(super) fn apply(
        self,
        ir: &Ir,
        node: NodeId,
        args: &[&Table],
        exact: Table,
        magnitudes: &mut [Option<Table>],
        call: &Call,
    ) -> Result<Table> {
        let (real, dims) = (ir.arithmetic(node), exact.raw_dim());
        let magnitude = |arg: usize| magnitudes[ir[node].args[arg].index()].clone().unwrap_or_else(|| args[arg].abs());
        let carries = self.reach > 0.0 && ir[node].args.iter().any(|arg| magnitudes[arg.index()].is_some());
        let with = |tables: &[&Table]| evaluate(ir, node, tables, call);
        // Cotangents are added two at a time, but all are terms of one sum, which may be regrouped.
        let adds_cotangents = self.reach > 0.0
            && ir[node].op == Op::Binary(Binary::Add)
            && ir[node].origin.backward
            && !ir[node].args.iter().any(|&arg| matches!(ir[arg].op, Op::Const(_)));
        let carried = match ir[node].op {
            Op::Reduce(Fold::Sum, _) | Op::Aggregate(Reduction::SUM, _) | Op::Matmul { .. } | Op::Outer(_) => {
                let sums = sums(ir, node, args, &magnitude(0), exact.len(), call, &|y| self.rounded(real, y))?;
                magnitudes[node.index()] = Some(shaped(dims.clone(), sums.iter().map(|sum| sum.magnitude).collect())?);
                let total = |(at, sum): (usize, Sum)| {
                    let (value, place) = (sum.ended + sum.part, (at * ir.nodes.len() + node.index()) as f64);
                    self.moved(
                        real,
                        self.rounded(real, value),
                        sum.size() * unit(real),
                        if self.keeps_ties() { value } else { place },
                    )
                };
                return shaped(dims, sums.into_iter().enumerate().map(total).collect());
            }
            _ if adds_cotangents => Some(with(&[&magnitude(0), &magnitude(1)])?),
            _ if !carries => None,
            // What cancelled within the operands still counts. What cancels here is the user's own difference.
            Op::Binary(Binary::Add) => {
                let [left, right] = [0, 1].map(|arg| magnitude(arg) - args[arg].abs());
                Some(with(&[&left, &right])? + exact.abs())
            }
            Op::Unary(Unary::Neg) => Some(magnitude(0)),
            Op::Binary(Binary::Div) => Some(with(&[&magnitude(0), &args[1].abs()])?),
            Op::Binary(Binary::Mul) => {
                let (left, right) = (with(&[&magnitude(0), &args[1].abs()])?, with(&[&args[0].abs(), &magnitude(1)])?);
                Some(Zip::from(&left).and(&right).map_collect(|left, right| left.max(*right)))
            }
            Op::Select => Some(with(&[args[0], &magnitude(1), &magnitude(2)])?),
            Op::Expand | Op::Reshape | Op::Transpose(..) | Op::Slice { .. } | Op::Gather(_) => {
                Some(with(&[&magnitude(0)])?)
            }
            _ => None,
        };
        magnitudes[node.index()] = carried;
        let divides_a_weight = |f| f == Binary::Div && ir[ir[node].args[0]].op == Op::Unary(Unary::Exp);
        Ok(match ir[node].op {
            Op::Binary(f) => Zip::from(&broadcast(args[0], &dims))
                .and(&broadcast(args[1], &dims))
                .and(magnitudes[node.index()].as_ref().unwrap_or(&exact))
                .map_collect(|&a, &b, &magnitude| match divides_a_weight(f) && self.vanishes(real, a / b) {
                    true => 0.0,
                    false => self.binary(real, f, [a, b], magnitude, adds_cotangents),
                }),
            Op::Unary(f) => args[0].mapv(|x| self.unary(real, f, x)),
            Op::Cast(dtype) if dtype.is_float() => args[0].mapv(|x| self.stored(dtype, x)),
            Op::Const(_) | Op::Table(_) => exact.mapv(|x| self.stored(real, x)),
            _ => exact,
        })
    }

    /// Whether equal sums move alike. If all ties were parted, a softmax of large scores would have a single weight in
    /// every draw, and none would see the terms of its gradient.
    fn keeps_ties(self) -> bool {
        self.draw % 4 >= 2
    }

    /// Kernels give 0 for a weight that is subnormal, and a softmax may find its weights in two factors.
    fn vanishes(self, real: DType, weight: f64) -> bool {
        weight.abs() < 4096.0 * least(real) && self.noise(weight) > 0.0
    }

    fn unary(self, real: DType, f: Unary, x: f64) -> f64 {
        let y = f.apply(x);
        match f {
            Unary::Neg | Unary::Abs | Unary::Sign | Unary::Floor | Unary::Relu => y,
            Unary::Exp | Unary::Sigmoid | Unary::Softplus if self.vanishes(real, y) => 0.0,
            _ if (x == 0.0 || x == 1.0) && y.fract() == 0.0 => y,
            _ => self.inexact(real, y),
        }
    }

    fn binary(self, real: DType, f: Binary, [a, b]: [f64; 2], magnitude: f64, is_regrouped: bool) -> f64 {
        let y = f.apply(a, b);
        let is_exact = match f {
            _ if is_regrouped => a == 0.0 || b == 0.0,
            Binary::Add => y - a == b && y - b == a,
            Binary::Sub => a - y == b && y + b == a,
            Binary::Mul => a.mul_add(b, -y) == 0.0,
            Binary::Div => y.mul_add(b, -a) == 0.0,
            Binary::Max | Binary::Min => true,
            _ => f.is_comparison() || y == 0.0,
        };
        let size = if y == 0.0 { 0.0 } else { magnitude.abs().max(least(real)) * unit(real) };
        if is_exact && round(real, y) == y { y } else { self.moved(real, y, size, y) }
    }

    fn stored(self, dtype: DType, x: f64) -> f64 {
        if round(dtype, x) == x { x } else { round(dtype, self.inexact(dtype, x)) }
    }

    fn inexact(self, dtype: DType, y: f64) -> f64 {
        self.moved(dtype, y, if y == 0.0 { 0.0 } else { y.abs().max(least(dtype)) * unit(dtype) }, y)
    }

    /// `y`, moved by up to `size` in a direction that follows from `key`, and rounded.
    fn moved(self, dtype: DType, y: f64, size: f64, key: f64) -> f64 {
        let step = self.noise(key) * size * y.signum();
        self.rounded(dtype, if step.is_finite() { y + step } else { y })
    }

    /// A draw's arithmetic does not overflow, so that a move which leaves the range still has a size.
    fn rounded(self, dtype: DType, y: f64) -> f64 {
        Some(round(dtype, y)).filter(|rounded| rounded.is_finite() || self.reach == 0.0).unwrap_or(y)
    }

    /// From half the reach to all of it, with either sign.
    fn noise(self, key: f64) -> f64 {
        let bits = hash::mix64(key.abs().to_bits() ^ hash::mix64(self.draw));
        let size = self.reach * (0.5 + f64::from(bits as u16) / 131_072.0);
        if bits >> 63 == 0 { size } else { -size }
    }
}

/// The `count` sums of a node that adds up its first operand, or products of it. That has these `magnitudes`.
fn sums(
    ir: &Ir,
    node: NodeId,
    args: &[&Table],
    magnitudes: &Table,
    count: usize,
    call: &Call,
    round: Round<'_>,
) -> Result<Vec<Sum>> {
    let (op, shape) = (ir[node].op, ir[node].ty.shape);
    let (rows, mut sums) = (ir[ir[node].args[0]].ty.shape, vec![Sum::default(); count]);
    let targets = op.map().map_or(Ok(Vec::new()), |map| targets(ir, map, call))?;
    let other: Vec<f64> = args.get(1).into_iter().flat_map(|table| table.iter().copied()).collect();
    let (size, inner, outer) = (rows.size(), rows.last(), shape.last());
    for (at, (&x, &magnitude)) in args[0].iter().zip(magnitudes).enumerate() {
        let mut add = |to: usize, factor: f64| sums[to].add(round, x, magnitude, factor);
        match op {
            Op::Reduce(_, axis) => {
                let (length, stride) = (rows.dim(axis.into()), rows.stride(axis.into()));
                add(at / (length * stride) * stride + at % stride, 1.0);
            }
            Op::Aggregate(..) => {
                let to = targets[at / size] as usize * size + at % size;
                add(to, 1.0);
                sums[to].end_row(round);
            }
            _ => {
                let (line, k, matrix) = (at / inner, at % inner, targets[at / size] as usize * inner * outer);
                for j in 0..outer {
                    let (in_line, in_matrix) = (line * outer + j, matrix + k * outer + j);
                    match op {
                        Op::Matmul { transposed: true, .. } => add(in_line, other[matrix + j * inner + k]),
                        Op::Matmul { .. } => add(in_line, other[in_matrix]),
                        _ => add(in_matrix, other[in_line]),
                    }
                }
            }
        }
    }
    Ok(sums)
}

type Round<'a> = &'a dyn Fn(f64) -> f64;

/// A sum that is rounded after each term.
#[derive(Clone, Copy, Default)]
struct Sum {
    /// The parts that have ended, and the one that has had so many `rows`.
    ended: f64,
    part: f64,
    rows: u32,
    /// The sum of the terms' magnitudes, and the same with those of the inner terms.
    magnitude: f64,
    inner: f64,
    /// The sum of the squares of the partial sums, each of which a plain loop would round.
    partials: f64,
    /// Whether there is anything to round: several terms, or a product.
    is_rounded: bool,
}

impl Sum {
    fn add(&mut self, round: Round<'_>, x: f64, inner: f64, factor: f64) {
        let (term, inner) = (x * factor, inner * factor.abs());
        if term != 0.0 {
            self.is_rounded |= self.magnitude > 0.0 || factor.abs() != 1.0;
            self.part = round(self.part + round(term));
            self.magnitude += term.abs();
            self.inner += inner;
            self.partials += (self.ended + self.part).powi(2);
        }
    }

    fn end_row(&mut self, round: Round<'_>) {
        self.rows += 1;
        if self.rows == PART {
            (self.ended, self.part, self.rows) = (round(self.ended + self.part), 0.0, 0);
        }
    }

    /// What one rounding is of. A long sum of like signs has a greater error in a plain loop, which is counted too.
    fn size(self) -> f64 {
        if self.is_rounded { self.inner * (self.partials.sqrt() / self.magnitude).max(1.0) } else { 0.0 }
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
