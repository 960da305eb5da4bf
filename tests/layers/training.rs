//! Optimisers and running statistics, over several steps.

use crate::support::{assert_close, numbers, on_each_device};
use crate::{TOLERANCE, fixture};
use sunstar::nn::*;
use sunstar::{DType, Device, Inputs, Program, Scope, Value, concat};

/// Takes four steps on batches of different sizes, and runs on a fifth.
fn assert_steps_agree(
    case: &str,
    device: &Device,
    model: impl for<'t> Fn(Scope<'t>, Value<'t>) -> Value<'t>,
    minimize: impl for<'t> Fn(Scope<'t>, Value<'t>),
) {
    let program = Program::trace(|t| {
        let rows = t.vertices("rows");
        let loss = squared_error(model(t, rows.input("x", [7])), rows.input("target", [7])).rows().mean();
        t.output("loss", loss);
        minimize(t, loss);
    })
    .unwrap();
    let mut state = program.init(device, 0).unwrap();
    state.load(fixture::weights(case)).unwrap();
    for step in 0..5 {
        let batch = fixture::all(case, &step.to_string());
        let [x, target] = ["x", "target"].map(|name| batch[name].on(device, DType::F32));
        let inputs = Inputs::new().tensor("x", &x).tensor("target", &target);
        let loss =
            if step < 4 { program.step(&mut state, &inputs, "loss") } else { program.run(&state, &inputs, "loss") };
        assert_close(&format!("loss {step}"), &numbers(&loss.unwrap()), &batch["loss"].numbers, TOLERANCE);
    }
    for (name, expected) in fixture::all(case, "final") {
        expected.assert_is(name, state.get(name).unwrap());
    }
}

fn dense<'t>(p: Scope<'t>, x: Value<'t>) -> Value<'t> {
    x.linear(p, 7)
}

fn adam(device: &Device) {
    assert_steps_agree("adam", device, dense, |t, loss| Adam::new(0.1).weight_decay(0.1).minimize(t, loss));
}

fn adam_w(device: &Device) {
    assert_steps_agree("adam_w", device, dense, |t, loss| {
        AdamW::new(0.1).betas((0.8, 0.9)).eps(0.01).clip_value(0.1).minimize(t, loss);
    });
}

fn momentum(device: &Device) {
    assert_steps_agree("momentum", device, dense, |t, loss| {
        Sgd::new(0.3).momentum(0.9).weight_decay(0.1).minimize(t, loss);
    });
}

fn nesterov(device: &Device) {
    assert_steps_agree("nesterov", device, dense, |t, loss| {
        Sgd::new(0.3).momentum(0.8).nesterov(true).clip_norm(0.8).minimize(t, loss);
    });
}

fn running_statistics(device: &Device) {
    assert_steps_agree(
        "running_statistics",
        device,
        |p, x| BatchNorm::new().momentum(0.3).apply(p, x),
        |t, loss| Sgd::new(0.3).minimize(t, loss),
    );
}

fn a_tied_norm_updates_its_statistics_twice(device: &Device) {
    fn twice<'t>(p: Scope<'t>, x: Value<'t>) -> Value<'t> {
        let norm = |x| BatchNorm::new().momentum(0.3).apply(p.tied(), x);
        concat([norm(norm(x.slice(0, ..6).reshape([2, 3])).exp()).flatten(), x.slice(0, 6..)], 0)
    }
    assert_steps_agree("norm_twice", device, twice, |t, loss| Sgd::new(0.3).minimize(t, loss));
}

fn frozen_weights_stay(device: &Device) {
    fn frozen<'t>(p: Scope<'t>, x: Value<'t>) -> Value<'t> {
        let y = dense(p / "trained", dense(p / "detached", x).detach()) + dense(p / "rounded", x).sign();
        p.training().select(y, y + dense(p / "unused", x))
    }
    assert_steps_agree("frozen_adam", device, frozen, |t, loss| Adam::new(0.1).weight_decay(0.1).minimize(t, loss));
    // An optimiser for each group, of which two have nothing to do.
    assert_steps_agree("frozen_adam_w", device, frozen, |t, loss| {
        for group in ["trained", "detached", "rounded", "unused"] {
            AdamW::new(0.1).minimize(t / group, loss);
        }
    });
    assert_steps_agree("frozen_momentum", device, frozen, |t, loss| {
        Sgd::new(0.3).momentum(0.9).weight_decay(0.1).minimize(t, loss);
    });
}

fn a_bias_that_a_force_lacks_stays(device: &Device) {
    fn force<'t>(p: Scope<'t>, x: Value<'t>) -> Value<'t> {
        x.linear(p / 0, 4).tanh().linear(p / 2, 1).rows().sum().grad(x)
    }
    assert_steps_agree("force", device, force, |t, loss| Adam::new(0.1).weight_decay(0.1).minimize(t, loss));
}

on_each_device!(adam, adam_w, momentum, nesterov, running_statistics);
on_each_device!(a_tied_norm_updates_its_statistics_twice, frozen_weights_stay, a_bias_that_a_force_lacks_stays);
