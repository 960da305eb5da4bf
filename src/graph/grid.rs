//! Points sorted into bins, so that those near one are found without looking at the rest.
//!
//! Only bins that hold a point exist, so empty space costs nothing.

use super::lattice::{Axes, Vector, add, dot, length};
use crate::base::{Error, Result};
use rustc_hash::FxHashMap;
use std::array::from_fn;

/// The most images of a cell that are searched around one point.
const MAX_IMAGES: f64 = 1e6;
/// Bins are numbered within this bound, below which rounding moves no point by more than `SLACK` of a bin.
const MAX_BINS: f64 = 1e12;
const SLACK: f64 = 1e-3;

pub(super) struct Grid<'a> {
    points: &'a [Vector],
    axes: &'a Axes,
    radius: f64,
    /// Along each axis: the bins in a period or in a unit of length, and how many to search on either side.
    scales: Vector,
    reach: [i64; 3],
    /// Each point's bin, and the whole periods by which it lies outside the cell.
    places: Vec<([i64; 3], Vector)>,
    bins: FxHashMap<[i64; 3], Vec<u32>>,
}

/// An image of a point, near another.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub source: u32,
    pub shift: Vector,
    pub distance: f64,
}

impl<'a> Grid<'a> {
    pub fn new(points: &'a [Vector], axes: &'a Axes, radius: f64) -> Result<Self> {
        let spans: Vector = from_fn(|axis| radius * (1.0 + SLACK) / axes.height(axis));
        let is_periodic = |axis| axis < axes.periods;
        let scales: Vector = from_fn(|axis| match spans[axis].recip().min(MAX_BINS) {
            bins if is_periodic(axis) => bins.floor().max(1.0),
            bins => bins,
        });
        let reach: Vector = from_fn(|axis| if is_periodic(axis) { spans[axis].ceil().max(1.0) } else { 1.0 });
        if reach.iter().map(|reach| 2.0 * reach + 1.0).product::<f64>() > MAX_IMAGES {
            return Err(Error::input(format!("more than {MAX_IMAGES} images of the cell lie within {radius}"))
                .help("check that the cell and the radius have the same unit"));
        }
        let place = |&point: &Vector| {
            let along = axes.duals.map(|dual| dot(dual, point));
            let outside: Vector = from_fn(|axis| if is_periodic(axis) { along[axis].floor() } else { 0.0 });
            let bin = from_fn(|axis| {
                let last = if is_periodic(axis) { scales[axis] - 1.0 } else { MAX_BINS };
                ((along[axis] - outside[axis]) * scales[axis]).floor().clamp(-MAX_BINS, last) as i64
            });
            (bin, outside)
        };
        let (places, mut bins) = (Vec::from_iter(points.iter().map(place)), FxHashMap::<_, Vec<u32>>::default());
        for (point, (bin, _)) in places.iter().enumerate() {
            bins.entry(*bin).or_default().push(point as u32);
        }
        Ok(Self { points, axes, radius, scales, reach: reach.map(|reach| reach as i64), places, bins })
    }

    /// How many points share a bin with the average point, itself included.
    pub fn crowding(&self) -> usize {
        self.bins.values().map(|bin| bin.len() * bin.len()).sum::<usize>() / self.points.len().max(1)
    }

    /// Fills `found` with all images of points that are closer to `center` than the radius, but for itself.
    pub fn around(&self, center: usize, found: &mut Vec<Found>) {
        found.clear();
        let (home, outside) = self.places[center];
        let steps = |axis: usize| {
            (home[axis] - self.reach[axis]..=home[axis] + self.reach[axis]).map(move |bin| {
                let period = self.scales[axis] as i64;
                if axis < self.axes.periods { (bin.rem_euclid(period), bin.div_euclid(period)) } else { (bin, 0) }
            })
        };
        for (a, b, c) in steps(0).flat_map(|a| steps(1).flat_map(move |b| steps(2).map(move |c| (a, b, c)))) {
            let image = add(outside, 1.0, [a.1 as f64, b.1 as f64, c.1 as f64]);
            for &source in self.bins.get(&[a.0, b.0, c.0]).into_iter().flatten() {
                let periods = add(image, -1.0, self.places[source as usize].1);
                let shift = self.axes.point(periods);
                // In this order, an edge and its reverse have the same length to the last bit.
                let distance = length(add(add(self.points[source as usize], -1.0, self.points[center]), 1.0, shift));
                if distance < self.radius && (source as usize != center || periods != [0.0; 3]) {
                    found.push(Found { source, shift, distance });
                }
            }
        }
    }
}
