//! Weights and checkpoints.

use crate::support::*;
use expect_test::expect;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use std::path::{Path, PathBuf};
use sunstar::nn::*;
use sunstar::*;

on_each_device!(a_checkpoint_resumes_with_the_same_bytes);

fn model(width: usize, optimised: bool) -> Program {
    Program::trace(|t| {
        let y = BatchNorm::new()
            .apply(t / "norm", t.vertices("rows").input("x", [2]).dropout(0.2).linear(t / "lin", width));
        if optimised {
            Adam::new(0.1).minimize(t, y.sin().sum(0).rows().mean());
        }
    })
    .unwrap()
}

fn train(state: &mut State, steps: usize) {
    let (program, inputs) =
        (model(3, true), Inputs::new().tensor("x", &tensor(state.device(), [9, 2], &random(18, 0))));
    (0..steps).for_each(|_| _ = program.step(state, &inputs, []).unwrap());
}

fn a_checkpoint_resumes_with_the_same_bytes(device: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let [middle, unbroken, resumed] = ["middle", "unbroken", "resumed"].map(|name| folder.path().join(name));
    let mut state = model(3, true).init(device, u64::MAX).unwrap();
    train(&mut state, 3);
    state.checkpoint(&middle).unwrap();
    train(&mut state, 3);
    state.checkpoint(&unbroken).unwrap();

    let mut state = model(3, true).init(device, 0).unwrap();
    state.load(&middle).unwrap();
    train(&mut state, 3);
    state.checkpoint(&resumed).unwrap();
    assert_eq!(std::fs::read(resumed).unwrap(), std::fs::read(unbroken).unwrap());

    let mut anew = model(3, true).init(device, 0).unwrap();
    anew.load_weights(&middle).unwrap();
    assert_eq!((anew.steps(), numbers(anew.get("adam.step").unwrap())), (0, vec![0.0]));
    model(3, false).init(device, 0).unwrap().load(&middle).unwrap();
}

fn fixture(name: &str) -> PathBuf {
    format!("{}/tests/suite/{name}.safetensors", env!("CARGO_MANIFEST_DIR")).into()
}

fn contents(state: &State) -> Vec<(&str, Vec<f64>)> {
    state.names().map(|name| (name, numbers(state.get(name).unwrap()))).collect()
}

fn fresh(body: impl for<'t> FnOnce(Scope<'t>)) -> State {
    Program::trace(body).unwrap().init(&Device::cpu(), 0).unwrap()
}

fn descending() -> State {
    fresh(|t| Adam::new(0.1).minimize(t, t.param("w", [2], Init::Const(0.0)).sum(0)))
}

/// A file of `f32` lists, as another tool writes it. With a `line`, it is a checkpoint of format 1.
fn written(line: Option<&str>, tensors: &[(&str, &[f32])]) -> tempfile::NamedTempFile {
    let views = tensors
        .iter()
        .map(|&(key, list)| (key, TensorView::new(Dtype::F32, vec![list.len()], bytemuck::cast_slice(list)).unwrap()));
    let (file, metadata) = (tempfile::NamedTempFile::new().unwrap(), line.map(|line| ("sunstar".into(), line.into())));
    std::fs::write(&file, safetensors::serialize(views, metadata.map(|entry| [entry].into())).unwrap()).unwrap();
    file
}

