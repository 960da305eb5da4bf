//! The same bits on every run and at every thread count, and the same dropout on every device.

use crate::support::*;
use sunstar::nn::*;
use sunstar::*;

on_each_device!(dropout_follows_the_seed_and_the_step, threads_can_share_a_program, static_values_follow_the_graph);

fn model() -> Program {
    Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [40]));
        let h = GatConv::new(8).heads(4).dropout(0.3).apply(t / "first", g, x.dropout(0.2)).elu();
        let y = GcnConv::new(5).apply(t / "second", g, h);
        t.output("y", y);
        Adam::new(0.01).minimize(t, y.square().mean(0).rows().mean());
    })
    .unwrap()
}

fn inputs(device: &Device, vertices: usize, seed: u64) -> Inputs {
    let x = tensor(device, [vertices, 40], &random(vertices * 40, 0));
    Inputs::new().graph("g", &awkward_graph(vertices, vertices, seed)).tensor("x", &x)
}

#[test]
fn the_thread_count_changes_no_bit() {
    let (program, inputs) = (model(), inputs(&Device::cpu(), 20_000, 0));
    let weights = [1, 2, 3, 8].map(|threads| {
        let mut state = program.init(&Device::cpu_with_threads(threads), 7).unwrap();
        (0..3).for_each(|_| _ = program.step(&mut state, &inputs, []).unwrap());
        state.names().flat_map(|name| numbers(state.get(name).unwrap())).map(f64::to_bits).collect::<Vec<_>>()
    });
    assert!(weights.iter().all(|bits| *bits == weights[0]));
}

fn dropout_follows_the_seed_and_the_step(device: &Device) {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [3, 11]));
        t.output("y", g.map(|u, _| u.get(x).dropout(0.25)));
    })
    .unwrap();
    // All edges read one row, so equal masks would show a draw for the vertex and not the edge.
    let draws = |device: &Device, seed| {
        let inputs = Inputs::new()
            .graph("g", &Graph::new(1, [(0, 0); 1000]).unwrap())
            .tensor("x", &tensor(device, [1, 3, 11], &[3.0; 33]));
        let mut state = program.init(device, seed).unwrap();
        assert_eq!(numbers(&program.run(&state, &inputs, "y").unwrap()), [3.0; 33_000]);
        [(); 2].map(|()| numbers(&program.step(&mut state, &inputs, "y").unwrap()))
    };
    let ([first, second], [other_seed, _]) = (draws(device, 1), draws(device, 2));
    assert_eq!([&first, &second], draws(&Device::reference(), 1).each_ref());
    assert!(first.iter().all(|y| [0.0, 4.0].contains(y)));
    let share = |a: &[f64], b: &[f64]| {
        a.iter().zip(b).filter(|(a, b)| **a == 0.0 && **b == 0.0).count() as f64 / a.len() as f64
    };
    approx::assert_abs_diff_eq!(share(&first, &first), 0.25, epsilon = 0.01);
    for other in [&second[..], &other_seed, &first[1..], &first[33..]] {
        approx::assert_abs_diff_eq!(share(other, &first), 0.0625, epsilon = 0.006);
    }
}

fn threads_can_share_a_program(device: &Device) {
    let (program, requests) = (model(), (0..8).map(|seed| inputs(device, 20 + seed, seed as u64)).collect::<Vec<_>>());
    let state = program.init(device, 0).unwrap();
    let answer = |inputs: &Inputs| numbers(&program.run(&state, inputs, "y").unwrap());
    let together: Vec<_> = std::thread::scope(|scope| {
        let jobs: Vec<_> = requests.iter().map(|inputs| scope.spawn(|| [(); 4].map(|()| answer(inputs)))).collect();
        jobs.into_iter().map(|job| job.join().unwrap()).collect()
    });
    for (answers, inputs) in together.iter().zip(&requests) {
        assert_eq!(*answers, [(); 4].map(|()| answer(inputs)));
    }
}

fn static_values_follow_the_graph(device: &Device) {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        t.output("y", t.edges("g", vertices, vertices).update(|v| v.in_degree().square()));
    })
    .unwrap();
    let state = program.init(device, 0).unwrap();
    // Equal counts, and very likely equal addresses, but other edges.
    for target in [0, 1, 2, 0, 2] {
        let inputs = Inputs::new().graph("g", &Graph::new(3, [(0, target); 2]).unwrap());
        assert_eq!(
            numbers(&program.run(&state, &inputs, "y").unwrap()),
            [0, 1, 2].map(|vertex| f64::from(vertex == target) * 4.0)
        );
    }
}
