//! What makes programs fast without changing their answers: tours, relays, shared kernels and the tuner.

use crate::support::*;
use std::collections::BTreeSet;
use std::time::Duration;
use sunstar::nn::*;
use sunstar::*;

fn attention(heads: usize, width: usize) -> Program {
    Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [4]));
        let y = GatConv::new(width).heads(heads).dropout(0.5).apply(t, g, x);
        t.output("y", y);
        Sgd::new(0.1).minimize(t, y.square().flatten().mean(0).rows().mean());
    })
    .unwrap()
}

/// The output and the gradient of `x`, with dropout on.
fn both_ways(program: &Program, device: &Device, graph: &Graph) -> Vec<Vec<f64>> {
    let x = tensor(device, [graph.source_count(), 4], &random(4 * graph.source_count(), 0));
    let (state, inputs) = (program.init(device, 0).unwrap(), Inputs::new().graph("g", graph).tensor("x", &x));
    let (y, pullback) = program.vjp(&["y"], &["x"]).unwrap().forward(&state, &inputs, Mode::Train { seed: 1 }).unwrap();
    vec![numbers(&y[0]), numbers(&pullback.backward(&y).unwrap()[0])]
}

/// Vertices that are equal modulo 8 have all their edges among them, and the first is a hub.
fn interleaved(vertices: usize) -> Graph {
    let draws = random(6 * vertices, 3);
    let other = |edge: usize| (draws[edge].abs() * 1e6) as usize % (vertices / 8) * 8 + edge / 6 % 8;
    let hub = (0..3000).flat_map(|edge| [(edge * 8 % vertices, 0), (0, edge * 8 % vertices)]);
    Graph::new(vertices, (0..6 * vertices).map(|edge| (other(edge), edge / 6)).chain(hub)).unwrap()
}

#[test]
fn a_tour_is_unseen_and_keeps_dropouts_masks() {
    let (program, graph) = (attention(2, 16), interleaved(20_000));
    let (found, profile) = Profile::record(|| both_ways(&program, &Device::cpu_with_threads(2), &graph));
    assert!(profile.to_string().contains("order vertices"), "{profile}");
    for (found, expected) in found.iter().zip(both_ways(&program, &Device::reference(), &graph)) {
        assert_close("on a tour", found, &expected, 1e-4);
    }
    assert_eq!(found, both_ways(&program, &Device::cpu_with_threads(1), &interleaved(20_000)));
}

fn relayed_sums_are_right(device: &Device) {
    let graph = awkward_graph(200, 1500, 0);
    for (heads, width) in [(1, 40), (2, 16), (3, 7), (4, 8), (8, 8)] {
        let program = attention(heads, width);
        for (found, expected) in
            both_ways(&program, device, &graph).iter().zip(both_ways(&program, &Device::reference(), &graph))
        {
            assert_close(&format!("{heads} x {width}"), found, &expected, 1e-4);
        }
    }
}

on_each_device!(relayed_sums_are_right);

/// GCNII (Chen et al., 2020), in which each layer has a constant of its own, and a dropout.
fn deep(layers: usize) -> Program {
    Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let g = t.edges("g", vertices, vertices).with_self_loops();
        let (first, scale) =
            (vertices.input("x", [4]).linear(t / "in", 16).relu(), g.update(|v| v.in_degree().pow(-0.5)));
        let mut h = first;
        for number in 1..=layers {
            let (x, beta) = (h.dropout(0.6) * scale, (0.5 / number as f64).ln_1p());
            let mixed = g.update(|v| v.in_neighbors().map(|u| u.get(x)).sum()) * scale * 0.9 + first * 0.1;
            h = (mixed * (1.0 - beta) + mixed.matmul((t / number).param("w", [16, 16], Init::Glorot)) * beta).relu();
        }
        t.output("y", h);
        Adam::new(0.01).minimize(t, h.square().mean(0).rows().mean());
    })
    .unwrap()
}

