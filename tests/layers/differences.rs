//! Gradients against finite differences in `f64`, which owe nothing to either framework's derivatives.

use crate::compare::Case;
use crate::support::{assert_close, numbers, on_each_device, random, typed};
use crate::{fixture, table};
use sunstar::{DType, Device, Mode};

const STEP: f64 = 1e-6;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Moves each input and parameter in turn along a random direction. Dropout is on, with the same mask in each call.
fn assert_slopes_agree(case: &Case, device: &Device) {
    let (program, state, inputs) = case.load(device, DType::F64);
    let [given, cotangents, gradients] = ["input", "cotangent", "gradient"].map(|part| fixture::all(case.name, part));
    let [outputs, wrt] = [&cotangents, &gradients].map(|part| part.keys().copied().collect::<Vec<_>>());
    let (vjp, mode) = (program.vjp(&outputs, &wrt).unwrap(), Mode::Train { seed: 5 });
    let seeds: Vec<_> = cotangents.values().map(|array| array.on(device, DType::F64)).collect();
    let found = vjp.forward(&state, &inputs, mode).unwrap().1.backward(&seeds).unwrap();

    for (seed, (name, gradient)) in (0..).zip(wrt.iter().zip(found)) {
        let start = given.get(name).map_or_else(|| numbers(state.get(name).unwrap()), |array| array.numbers.clone());
        let direction = random(start.len(), seed);
        let total_at = |step: f64| {
            let moved: Vec<_> = start.iter().zip(&direction).map(|(x, along)| x + step * along).collect();
            let moved = typed(device, DType::F64, gradient.shape(), &moved);
            let (mut state, mut inputs) = (state.clone(), inputs.clone());
            if given.contains_key(name) {
                inputs = inputs.tensor(name, &moved);
            } else {
                state.set(name, &moved).unwrap();
            }
            let results = vjp.forward(&state, &inputs, mode).unwrap().0;
            results.iter().zip(cotangents.values()).map(|(y, array)| dot(&numbers(y), &array.numbers)).sum::<f64>()
        };
        let slope = (total_at(STEP) - total_at(-STEP)) / (2.0 * STEP);
        assert_close(&format!("the slope along {name}"), &[dot(&numbers(&gradient), &direction)], &[slope], 1e-6);
    }
}

fn gcn(device: &Device) {
    assert_slopes_agree(&table::gcn_hubs::CASE, device);
}

fn gat(device: &Device) {
    assert_slopes_agree(&table::gat_hubs::CASE, device);
}

on_each_device!(gcn, gat);
