//! Ranks compute what one process does: outputs and gradients, with dropout on.

use crate::launch::across_ranks;
use crate::support::{self, awkward_graph, numbers, random, tensor};
use sunstar::data::Partition;
use sunstar::mpi::{Part, World};
use sunstar::{nn::*, *};

across_ranks! {
    gcn_gat_and_sage: [1, 2, 3, 4];
    every_kind_of_exchange: [3];
    a_vjp_and_a_graph_with_loops: [2];
    narrow_rows_travel: [2];
    a_gradient_is_scaled_before_it_returns: [2];
    wide_rows_travel_in_rounds: [3];
    other_precisions: [2];
    totals_of_two_precisions_travel_together: [2];
    #[ignore = "needs a GPU, or the simulated one that tests/mpi/run sets up"]
    gat_on_cuda: [2];
    #[ignore = "needs a GPU, or the simulated one that tests/mpi/run sets up"]
    a_gpu_beside_a_cpu_is_refused: [2];
}

const VERTICES: usize = 90;
const FEATURES: usize = 12;
const CLASSES: usize = 5;
const TOLERANCE: f64 = 1e-4;

type Model = for<'t> fn(Scope<'t>, Edges<'t>, Value<'t>) -> Value<'t>;

fn gcn<'t>(t: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
    let h = GcnConv::new(16).apply(t / 0, g, x.dropout(0.5)).relu();
    GcnConv::new(CLASSES).apply(t / 1, g, h.dropout(0.5))
}

fn gat<'t>(t: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
    let h = GatConv::new(4).heads(2).dropout(0.4).apply(t / 0, g, x.dropout(0.4)).elu();
    GatConv::new(CLASSES).dropout(0.4).apply(t / 1, g, h.dropout(0.4))
}

fn sage<'t>(t: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
    let h = SageConv::new(16).apply(t / 0, g, x.dropout(0.5)).relu();
    SageConv::new(CLASSES).apply(t / 1, g, h.dropout(0.5))
}

/// Reductions at the sources, whose edges are on many ranks, and dropout on each set of edges.
fn backwards<'t>(t: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
    let (h, weight) = (x.linear(t / "lin", CLASSES), t.param("scale", [1], Init::Const(0.7)));
    let reduced = g.reversed().update(|v| {
        let rows = v.in_neighbors().map(|u| u.get(h) * weight);
        let weights = v.in_neighbors().map(|u| u.get(h).dot(v.get(h))).softmax().map(|a| a.dropout(0.3));
        rows.max() + rows.min() * 0.5 + rows.mean() + rows.zip(weights).map(|(row, a)| row * a).sum()
    });
    let drawn = |g: Edges<'t>| g.update(|v| v.in_neighbors().map(|u| u.get(reduced).dropout(0.5)).mean());
    drawn(g.without_self_loops())
        + drawn(g.with_self_loops().reversed())
        + drawn(g.without_self_loops().with_self_loops())
}

/// Statistics of all vertices and of all edges.
fn totals<'t>(t: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
    let h = BatchNorm::new().apply(t / "norm", Linear::new(CLASSES).bias(false).apply(t / "lin", x));
    let (share, gaps) = (h.rows().softmax().map(|a| a * a).sum(), g.map(|u, v| u.get(h) * v.get(h).exp()));
    h * (share + gaps.rows().mean() + h.rows().max()) * t.constant([1.0; CLASSES]).dropout(0.2)
        - h.square() * h.rows().min()
}

/// Matmuls on the edges, which run in waves.
fn network<'t>(t: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
    let layer = |x, at| EdgeConv::new(|p, e| e.linear(p / 0, 6).tanh().linear(p / 1, CLASSES)).apply(t / at, g, x);
    (0..2).fold(x, layer)
}

/// Tables and matrices that ids pick, and an input for each edge.
fn picks<'t>(t: Scope<'t>, g: Edges<'t>, x: Value<'t>) -> Value<'t> {
    let (relation, kind, weight) = (g.ids("relation", 3), g.dst().ids("kind", 4), g.input("weight", [1]));
    let table = t.param("table", [4, CLASSES], Init::Normal(1.0));
    let picked = g.update(|v| v.in_neighbors().map(|u| table.pick(u.get(kind)) * u.edge(weight)).sum());
    let relate = |p, g| RgcnConv::new(CLASSES, relation).apply(p, g, x);
    let h = picked * 0.1 + table.pick(kind) + relate(t / "along", g) + relate(t / "against", g.reversed());
    GcnConv::new(CLASSES).edge_weight(weight.abs()).apply(t / "gcn", g, h)
}

