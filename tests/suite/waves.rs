//! Edge networks run in waves: the right numbers, the same bits under every budget, and little memory for an edge.

use crate::support::*;
use sunstar::nn::*;
use sunstar::*;

on_each_device!(
    networks_agree_with_the_reference,
    a_backward_call_can_be_repeated,
    attention_leaves_no_matmul_on_edges
);

type Network = for<'t> fn(Scope<'t>, Edges<'t>, Value<'t>) -> Value<'t>;

fn mlp<'t>(p: Scope<'t>, x: Value<'t>, width: usize) -> Value<'t> {
    x.linear(p / 0, 24).tanh().linear(p / 1, width)
}

fn sum<'t>(g: Edges<'t>, messages: Value<'t>) -> Value<'t> {
    g.update(|v| v.in_neighbors().map(|u| u.edge(messages)).sum())
}

fn differences<'t>(g: Edges<'t>, x: Value<'t>) -> Value<'t> {
    g.map(|u, v| u.get(x) - v.get(x))
}

const NETWORKS: [(&str, Network); 8] = [
    ("a maximum", |p, g, x| EdgeConv::new(|p, e| mlp(p, e, 5)).apply(p, g, x)),
    ("a maximum by sources", |p, g, x| EdgeConv::new(|p, e| mlp(p, e, 5)).apply(p, g.reversed(), x)),
    ("attention with dropout and loops", |p, g, x| {
        let g = g.with_self_loops();
        let scores = mlp(p, differences(g, x), 1);
        g.update(|v| {
            let weights = v.in_neighbors().map(|u| u.edge(scores)).softmax();
            v.in_neighbors().zip(weights).map(|(u, weight)| weight.dropout(0.3) * u.get(x)).sum()
        })
    }),
    ("state on the edges", |p, g, x| {
        let block = |(h, e), at: usize| {
            let message = mlp(p / at, g.map(|u, v| concat([u.get(h), v.get(h), u.edge(e)], -1)), 6).tanh();
            (h + sum(g, message).tanh(), e + message)
        };
        (0..4).fold((x, g.input("e", [6]).linear(p / "e", 6)), block).0
    }),
    ("forces", |p, g, x| {
        let energy = sum(g, mlp(p, differences(g, x), 4).sin() * g.input("e", [6]).slice(0, 0..4)).tanh();
        energy.sum(0).rows().sum().grad(x)
    }),
    ("a batch's statistics", |p, g, x| {
        sum(g, mlp(p, BatchNorm::new().apply(p / "norm", differences(g, x).linear(p / "first", 7)), 3).tanh())
    }),
    ("a result on the edges", |p, g, x| mlp(p, differences(g, x) * g.input("e", [6]), 3)),
    ("maxima by both ends", |p, g, x| {
        let message = mlp(p, differences(g, x), 3);
        let [forward, backward] =
            [g, g.reversed()].map(|g| g.update(|v| v.in_neighbors().map(|u| u.edge(message)).max()));
        forward * backward
    }),
];

/// The network's result, and the gradients of its inputs and weights, all in `f64`.
fn traced(network: Network) -> (Program, Vec<String>) {
    let mut names = vec!["y".to_owned(), "x".to_owned()];
    let program = Program::trace(|t| {
        let t = t.with_dtype(DType::F64);
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [6]));
        let y = network(t, g, x);
        let loss = y.sin().sum(0).rows().sum();
        t.output("y", y);
        t.output("x", loss.grad(x));
        for (name, _, gradient) in t.gradients(loss) {
            t.output(&name, gradient);
            names.push(name);
        }
        Sgd::new(0.0).minimize(t, loss);
    });
    (program.unwrap(), names)
}

fn results(
    device: &Device,
    (program, names): &(Program, Vec<String>),
    graph: &Graph,
    limit: impl Fn(Inputs) -> Inputs,
) -> Vec<Vec<f64>> {
    let table = |rows: usize| typed(device, DType::F64, [rows, 6], &random(rows * 6, rows as u64));
    let mut inputs = limit(Inputs::new().graph("g", graph).tensor("x", &table(graph.source_count())));
    if program.plan_step([]).unwrap().ir().contains("\"e\"") {
        inputs = inputs.tensor("e", &table(graph.edge_count()));
    }
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    program.step(&mut program.init(device, 0).unwrap(), &inputs, &names[..]).unwrap().iter().map(numbers).collect()
}

