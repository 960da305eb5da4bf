//! Tables of which a step touches only some rows, and loading a part of some weights.

use crate::support::{numbers, on_each_device, tensor};
use sunstar::nn::*;
use sunstar::{Device, Export, Init, Inputs, Program, Result, Scope, State, Tensor, Value};

const ROWS: usize = 1000;

fn program(rows: usize) -> Program {
    Program::trace(|t| {
        let batch = t.vertices("batch");
        let y = t.table("table", rows, [4], Init::Normal(1.0)).pick(batch.ids("id", rows)).linear(t / "lin", 1);
        let loss = squared_error(y, batch.input("target", [1])).rows().mean();
        t.output("y", y);
        SparseAdam::new(0.1).minimize(t, loss);
        Adam::new(0.1).minimize(t, loss);
    })
    .unwrap()
}

fn batch(device: &Device, ids: &[usize], target: f64) -> Inputs {
    let targets = tensor(device, [ids.len()], &vec![target; ids.len()]);
    Inputs::new().tensor("id", &Tensor::new(device, [ids.len()], ids).unwrap()).tensor("target", &targets)
}

fn contents(state: &State) -> Vec<Vec<f64>> {
    state.names().map(|name| numbers(state.get(name).unwrap())).collect()
}

fn a_step_writes_only_its_rows_and_a_clone_stays_as_it_was(device: &Device) {
    let (program, table) = (program(ROWS), |state: &State| numbers(state.get("table").unwrap()));
    let mut state = program.init(device, 0).unwrap();
    program.step(&mut state, &batch(device, &[1, 2], 1.0), []).unwrap();
    let (snapshot, held, before) = (state.clone(), state.get("table").unwrap().clone(), contents(&state));
    for _ in 0..2 {
        program.step(&mut state, &batch(device, &[7, 999, 7], 1.0), []).unwrap();
    }
    let (old, new) = (table(&snapshot), table(&state));
    assert_eq!(Vec::from_iter((0..ROWS).filter(|row| old[row * 4..][..4] != new[row * 4..][..4])), [7, 999]);
    assert_eq!((contents(&snapshot), numbers(&held)), (before, old));
}

fn a_step_that_fails_changes_nothing(device: &Device) {
    let program = program(ROWS);
    let mut state = program.init(device, 0).unwrap();
    program.step(&mut state, &batch(device, &[1, 2], 1.0), []).unwrap();
    let before = contents(&state);
    for (ids, target, cause) in [([1, 3], f64::NAN, "the loss"), ([1, ROWS], 1.0, "1000")] {
        let error = program.step(&mut state, &batch(device, &ids, target), []).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!((contents(&state), state.steps()), (before.clone(), 1));
    }
}

fn a_checkpoint_resumes_to_the_same_bits(device: &Device) {
    let (program, folder) = (program(ROWS), tempfile::tempdir().unwrap());
    let step = |state: &mut State, at: usize| program.step(state, &batch(device, &[at, 2 * at, 5], 1.0), []).unwrap();
    let [mut unbroken, mut resumed] = [0, 1].map(|seed| program.init(device, seed).unwrap());
    (0..3).for_each(|at| _ = step(&mut unbroken, at));
    unbroken.checkpoint(folder.path().join("run")).unwrap();
    resumed.load(folder.path().join("run")).unwrap();
    (3..6).for_each(|at| _ = [&mut unbroken, &mut resumed].map(|state| step(state, at)));
    assert_eq!(contents(&resumed), contents(&unbroken));
}

on_each_device!(
    a_step_writes_only_its_rows_and_a_clone_stays_as_it_was,
    a_step_that_fails_changes_nothing,
    a_checkpoint_resumes_to_the_same_bits,
);

#[test]
fn a_steps_memory_does_not_follow_the_table_which_stays_in_place() {
    let (device, peaks) = (Device::cpu(), &mut Vec::new());
    for rows in [ROWS, 100 * ROWS] {
        let (program, inputs) = (program(rows), batch(&device, &[1, 2, 3], 1.0));
        let mut state = program.init(&device, 0).unwrap();
        let places = |state: &State| ["table", "table.exp_avg"].map(|name| state.get(name).unwrap().address());
        let before = places(&state);
        program.step(&mut state, &inputs, []).unwrap();
        assert_eq!(places(&state), before);
        peaks.push(program.plan_step([]).unwrap().peak_bytes(&device, &inputs).unwrap());
    }
    assert_eq!(peaks[0], peaks[1]);
}

