//! Whole training runs.

use crate::fixtures::{classifier, contents, gpu, graph, inputs, printed, step, sunstar, turn};
use crate::support::assert_close;
use sunstar::{Profile, Program};

#[test]
#[ignore = "needs a GPU, or the simulated one"]
fn the_command_follows_the_cpus_losses() {
    for model in ["gcn", "gat"] {
        let losses = |flags: &str| -> Vec<f64> {
            let text = printed(&mut sunstar(&format!("train --model {model} --seed 3 --json {flags}")));
            serde_json::from_value(serde_json::from_str::<serde_json::Value>(&text).unwrap()["loss"].take()).unwrap()
        };
        let found = losses("--device cuda --epochs 6");
        assert_close(model, &found, &losses("--device cpu --epochs 6"), 2e-5);
        let undropped = losses("--device cpu --epochs 6 --dropout 0");
        assert!((found[5] - undropped[5]).abs() > 1e-3, "{model}: the losses do not show whether dropout is on");
    }
}

fn train(program: &Program, seed: u64) -> (u64, Vec<Vec<f64>>) {
    let device = gpu();
    let (mut state, inputs) = (program.init(&device, seed).unwrap(), inputs(&device, &graph(seed), seed));
    (0..12).for_each(|_| _ = step(program, &mut state, &inputs).unwrap());
    contents(&state)
}

#[test]
#[ignore = "needs a GPU, or the simulated one"]
fn threads_that_share_a_gpu_get_the_bits_that_each_gets_alone() {
    let _turn = turn();
    let shared = classifier();
    let alone: Vec<_> = (0..4).map(|seed| train(&shared, seed)).collect();
    std::thread::scope(|scope| {
        for (seed, expected) in (0..).zip(&alone) {
            let program = if seed < 2 { shared.clone() } else { classifier() };
            scope.spawn(move || (0..3).for_each(|_| assert_eq!(train(&program, seed), *expected)));
        }
    });
}

#[test]
#[ignore = "needs a GPU, or the simulated one"]
fn timed_steps_have_the_bits_of_replayed_ones() {
    let _turn = turn();
    let program = classifier();
    let (timed, profile) = Profile::record(|| train(&program, 0));
    assert_eq!(timed, train(&program, 0));
    assert!(profile.spans().iter().any(|span| span.bytes.is_some() && !span.time.is_zero()));
}