/// A program that trains `model`, and its outputs: the loss and the parameters' gradients, and last two vertex tables.
fn program(model: Model) -> (Program, Vec<String>) {
    let mut names = Vec::new();
    let program = Program::trace(|t| {
        let all = t.vertices("all");
        let (g, x) = (t.edges("g", all, all), all.input("x", [FEATURES]));
        let logits = model(t, g, x);
        let loss = cross_entropy(logits, all.ids("y", CLASSES)).rows_where(all.mask("train")).mean();
        let gradients = t.params().into_iter().map(|(name, param)| (format!("gradient of {name}"), loss.grad(param)));
        let tables = [("logits".into(), logits), ("gradient of x".into(), loss.grad(x))];
        for (name, value) in [("loss".into(), loss)].into_iter().chain(gradients).chain(tables) {
            t.output(&name, value);
            names.push(name);
        }
        Sgd::new(0.05).minimize(t, loss);
    });
    (program.unwrap(), names)
}

/// The inputs of these vertices and edges. Only the first third of the vertices are trained on.
fn inputs(device: &Device, graph: &Graph, rows: [&[usize]; 2], all_edges: usize, has_ids: bool) -> Inputs {
    let counts = [VERTICES, all_edges];
    let floats = |of: usize, width| {
        tensor(device, [counts[of], width], &random(counts[of] * width, 1)).take_rows(rows[of]).unwrap()
    };
    let ids = |of: usize, bound| {
        let ids: Vec<usize> = rows[of].iter().map(|row| row * row / 7 % bound).collect();
        Tensor::new(device, [ids.len()], &ids).unwrap()
    };
    let train: Vec<bool> = rows[0].iter().map(|&vertex| vertex < VERTICES / 3).collect();
    let inputs = Inputs::new().graph("g", graph).tensor("x", &floats(0, FEATURES)).tensor("y", &ids(0, CLASSES));
    let inputs = inputs.tensor("train", &Tensor::new(device, [train.len()], &train).unwrap());
    if has_ids {
        inputs.tensor("relation", &ids(1, 3)).tensor("kind", &ids(0, 4)).tensor("weight", &floats(1, 1))
    } else {
        inputs
    }
}

fn both_inputs(device: &Device, graph: &Graph, part: &Part, has_ids: bool) -> [Inputs; 2] {
    let [vertices, edges] = [VERTICES, graph.edge_count()].map(|count| (0..count).collect::<Vec<_>>());
    [
        inputs(&Device::cpu(), graph, [&vertices, &edges], edges.len(), has_ids),
        inputs(device, part.graph(), [&part.vertices(), &part.edges()], edges.len(), has_ids),
    ]
}

/// A directed graph with hubs, loops and duplicates, and ways to divide it.
fn parts(world: &World, hub: usize) -> (Graph, Vec<Part>) {
    let (graph, size) = (awkward_graph(VERTICES, hub, 3), world.size());
    let owners: [&dyn Fn(usize) -> usize; 4] = [
        // Most edges are cut.
        &|vertex| vertex % size,
        // The last rank has no training vertex.
        &|vertex| vertex * size / VERTICES,
        // The last rank has only the isolated vertices, and so no edge.
        &|vertex| if vertex >= VERTICES - 2 { size - 1 } else { vertex % (size - 1).max(1) },
        // The first rank has nothing at all.
        &|vertex| size - 1 - vertex % (size - 1).max(1),
    ];
    let by = |owner| world.split_by(&graph, &Partition::from_owners((0..VERTICES).map(owner), size).unwrap()).unwrap();
    let parts = owners.into_iter().map(by).chain([world.split(&graph).unwrap()]).collect();
    (graph, parts)
}