/// The files were written from the descriptions of the formats, with the safetensors package for Python.
#[test]
fn every_format_opens_whole() {
    for format in [1, 2] {
        let [checkpoint, weights] = ["checkpoint", "weights"].map(|kind| fixture(&format!("{kind}-{format}")));
        let mut state = descending();
        state.load(&weights).unwrap();
        assert_eq!((state.steps(), numbers(state.get("w").unwrap())), (0, vec![1.0, 2.0]));
        let mut state = descending();
        state.load(&checkpoint).unwrap();
        assert_eq!((state.seed(), state.steps()), (42, 7));
        assert_eq!(
            contents(&state),
            [
                ("adam.step", vec![7.0]),
                ("w", vec![1.0, 2.0]),
                ("w.exp_avg", vec![3.0, 4.0]),
                ("w.exp_avg_sq", vec![5.0, 6.0])
            ]
        );
        for (path, steps) in [(checkpoint, Some(7)), (weights, None)] {
            let saved = Saved::open(path).unwrap();
            let classes = saved.notes().get("classes").map(String::as_str);
            assert_eq!((saved.steps(), classes), (steps, (format == 2).then_some(r#"["chat","größer"]"#)));
        }
    }
}

#[test]
fn what_is_written_is_what_the_format_says() {
    let (file, mut state) = (tempfile::NamedTempFile::new().unwrap(), descending());
    let saved = Saved::open(fixture("checkpoint-2")).unwrap();
    state.load_saved(&saved, |key| Some(key.into())).unwrap();
    let metadata =
        |path: &Path| SafeTensors::read_metadata(&std::fs::read(path).unwrap()).unwrap().1.metadata().clone();
    state.checkpoint_with(&file, saved.notes()).unwrap();
    assert_eq!(metadata(file.path()), metadata(&fixture("checkpoint-2")));
    state.save_with(&file, saved.notes()).unwrap();
    assert_eq!(metadata(file.path()), metadata(&fixture("weights-2")));
}

#[test]
fn no_flipped_bit_changes_what_is_loaded() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        let (saved, mut state) = (Saved::open(&file).ok()?, descending());
        state.load_saved(&saved, |key| Some(key.into())).ok()?;
        Some(format!("{:?}", (contents(&state), state.seed(), state.steps(), saved.notes())))
    };
    for name in ["checkpoint-2", "weights-2"] {
        let mut bytes = std::fs::read(fixture(name)).unwrap();
        let whole = load(&bytes).unwrap();
        for (at, bits) in (0..bytes.len()).flat_map(|at| [(at, 1), (at, 3), (at, 32)]) {
            bytes[at] ^= bits;
            assert!(load(&bytes).is_none_or(|loaded| loaded == whole), "byte {at} of {name}");
            bytes[at] ^= bits;
        }
    }
}

#[test]
fn any_name_goes_there_and_back() {
    let named = |scale: f64| {
        fresh(|t| {
            for (value, name) in (1..).zip(["slot:w", "__metadata__", "weight:slot:w", "slot:slot:v", "\"\\\n"]) {
                _ = t.param(name, [1], Init::Const(scale * f64::from(value)));
            }
            for (value, name) in (6..).zip(["w", "slot:v", "v", "weight:w"]) {
                _ = t.slot(name, [1], Init::Const(scale * f64::from(value)));
            }
        })
    };
    let (file, saved) = (tempfile::NamedTempFile::new().unwrap(), named(1.0));
    saved.checkpoint(&file).unwrap();
    let mut state = named(0.0);
    state.load(&file).unwrap();
    assert_eq!(contents(&state), contents(&saved));

    saved.save(&file).unwrap();
    let mut state = named(0.0);
    state.load(&file).unwrap();
    assert!(state.params().all(|(name, tensor)| numbers(tensor) == numbers(saved.get(name).unwrap())));

    let mut state = fresh(|t| _ = t.param("slot:w", [1], Init::Const(0.0)));
    state.load(written(Some("format=1 seed=0 steps=1"), &[("slot:w", &[3.0])])).unwrap();
    assert_eq!(contents(&state), [("slot:w", vec![3.0])]);
}

#[test]
fn batch_norm_loads_as_leniently_as_in_pytorch() {
    let program = Program::trace(|t| {
        t.output("y", BatchNorm::new().torch_names(true).eps(0.0).apply(t, t.vertices("rows").input("x", [1])));
    })
    .unwrap();
    let device = Device::cpu();
    let keys: [(&str, &[f32]); 4] =
        [("weight", &[2.0]), ("bias", &[1.0]), ("running_mean", &[3.0]), ("running_var", &[4.0])];
    let load = |keys: &[(&str, &[f32])]| {
        let mut state = program.init(&device, 0).unwrap();
        state.load(written(None, keys)).map(|()| state)
    };
    let inputs = Inputs::new().tensor("x", &tensor(&device, [2, 1], &[1.0, 2.0]));
    assert_eq!(numbers(&program.run(&load(&keys).unwrap(), &inputs, "y").unwrap()), [-1.0, 0.0]);
    let counted = |count: f32| load(&[&keys[..], &[("num_batches_tracked", &[count])]].concat());
    assert_eq!(numbers(counted(9.0).unwrap().get("num_batches_tracked").unwrap()), [9.0]);
    assert!(counted(9.5).is_err() && load(&keys[..3]).is_err());
}

#[test]
fn a_frozen_parameters_slots_load_and_unknown_ones_do_not() {
    let program = Program::trace(|t| {
        let [a, b] = ["a", "b"].map(|name| t.param(name, [1], Init::Const(0.0)));
        Sgd::new(0.5).momentum(0.5).minimize(t, a.detach() * b);
    })
    .unwrap();
    let load = |slot: &str| {
        let mut state = program.init(&Device::reference(), 0).unwrap();
        let tensors: [(&str, &[f32]); 4] =
            [("a", &[2.0]), ("b", &[3.0]), (slot, &[0.0]), ("slot:b.momentum_buffer", &[4.0])];
        state.load(written(Some("format=1 seed=0 steps=1"), &tensors)).map(|()| state)
    };
    let mut state = load("slot:a.momentum_buffer").unwrap();
    program.step(&mut state, &Inputs::new(), []).unwrap();
    assert_eq!(
        contents(&state),
        [("a", vec![2.0]), ("a.momentum_buffer", vec![0.0]), ("b", vec![1.0]), ("b.momentum_buffer", vec![4.0])]
    );
    assert!(["slot:a.exp_avg", "slot:c.momentum_buffer"].iter().all(|key| load(key).is_err()));
}

#[test]
fn a_file_that_does_not_fit_is_named_and_changes_nothing() {
    let (folder, device) = (tempfile::tempdir().unwrap(), Device::cpu());
    let path = folder.path().join("weights");
    let mut state = model(3, false).init(&device, 0).unwrap();
    let before = numbers(state.get("lin.bias").unwrap());
    model(4, false).init(&device, 1).unwrap().save(&path).unwrap();
    let mut errors = vec![state.load(&path)];
    model(3, false).init(&device, 1).unwrap().checkpoint(&path).unwrap();
    errors.push(state.load_with(&path, |key| Some(key.replace("lin.weight", "lin.wieght"))));
    errors.push(state.load_with(&path, |key| (key != "lin.weight").then(|| key.into())));
    errors.push(state.load_with(&path, |key| Some(key.replace("running_var", "running_mean"))));
    let bytes = std::fs::read(&path).unwrap();
    let mut later = bytes.clone();
    later[bytes.windows(8).position(|window| window == b"format=2").unwrap() + 7] = b'3';
    let damaged = [&bytes[..bytes.len() - 4], &[0xff; 4]].concat();
    for content in [&later, &damaged, &bytes[..bytes.len() - 1], b"PK\x03\x04 a zip of pickles"] {
        std::fs::write(&path, content).unwrap();
        errors.push(state.load(&path));
    }
    let messages: String = errors.into_iter().map(|error| format!("{}\n", error.unwrap_err())).collect();
    expect![[r#"
        FILE: "lin.bias": its shape is [4] in the file, but [3] in the model
        FILE: the file has "lin.weight", which the model lacks
        help: did you mean "lin.weight"? (`State::load_with` renames or skips keys)
        FILE: the model has "lin.weight", which the file lacks
        help: check that it is the same model, with as many layers
        FILE: both "norm.module.running_mean" and "norm.module.running_var" would become "norm.module.running_mean"
        FILE: the file has format 3, and this Sunstar reads up to 2
        help: update Sunstar
        FILE: it is damaged: its content does not match its checksum
        help: use another copy; or, if you changed it on purpose, save it again without its metadata
        FILE: not a whole safetensors file: incomplete metadata, file not fully covered
        help: it may be cut short
        FILE: not a whole safetensors file: header too large
        help: this looks like `torch.save`'s: write it with `safetensors.torch.save_file`
    "#]]
    .assert_eq(&messages.replace(path.to_str().unwrap(), "FILE"));
    assert_eq!(numbers(state.get("lin.bias").unwrap()), before);
}
