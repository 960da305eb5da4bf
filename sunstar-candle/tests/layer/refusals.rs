use crate::gradients::square;
use crate::*;
use candle_core::{CpuStorage, InplaceOp1, Layout};
use sunstar::{Inputs, Mode};

#[track_caller]
fn refused<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("it should have been refused").to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn bad_arguments_are_named() -> Result<()> {
    let (program, map) = (by_hand::program(2, 1, 2), VarMap::new());
    refused(Layer::new(&program, &["atention"], builder(&map), 0), r#"did you mean "attention"?"#);
    refused(Layer::new(&program, &["y"], VarBuilder::from_tensors([].into(), DType::F32, &Cpu), 0), "att_dst");
    let layer = Layer::new(&program, &["y"], builder(&map), 0)?;
    refused(Layer::new(&by_hand::program(3, 1, 2), &["y"], builder(&map), 0), "shape mismatch on lin.weight");

    let graph = sunstar_candle::graph(3, &Tensor::new(&[[0u32, 2], [1, 1]], &Cpu)?)?;
    assert_eq!(graph.edges().collect::<Vec<_>>(), [(0, 1), (2, 1)]);
    let (graphs, x) = (Inputs::new().graph("edges", &graph), random(&[3, 2], 0));
    let with = |tensors: &[(&str, &Tensor)]| layer.forward(&graphs, tensors, Mode::Eval);
    refused(with(&[("x", &x), ("x", &x)]), r#"the input "x" is given twice"#);
    refused(with(&[("x", &x), ("bias", &x)]), r#""bias" is not an input, but a weight"#);
    refused(with(&[("X", &x)]), r#"did you mean "x"?"#);
    refused(with(&[("x", &x.t()?)]), "its shape is [2, 3]");
    refused(with(&[("x", &random(&[4, 2], 0))]), r#""x" has 4 rows"#);
    refused(with(&[("x", &x.to_dtype(DType::F64)?)]), "it is f64, but the program declares f32");
    refused(with(&[("x", &Tensor::zeros((3, 2), DType::F8E4M3, &Cpu)?)]), r#""x" is f8e4m3"#);

    refused(sunstar_candle::graph(3, &x.t()?), "this is f32 [2, 3]");
    refused(sunstar_candle::graph(3, &Tensor::new(&[[0u32, 1]], &Cpu)?), "this is u32 [1, 2]");
    refused(sunstar_candle::graph(3, &Tensor::new(&[[0i64, 1], [1, -1]], &Cpu)?), "edge 1 has the vertex -1");
    refused(sunstar_candle::graph(3, &Tensor::new(&[[0i64], [3]], &Cpu)?), "has destination 3");
    Ok(())
}

#[test]
fn a_second_derivative_is_refused_and_not_zero() -> Result<()> {
    let x = variable(&[1, 2], 0);
    let y = square(sunstar::DType::F32)?.forward(&Inputs::new(), &[("x", &x)], Mode::Eval)?;
    refused(y[0].backward()?.get(&x).unwrap().sum_all()?.backward(), "cannot differentiate a Sunstar layer twice");
    Ok(())
}

#[test]
fn a_storage_that_was_replaced_is_not_read() -> Result<()> {
    struct Replace;

    impl InplaceOp1 for Replace {
        fn name(&self) -> &'static str {
            "replace"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
            *storage = storage.clone();
            Ok(())
        }
    }

    let x = variable(&[1, 2], 0);
    let y = square(sunstar::DType::F32)?.forward(&Inputs::new(), &[("x", &x)], Mode::Eval)?;
    x.inplace_op1(&Replace)?;
    refused(y[0].backward(), "was replaced between its forward and backward pass");
    Ok(())
}
