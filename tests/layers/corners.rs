//! Small inputs at the edge of what a layer or an optimiser takes.

use crate::support::{assert_close, numbers, on_each_device, random, tensor};
use sunstar::nn::*;
use sunstar::{Device, ErrorKind, Graph, Init, Inputs, Mode, Program, Scope, State, Value};

on_each_device!(batch_norm_refuses_a_single_value, batch_norm_may_pass_over_small_batches, batch_norm_on_edges);
on_each_device!(a_frozen_weight_keeps_its_slots, adam_survives_a_large_gradient, further_axes_are_separate_problems);

fn on_rows(shape: &[usize], layer: impl for<'t> Fn(Scope<'t>, Value<'t>) -> Value<'t>) -> Program {
    Program::trace(|t| {
        t.output("y", layer(t, t.vertices("rows").input("x", shape)));
        t.output("other", t.constant([1.0]));
    })
    .unwrap()
}

fn plain_norm<'t>() -> BatchNorm<'t> {
    BatchNorm::new().affine(false).torch_names(true).eps(0.0)
}

fn statistics(state: &State) -> Vec<f64> {
    ["num_batches_tracked", "running_mean", "running_var"].map(|name| numbers(state.get(name).unwrap())).concat()
}

fn batch_norm_refuses_a_single_value(device: &Device) {
    let inputs = Inputs::new().tensor("x", &tensor(device, [1, 2], &[3.0, -5.0]));
    let program = on_rows(&[2], |p, x| plain_norm().apply(p, x));
    let mut state = program.init(device, 0).unwrap();
    let error = program.step(&mut state, &inputs, "y").unwrap_err();
    assert_eq!((error.kind(), error.location().unwrap().file()), (ErrorKind::Input, file!()));
    assert!(error.to_string().contains("only one value for each channel"), "{error}");
    assert_eq!((state.steps(), statistics(&state)), (0, vec![0.0, 0.0, 0.0, 1.0, 1.0]));
    assert_eq!(numbers(&program.run(&state, &inputs, "y").unwrap()), [3.0, -5.0]);
    let vjp = program.vjp(&["y"], &["x"]).unwrap();
    assert!(vjp.forward(&state, &inputs, Mode::Train { seed: 0 }).is_err());
    assert!(vjp.forward(&state, &inputs, Mode::Eval).is_ok());

    // With no running statistics a run fails too, but only one that needs the layer.
    let program = on_rows(&[2], |p, x| plain_norm().track_running_stats(false).apply(p, x));
    assert!(program.run(&state, &inputs, "y").is_err() && program.run(&state, &inputs, "other").is_ok());

    // One row may have two values for its one channel.
    let program = on_rows(&[2], |p, x| plain_norm().apply(p, x.reshape([1, 2])));
    let mut state = program.init(device, 0).unwrap();
    assert_close("y", &numbers(&program.step(&mut state, &inputs, "y").unwrap()), &[1.0, -1.0], 1e-6);
    assert_close("the statistics", &statistics(&state), &[1.0, -0.1, 4.1], 1e-6);
}

fn batch_norm_may_pass_over_small_batches(device: &Device) {
    let step = |program: &Program, x: &[f64]| {
        let mut state = program.init(device, 0).unwrap();
        let y = program.step(&mut state, &Inputs::new().tensor("x", &tensor(device, [x.len()], x)), "y").unwrap();
        [numbers(&y), statistics(&state)].concat()
    };
    let allowing = on_rows(&[1], |p, x| plain_norm().allow_single_element(true).apply(p, x));
    assert_eq!(step(&allowing, &[3.0]), [3.0, 0.0, 0.0, 1.0]);
    assert_close("two rows", &step(&allowing, &[3.0, -5.0]), &[1.0, -1.0, 1.0, -0.1, 4.1], 1e-6);
    assert_eq!(step(&on_rows(&[1], |p, x| plain_norm().apply(p, x)), &[]), [1.0, 0.0, 1.0]);
}

