//! The Nequix example, against its authors' values. Its weights are in the folder that `SUNSTAR_TEST_DATA` names.

#[path = "../../examples/nequix/file.rs"]
mod file;
#[path = "../../examples/nequix/model.rs"]
mod model;

use std::path::PathBuf;
use sunstar::{Device, data::read_xyz};

#[track_caller]
fn assert_within(found: &[f64], expected: &[f64], tolerance: f64) {
    let agrees = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(agrees, "{found:?} is not {expected:?}");
}

#[test]
#[ignore = "needs the public data sets"]
fn real_weights_give_the_authors_values() {
    let weights = PathBuf::from(std::env::var_os("SUNSTAR_TEST_DATA").unwrap()).join("potentials/nequix-mp-1.nqx");
    let model = model::Nequix::open(&weights, &Device::cpu()).unwrap();
    let crystals = read_xyz(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/geometry/crystals.xyz")).unwrap();
    for crystal in &crystals {
        let (found, stress) = (model.predict(crystal).unwrap(), crystal.numbers::<9>("stress").unwrap());
        assert_within(&[found.energy], &crystal.numbers::<1>("energy").unwrap(), 1e-4 * found.forces.len() as f64);
        assert_within(found.forces.as_flattened(), crystal.column::<3>("forces").unwrap().as_flattened(), 1e-4);
        assert_within(&found.stress.unwrap(), &[0, 4, 8, 5, 2, 1].map(|at| stress[at]), 1e-5);
    }

    // The first two are the silicon of the authors' own tests.
    let [perfect, moved] = [0, 1].map(|at| model.predict(&crystals[at]).unwrap());
    assert_within(&[perfect.energy, moved.energy], &[-10.834069, -10.753344], 2e-4);
    assert_within(&moved.forces[0], &[-1.1041114, -0.45131257, 0.45131272], 1e-4);
    assert_within(
        &moved.stress.unwrap(),
        &[-0.0253673, -0.0278149, -0.0278149, -0.0241314, -0.0106065, 0.0106065],
        1e-5,
    );

    let mut alone = crystals[0].clone();
    (alone.lattice, alone.positions[1]) = (None, [9.0; 3]);
    let found = model.predict(&alone).unwrap();
    assert!(found.energy.is_finite() && found.forces == [[0.0; 3]; 2] && found.stress.is_none());
}
