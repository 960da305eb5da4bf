//! Whole programs, as users write them.

use crate::support::*;
use sunstar::nn::*;
use sunstar::*;

on_each_device!(
    attention_matches_a_plain_loop,
    blocks_give_the_whole_graphs_answer,
    forces_are_minus_the_slope_of_the_energy,
    state_is_read_then_assigned
);

pub fn seastar_gat<'t>(g: Edges<'t>, h: Value<'t>) -> Value<'t> {
    g.update(|v| {
        let e = v.in_neighbors().map(|u| (u.get(h) + v.get(h)).leaky_relu(0.2).exp());
        let alpha = e.map(|c| c / e.sum());
        v.in_neighbors().zip(alpha).map(|(u, a)| u.get(h) * a).sum()
    })
}

fn attention_matches_a_plain_loop(device: &Device) {
    let program = Program::trace(|t| {
        let papers = t.vertices("papers");
        t.output("y", seastar_gat(t.edges("cites", papers, papers), papers.input("h", [7])));
    })
    .unwrap();
    let (graph, h) = (awkward_graph(20, 1500, 0), random(140, 0));
    let (mut sums, mut totals) = (vec![0.0; 140], vec![0.0; 140]);
    for (u, v) in graph.edges().flat_map(|(u, v)| (0..7).map(move |k| (u * 7 + k, v * 7 + k))) {
        let weight = (h[u] + h[v]).max(0.2 * (h[u] + h[v])).exp();
        sums[v] += weight * h[u];
        totals[v] += weight;
    }
    let expected: Vec<f64> =
        sums.iter().zip(totals).map(|(sum, total)| if total > 0.0 { sum / total } else { 0.0 }).collect();
    let inputs = Inputs::new().graph("cites", &graph).tensor("h", &tensor(device, [20, 7], &h));
    assert_close(
        "y",
        &numbers(&program.run(&program.init(device, 0).unwrap(), &inputs, "y").unwrap()),
        &expected,
        1e-5,
    );
}

fn blocks_give_the_whole_graphs_answer(device: &Device) {
    let model = |sampled: bool| {
        Program::trace(|t| {
            let far = t.vertices("far");
            let near = if sampled { far.prefix("near") } else { far };
            let targets = if sampled { near.prefix("targets") } else { far };
            let h = SageConv::new(16).apply(t / "convs" / 0, t.edges("outer", far, near), far.input("x", [6])).relu();
            let logits = GatConv::new(3).apply(t / "convs" / 1, t.edges("inner", near, targets), h);
            t.output("logits", logits);
            if sampled {
                Adam::new(0.01).minimize(t, cross_entropy(logits, targets.ids("y", 3)).rows().mean());
            }
        })
        .unwrap()
    };
    let (whole, sampled, graph) = (model(false), model(true), awkward_graph(60, 10, 0));
    let (x, targets) = (tensor(device, [60, 6], &random(360, 0)), [59, 0, 7, 2]);
    let Sample { vertices, blocks, .. } = Sampler::new(&graph, [usize::MAX; 2]).sample(&targets, 0).unwrap();
    let batch = Inputs::new()
        .graph("outer", &blocks[0])
        .graph("inner", &blocks[1])
        .tensor("x", &x.take_rows(&vertices).unwrap());
    // The state comes from the program with no optimiser, and is trained by the other.
    let mut state = whole.init(device, 0).unwrap();
    let labelled = batch.clone().tensor("y", &Tensor::new(device, [4], &[0, 1, 2, 1]).unwrap());
    (0..40).for_each(|_| _ = sampled.step(&mut state, &labelled, []).unwrap());
    let everywhere = whole
        .run(&state, &Inputs::new().graph("outer", &graph).graph("inner", &graph).tensor("x", &x), "logits")
        .unwrap();
    let logits = numbers(&sampled.run(&state, &batch, "logits").unwrap());
    assert_close("the logits", &logits, &numbers(&everywhere.take_rows(&targets).unwrap()), 1e-5);
    assert!(
        logits.chunks(3).zip([0, 1, 2, 1]).all(|(row, class)| row.iter().all(|logit| *logit <= row[class])),
        "{logits:?}"
    );
}

