//! Operators along the axes of a row: reductions, and those that only move elements. Axis -1 is the last.

use super::kind::Kind;
use super::value::Value;
use crate::base::{Error, ErrorKind, Shape};
use crate::ir::{Fold, Op, SetId, Type};
use std::ops::{Bound, RangeBounds};
use std::panic::{Location, resume_unwind};

/// Joins rows along `axis`. A shared value is repeated for each row.
///
/// With no value at all, it unwinds to [`Program::trace`](crate::Program::trace), which returns the error. Under
/// `panic = "abort"` that ends the process.
#[track_caller]
pub fn concat<'t>(values: impl IntoIterator<Item = Value<'t>>, axis: isize) -> Value<'t> {
    let mut values: Vec<Value<'t>> = values.into_iter().collect();
    let Some(&first) = values.first() else {
        // With no value there is no trace to report to and nothing to return, so tracing ends here.
        let error = Error::new(ErrorKind::Trace, "`concat` needs at least one value").at(Location::caller().into());
        resume_unwind(Box::new(error))
    };
    let (Some(axis), Some(place)) = (first.axis(axis), Value::meet(&mut values)) else { return first };
    let shapes: Vec<Shape> = values.iter().map(|value| value.ty().shape).collect();
    if shapes.iter().any(|shape| shape.with(axis, 1) != shapes[0].with(axis, 1)) {
        let message = format!("cannot join rows of shapes {shapes:?} along axis {axis}");
        first.trace.fail(message, "all other axes must agree");
        return first;
    }
    let set = values.iter().map(|value| value.ty().set).max().unwrap_or(SetId::SHARED);
    let kind = values.iter().fold(first, |joined, &value| value.with_kind(joined.joint_kind(value))).kind;
    first.trace.here();
    let nodes: Vec<_> = values.iter().map(|value| value.repeated_over(set).node).collect();
    Value { node: first.trace.push(Op::Concat(axis as u8), &nodes, None), kind, place, ..first }
}

