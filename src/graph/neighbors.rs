//! Graphs of the points that lie near each other.

use super::grid::{Found, Grid};
use super::lattice::{Axes, Lattice, Vector, length};
use super::{Graph, check_count};
use crate::base::{Error, Result};

/// Points coincide if their distance is below this share of the radius, or of the shift between their cells.
const COINCIDENT: f64 = 1e-7;

/// An edge to each point from each of its neighbours, in the order of destinations.
///
/// In a periodic cell a neighbour is an image of a point, so a pair may have several edges, and a point may be its own
/// neighbour. Points may lie outside the cell. For a batch, join the graphs with [`Graph::batch`] and put the shifts end
/// to end.
///
/// ```
/// # use sunstar::*;
/// let cube = Lattice::new([[2.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 2.0]], [true; 3])?;
/// let list = NeighborList::within(&[[0.0; 3]], Some(&cube), 2.5)?;
/// assert_eq!(list.graph.edge_count(), 6);
/// assert!(list.shifts.contains(&[0.0, -2.0, 0.0]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NeighborList {
    /// The edges.
    pub graph: Graph,
    /// For each edge, how far the image lies from its source: `source - destination + shift` leads to the neighbour.
    pub shifts: Vec<[f64; 3]>,
}

impl NeighborList {
    /// All neighbours that are closer than `radius`. The time is linear in the points and edges.
    pub fn within(points: &[[f64; 3]], lattice: Option<&Lattice>, radius: f64) -> Result<Self> {
        check(points)?;
        if !(radius > 0.0 && radius.is_finite()) {
            return Err(Error::input(format!("the radius is {radius}, but it must be positive and finite")));
        }
        let (axes, mut found) = (Axes::of(lattice), Vec::new());
        let grid = Grid::new(points, &axes, radius)?;
        Self::gather(points.len(), |center| {
            grid.around(center, &mut found);
            check_apart(points, center, &found, radius)?;
            found.sort_by_key(|neighbor| neighbor.source);
            Ok(found.clone())
        })
    }

    /// The `k` nearest neighbours of each point, nearest first, or all others if there are fewer. Of two that are equally
    /// far, the lower number comes first.
    ///
    /// It takes linear time for each doubling of distance between the densest part and the sparsest.
    pub fn nearest(points: &[[f64; 3]], lattice: Option<&Lattice>, k: usize) -> Result<Self> {
        check(points)?;
        let axes = Axes::of(lattice);
        let k = if axes.periods == 0 { k.min(points.len().saturating_sub(1)) } else { k };
        check_count(points.len().saturating_mul(k), "edges")?;
        let (mut lists, mut found) = (vec![Vec::new(); points.len()], Vec::new());
        let mut waiting = Vec::from_iter((0..points.len()).filter(|_| k > 0));
        let mut radius = first_radius(points, &axes, k)?;
        while !waiting.is_empty() {
            let grid = Grid::new(points, &axes, radius)?;
            for center in std::mem::take(&mut waiting) {
                grid.around(center, &mut found);
                check_apart(points, center, &found, 0.0)?;
                if found.len() < k {
                    waiting.push(center);
                    continue;
                }
                found.sort_by(|a, b| a.distance.total_cmp(&b.distance).then(a.source.cmp(&b.source)));
                lists[center] = found[..k].to_vec();
            }
            radius *= 2.0;
        }
        Self::gather(points.len(), |center| Ok(std::mem::take(&mut lists[center])))
    }

    fn gather(points: usize, mut neighbors: impl FnMut(usize) -> Result<Vec<Found>>) -> Result<Self> {
        let (mut src, mut dst, mut shifts) = (Vec::new(), Vec::new(), Vec::new());
        for center in 0..points {
            let found = neighbors(center)?;
            check_count(src.len() + found.len(), "edges")?;
            src.extend(found.iter().map(|neighbor| neighbor.source));
            shifts.extend(found.iter().map(|neighbor| neighbor.shift));
            dst.resize(src.len(), center as u32);
        }
        Ok(Self { graph: Graph::from_checked(points, points, src, dst), shifts })
    }
}

/// A radius within which few points have many more than `k` neighbours.
fn first_radius(points: &[Vector], axes: &Axes, k: usize) -> Result<f64> {
    let farthest = points.iter().map(|&point| length(point)).fold(1.0, f64::max);
    let mut radius = (0..axes.periods).map(|axis| axes.height(axis)).fold(farthest, f64::min);
    // Points that coincide share a bin however small it is.
    for _ in 0..f64::MANTISSA_DIGITS {
        match Grid::new(points, axes, radius)?.crowding() / (k / 2 + 2) {
            0 => break,
            excess => radius /= (excess as f64).cbrt().max(2.0),
        }
    }
    Ok(radius.max(f64::MIN_POSITIVE))
}

fn check(points: &[Vector]) -> Result<()> {
    check_count(points.len(), "points")?;
    // The distance between any two must be finite too.
    match points.iter().position(|point| !length(point.map(|x| 4.0 * x)).is_finite()) {
        Some(at) => Err(Error::input(format!("point {at} is at {:?}, which is not a finite place", points[at]))),
        None => Ok(()),
    }
}

fn check_apart(points: &[Vector], center: usize, found: &[Found], radius: f64) -> Result<()> {
    let Some(twin) = found.iter().find(|other| other.distance <= COINCIDENT * radius.max(length(other.shift))) else {
        return Ok(());
    };
    let images = if twin.shift == [0.0; 3] { "" } else { ", through the periodic cell" };
    Err(Error::input(format!("points {center} and {} coincide at {:?}{images}", twin.source, points[center]))
        .help("no direction leads from one to the other: remove one of them"))
}