fn forces_are_minus_the_slope_of_the_energy(device: &Device) {
    let program = Program::trace(|t| {
        let t = t.with_dtype(DType::F64);
        let (atoms, molecules) = (t.vertices("atoms"), t.vertices("molecules"));
        let (near, member, pos) =
            (t.edges("near", atoms, atoms), t.edges("member", atoms, molecules), atoms.input("pos", [3]));
        let r = near.map(|u, v| (u.get(pos) - v.get(pos)).norm(-1));
        let basis = (-2.0 * (r - t.constant((0..6).map(|i| 0.4 * f64::from(i)))).pow(2.0)).exp();
        let filter = basis.linear(t / "filter", 8).softplus() * (r.cos() + 1.0);
        let h = t.param("embedding", [4, 8], Init::Normal(1.0)).pick(atoms.ids("z", 4));
        let h = h + near.update(|v| v.in_neighbors().map(|u| u.get(h) * u.edge(filter)).sum());
        let energy =
            member.update(|m| m.in_neighbors().map(|a| a.get(h).softplus().linear(t / "out", 1)).sum()).rows().sum();
        let force = -energy.grad(pos);
        t.output("energy", energy);
        t.output("force", force);
        t.output("loss", force.square().sum(0).rows().sum());
    })
    .unwrap();
    let clique = |atoms: usize| {
        Graph::new(atoms, (0..atoms * atoms).map(|pair| (pair / atoms, pair % atoms)).filter(|(u, v)| u != v)).unwrap()
    };
    let Batch { graph, membership, .. } = Graph::batch(&[clique(3), clique(4)]).unwrap();
    let inputs = Inputs::new()
        .graph("near", &graph)
        .graph("member", &membership)
        .tensor("z", &Tensor::new(device, [7], &[0, 1, 1, 3, 0, 0, 1]).unwrap());
    let (state, pos) = (program.init(device, 0).unwrap(), random(21, 0));
    let at = |pos: &[f64]| inputs.clone().tensor("pos", &typed(device, DType::F64, [7, 3], pos));
    let moved = |x: &[f64], step: f64| {
        x.iter().zip(random(x.len(), 1)).map(|(x, direction)| x + step * direction).collect::<Vec<_>>()
    };
    let along = |gradient: &Tensor| {
        numbers(gradient).iter().zip(random(numbers(gradient).len(), 1)).map(|(a, b)| a * b).sum::<f64>()
    };

    let energy = |step| program.run(&state, &at(&moved(&pos, step)), "energy").unwrap().scalar().unwrap();
    let force = program.run(&state, &at(&pos), "force").unwrap();
    approx::assert_relative_eq!(along(&force), (energy(-1e-6) - energy(1e-6)) / 2e-6, max_relative = 1e-6);

    let names = ["filter.weight", "embedding"];
    let (_, pullback) = program.vjp(&["loss"], &names).unwrap().forward(&state, &at(&pos), Mode::Eval).unwrap();
    for (name, gradient) in names.iter().zip(pullback.backward(&[typed(device, DType::F64, [1], &[1.0])]).unwrap()) {
        let loss = |step| {
            let (weights, mut state) = (numbers(state.get(name).unwrap()), state.clone());
            state.set(name, &typed(device, DType::F64, gradient.shape(), &moved(&weights, step))).unwrap();
            program.run(&state, &at(&pos), "loss").unwrap().scalar().unwrap()
        };
        approx::assert_relative_eq!(along(&gradient), (loss(1e-6) - loss(-1e-6)) / 2e-6, max_relative = 1e-6);
    }
}

fn state_is_read_then_assigned(device: &Device) {
    let program = Program::trace(|t| {
        let (a, b) = (t.buffer("a", [1], Init::Const(1.0)), t.tied().buffer("b", [1], Init::Const(2.0)));
        t.assign(a, b);
        t.assign(t.tied().buffer("b", [1], Init::Const(9.0)), a + b);
        t.output("y", t.training().select(a, -a));
    })
    .unwrap();
    let (mut state, none) = (program.init(device, 0).unwrap(), Inputs::new());
    let snapshot = state.clone();
    assert_eq!(
        [(); 5].map(|()| program.step(&mut state, &none, "y").unwrap().scalar().unwrap()),
        [1.0, 2.0, 3.0, 5.0, 8.0]
    );
    assert_eq!(
        [&state, &state, &snapshot].map(|state| program.run(state, &none, "y").unwrap().scalar().unwrap()),
        [-13.0, -13.0, -1.0]
    );
}