#[test]
fn layers_that_repeat_share_their_kernels() {
    let distinct = |layers| {
        let plan = deep(layers).plan_step([]).unwrap();
        [plan.c().unwrap(), plan.cuda()].map(|sources| BTreeSet::from_iter(sources).len())
    };
    let [shallow, deepest] = [8, 64].map(distinct);
    assert!(deepest[0] <= shallow[0] + 4 && deepest[1] <= shallow[1] + 4, "{shallow:?} and {deepest:?}");
}

fn shared_kernels_get_each_layers_constants(device: &Device) {
    let (program, graph) = (deep(5), awkward_graph(40, 9, 0));
    for (found, expected) in
        both_ways(&program, device, &graph).iter().zip(both_ways(&program, &Device::reference(), &graph))
    {
        assert_close("GCNII", found, &expected, 1e-5);
    }
}

on_each_device!(shared_kernels_get_each_layers_constants);

#[test]
fn tuning_keeps_the_bits_and_is_remembered() {
    let cache = tempfile::tempdir().unwrap();
    alone(&[("SUNSTAR_CACHE", cache.path().to_str().unwrap())], || {
        let (device, graph) = (Device::cpu(), awkward_graph(300, 1500, 0));
        let inputs = Inputs::new().graph("g", &graph).tensor("x", &tensor(&device, [300, 4], &random(1200, 0)));
        let trained = |program: &Program| {
            let mut state = program.init(&device, 0).unwrap();
            (0..2).map(|_| numbers(&program.step(&mut state, &inputs, "y").unwrap())).collect::<Vec<_>>()
        };
        let program = attention(8, 8);
        let (before, plan, state) =
            (trained(&program), program.plan_step("y").unwrap(), program.init(&device, 0).unwrap());
        let entries = || {
            std::fs::read_dir(std::env::var("SUNSTAR_CACHE").unwrap() + "/kernels-v1/tuned").map_or(0, Iterator::count)
        };
        assert_eq!((plan.tune(&state, &inputs, Duration::ZERO).unwrap().tried, entries()), (0, 0));
        let tuning = plan.tune(&state, &inputs, Duration::from_secs(3600)).unwrap();
        assert!(tuning.tried > 10 && tuning.speedup >= 1.0, "{tuning}");
        assert_eq!((entries(), state.steps()), (1, 0));
        assert_eq!([trained(&program), trained(&attention(8, 8))], [before.clone(), before]);

        let refused = plan.tune(&program.init(&Device::reference(), 0).unwrap(), &inputs, Duration::ZERO).unwrap_err();
        assert!(refused.to_string().contains("on the CPU or a GPU"), "{refused}");
    });
}

fn many_relations_match_the_reference(device: &Device) {
    for (relations, first, second) in [(9, 8, 12), (40, 5, 3), (3, 4, 4)] {
        let program = Program::trace(|t| {
            let things = t.vertices("things");
            let g = t.edges("g", things, things);
            t.output("y", RgcnConv::new(second, g.ids("kind", relations)).apply(t, g, things.input("x", [first])));
        });
        let (vjp, graph) =
            (program.as_ref().unwrap().vjp(&["y"], &["x", "weight"]).unwrap(), awkward_graph(1500, 50, 0));
        // The first relation has rows enough to be cut into parts, and the last has none.
        let kinds: Vec<i64> =
            (0..graph.edge_count()).map(|edge| (edge % 2 * (edge / 2 % (relations - 1))) as i64).collect();
        let [found, expected] = [device, &Device::reference()].map(|device| {
            let inputs =
                Inputs::new().graph("g", &graph).tensor("x", &tensor(device, [1500, first], &random(1500 * first, 0)));
            let inputs = inputs.tensor("kind", &Tensor::new(device, [kinds.len()], &kinds).unwrap());
            let (y, pullback) =
                vjp.forward(&program.as_ref().unwrap().init(device, 0).unwrap(), &inputs, Mode::Eval).unwrap();
            pullback.backward(&y).unwrap().iter().chain(&y).flat_map(numbers).collect::<Vec<_>>()
        });
        assert_close(&format!("{relations} relations"), &found, &expected, 1e-4);
    }
}

on_each_device!(many_relations_match_the_reference);