/// Compares two steps and a run on each part with those of the CPU on the whole graph.
fn check(world: &World, model: Model, device: &Device, (graph, parts): &(Graph, Vec<Part>), has_ids: bool) {
    let (program, names) = program(model);
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let train = |device: &Device, inputs: &Inputs| {
        let mut state = program.init(device, 7).unwrap();
        let mut outputs = [(); 2].map(|()| program.step(&mut state, inputs, &names[..]).unwrap()).concat();
        outputs.push(program.run(&state, inputs, "loss").unwrap());
        outputs
    };
    for (number, part) in parts.iter().enumerate() {
        let [whole, own] = both_inputs(device, graph, part, has_ids);
        // One rank builds the kernels, and the others find them in the cache.
        if number == 0 && world.rank() == 0 {
            program.plan_step(&names[..]).unwrap().prepare(device, &own).unwrap();
            train(&Device::cpu(), &whole);
        }
        let (found, again, expected) = (train(device, &own), train(device, &own), train(&Device::cpu(), &whole));
        for (at, name) in names.iter().cycle().take(found.len()).enumerate() {
            let what = format!("{name} on {device}, rank {} of {}, partition {number}", world.rank(), world.size());
            assert_eq!(numbers(&found[at]), numbers(&again[at]), "{what} changes from run to run");
            if at % names.len() >= names.len() - 2 {
                support::assert_close(
                    &what,
                    &among(&expected[at], part, &found[at]),
                    &numbers(&expected[at]),
                    TOLERANCE,
                );
                continue;
            }
            support::assert_close(&what, &numbers(&found[at]), &numbers(&expected[at]), TOLERANCE);
            let bits = numbers(&found[at]).iter().fold(0u64, |bits, x| bits.rotate_left(7) ^ x.to_bits());
            assert_eq!(world.all_gather(bits).unwrap(), vec![bits; world.size()], "{what} differs between ranks");
        }
    }
}

/// A whole table with a part's rows in place of its own.
fn among(whole: &Tensor, part: &Part, rows: &Tensor) -> Vec<f64> {
    let (mut all, width) = (numbers(whole), whole.shape()[1]);
    assert_eq!(rows.shape(), [part.vertices().len(), width]);
    for (vertex, row) in part.vertices().into_iter().zip(numbers(rows).chunks(width)) {
        all[vertex * width..][..width].copy_from_slice(row);
    }
    all
}

fn gcn_gat_and_sage(world: World) {
    let parts = parts(&world, 2500);
    for model in [gcn as Model, gat, sage] {
        check(&world, model, &Device::cpu(), &parts, false);
    }
}

fn every_kind_of_exchange(world: World) {
    let parts = parts(&world, 40);
    for (model, has_ids) in [(backwards as Model, false), (totals, false), (picks, true), (network, false)] {
        check(&world, model, &Device::cpu(), &parts, has_ids);
        check(&world, model, &Device::reference(), &parts, has_ids);
    }
}

fn gat_on_cuda(world: World) {
    check(&world, gat, &Device::cuda(0).unwrap(), &parts(&world, 150), false);
}

fn a_gpu_beside_a_cpu_is_refused(world: World) {
    let (device, (graph, parts)) = ([Device::cpu(), Device::cuda(0).unwrap()][world.rank()].clone(), parts(&world, 3));
    let ([_, own], (program, _)) = (both_inputs(&device, &graph, &parts[0], false), program(gat));
    let error = program.run(&program.init(&device, 0).unwrap(), &own, "loss").unwrap_err();
    assert!(error.to_string().contains("whether they use a GPU"), "{error}");
}

fn a_vjp_and_a_graph_with_loops(world: World) {
    let ((graph, parts), (program, _), device) = (parts(&world, 40), program(gat), Device::cpu());
    let [whole, own] = both_inputs(&device, &graph, &parts[0], false);
    let own = own.graph("g", &parts[0].graph().with_self_loops().unwrap());
    let (vjp, state) = (program.vjp(&["logits"], &["x", "0.lin.weight"]).unwrap(), program.init(&device, 1).unwrap());
    let pull = |inputs, cotangent| vjp.forward(&state, inputs, Mode::Train { seed: 5 })?.1.backward(&[cotangent]);
    let cotangent = tensor(&device, [VERTICES, CLASSES], &random(VERTICES * CLASSES, 2));
    let found = pull(&own, cotangent.take_rows(&parts[0].vertices()).unwrap()).unwrap();
    let expected = pull(&whole, cotangent).unwrap();
    support::assert_close("x", &among(&expected[0], &parts[0], &found[0]), &numbers(&expected[0]), TOLERANCE);
    support::assert_close("weight", &numbers(&found[1]), &numbers(&expected[1]), TOLERANCE);
}

