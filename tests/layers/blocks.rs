//! Layers on sampled blocks, against their results on the whole graph.

use crate::support::{assert_close, numbers, on_each_device, tensor};
use crate::{TOLERANCE, fixture};
use sunstar::nn::*;
use sunstar::{DType, Device, Edges, ErrorKind, Graph, Inputs, Program, Sample, Sampler, Scope, Tensor, Value};

on_each_device!(gcn_on_a_block_is_pygs_on_the_graph, a_path_has_one_answer_in_any_batch, a_target_may_come_twice);

fn on_block(width: usize, layer: impl for<'t> Fn(Scope<'t>, Edges<'t>, Value<'t>) -> Value<'t>) -> Program {
    Program::trace(|t| {
        let sources = t.vertices("sources");
        t.output("y", layer(t, t.edges("block", sources, sources.prefix("targets")), sources.input("x", [width])));
    })
    .unwrap()
}

fn inputs(sample: &Sample, x: &Tensor) -> Inputs {
    Inputs::new().graph("block", &sample.blocks[0]).tensor("x", &x.take_rows(&sample.vertices).unwrap())
}

/// The program, a sampler's graph, its features, and PyG's rows of 5 for the whole graph.
fn recorded_gcn(device: &Device) -> (Program, sunstar::State, Graph, Tensor, Vec<&'static [f64]>) {
    let program = on_block(7, |p, g, x| GcnConv::new(5).apply(p, g, x));
    let mut state = program.init(device, 0).unwrap();
    state.load(fixture::weights("gcn")).unwrap();
    let pairs = fixture::one("gcn", "edges").numbers.chunks(2).map(|pair| (pair[0] as usize, pair[1] as usize));
    let (x, y) = (fixture::one("gcn", "input/x"), fixture::one("gcn", "output/y"));
    (program, state, Graph::new(13, pairs).unwrap(), x.on(device, DType::F32), y.numbers.chunks(5).collect())
}

fn gcn_on_a_block_is_pygs_on_the_graph(device: &Device) {
    let (program, state, graph, x, rows) = recorded_gcn(device);
    for targets in [&[2][..], &[4, 12, 3], &[2, 3, 2, 2, 7]] {
        let sample = Sampler::new(&graph, [usize::MAX]).sample(targets, 0).unwrap();
        let expected: Vec<f64> = targets.iter().flat_map(|&target| rows[target]).copied().collect();
        let looped = inputs(&sample, &x).graph("block", &sample.blocks[0].with_self_loops().unwrap());
        for inputs in [inputs(&sample, &x), looped] {
            assert_close("y", &numbers(&program.run(&state, &inputs, "y").unwrap()), &expected, TOLERANCE);
        }
    }
    let whole = Inputs::new().graph("block", &graph).tensor("x", &x);
    assert_close("y", &numbers(&program.run(&state, &whole, "y").unwrap()), &rows.concat(), TOLERANCE);
}

#[test]
fn gcn_on_fewer_neighbours_is_right_on_average() {
    let (program, state, graph, x, rows) = recorded_gcn(&Device::reference());
    let loopless = Graph::new(13, graph.edges().filter(|(u, v)| u != v)).unwrap();
    let (sampler, targets, mut mean) = (Sampler::new(&loopless, [1]), Vec::from_iter(0..13), vec![0.0; 65]);
    for seed in 0..2000 {
        let y = program.run(&state, &inputs(&sampler.sample(&targets, seed).unwrap(), &x), "y").unwrap();
        mean.iter_mut().zip(numbers(&y)).for_each(|(mean, y)| *mean += y / 2000.0);
    }
    assert_close("the mean", &mean, &rows.concat(), 0.03);
}

fn a_path_has_one_answer_in_any_batch(device: &Device) {
    let path = Graph::new(4, (0..3).flat_map(|v| [(v, v + 1), (v + 1, v)])).unwrap();
    let x = tensor(device, [4, 1], &[1.0, 2.0, 3.0, 4.0]);
    let with_loops = 1.0 / 6f64.sqrt() + 5.0 / 3.0;
    let without = 1.0 / 2f64.sqrt() + 3.0 / 2.0;
    let cases = [
        (on_block(1, |p, g, x| Appnp::new(1, 0.25).apply(p, g, x)), 0.75 * with_loops + 0.5),
        (on_block(1, |p, g, x| Appnp::new(1, 0.0).add_self_loops(false).apply(p, g, x)), without),
        (on_block(1, |p, g, x| Appnp::new(1, 0.0).add_self_loops(false).apply(p, g.with_self_loops(), x)), with_loops),
    ];
    for (program, expected) in cases {
        let state = program.init(device, 0).unwrap();
        for targets in [&[1][..], &[1, 2]] {
            let sample = Sampler::new(&path, [usize::MAX]).sample(targets, 0).unwrap();
            let y = numbers(&program.run(&state, &inputs(&sample, &x), "y").unwrap());
            assert_close("y", &y[..1], &[expected], 1e-6);
        }
    }
}

#[test]
fn gcn_refuses_a_block_that_knows_no_graph() {
    let (program, device) = (on_block(1, |p, g, x| GcnConv::new(1).apply(p, g, x)), Device::cpu());
    let inputs = Inputs::new()
        .graph("block", &Graph::bipartite(3, 1, [(1, 0), (2, 0)]).unwrap())
        .tensor("x", &tensor(&device, [3], &[2.0, 1.0, 3.0]));
    let error = program.run(&program.init(&device, 0).unwrap(), &inputs, "y").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert!(error.to_string().starts_with("the graph \"block\": its sources' degrees are needed"), "{error}");
}

fn a_target_may_come_twice(device: &Device) {
    let program = on_block(1, |_, g, x| g.with_self_loops().update(|v| v.in_neighbors().map(|u| u.get(x)).sum()));
    let sampler = Sampler::new(&Graph::new(2, [(0, 0), (1, 0)]).unwrap(), [usize::MAX; 2]);
    let (sample, x) = (sampler.sample(&[0, 0], 0).unwrap(), tensor(device, [2], &[1.0, 10.0]));
    let state = program.init(device, 0).unwrap();
    for (block, expected) in sample.blocks.iter().zip([&[11.0, 11.0, 10.0][..], &[11.0, 11.0]]) {
        let y = program.run(&state, &inputs(&sample, &x).graph("block", block), "y").unwrap();
        assert_eq!(numbers(&y), expected);
    }
}
