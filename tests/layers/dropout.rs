//! Where layers drop things in training, which no recorded result can show.

use crate::compare::Case;
use crate::support::{assert_close, first_difference, numbers};
use crate::{TOLERANCE, fixture, table};
use sunstar::{DType, Device, Mode};

/// An output in training, and PyG's without dropout.
fn in_training(case: &Case, output: &str) -> (Vec<f64>, &'static [f64]) {
    let (program, state, inputs) = case.load(&Device::reference(), DType::F32);
    let (found, _) = program.vjp(&[output], &["x"]).unwrap().forward(&state, &inputs, Mode::Train { seed: 0 }).unwrap();
    (numbers(&found[0]), &fixture::all(case.name, "output")[output].numbers)
}

#[test]
fn gat_returns_its_weights_after_dropout() {
    let (found, whole) = in_training(&table::gat_hubs::CASE, "attention");
    let kept: Vec<_> = found.iter().zip(whole).map(|(&a, b)| if a == 0.0 { 0.0 } else { 2.0 * b }).collect();
    assert_close("the weights", &found, &kept, TOLERANCE);
    let dropped = found.iter().filter(|&&weight| weight == 0.0).count() as f64 / found.len() as f64;
    assert!((0.47..0.53).contains(&dropped), "{dropped} of the weights were dropped");
}

#[test]
fn the_transformer_returns_its_weights_before_dropout() {
    let (found, whole) = in_training(&table::transformer_pair::CASE, "attention");
    assert_close("the weights", &found, whole, TOLERANCE);
    let (found, whole) = in_training(&table::transformer_pair::CASE, "y");
    assert!(first_difference(&found, whole, 0.01).is_some(), "nothing was dropped");
}

/// This holds only if each step draws a mask of its own.
#[test]
fn appnp_is_unchanged_on_average() {
    let (one, whole) = in_training(&table::appnp::CASE, "y");
    assert!(first_difference(&one, whole, 0.1).is_some(), "nothing was dropped");
    let (program, state, inputs) = table::appnp::CASE.load(&Device::reference(), DType::F32);
    let (vjp, mut mean) = (program.vjp(&["y"], &["x"]).unwrap(), vec![0.0; whole.len()]);
    for seed in 0..5000 {
        let y = numbers(&vjp.forward(&state, &inputs, Mode::Train { seed }).unwrap().0[0]);
        mean.iter_mut().zip(y).for_each(|(mean, y)| *mean += y / 5000.0);
    }
    assert_close("the mean", &mean, whole, 0.1);
}