/// A layer from 64 features to 2 sends 2 numbers for each halo vertex; and its degrees' scale, just once.
fn narrow_rows_travel(world: World) {
    let (part, device) = (&parts(&world, 40).1[0], Device::cpu());
    let program = Program::trace(|t| {
        let all = t.vertices("all");
        t.output("h", GcnConv::new(2).apply(t, t.edges("g", all, all), all.input("x", [64])));
    });
    let (program, owned) = (program.unwrap(), part.vertices().len());
    let inputs =
        Inputs::new().graph("g", part.graph()).tensor("x", &tensor(&device, [owned, 64], &random(owned * 64, 1)));
    let state = program.init(&device, 0).unwrap();
    let [_, sent] = [(); 2].map(|()| {
        let before = world.bytes_sent();
        program.run(&state, &inputs, "h").unwrap();
        world.bytes_sent() - before
    });
    let halos = world.all_gather((part.graph().source_count() - owned) as u64).unwrap();
    assert!(sent > 0);
    assert_eq!(sent, halos[1 - world.rank()] * 2 * 4);
}

fn a_gradient_is_scaled_before_it_returns(world: World) {
    let ((graph, parts), (program, _), device) = (parts(&world, 40), program(gcn), Device::cpu());
    let state = program.init(&device, 1).unwrap();
    let [whole, own] = both_inputs(&device, &graph, &parts[0], false).map(|inputs| {
        let (_, profile) = Profile::record(|| program.step(&mut state.clone(), &inputs, []).unwrap());
        let is_row_work = |span: &&Span| span.frames.last().unwrap().starts_with("rows ");
        profile.spans().iter().filter(is_row_work).filter(|span| span.frames.contains(&"backward".into())).count()
    });
    assert_eq!(own, whole);
}

/// Sums features of this type and width over in-edges, and checks that and the gradient of its square.
fn check_sum(world: &World, dtype: DType, width: usize, tolerance: f64) {
    let ((graph, parts), device) = (parts(world, 200), Device::cpu());
    let program = Program::trace(|t| {
        let all = t.with_dtype(dtype).vertices("all");
        let x = all.input("x", [width]);
        let sum = t.edges("g", all, all).update(|v| v.in_neighbors().map(|u| u.get(x)).sum());
        t.output("sum", sum);
        t.output("gradient", sum.square().mean(-1).rows().sum().grad(x));
    });
    let (program, x) =
        (program.unwrap(), support::typed(&device, dtype, [VERTICES, width], &random(VERTICES * width, 4)));
    let state = program.init(&device, 0).unwrap();
    let run =
        |graph, x: &Tensor| program.run(&state, &Inputs::new().graph("g", graph).tensor("x", x), ["sum", "gradient"]);
    let expected = run(&graph, &x).unwrap();
    for part in &parts {
        for (found, expected) in
            run(part.graph(), &x.take_rows(&part.vertices()).unwrap()).unwrap().iter().zip(&expected)
        {
            support::assert_close(&format!("{dtype}"), &among(expected, part, found), &numbers(expected), tolerance);
        }
    }
}

/// Eight of these rows fill a message, and pairs of ranks need unlike numbers of messages.
fn wide_rows_travel_in_rounds(world: World) {
    check_sum(&world, DType::F32, 16384, TOLERANCE);
}

fn other_precisions(world: World) {
    check_sum(&world, DType::F16, 3, 1e-3);
    check_sum(&world, DType::F64, 3, 1e-13);
}

fn totals_of_two_precisions_travel_together(world: World) {
    let (part, device) = (&parts(&world, 3).1[0], Device::cpu());
    let program = Program::trace(|t| {
        let all = t.vertices("all");
        let (_, x) = (t.edges("g", all, all), all.input("x", [1]));
        t.output("single", x.rows().sum());
        t.output("double", x.cast(DType::F64).square().rows().sum());
    });
    let (program, owned) = (program.unwrap(), part.vertices().len());
    let inputs = Inputs::new().graph("g", part.graph()).tensor("x", &tensor(&device, [owned], &vec![3.0; owned]));
    let totals = program.run(&program.init(&device, 0).unwrap(), &inputs, ["single", "double"]).unwrap();
    assert_eq!(totals.map(|total| total.scalar().unwrap()), [3.0, 9.0].map(|each| each * VERTICES as f64));
}