fn batch_norm_on_edges(device: &Device) {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let conv = EdgeConv::new(|p, h| BatchNorm::new().affine(false).apply(p, h));
        t.output("y", conv.apply(t, t.edges("g", vertices, vertices), vertices.input("x", [1])));
    })
    .unwrap();
    let inputs = Inputs::new()
        .graph("g", &Graph::new(3, [(1, 0), (2, 0), (0, 1), (0, 2)]).unwrap())
        .tensor("x", &tensor(device, [3], &[0.0, 1.0, 3.0]));
    let y = program.step(&mut program.init(device, 0).unwrap(), &inputs, "y").unwrap();
    assert_close("y", &numbers(&y), &[-0.816494, 1.341639, 0.0, -0.447213, 1.632988, -1.341639], 1e-6);
}

fn a_frozen_weight_keeps_its_slots(device: &Device) {
    let [trained, frozen] = [false, true].map(|is_frozen| {
        let traced = Program::trace(|t| {
            let [a, b] = ["a", "b"].map(|name| t.param(name, [1], Init::Const(1.0)));
            let loss = (if is_frozen { a.detach() } else { a } * b - 3.0).square();
            Adam::new(0.1).weight_decay(5e-4).minimize(t, loss);
        });
        traced.unwrap()
    });
    let ten_steps = |program: &Program, state: &mut State| {
        (0..10).for_each(|_| _ = program.step(state, &Inputs::new(), []).unwrap());
        ["b", "a", "a.exp_avg", "a.exp_avg_sq"].map(|name| state.get(name).unwrap().scalar().unwrap())
    };
    assert_close(
        "the state",
        &ten_steps(&frozen, &mut frozen.init(device, 0).unwrap()),
        &[1.9754, 1.0, 0.0, 0.0],
        3e-5,
    );

    let (folder, mut state) = (tempfile::tempdir().unwrap(), trained.init(device, 0).unwrap());
    let before = ten_steps(&trained, &mut state);
    state.checkpoint(folder.path().join("run")).unwrap();
    let mut resumed = frozen.init(device, 0).unwrap();
    resumed.load(folder.path().join("run")).unwrap();
    assert_eq!(ten_steps(&frozen, &mut resumed)[1..], before[1..]);
}

/// The gradient's square is no `f32`, but its running average is.
fn adam_survives_a_large_gradient(device: &Device) {
    let program = Program::trace(|t| Adam::new(0.1).minimize(t, t.param("w", [1], Init::Const(1.0)) * 1e20)).unwrap();
    let mut state = program.init(device, 0).unwrap();
    program.step(&mut state, &Inputs::new(), []).unwrap();
    assert_close("w", &numbers(state.get("w").unwrap()), &[0.9], 1e-6);
}

/// PyG has no answer for these layers on such rows.
fn further_axes_are_separate_problems(device: &Device) {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [2, 3]));
        let kind = g.ids("kind", 2);
        let layers = |x| {
            let pna = PnaConv::new(3, &[Aggregation::Max], &[Scaler::Linear], &[1, 1]);
            RgcnConv::new(3, kind).apply(t.tied() / "rgcn", g, pna.apply(t.tied() / "pna", g, x))
        };
        t.output("together", layers(x));
        t.output("apart", sunstar::concat([0, 1].map(|at| layers(x.slice(0, at..=at).flatten())), 0));
    })
    .unwrap();
    let inputs = Inputs::new()
        .graph("g", &Graph::new(3, [(1, 0), (2, 0), (0, 0), (0, 2)]).unwrap())
        .tensor("kind", &sunstar::Tensor::new(device, [4], &[1, 0, 1, 0]).unwrap())
        .tensor("x", &tensor(device, [3, 2, 3], &random(18, 0)));
    let [together, apart] = program.run(&program.init(device, 0).unwrap(), &inputs, ["together", "apart"]).unwrap();
    assert_close("the rows", &numbers(&together), &numbers(&apart), 1e-5);
}
