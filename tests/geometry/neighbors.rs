//! Neighbour lists, against ASE's and against trying every pair.

use crate::support::{assert_close, random};
use crate::{RECORDED, assert_refused, wave};
use std::array::from_fn;
use sunstar::*;

type Vector = [f64; 3];

const CELLS: [&str; 6] = ["open", "large", "small", "skewed", "slab", "wire"];
const CUBE: [Vector; 3] = [[4.0, 0.0, 0.0], [0.0, 4.0, 0.0], [0.0, 0.0, 4.0]];

fn setting(name: &str) -> (Vec<Vector>, Lattice, f64) {
    let numbers = &RECORDED[&format!("{name} setting")];
    let atoms = numbers[0] as usize;
    let points = wave(atoms, 3 * atoms).as_chunks().0.iter().map(|point: &Vector| point.map(|x| 4.0 * x)).collect();
    let lattice = Lattice::new(from_fn(|edge| numbers[5..].as_chunks().0[edge]), from_fn(|at| numbers[2 + at] == 1.0));
    (points, lattice.unwrap(), numbers[1])
}

fn distance(a: Vector, b: Vector, shift: Vector) -> f64 {
    (0..3).map(|at| (a[at] - b[at] + shift[at]).powi(2)).sum::<f64>().sqrt()
}

fn lengths(points: &[Vector], list: &NeighborList) -> Vec<f64> {
    list.graph.edges().zip(&list.shifts).map(|((u, v), &shift)| distance(points[u], points[v], shift)).collect()
}

#[test]
fn neighbors_within_a_radius_are_ases() {
    let key = |(u, v): (usize, usize), shift: Vector| (v, u, shift.map(|x| (x * 1e6).round() as i64));
    for name in CELLS {
        let (points, lattice, radius) = setting(name);
        let list = NeighborList::within(&points, Some(&lattice), radius).unwrap();
        assert!(list.graph.edges().is_sorted_by_key(|(_, v)| v));
        let mut found = Vec::from_iter(list.graph.edges().zip(&list.shifts).map(|(edge, &shift)| key(edge, shift)));
        let mut expected = Vec::from_iter(RECORDED[&format!("{name} within")].chunks(5).map(|edge| {
            let shift = from_fn(|at| (0..3).map(|axis| edge[2 + axis] * lattice.vectors()[axis][at]).sum());
            key((edge[0] as usize, edge[1] as usize), shift)
        }));
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn the_nearest_neighbors_are_ases() {
    for name in CELLS {
        let (points, lattice, _) = setting(name);
        let list = NeighborList::nearest(&points, Some(&lattice), 7).unwrap();
        assert_close(name, &lengths(&points, &list), &RECORDED[&format!("{name} nearest")], 1e-9);
    }
}

#[test]
fn clusters_of_any_density_give_what_all_pairs_do() {
    let scale = |at: usize| [1e-4, 1.0, 1.0, 30.0, 1e7][at % 5];
    let numbers = random(900, 1);
    let points = Vec::from_iter((0..300).map(|at| from_fn(|axis| numbers[3 * at + axis] * scale(at))));
    let (mut within, mut nearest) = (Vec::new(), Vec::new());
    for v in 0..points.len() {
        let far = |u: usize| distance(points[u], points[v], [0.0; 3]);
        let mut others = Vec::from_iter((0..points.len()).filter(|&u| u != v));
        within.extend(others.iter().filter(|&&u| far(u) < 0.4).map(|&u| (u, v)));
        others.sort_by(|&a, &b| far(a).total_cmp(&far(b)));
        nearest.extend(others[..5].iter().map(|&u| (u, v)));
    }
    assert!(NeighborList::within(&points, None, 0.4).unwrap().graph.edges().eq(within));
    assert!(NeighborList::nearest(&points, None, 5).unwrap().graph.edges().eq(nearest));
}

#[test]
fn corner_cases() {
    let (pair, cube) = ([[0.0; 3], [1.0, 0.0, 0.0]], Lattice::new(CUBE, [true; 3]).unwrap());
    let count = |list: Result<NeighborList>| list.unwrap().graph.edge_count();
    assert_eq!(count(NeighborList::within(&[], Some(&cube), 5.0)) + count(NeighborList::nearest(&[], None, 3)), 0);
    assert_eq!(count(NeighborList::within(&pair, None, 1.0)), 0, "the radius itself is outside");
    assert_eq!(count(NeighborList::within(&pair, None, 1e-300)), 0);
    assert_eq!(count(NeighborList::nearest(&pair, None, usize::MAX)), 2);
    assert_eq!(count(NeighborList::nearest(&pair, Some(&cube), 0)), 0);
    assert_eq!(count(NeighborList::nearest(&pair[..1], Some(&cube), 100)), 100);
    assert_eq!(cube.volume(), 64.0);
    // The same lattice as the cube's, and far too thin to search as it is given.
    let sheared = Lattice::new([[4.0, 0.0, 0.0], [4e4, 4.0, 0.0], [-8e4, 4e4, 4.0]], [true; 3]).unwrap();
    assert_eq!(count(NeighborList::within(&[[-1e-20, 4.0, 9.0]], Some(&sheared), 6.0)), 6 + 12);
}

#[test]
fn impossible_structures_are_refused() {
    let cube = Lattice::new(CUBE, [true; 3]).unwrap();
    let (twins, images) = ([[1.0; 3], [2.0; 3], [1.0; 3]], [[0.0; 3], [4.00000001, 0.0, 0.0]]);
    assert_refused(NeighborList::within(&twins, None, 3.0), "points 0 and 2 coincide at [1.0, 1.0, 1.0]");
    assert_refused(NeighborList::nearest(&twins, None, 1), "points 0 and 2 coincide");
    assert_refused(NeighborList::nearest(&[[0.0; 3]; 1000], None, 4), "points 0 and 1 coincide");
    assert_refused(NeighborList::within(&images, Some(&cube), 3.0), "through the periodic cell");
    assert_refused(NeighborList::nearest(&images, Some(&cube), 2), "through the periodic cell");
    assert_refused(NeighborList::nearest(&[[0.0; 3], [f64::NAN; 3]], None, 1), "point 1 is at [NaN");
    assert_refused(NeighborList::within(&[[0.0; 3]], None, 0.0), "the radius is 0");
    assert_refused(NeighborList::within(&[[0.0; 3]], Some(&cube), 1e10), "the same unit");
    assert_refused(Lattice::new([CUBE[0], CUBE[1], [1.0, 3.0, 0.0]], [true; 3]), "has no volume");
    assert_refused(Lattice::new([CUBE[0], [0.0; 3], CUBE[2]], [false, true, false]), "has no volume");
    assert_refused(Lattice::new([[f64::INFINITY; 3]; 3], [false; 3]), "is not finite");
}
