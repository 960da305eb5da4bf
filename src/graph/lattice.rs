//! Periodic cells.

use crate::base::{Error, Result};
use std::array::from_fn;

pub(super) type Vector = [f64; 3];

/// A cell is flat if one of its heights is below this share of its edge.
const FLAT: f64 = 1e-7;

/// A cell of any shape that repeats along some of its three edges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lattice {
    vectors: [Vector; 3],
    periodic: [bool; 3],
}

impl Lattice {
    /// The cell with these edges, as ASE's `cell` and `pbc`. An edge along which it does not repeat may be zero.
    pub fn new(vectors: [[f64; 3]; 3], periodic: [bool; 3]) -> Result<Self> {
        if !vectors.iter().all(|&vector| length(vector).is_finite()) {
            return Err(Error::input(format!("the cell {vectors:?} is not finite")));
        }
        let mut directions = Vec::new();
        for vector in (0..3).filter(|&axis| periodic[axis]).map(|axis| vectors[axis]) {
            let height = across(vector, &directions);
            if length(height) <= FLAT * length(vector) {
                return Err(Error::input(format!("the cell {vectors:?} has no volume"))
                    .help("the edges along which it repeats must not be zero, parallel or in one plane"));
            }
            directions.push(unit(height));
        }
        Ok(Self { vectors, periodic })
    }

    /// The three edges.
    pub fn vectors(&self) -> [[f64; 3]; 3] {
        self.vectors
    }

    /// Whether the cell repeats along each edge.
    pub fn periodic(&self) -> [bool; 3] {
        self.periodic
    }

    /// The volume between the three edges.
    pub fn volume(&self) -> f64 {
        dot(cross(self.vectors[0], self.vectors[1]), self.vectors[2]).abs()
    }
}

/// Axes to search along: short periods of the lattice first, then unit vectors at right angles to them.
pub(super) struct Axes {
    pub vectors: [Vector; 3],
    pub periods: usize,
    /// A point's product with each of these is its coordinate along that axis.
    pub duals: [Vector; 3],
}

impl Axes {
    pub fn of(lattice: Option<&Lattice>) -> Self {
        let periods = |cell: &Lattice| (0..3).filter(|&at| cell.periodic[at]).map(|at| cell.vectors[at]).collect();
        let mut vectors: Vec<Vector> = lattice.map(periods).unwrap_or_default();
        let periods = vectors.len();
        shorten(&mut vectors);
        let mut directions = Vec::new();
        for &vector in &vectors {
            directions.push(unit(across(vector, &directions)));
        }
        while vectors.len() < 3 {
            let rests = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]].map(|axis| across(axis, &directions));
            let longest = unit(rests.into_iter().fold([0.0; 3], |a, b| if length(b) > length(a) { b } else { a }));
            vectors.push(longest);
            directions.push(longest);
        }
        let faces: [Vector; 3] = from_fn(|axis| cross(vectors[(axis + 1) % 3], vectors[(axis + 2) % 3]));
        let volume = dot(faces[0], vectors[0]);
        Self { vectors: from_fn(|axis| vectors[axis]), periods, duals: faces.map(|face| face.map(|x| x / volume)) }
    }

    /// The distance between the cell's faces along an axis.
    pub fn height(&self, axis: usize) -> f64 {
        length(self.duals[axis]).recip()
    }

    pub fn point(&self, coordinates: Vector) -> Vector {
        from_fn(|at| dot(coordinates, self.vectors.map(|vector| vector[at])))
    }
}

/// Replaces periods by shorter ones of the same lattice. A skewed cell is thin, and would need many images searched.
fn shorten(periods: &mut [Vector]) {
    let mut is_settled = false;
    while !std::mem::replace(&mut is_settled, true) {
        for at in 0..periods.len() {
            let mut steps = Vec::from_iter((1..periods.len()).map(|other| periods[(at + other) % periods.len()]));
            if let [a, b] = steps[..] {
                steps.extend([add(a, 1.0, b), add(a, -1.0, b)]);
            }
            for step in steps {
                let shorter = add(periods[at], -(dot(periods[at], step) / dot(step, step)).round(), step);
                if length(shorter) < 0.99 * length(periods[at]) {
                    (periods[at], is_settled) = (shorter, false);
                }
            }
        }
    }
}

/// The part of `vector` at right angles to orthonormal `directions`.
fn across(vector: Vector, directions: &[Vector]) -> Vector {
    directions.iter().fold(vector, |rest, &direction| add(rest, -dot(rest, direction), direction))
}

/// `a + times * b`
pub(super) fn add(a: Vector, times: f64, b: Vector) -> Vector {
    [a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]]
}

pub(super) fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

pub(super) fn length(vector: Vector) -> f64 {
    dot(vector, vector).sqrt()
}

fn unit(vector: Vector) -> Vector {
    vector.map(|x| x / length(vector))
}

fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}