fn networks_agree_with_the_reference(device: &Device) {
    // Two vertices have more edges than a small wave, and two have none.
    let graph = awkward_graph(40, 150, 0);
    for (name, network) in NETWORKS {
        let program = traced(network);
        assert!(program.0.plan_step([]).unwrap().to_string().contains("waves of"), "{name}");
        let expected = results(&Device::reference(), &program, &graph, |inputs| inputs);
        for edges in [9, 60, 100_000] {
            let [least, most] = [0, usize::MAX]
                .map(|bytes| results(device, &program, &graph, |inputs| inputs.waves_of(edges).memory_budget(bytes)));
            assert_eq!(least, most, "{name}, in waves of {edges}");
            // A bias before a batch norm has a gradient of 0, but for rounding.
            for (found, expected) in
                least.iter().zip(&expected).filter(|(_, expected)| expected.iter().any(|x| x.abs() > 1e-9))
            {
                assert_close(&format!("{name}, in waves of {edges}"), found, expected, 1e-10);
            }
        }
    }
}

#[test]
fn no_thread_count_changes_a_bit() {
    let (graph, program) = (awkward_graph(3000, 1500, 1), traced(NETWORKS[3].1));
    let [one, three] =
        [1, 3].map(|threads| results(&Device::cpu_with_threads(threads), &program, &graph, |inputs| inputs));
    assert_eq!(one, three);
}

#[test]
fn a_graph_with_no_edges_gives_zeros() {
    let found = results(&Device::cpu(), &traced(NETWORKS[0].1), &Graph::new(3, [(0, 0); 0]).unwrap(), |inputs| inputs);
    assert!(found.concat().iter().all(|&x| x == 0.0), "{found:?}");
}

fn a_backward_call_can_be_repeated(device: &Device) {
    let ((program, _), graph) = (traced(NETWORKS[3].1), awkward_graph(40, 20, 2));
    let gradients = |device: &Device, budget: usize| {
        let table = |rows: usize| typed(device, DType::F64, [rows, 6], &random(rows * 6, 0));
        let inputs = Inputs::new().graph("g", &graph).tensor("x", &table(40)).tensor("e", &table(graph.edge_count()));
        let (vjp, state) = (program.vjp(&["y"], &["x", "e"]).unwrap(), program.init(device, 0).unwrap());
        let (_, pullback) = vjp.forward(&state, &inputs.waves_of(30).memory_budget(budget), Mode::Eval).unwrap();
        [(); 2].map(|()| pullback.backward(&[table(40)]).unwrap().iter().flat_map(numbers).collect::<Vec<f64>>())
    };
    let ([least, again], most) = (gradients(device, 0), gradients(device, usize::MAX));
    assert_eq!([&again, &most[0], &most[1]], [&least; 3]);
    assert_close("gradients", &least, &gradients(&Device::reference(), 0)[0], 1e-10);
}

fn attention_leaves_no_matmul_on_edges(device: &Device) {
    let program = traced(|p, g, x| TransformerConv::new(4).heads(2).edge_attr(g.input("e", [6])).apply(p, g, x));
    assert!(!program.0.plan_step([]).unwrap().to_string().contains("waves of"));
    let graph = awkward_graph(40, 150, 0);
    let [found, expected] =
        [device, &Device::reference()].map(|device| results(device, &program, &graph, |inputs| inputs).concat());
    assert_close("attention", &found, &expected, 1e-10);
}

/// Two layers whose tables have 256 bytes for each edge.
fn point_cloud() -> Program {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let g = t.edges("g", vertices, vertices);
        let layer = |x, at| EdgeConv::new(|p, e| e.linear(p / 0, 64).relu().linear(p / 1, 64)).apply(t / at, g, x);
        let loss = (0..2).fold(vertices.input("x", [64]), layer).sum(0).rows().mean();
        Sgd::new(0.1).minimize(t, loss);
        t.output("loss", loss);
    });
    program.unwrap()
}

fn cloud(device: &Device, edges: usize) -> Inputs {
    let graph = Graph::new(1000, (0..edges).map(|e| (e % 997, e % 1000))).unwrap();
    Inputs::new().graph("g", &graph).tensor("x", &tensor(device, [1000, 64], &random(64_000, 0)))
}

