//! What is fused and what is stored, by counting sweeps and bytes.

use crate::support::*;
use sunstar::nn::*;
use sunstar::*;

type Layer = for<'t> fn(Scope<'t>, Edges<'t>, Value<'t>) -> Value<'t>;

/// A layer on 64 features whose input is trained too, as in the middle of a model.
fn trained(layer: impl for<'t> Fn(Scope<'t>, Edges<'t>, Value<'t>) -> Value<'t>) -> Program {
    Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let y = layer(t / "layer", t.edges("g", vertices, vertices), vertices.input("x", [64]).linear(t / "first", 64));
        t.output("y", y);
        Adam::new(0.01).minimize(t, y.tanh().flatten().mean(0).rows().mean());
    })
    .unwrap()
}

const STORE_NOTHING: [(&str, Layer, [usize; 2]); 8] = [
    ("gcn", |p, g, x| GcnConv::new(64).apply(p, g, x), [1, 2]),
    ("sage", |p, g, x| SageConv::new(64).apply(p, g, x), [1, 2]),
    ("sage with max", |p, g, x| SageConv::new(64).aggr(Aggregation::Max).apply(p, g, x), [1, 3]),
    ("gat", |p, g, x| GatConv::new(8).heads(8).dropout(0.6).apply(p, g, x), [1, 2]),
    ("gat, averaging odd heads", |p, g, x| GatConv::new(5).heads(3).concat(false).dropout(0.6).apply(p, g, x), [1, 3]),
    ("gatv2", |p, g, x| GatV2Conv::new(8).heads(8).dropout(0.6).apply(p, g, x), [1, 3]),
    ("transformer", |p, g, x| TransformerConv::new(8).heads(8).dropout(0.6).apply(p, g, x), [1, 3]),
    ("gated", |p, g, x| ResGatedGraphConv::new(64).apply(p, g, x), [1, 2]),
];

#[test]
fn common_layers_take_few_sweeps_and_store_nothing_for_an_edge() {
    for (name, layer, sweeps) in STORE_NOTHING {
        let program = trained(layer);
        let plans = [program.plan_run("y").unwrap(), program.plan_step([]).unwrap()];
        assert_eq!(plans.each_ref().map(Plan::sweep_count), sweeps, "{name}: {}", plans[1]);
        assert_eq!(plans.each_ref().map(Plan::bytes_per_edge), [0, 0], "{name}: {}", plans[1]);
    }
}

#[test]
fn three_line_attention_is_one_sweep() {
    let plan = trained(|_, g, h| crate::api::seastar_gat(g, h)).plan_run("y").unwrap();
    assert_eq!((plan.sweep_count(), plan.bytes_per_edge()), (1, 0), "{plan}");
}

#[test]
fn buffers_do_not_grow_with_the_edges() {
    for (name, layer, _) in &STORE_NOTHING[3..7] {
        let program = trained(layer);
        // Both have a whole wave, which ends with a vertex and so a little earlier in the denser graph.
        let [sparse, dense] = [100_000, 200_000].map(|edges| {
            let device = Device::cpu_with_threads(1);
            let graph = Graph::new(500, (0..edges).map(|edge| (edge % 499, edge % 500))).unwrap();
            let inputs =
                Inputs::new().graph("g", &graph).tensor("x", &tensor(&device, [500, 64], &random(500 * 64, 0)));
            program.step(&mut program.init(&device, 0).unwrap(), &inputs, []).unwrap();
            device.peak_bytes()
        });
        assert!(dense <= sparse, "{name}: {dense} bytes after {sparse}");
    }
}

