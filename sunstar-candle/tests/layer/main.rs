//! Layers beside the same sums in candle's own operations.

mod by_hand;
mod gradients;
mod refusals;
mod weights;

use candle_core::{DType, Device::Cpu, Result, Tensor, Var};
use candle_nn::{VarBuilder, VarMap};
use sunstar::{Program, Scope};
use sunstar_candle::Layer;

fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let numbers: Vec<f32> = (0..shape.iter().product()).map(|_| 2.0 * rng.f32() - 1.0).collect();
    Tensor::from_vec(numbers, shape, &Cpu).unwrap()
}

fn variable(shape: &[usize], seed: u64) -> Var {
    Var::from_tensor(&random(shape, seed)).unwrap()
}

fn builder(map: &VarMap) -> VarBuilder<'static> {
    VarBuilder::from_varmap(map, DType::F32, &Cpu)
}

fn layer(outputs: &[&str], body: impl for<'t> FnOnce(Scope<'t>)) -> Result<Layer> {
    Layer::new(&Program::trace(body).unwrap(), outputs, builder(&VarMap::new()), 0)
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.flatten_all().and_then(|flat| flat.to_dtype(DType::F64)?.to_vec1()).unwrap()
}

/// Equal but for the rounding of `f32` sums in another order.
#[track_caller]
fn assert_close(what: &str, found: &Tensor, expected: &Tensor) {
    assert_eq!((found.dims(), found.dtype()), (expected.dims(), expected.dtype()), "{what}");
    let (found, expected) = (numbers(found), numbers(expected));
    let scale = expected.iter().fold(0.0, |largest: f64, x| largest.max(x.abs()));
    for (found, expected) in found.iter().zip(&expected) {
        assert!((found - expected).abs() <= 1e-5 * scale, "{what}: {found} is not {expected}");
    }
}

/// Two losses are equal, and so are their gradients.
#[track_caller]
fn assert_same(found: &Tensor, expected: &Tensor, variables: &[Var]) {
    assert_close("the loss", found, expected);
    let (found, expected) = (found.backward().unwrap(), expected.backward().unwrap());
    for (at, variable) in variables.iter().enumerate() {
        let zeros = variable.zeros_like().unwrap();
        assert_close(&format!("gradient {at}"), found.get(variable).unwrap(), expected.get(variable).unwrap_or(&zeros));
    }
}
