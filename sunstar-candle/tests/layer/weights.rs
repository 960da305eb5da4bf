use crate::*;
use candle_nn::{Optimizer, SGD};
use std::collections::HashMap;
use sunstar::{Init, Inputs, Mode, nn::Adam};

/// `x * scale + shift`, with a parameter, a buffer, and slots that are no business of candle's.
fn affine() -> Program {
    let traced = Program::trace(|t| {
        let (scale, shift) = (t.param("scale", [2], Init::Uniform(1.0)), t.buffer("shift", [2], Init::Const(3.0)));
        let y = t.vertices("rows").input("x", [2]) * scale + shift;
        Adam::new(0.1).minimize(t, y.sum(-1).rows().sum());
        t.output("y", y);
    });
    traced.unwrap()
}

fn apply(layer: &Layer) -> Result<Tensor> {
    Ok(layer.forward(&Inputs::new(), &[("x", &Tensor::new(&[[1f32, 2.0]], &Cpu)?)], Mode::Eval)?.remove(0))
}

fn get(map: &VarMap, name: &str) -> Vec<f64> {
    numbers(&map.data().lock().unwrap()[name])
}

#[test]
fn new_weights_start_as_declared_and_old_ones_are_kept() -> Result<()> {
    let (map, other) = (VarMap::new(), VarMap::new());
    for (map, prefix, seed) in [(&map, "a", 1), (&map, "b", 1), (&other, "a", 1), (&other, "a", 2), (&other, "b", 2)] {
        Layer::new(&affine(), &["y"], builder(map).pp(prefix), seed)?;
    }
    let mut names: Vec<String> = map.data().lock().unwrap().keys().cloned().collect();
    names.sort();
    assert_eq!(names, ["a.scale", "a.shift", "b.scale", "b.shift"]);
    assert_eq!(get(&map, "a.shift"), [3.0, 3.0]);
    assert!(get(&map, "a.scale").iter().all(|x| *x != 0.0 && x.abs() < 1.0));
    assert_eq!(get(&map, "a.scale"), get(&other, "a.scale"));
    assert_ne!(get(&map, "a.scale"), get(&map, "b.scale"));
    assert_ne!(get(&map, "b.scale"), get(&other, "b.scale"));
    Ok(())
}

#[test]
fn candles_optimiser_moves_parameters_and_not_buffers() -> Result<()> {
    let mut map = VarMap::new();
    let layer = Layer::new(&affine(), &["y"], builder(&map), 0)?.with_threads(1)?;
    map.set_one("scale", Tensor::new(&[4f32, 5.0], &Cpu)?)?;
    let y = apply(&layer)?;
    assert_eq!(numbers(&y), [7.0, 13.0]);
    SGD::new(map.all_vars(), 0.5)?.backward_step(&y.sum_all()?)?;
    assert_eq!((get(&map, "scale"), get(&map, "shift")), (vec![3.5, 4.0], vec![3.0, 3.0]));
    assert_eq!(numbers(&apply(&layer)?), [6.5, 11.0]);
    Ok(())
}

#[test]
fn weights_may_be_ones_own_variables_or_constants() -> Result<()> {
    let (scale, shift) = (Var::new(&[4f32, 5.0], &Cpu)?, Tensor::new(&[1f32, 1.0], &Cpu)?);
    let with = |scale: Tensor| {
        let tensors = HashMap::from([("scale".into(), scale), ("shift".into(), shift.clone())]);
        apply(&Layer::new(&affine(), &["y"], VarBuilder::from_tensors(tensors, DType::F32, &Cpu), 0)?)
    };
    assert_eq!(numbers(with(scale.as_tensor().clone())?.backward()?.get(&scale).unwrap()), [1.0, 2.0]);
    let frozen = with(scale.as_detached_tensor())?;
    assert_eq!((numbers(&frozen), frozen.track_op()), (vec![5.0, 11.0], false));
    Ok(())
}