/// The lines of a plan that are matmuls over the edges.
fn edge_matmuls(plan: &Plan) -> Vec<String> {
    let is_gemm =
        |line: &&str| [". matmul", ". outer"].iter().any(|kind| line.contains(kind)) && line.contains("of \"g\"");
    plan.to_string()
        .lines()
        .filter(is_gemm)
        .map(|line| line.split_whitespace().skip(1).take(2).collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn edge_convolution_multiplies_first_on_the_vertices_only_if_allowed() {
    let [whole, split] = [false, true].map(|allowed| {
        trained(|p, g, x| {
            EdgeConv::new(|p, h| h.linear(p / 0, 32).relu().linear(p / 2, 16)).separable(allowed).apply(p, g, x)
        })
    });
    assert_eq!(edge_matmuls(&whole.plan_run("y").unwrap()), ["matmul 64x32", "matmul 32x16"]);
    assert_eq!(edge_matmuls(&split.plan_run("y").unwrap()), ["matmul 32x16"]);
    assert_eq!(edge_matmuls(&split.plan_step([]).unwrap()), ["matmul 32x16", "matmul 16x32", "outer 16x32"]);
}

#[test]
fn a_matmul_of_summed_messages_runs_after_the_sum() {
    let program =
        trained(|p, g, x| g.update(|v| v.in_neighbors().map(|u| (u.get(x) * v.get(x)).tanh().linear(p, 8)).mean()));
    assert_eq!(program.plan_step([]).unwrap().bytes_per_edge(), 0);
}

#[test]
fn what_changes_no_value_keeps_no_matmul_on_the_edges() {
    let detached = trained(|p, g, x| {
        let message = g.map(|u, v| (u.get(x) * v.get(x)).linear(p, 8).detach());
        g.update(|v| v.in_neighbors().map(|u| u.edge(message)).sum()) * x.slice(0, ..8)
    });
    assert_eq!(edge_matmuls(&detached.plan_run("y").unwrap()), [""; 0]);
    let gated = trained(|p, g, x| {
        let gate = x.rows().mean();
        g.update(|v| v.in_neighbors().map(|u| (u.get(gate).sigmoid() * u.get(x)).linear(p, 8)).max())
    });
    assert_eq!(edge_matmuls(&gated.plan_step([]).unwrap()), [""; 0]);
}

#[test]
fn a_product_that_the_edges_need_anyway_is_not_made_again_after_its_sum() {
    type Use = for<'t> fn(Edges<'t>, Value<'t>) -> Value<'t>;
    let uses: [Use; 3] = [
        |g, m| g.update(|v| v.in_neighbors().map(|u| u.edge(m)).std()),
        |g, m| g.update(|v| v.in_neighbors().map(|u| u.edge(m).square()).sum()),
        |g, m| g.update(|v| v.in_neighbors().map(|u| u.edge(m).gelu()).sum()),
    ];
    for with in uses {
        let program = Program::trace(|t| {
            let vertices = t.vertices("vertices");
            let g = t.edges("g", vertices, vertices);
            t.output("y", with(g, g.input("e", [8]).matmul(t.input("w", [8, 1]))));
        });
        let ir = program.unwrap().plan_run("y").unwrap().ir();
        assert_eq!(ir.matches("matmul").count(), 1, "{ir}");
    }
}

#[test]
fn the_narrower_side_of_a_matmul_is_swept() {
    let narrowing = trained(|p, g, x| SageConv::new(8).apply(p, g, x)).plan_step([]).unwrap().to_string();
    let widening = trained(|p, g, x| GcnConv::new(256).apply(p, g, x)).plan_step([]).unwrap().to_string();
    assert_eq!(narrowing.matches("sweep 1x8 ").count(), 2, "{narrowing}");
    assert_eq!(widening.matches("sweep 1x64 ").count(), 2, "{widening}");
}

#[test]
fn relational_convolution_builds_no_matrix_for_an_edge() {
    let program = trained(|p, g, x| RgcnConv::new(64, g.ids("kind", 22)).num_bases(4).apply(p, g, x));
    let plan = program.plan_step([]).unwrap();
    // One number an edge: the size of its relation's share of the neighbours.
    assert!(plan.bytes_per_edge() <= 4 && edge_matmuls(&plan).is_empty(), "{plan}");
    assert!(!plan.ir().lines().any(|line| line.ends_with("\"g\"[64, 64]")), "{}", plan.ir());
}

#[test]
fn a_mean_for_each_relation_moves_about_as_much_as_a_sum() {
    let device = Device::cpu_with_threads(1);
    let kinds: Vec<i64> = (0..20_000).map(|edge| edge * edge % 474).collect();
    let inputs = Inputs::new()
        .graph("g", &Graph::new(500, (0..20_000).map(|edge| (edge % 499, edge % 500))).unwrap())
        .tensor("x", &tensor(&device, [500, 64], &random(500 * 64, 0)))
        .tensor("kind", &Tensor::new(&device, [20_000], &kinds).unwrap());
    let [sum, mean] = [Aggregation::Sum, Aggregation::Mean].map(|how| {
        let program = trained(|p, g, x| RgcnConv::new(8, g.ids("kind", 474)).aggr(how).apply(p, g, x));
        let ir = program.plan_step([]).unwrap().ir();
        assert!(!ir.lines().any(|line| line.ends_with("[474]")), "some row has an element for each relation: {ir}");
        let mut state = program.init(&device, 0).unwrap();
        let (_, profile) = Profile::record(|| program.step(&mut state, &inputs, []).unwrap());
        profile.spans().iter().filter_map(|span| span.bytes).sum::<f64>()
    });
    assert!(sum > 0.0 && mean < 1.1 * sum, "{mean} bytes against {sum}");
}

#[test]
fn a_chain_of_edge_features_costs_in_proportion_to_its_length() {
    let tanhs = |layers: usize| {
        let program = trained(|_, g, mut h| {
            let mut e = g.input("e", [64]);
            for _ in 0..layers {
                e = g.map(|u, v| (u.edge(e) + u.get(h) * v.get(h)).tanh());
                h += g.update(|v| v.in_neighbors().map(|u| u.edge(e)).sum());
            }
            h
        });
        let plan = program.plan_run("y").unwrap().to_string();
        assert!(plan.contains("\"g\"[64]: it has several uses and is costly to recompute"), "{plan}");
        plan.matches("E:tanh").count()
    };
    // Recomputing everything would take 120 and 465.
    let (short, long) = (tanhs(15), tanhs(30));
    assert!(short <= 2 * 15 + 3 && long <= 2 * 30 + 3, "{short} and {long}");
}

#[test]
fn degrees_are_computed_once_a_graph() {
    let plan = trained(|p, g, x| GcnConv::new(64).apply(p, g, x)).plan_step([]).unwrap().to_string();
    let (once, each_call) = plan.split_once("each call:").unwrap();
    assert!(once.contains("once a graph:") && once.contains("V:sqrt") && !each_call.contains("V:sqrt"), "{plan}");
}

#[test]
fn a_steady_step_allocates_no_buffer() {
    let (program, device) = (trained(STORE_NOTHING[3].1), Device::cpu_with_threads(2));
    let inputs = Inputs::new()
        .graph("g", &awkward_graph(3000, 2000, 0))
        .tensor("x", &tensor(&device, [3000, 64], &random(3000 * 64, 0)));
    let mut state = program.init(&device, 0).unwrap();
    let mut steps = |count| {
        (0..count).map(|_| program.step(&mut state, &inputs, []).map(|[]| device.allocations()).unwrap()).last()
    };
    assert_eq!(steps(3), steps(10));
}

#[test]
fn names_never_reach_kernels_and_stay_text_in_pictures() {
    let name = "*/ \"evil\" \\N <b>&amp;\n#error";
    let program = Program::trace(|t| {
        let vertices = t.vertices(name);
        t.output(name, GatConv::new(2).apply(t / name, t.edges("g", vertices, vertices), vertices.input(name, [3])));
    });
    let plan = program.unwrap().plan_run(name).unwrap();
    assert!(plan.c().unwrap().iter().chain(&plan.cuda()).all(|source| !source.contains("evil")));
    assert!(plan.dot().contains(r#"[label="*/ \"evil\" \\N <b>&amp;amp;\n#error""#), "{}", plan.dot());
}

#[test]
fn long_programs_are_scheduled_without_recursion_and_run() {
    let terms = 3000;
    let program = Program::trace(|t| {
        let x = t.with_dtype(DType::F64).vertices("vertices").input("x", [4]);
        let sum = (0..terms).fold(x, |sum, _| sum + x.sin());
        let chain = (0..terms).fold(x, |y, _| y.sin());
        t.output("y", (sum + chain).sum(0).rows().sum().grad(x));
    })
    .unwrap();
    let (device, x) = (Device::cpu(), [0.1, 0.2, 0.3, 0.4]);
    let inputs = Inputs::new().tensor("x", &typed(&device, DType::F64, [1, 4], &x));
    let small_stack = std::thread::Builder::new().stack_size(1 << 20);
    let y = small_stack
        .spawn(move || program.run(&program.init(&device, 0)?, &inputs, "y"))
        .unwrap()
        .join()
        .unwrap()
        .unwrap();
    let slope = |x: f64| {
        1.0 + f64::from(terms) * x.cos() + (0..terms).fold((x, 1.0), |(y, slope), _| (y.sin(), slope * y.cos())).1
    };
    assert_close("the gradient", &numbers(&y), &x.map(slope), 1e-11);
}