/// So many rows are moved past the cache. Adagrad's first step on a positive gradient is its rate.
#[test]
fn a_step_on_ten_megabytes_of_rows_writes_just_those() -> Result<()> {
    let (rows, device) = (50_000, Device::cpu());
    let program = Program::trace(|t| {
        let picked = t.table("table", rows, [64], Init::Uniform(1.0)).pick(t.vertices("batch").ids("id", rows));
        Adagrad::new(0.5).minimize(t, picked.sum(0).rows().sum());
    })?;
    let (mut state, ids) = (program.init(&device, 0)?, Vec::from_iter((0..rows).rev().filter(|row| row % 5 > 0)));
    let before = state.get("table")?.to_vec::<f32>()?;
    program.step(&mut state, &Inputs::new().tensor("id", &Tensor::new(&device, [ids.len()], &ids)?), [])?;
    let expected = (0..).zip(before).map(|(at, x)| if at / 64 % 5 > 0 { x - 0.5 } else { x });
    assert!(expected.eq(state.get("table")?.to_vec::<f32>()?));
    Ok(())
}

#[test]
fn a_saved_program_holds_its_table_whole() -> Result<()> {
    let (program, device, folder) = (program(ROWS), Device::cpu(), tempfile::tempdir().unwrap());
    let (state, inputs) = (program.init(&device, 3)?, batch(&device, &[999, 0], 0.0));
    program.save(folder.path().join("saved"), &Export::new().plan(&program.plan_run("y")?).weights(&state))?;
    let loaded = Program::load(folder.path().join("saved"))?;
    assert_eq!(
        numbers(&loaded.run(&loaded.init(&device, 0)?, &inputs, "y")?),
        numbers(&program.run(&state, &inputs, "y")?)
    );
    Ok(())
}

/// The file was saved from `program(5)` with the weights of seed 3.
#[test]
fn a_table_in_a_saved_program_of_format_1_trains_as_it_did() -> Result<()> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/table-1.sunstar");
    let device = Device::reference();
    let [found, expected] = [(Program::load(path)?, 0), (program(5), 3)].map(|(program, seed)| {
        let mut state = program.init(&device, seed).unwrap();
        program.step(&mut state, &batch(&device, &[4, 0, 4], 1.0), []).unwrap();
        contents(&state)
    });
    assert_eq!(found, expected);
    Ok(())
}

#[test]
fn misuse_is_refused_with_its_cause() {
    let refused = |expected: &str, body: &dyn for<'t> Fn(Scope<'t>, Value<'t>, Value<'t>)| {
        let traced =
            Program::trace(|t| body(t, t.table("table", 9, [4], Init::Glorot), t.vertices("batch").ids("id", 9)));
        let error = traced.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    };
    refused("\"table\" is a table", &|t, table, ids| {
        Adam::new(0.1).minimize(t, table.pick(ids).linear(t, 1).rows().sum())
    });
    refused("must be an input", &|t, table, ids| t.output("y", table.pick(ids.one_hot().select(1.0, 0.0).argmax(0))));
    refused("a table of 9 rows", &|t, table, _| t.output("y", table.pick(t.vertices("more").ids("other", 10))));
    refused("no table", &|t, table, ids| {
        SparseAdam::new(0.1).minimize(t / "other", table.pick(ids).sum(0).rows().sum())
    });
}

#[test]
fn a_body_is_loaded_under_a_new_head_with_its_norm_frozen() -> Result<()> {
    let model = |classes: usize, frozen: bool| {
        Program::trace(|t| {
            let h = BatchNorm::new()
                .frozen(frozen)
                .apply(t / "norm", t.vertices("rows").input("x", [2]).linear(t / "body", 3));
            t.output("h", h);
            Sgd::new(0.1).minimize(t / "head", h.linear(t / "head", classes).square().sum(0).rows().mean());
        })
    };
    let (device, folder) = (Device::cpu(), tempfile::tempdir().unwrap());
    let (inputs, path) =
        (Inputs::new().tensor("x", &tensor(&device, [3, 2], &[1., 2., 3., 5., 8., 1.])), folder.path().join("old"));
    let (first, second) = (model(4, false)?, model(5, true)?);
    let (mut old, mut new) = (first.init(&device, 0)?, second.init(&device, 1)?);
    first.step(&mut old, &inputs, [])?;
    old.save(&path)?;

    let left = new.load_part(&path, |key| Some(key.into()))?;
    assert_eq!([left.unfilled, left.unused], [["head.bias", "head.weight"]; 2]);
    let evaluated = numbers(&first.run(&old, &inputs, "h")?);
    for _ in 0..2 {
        crate::support::assert_close("h", &numbers(&second.step(&mut new, &inputs, "h")?), &evaluated, 1e-6);
    }
    assert!(new.load_part(&path, |_| None).unwrap_err().to_string().contains("none of its"));
    Ok(())
}