/// What a first step adds to the memory in use, which its plan must foretell.
fn peak(program: &Program, edges: usize, limit: impl Fn(Inputs) -> Inputs) -> usize {
    let device = Device::cpu_with_threads(2);
    let (inputs, mut state) = (limit(cloud(&device, edges)), program.init(&device, 0).unwrap());
    let (before, foretold) =
        (device.peak_bytes(), program.plan_step([]).unwrap().peak_bytes(&device, &inputs).unwrap());
    program.step(&mut state, &inputs, []).unwrap();
    let peak = device.peak_bytes() - before;
    assert!(peak.abs_diff(foretold) <= peak / 100, "{peak} bytes, and not {foretold}");
    peak
}

/// One table of 80,000 edges.
const TABLE: usize = 80_000 * 64 * 4;

#[test]
fn the_budget_decides_the_memory_for_an_edge() {
    let program = point_cloud();
    let under = |edges: usize, budget: usize| peak(&program, edges, |inputs| inputs.memory_budget(budget));
    let least = under(80_000, 0);
    assert!(least < under(40_000, 0) + TABLE / 50, "{least}");
    assert!((least + TABLE..least + 2 * TABLE).contains(&under(80_000, least + TABLE * 3 / 2)));
    // The last layer's gradient shares its forward pass, so only the first has products to store.
    assert!((least + 2 * TABLE..least + 3 * TABLE).contains(&under(80_000, usize::MAX)));
}

#[test]
fn the_environment_gives_a_budget_unless_the_call_does() {
    alone(&[("SUNSTAR_MEMORY", "1M")], || {
        let program = point_cloud();
        let least = peak(&program, 80_000, |inputs| inputs);
        assert_eq!(least, peak(&program, 80_000, |inputs| inputs.memory_budget(0)));
        assert!(peak(&program, 80_000, |inputs| inputs.memory_budget(1 << 30)) > least + TABLE);
    });
}

#[test]
fn a_budget_that_is_no_size_is_refused() {
    alone(&[("SUNSTAR_MEMORY", "plenty")], || {
        let (program, device) = (point_cloud(), Device::cpu());
        let error = program.step(&mut program.init(&device, 0).unwrap(), &cloud(&device, 10), []).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Input && error.to_string().contains("SUNSTAR_MEMORY is \"plenty\""),
            "{error}"
        );
    });
}

#[test]
fn a_job_that_cannot_fit_says_what_it_needs() {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [64]));
        t.output("y", differences(g, x).slice(0, ..1) * t.param("wide", [1 << 20], Init::Normal(1.0)));
    });
    let (program, device) = (program.unwrap(), Device::cpu());
    // The result has 4 MiB for each edge.
    let error = program.run(&program.init(&device, 0).unwrap(), &cloud(&device, 1 << 22), "y").unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("needs 1677721"), "{error}");
}

#[test]
fn a_saved_program_serves_every_budget_and_size() {
    let (folder, device, program) = (tempfile::tempdir().unwrap(), Device::cpu(), point_cloud());
    let path = folder.path().join("model");
    program.save(&path, &Export::new().plan(&program.plan_step("loss").unwrap())).unwrap();
    let losses = |program: &Program| {
        let mut state = program.init(&device, 0).unwrap();
        [(10, 0), (40_000, 0), (40_000, usize::MAX)].map(|(edges, budget)| {
            program.step(&mut state, &cloud(&device, edges).memory_budget(budget), "loss").unwrap().scalar().unwrap()
        })
    };
    let (found, profile) = Profile::record(|| losses(&Program::load(&path).unwrap()));
    assert_eq!(found, losses(&program));
    assert!(!profile.spans().iter().any(|span| span.frames.contains(&"generate kernels".into())));
}

/// Such sums lie behind a tile's tables, whose size is no multiple of a vector's.
#[test]
fn a_sum_too_wide_for_the_stack_follows_a_network() {
    let (graph, width) = (Graph::new(3, [(0, 1), (2, 1), (1, 0)]).unwrap(), 4100);
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [width]));
        let weight = differences(g, x.slice(0, ..3)).linear(t, 1).tanh();
        t.output("y", sum(g, weight * g.map(|u, _| u.get(x))));
    })
    .unwrap();
    let [found, exact] = [Device::cpu(), Device::reference()].map(|device| {
        let inputs = Inputs::new().graph("g", &graph).tensor("x", &tensor(&device, [3, width], &random(3 * width, 0)));
        numbers(&program.run(&program.init(&device, 0).unwrap(), &inputs, "y").unwrap())
    });
    assert_close("the sum", &found, &exact, 1e-5);
}
