//! What a newcomer writes without looking it up, and what they then print.

use crate::support::*;
use expect_test::expect;
use sunstar::nn::*;
use sunstar::*;

#[test]
fn names_may_be_any_strings_and_operators_may_assign() {
    let names: Vec<String> = vec!["a.y".into(), "b.y".into()];
    let program = Program::trace(|t| {
        let mut y = t.constant([7.0]);
        (t / String::from("a")).output("y", y);
        y += 5.0;
        y -= t.constant([2.0]);
        y *= 3.0;
        y /= 4.0;
        (t / &String::from("b")).output("y", y);
    })
    .unwrap();
    let (state, none) = (program.init(&Device::reference(), 0).unwrap(), Inputs::new());
    let scalars = |tensors: &[Tensor]| tensors.iter().flat_map(numbers).collect::<Vec<_>>();
    assert_eq!(scalars(&program.run(&state, &none, &names).unwrap()), [7.0, 7.5]);
    assert_eq!(scalars(&program.run(&state, &none, &names[1..]).unwrap()), [7.5]);
    assert_eq!(scalars(&[program.run(&state, &none, &names[0]).unwrap()]), [7.0]);
    let borrowed = &["b.y", "a.y"];
    assert_eq!(scalars(&program.run(&state, &none, borrowed).unwrap()), [7.5, 7.0]);
}

#[test]
fn a_step_without_an_optimiser_is_refused() {
    let program = Program::trace(|t| t.output("loss", t.param("w", [1], Init::Const(1.0)).square())).unwrap();
    let mut state = program.init(&Device::reference(), 0).unwrap();
    let error = program.step(&mut state, &Inputs::new(), "loss").unwrap_err();
    assert!(error.to_string().starts_with("the program has no optimiser") && state.steps() == 0, "{error}");
}

#[test]
fn outputs_without_a_gradient_take_no_cotangent() {
    let program = Program::trace(|t| {
        let x = t.param("x", [2], Init::Const(3.0));
        t.output("largest", x.argmax(0));
        t.output("y", x.square());
    })
    .unwrap();
    let (vjp, device) = (program.vjp(&["largest", "y"], &["x"]).unwrap(), Device::reference());
    let (outputs, pullback) = vjp.forward(&program.init(&device, 0).unwrap(), &Inputs::new(), Mode::Eval).unwrap();
    assert_eq!(outputs[0].dtype(), DType::I64);
    assert_eq!(numbers(&pullback.backward(&[tensor(&device, [2], &[1.0, 2.0])]).unwrap()[0]), [6.0, 12.0]);
    let error = pullback.backward(&outputs).unwrap_err();
    assert_eq!(error.to_string(), "there are 2 cotangents for 1 floating-point outputs");
}

#[test]
fn a_state_tells_parameters_from_buffers_and_slots() {
    let program = Program::trace(|t| {
        let y = BatchNorm::new().torch_names(true).apply(t, t.vertices("rows").input("x", [1]));
        Adam::new(0.1).minimize(t, y.rows().sum());
    });
    let state = program.unwrap().init(&Device::reference(), 0).unwrap();
    assert!(state.params().map(|(name, _)| name).eq(["bias", "weight"]));
    assert!(state.buffers().map(|(name, _)| name).eq(["num_batches_tracked", "running_mean", "running_var"]));
}

#[test]
fn tensors_and_handles_can_be_printed() {
    let (device, counting) = (Device::cpu(), (0..18).collect::<Vec<i64>>());
    let mut lines = vec![
        Tensor::new(&device, [2, 9], &counting).unwrap().to_string(),
        Tensor::new(&device, [8], &counting[..8]).unwrap().to_string(),
        Tensor::new(&device, [], &[true]).unwrap().to_string(),
        Tensor::new::<f32>(&device, [2, 0], &[]).unwrap().to_string(),
        Tensor::new(&device, [3], &[0.1, 1e30, f32::NAN]).unwrap().to_string(),
        format!("{:.2}", Tensor::new(&device, [1], &[2.0 / 3.0]).unwrap()),
    ];
    Program::trace(|t| {
        let writes = t.edges("writes", t.vertices("authors"), t.vertices("papers"));
        lines.push(format!("{:?} {:?} {:?}", t / "convs" / 0, writes.src(), writes.reversed()));
    })
    .unwrap();
    expect![[r#"
        [[0, 1, 2, 3, .., 5, 6, 7, 8], [9, 10, 11, 12, .., 14, 15, 16, 17]]
        [0, 1, 2, 3, 4, 5, 6, 7]
        true
        [[], []]
        [0.1, 1e30, NaN]
        [0.67]
        Scope("convs.0") Vertices("authors") Edges("writes" from "papers" to "authors")"#]]
    .assert_eq(&lines.join("\n"));
}
