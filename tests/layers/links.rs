//! Sparse optimisers, and the command's figures for links.

use crate::fixture;
use crate::support::on_each_device;
use sunstar::nn::{Adagrad, SparseAdam};
use sunstar::{DType, Device, Init, Inputs, Program, Scope, Value};

fn assert_steps_agree(case: &str, device: &Device, minimize: impl for<'t> Fn(Scope<'t>, Value<'t>)) {
    let program = Program::trace(|t| {
        let (table, rows) = (t.table("table", 12, [3], Init::Const(0.0)), t.vertices("rows"));
        let [left, right] = ["left", "right"].map(|name| table.pick(rows.ids(name, 12)));
        minimize(t, left.dot(right.sin()).rows().sum());
    })
    .unwrap();
    let (mut state, array) =
        (program.init(device, 0).unwrap(), |key: &str| fixture::one(case, key).on(device, DType::F32));
    state.set("table", &array("first")).unwrap();
    for step in 0..5 {
        let with = |inputs: Inputs, name| inputs.tensor(name, &array(&format!("{step}/{name}")));
        program.step(&mut state, &["left", "right"].into_iter().fold(Inputs::new(), with), []).unwrap();
    }
    fixture::one(case, "last").assert_is("the table", state.get("table").unwrap());
}

fn sparse_adam(device: &Device) {
    assert_steps_agree("sparse_adam", device, |t, loss| {
        SparseAdam::new(0.1).betas((0.8, 0.9)).eps(0.01).minimize(t, loss)
    });
}

fn adagrad(device: &Device) {
    assert_steps_agree("adagrad", device, |t, loss| Adagrad::new(0.3).eps(0.01).minimize(t, loss));
}

on_each_device!(sparse_adam, adagrad);

#[test]
fn the_command_ranks_links_as_pyg_does() {
    let mut found = serde_json::Map::new();
    for (model, flags) in [("rgcn", ""), ("lightgcn", "--predict r0 --top 5")] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_sunstar"));
        command.args(
            format!("train --model {model} --hidden 6 --epochs 0 --device cpu --json {flags}").split_whitespace(),
        );
        command
            .arg("--data")
            .arg(fixture::path("triples"))
            .arg("--init")
            .arg(fixture::weights(&format!("model_{model}")));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        found.extend(serde_json::from_slice::<serde_json::Map<_, _>>(&output.stdout).unwrap());
    }
    let expected = fixture::all("links", "test");
    assert_eq!(expected.len(), 6);
    for (name, expected) in expected {
        approx::assert_relative_eq!(
            found[&format!("test_{name}")].as_f64().unwrap(),
            expected.numbers[0],
            max_relative = 1e-6
        );
    }
}