impl Value<'_> {
    /// The sum along `axis`, which stays with length 1.
    #[track_caller]
    pub fn sum(self, axis: isize) -> Self {
        self.fold(Fold::Sum, axis).with_kind(self.kind.real())
    }

    /// The mean along `axis`.
    #[track_caller]
    pub fn mean(self, axis: isize) -> Self {
        self.sum(axis) / self.axis(axis).map_or(1, |axis| self.ty().shape.dim(axis)) as f64
    }

    /// The maximum along `axis`. Ties share the gradient.
    #[track_caller]
    pub fn max(self, axis: isize) -> Self {
        self.fold(Fold::Max, axis)
    }

    /// The minimum along `axis`. Ties share the gradient.
    #[track_caller]
    pub fn min(self, axis: isize) -> Self {
        self.fold(Fold::Min, axis)
    }

    /// The Euclidean length along `axis`, with gradient 0 where it is 0.
    #[track_caller]
    pub fn norm(self, axis: isize) -> Self {
        self.square().sum(axis).safe_sqrt()
    }

    /// The sum of products along the last axis.
    #[track_caller]
    pub fn dot(self, other: Self) -> Self {
        if self.width() != other.width() {
            let message = format!("`dot` of rows of shape {:?} and {:?}", self.shape(), other.shape());
            self.trace.fail(message, "the last axes must be equally long");
        }
        (self * other).sum(-1)
    }

    /// Weights that add up to 1 along `axis`. Minus infinity gets weight 0, even if all elements are that.
    ///
    /// This is within one row. For weights across a vertex's neighbours, use [`Each::softmax`](crate::Each::softmax).
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Self {
        let weights = self.shifted(axis).exp();
        let total = weights.sum(axis);
        weights / total.eq(0.0).select(1.0, total)
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Self {
        let shifted = self.shifted(axis);
        shifted - shifted.exp().sum(axis).ln()
    }

    /// The place of the first maximum along `axis`, as ids. NaN counts as the largest.
    #[track_caller]
    pub fn argmax(self, axis: isize) -> Self {
        let Some(index) = self.axis(axis) else { return self };
        let length = self.ty().shape.dim(index);
        let (x, places) = (self.detach(), self.iota(self.ty().shape, index));
        let first = x.eq(x.max(axis)).select(places, x.ne(x).select(places, length as f64 - 1.0)).min(axis);
        first.with_kind(Kind::Whole(Some(length)))
    }

    /// The same elements in another shape.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Self {
        let (from, to) = (self.ty().shape, self.trace.shape(shape.as_ref()));
        if from.size() != to.size() {
            let message = format!("cannot reshape a row of {from:?} ({} elements) to {to:?}", from.size());
            self.trace.fail(message, "a shape is that of one row, without the number of rows");
            return self;
        }
        self.apply(Op::Reshape, Some(to))
    }

    /// The row with its axes of length 1 repeated, to make this shape.
    #[track_caller]
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Self {
        let (from, to) = (self.ty().shape, self.trace.shape(shape.as_ref()));
        if from.broadcast(to) != Some(to) {
            self.trace
                .fail(format!("cannot broadcast a row of {from:?} to {to:?}"), "only an axis of length 1 can grow");
            return self;
        }
        self.expand(Type { shape: to, ..self.ty() })
    }

    /// The same elements along one axis.
    #[track_caller]
    pub fn flatten(self) -> Self {
        self.reshape([self.ty().shape.size()])
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(self, a: isize, b: isize) -> Self {
        match (self.axis(a), self.axis(b)) {
            (Some(a), Some(b)) if a != b => self.apply(Op::Transpose(a.min(b) as u8, a.max(b) as u8), None),
            _ => self,
        }
    }

    /// The elements in `range` along `axis`.
    #[track_caller]
    pub fn slice(self, axis: isize, range: impl RangeBounds<usize>) -> Self {
        let Some(axis) = self.axis(axis) else { return self };
        let shape = self.ty().shape;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => shape.dim(axis),
        };
        if start >= end || end > shape.dim(axis) {
            let message = format!("cannot take {start}..{end} along axis {axis} of a row of shape {shape:?}");
            self.trace.fail(message, "a slice lies within the axis and is not empty");
            return self;
        }
        self.apply(Op::Slice { axis: axis as u8, start: start as u32 }, Some(shape.with(axis, end - start)))
    }

    /// Consecutive slices along `axis`, whose `lengths` add up to all of it.
    #[track_caller]
    pub fn split(self, axis: isize, lengths: impl AsRef<[usize]>) -> Vec<Self> {
        let (lengths, shape) = (lengths.as_ref(), self.ty().shape);
        let Some(at) = self.axis(axis) else { return vec![self; lengths.len()] };
        let total = lengths.iter().try_fold(0usize, |total, &length| total.checked_add(length));
        if total != Some(shape.dim(at)) || lengths.contains(&0) {
            let message = format!("cannot split axis {at} of a row of shape {shape:?} into {lengths:?}");
            self.trace.fail(message, "the lengths add up to the axis, and none is 0");
            return vec![self; lengths.len()];
        }
        let (mut pieces, mut start) = (Vec::new(), 0);
        for &length in lengths {
            pieces.push(self.slice(axis, start..start + length));
            start += length;
        }
        pieces
    }

    /// A shared `0, 1, 2, ...` that broadcasts along one axis of `shape`.
    #[track_caller]
    pub(super) fn iota(self, shape: Shape, axis: usize) -> Self {
        let shape = Shape::new(&vec![1; shape.rank()]).with(axis, shape.dim(axis));
        let node = self.trace.push(Op::Iota, &[], Some(Type { set: SetId::SHARED, shape }));
        Self::table(self.trace, node, Kind::Whole(None))
    }

    #[track_caller]
    fn shifted(self, axis: isize) -> Self {
        let top = self.detach().max(axis);
        self - top.eq(f64::NEG_INFINITY).select(0.0, top)
    }

    #[track_caller]
    fn fold(self, fold: Fold, axis: isize) -> Self {
        let Some(axis) = self.axis(axis) else { return self };
        self.apply(Op::Reduce(fold, axis as u8), None)
    }

    #[track_caller]
    pub(super) fn axis(self, axis: isize) -> Option<usize> {
        let shape = self.ty().shape;
        let rank = shape.rank() as isize;
        if !(-rank..rank).contains(&axis) {
            let help = "axes are those of one row; to reduce over the rows of a table, use `rows()`";
            self.trace.fail(format!("a row of shape {shape:?} has no axis {axis}"), help);
            return None;
        }
        Some(axis.rem_euclid(rank) as usize)
    }
}
