//! The models learn, whole or in batches, and as well as PyG's.

use crate::*;
use sunstar::data::{Dataset, Split};
use sunstar::{Device, Inputs, Program, Tensor, nn};

/// PyG 2.8.1's test accuracy on the built-in graph: the mean and the deviation of five seeds, by
/// `benches/peers/builtin_accuracy.py`.
const PYG: [(&str, [f64; 2]); 8] = [
    ("gcn", [0.9474, 0.0032]),
    ("gat", [0.9456, 0.0019]),
    ("gatv2", [0.9450, 0.0027]),
    ("transformer", [0.8646, 0.0088]),
    ("sage", [0.8968, 0.0026]),
    ("gin", [0.9134, 0.0141]),
    ("appnp", [0.9574, 0.0019]),
    ("sage --fanout 3,3 --batch-size 32 --epochs 30", [0.8752, 0.0065]),
];
const PYG_WITHOUT_EDGES: [f64; 2] = [0.4134, 0.0097];

/// Two means of five seeds differ by less than two deviations, 99.8% of the time. Five seeds can understate a
/// deviation, so one point is always allowed. Doing better than PyG is a fault too: a label may have leaked.
#[track_caller]
fn assert_level(model: &str, [mean, deviation]: [f64; 2], accuracy: impl Fn(u64) -> f64) {
    let found = (0..5).map(accuracy).sum::<f64>() / 5.0;
    assert!((found - mean).abs() <= (2.0 * deviation).max(0.01), "{model}: {found}, and PyG has {mean}");
}

#[test]
fn every_model_learns_the_built_in_graph_as_in_pyg() {
    for (model, level) in PYG {
        let report = |seed| Folder::new().json(&format!("train --threads 1 --model {model} --seed {seed}"));
        assert_level(model, level, |seed| report(seed)["test_accuracy"].as_f64().unwrap());
    }
}

#[test]
fn the_built_in_graph_needs_its_edges() {
    let (data, device) = (Dataset::builtin(), Device::cpu());
    let (x, y) = data.check_trainable().unwrap();
    let blind = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let h = vertices.input("x", [x.width()]).dropout(0.5).linear(t / 0, 16).relu();
        let (logits, y) = (h.dropout(0.5).linear(t / 1, data.class_count()), vertices.ids("y", data.class_count()));
        let loss = nn::cross_entropy(logits, y).rows_where(vertices.mask("train")).mean();
        nn::Adam::new(0.01).weight_decay(5e-4).minimize(t, loss);
        t.output("accuracy", logits.argmax(-1).eq(y).rows_where(vertices.mask("test")).mean());
    })
    .unwrap();
    let mask = |split| Tensor::new(&device, [y.len()], data.mask(split)).unwrap();
    let inputs = Inputs::new()
        .tensor("x", &Tensor::new(&device, [y.len(), x.width()], x.as_slice()).unwrap())
        .tensor("y", &Tensor::new(&device, [y.len()], y).unwrap())
        .tensor("train", &mask(Split::Train))
        .tensor("test", &mask(Split::Test));
    assert_level("no edges", PYG_WITHOUT_EDGES, |seed| {
        let mut state = blind.init(&device, seed).unwrap();
        (0..200).for_each(|_| _ = blind.step(&mut state, &inputs, []).unwrap());
        blind.run(&state, &inputs, "accuracy").unwrap().scalar().unwrap()
    });
}

#[test]
fn every_precision_follows_the_reference() {
    let (folder, line) = (Folder::new(), "train --epochs 3 --layers 1");
    let expected = folder.json(&format!("{line} --device reference --dtype f64"));
    for (dtype, tolerance) in [("f64", 1e-10), ("f32", 1e-5), ("f16", 1e-3), ("bf16", 1e-2)] {
        assert_same_losses(&folder.json(&format!("{line} --dtype {dtype}")), &expected, tolerance);
    }
}

#[test]
fn one_batch_of_all_edges_is_the_whole_graph() {
    for model in ["gcn", "sage", "gat"] {
        let (folder, line) = (Folder::new(), format!("train --model {model} --epochs 3 --dropout 0"));
        let (whole, batched) = (folder.json(&line), folder.json(&format!("{line} --fanout -1,-1 --batch-size 9999")));
        assert_same_losses(&batched, &whole, 1e-5);
        assert_eq!(
            batched["test_accuracy"].as_f64().map(|a| a as f32),
            whole["test_accuracy"].as_f64().map(|a| a as f32)
        );
    }
}

#[test]
#[ignore = "needs the public data sets in SUNSTAR_TEST_DATA"]
fn real_cora_is_learnt() {
    let cora = PathBuf::from(std::env::var_os("SUNSTAR_TEST_DATA").unwrap()).join("planetoid/ind.cora");
    for (model, least) in [("gcn", 0.810), ("gat", 0.812)] {
        let accuracy = |seed| {
            let mut train = sunstar();
            train.args(format!("train --device cpu --json --model {model} --seed {seed} --data").split(' ')).arg(&cora);
            command::json(&train.output().unwrap())["test_accuracy"].as_f64().unwrap()
        };
        let mean = (0..10).map(accuracy).sum::<f64>() / 10.0;
        assert!(mean >= least, "{model}: {mean}");
    }
}
