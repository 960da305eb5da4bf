//! Where in a row a kernel's element lies, so that reshapes, slices and broadcasts cost only address arithmetic.

use crate::base::Shape;

/// A kernel sees each row as `heads` by `width` elements, and can reduce over the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Frame {
    pub heads: usize,
    pub width: usize,
}

/// What a value varies with: `[H, D]`, `[H, 1]`, `[1, D]` or `[1]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Class {
    pub per_head: bool,
    pub wide: bool,
}

impl Class {
    pub fn join(self, other: Self) -> Self {
        Self { per_head: self.per_head || other.per_head, wide: self.wide || other.wide }
    }
}

/// `offset + per_head * h + per_lane * d`, plus the sum of a list of digits where no such formula exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Index {
    pub offset: usize,
    pub per_head: usize,
    pub per_lane: usize,
    pub digits: Option<usize>,
}

/// `clamp(of / divisor % axis.size - axis.start, 0, axis.length - 1) * axis.stride`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digit {
    pub of: Index,
    pub divisor: usize,
    pub axis: Axis,
}

/// How one axis of a node's row maps into an operand's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub size: usize,
    pub start: usize,
    pub length: usize,
    pub stride: usize,
}

impl Axis {
    pub fn is_whole(self) -> bool {
        self.length == self.size
    }
}

/// The axes of `shape`, each moving by `stride(axis)`.
pub(super) fn axes(shape: Shape, stride: impl Fn(usize) -> usize) -> Vec<Axis> {
    let axis = |axis| Axis { size: shape.dim(axis), start: 0, length: shape.dim(axis), stride: stride(axis) };
    (0..shape.rank()).map(axis).collect()
}

/// One kernel's frame and lists of digits.
#[derive(Clone, Debug)]
pub(crate) struct Indexing {
    pub frame: Frame,
    pub digits: Vec<Vec<Digit>>,
}

impl Frame {
    /// The ways in which it covers a row of `size` elements, each element just once. A way is one view, or with a single
    /// head up to `most` views side by side. Those are written out, so a concatenation or a slice among them costs nothing.
    pub(super) fn covers(self, size: usize, most: usize) -> Vec<Vec<Index>> {
        let Self { heads, width } = self;
        let ways = [(1, 0, 0), (heads, 1, 0), (width, 0, 1), (heads * width, width, 1)];
        let view = |(_, per_head, per_lane)| Index {
            per_head: if heads > 1 { per_head } else { 0 },
            per_lane: if width > 1 { per_lane } else { 0 },
            ..Index::default()
        };
        let mut covers: Vec<_> = ways.into_iter().filter(|way| way.0 == size).map(|way| vec![view(way)]).collect();
        covers.dedup();
        if covers.is_empty() && heads == 1 {
            let step = if size.is_multiple_of(width) { width } else { 1 };
            let view = |offset| Index { offset, per_lane: usize::from(step > 1), ..Index::default() };
            covers.extend((size / step <= most).then(|| (0..size).step_by(step).map(view).collect()));
        }
        covers
    }
}

impl Indexing {
    pub fn class(&self, index: Index) -> Class {
        let own = Class { per_head: index.per_head > 0, wide: index.per_lane > 0 };
        index.digits.map_or(own, |digits| own.join(self.class(self.digits[digits][0].of)))
    }

    /// How many lists of digits `index` goes through.
    pub(super) fn depth(&self, index: Index) -> usize {
        index.digits.map_or(0, |digits| 1 + self.depth(self.digits[digits][0].of))
    }

    /// The index in an operand's row of the element at `view` in a row with these axes.
    pub(super) fn through(&mut self, view: Index, axes: &[Axis]) -> Index {
        let axes = coalesce(axes);
        let mut divisor: usize = axes.iter().map(|axis| axis.size).product();
        let digit = |&axis: &Axis| {
            divisor /= axis.size;
            Digit { of: view, divisor, axis }
        };
        let digits: Vec<Digit> = axes.iter().map(digit).collect();
        match digits[..] {
            _ if digits.iter().all(|digit| digit.axis.stride == 0) => return Index::default(),
            [only] if only.axis.is_whole() && only.axis.stride == 1 => return view,
            _ => {}
        }
        let linear = digits.iter().try_fold(Index::default(), |sum, digit| {
            let (part, Axis { start, length, stride, .. }) = (self.without_carry(digit)?, digit.axis);
            (start <= part.offset && self.greatest(part) < start + length).then(|| Index {
                offset: sum.offset + (part.offset - start) * stride,
                per_head: sum.per_head + part.per_head * stride,
                per_lane: sum.per_lane + part.per_lane * stride,
                digits: None,
            })
        });
        linear.unwrap_or_else(|| {
            let digits: Vec<Digit> = digits.into_iter().filter(|digit| digit.axis.stride > 0).collect();
            let known = self.digits.iter().position(|known| *known == digits).unwrap_or_else(|| {
                self.digits.push(digits);
                self.digits.len() - 1
            });
            Index { digits: Some(known), ..Index::default() }
        })
    }

    /// The greatest value of an index that has no digits.
    pub(super) fn greatest(&self, index: Index) -> usize {
        index.offset + (self.frame.heads - 1) * index.per_head + (self.frame.width - 1) * index.per_lane
    }

    /// One axis's coordinate as a formula, if it never overflows into the next axis.
    fn without_carry(&self, digit: &Digit) -> Option<Index> {
        let take = |number: usize| number / digit.divisor % digit.axis.size;
        let Index { offset, per_head, per_lane, digits: None } = digit.of else { return None };
        let part = Index { offset: take(offset), per_head: take(per_head), per_lane: take(per_lane), digits: None };
        (self.greatest(part) < digit.axis.size).then_some(part)
    }
}

/// Drops axes of length 1, and joins neighbours that move as one.
fn coalesce(axes: &[Axis]) -> Vec<Axis> {
    let mut joined: Vec<Axis> = Vec::new();
    for &axis in axes.iter().filter(|axis| axis.size > 1) {
        match joined.last_mut() {
            Some(outer) if outer.is_whole() && axis.is_whole() && outer.stride == axis.stride * axis.size => {
                let size = outer.size * axis.size;
                *outer = Axis { size, start: 0, length: size, stride: axis.stride };
            }
            _ => joined.push(axis),
        }
    }
    joined
}
