//! Programs in files. `tests/cli/programs.rs` has the damaged ones, and the machines without a compiler.

use crate::support::*;
use sunstar::nn::*;
use sunstar::*;

const VERTICES: usize = 12;
const OUTPUTS: [&str; 4] = ["functions", "shapes", "graphs", "types"];

/// Has the operators, sets, maps and kinds of leaf that tracing made when `program-1.sunstar` was saved from it.
fn everything() -> Program {
    let program = Program::trace(|t| {
        let all = t.vertices("all");
        let (g, x) = (t.edges("g", all, all), all.input("x", [2]));
        let (a, b) = (x.slice(0, ..1), x.slice(0, 1..).abs() + 0.5);
        let unary = [-a, a.sign(), a.floor(), b.sqrt(), a.exp(), a.exp_m1(), b.ln(), b.ln_1p(), a.sin(), a.cos()];
        let more = [a.tanh(), a.sigmoid(), a.erf(), a.relu(), a.softplus(), a.tanh().acos(), a.atan2(b)];
        let binary = [a - b, a * b, a / b, b.pow(a), a.maximum(b), a.minimum(b), a.lt(b).select(a, b)];
        let tests = [a.le(b), a.eq(b), a.ne(b)].map(|holds| holds.cast(DType::F32));
        t.output("functions", concat([&unary[..], &more, &binary, &tests].concat(), 0));

        let square = x.reshape([2, 1]) * t.constant([2.0, -3.0]).reshape([1, 2]);
        let reduced = square.transpose(0, 1).max(0) + square.min(1) + square.sum(0) + x.argmax(0).cast(DType::F32);
        t.output("shapes", reduced.detach().require(a.rows().max().lt(100.0), "x is too large"));

        let (relation, weight) = (g.ids("relation", 2), g.input("weight", [1]));
        let h = GatConv::new(2).apply(t / "gat", g, x.dropout(0.3))
            + GcnConv::new(2).edge_weight(weight.abs()).apply(t / "gcn", g, x);
        let h = h + RgcnConv::new(2, relation).apply(t / "rgcn", g.without_self_loops().reversed(), x);
        let h =
            h + g.update(|v| v.in_neighbors().map(|u| (u.get(x) - v.get(x)).separable().linear(t / "edge", 2)).max());
        let h = h + t.param("table", [3, 2], Init::Normal(1.0)).pick(all.ids("kind", 3));
        let first = all.prefix("first");
        let h = h + GcnConv::new(2).apply(t / "block", t.edges("block", all, first), x).rows().sum();
        let loss = BatchNorm::new().apply(t / "norm", h).sin().sum(0).rows_where(all.mask("train")).mean();
        t.output("graphs", h + loss.grad(x));
        Adam::new(0.1).minimize(t, loss);

        let count = all.with_dtype(DType::I64).input("count", [1]);
        let casts = [DType::F16, DType::BF16, DType::F64].map(|dtype| a.cast(dtype).cast(DType::F32));
        t.output("types", concat(casts, 0) + count.eq(count).cast(DType::F32));
        t.output("small", t.input("z", [1]) * 3.0);
    });
    program.unwrap()
}

fn inputs(device: &Device) -> Inputs {
    let graph = awkward_graph(VERTICES, 5, 0);
    let whole = |dtype, rows: usize, bound| {
        typed(device, dtype, [rows], &Vec::from_iter((0..rows).map(|row| (row % bound) as f64)))
    };
    let inputs = Inputs::new().graph("g", &graph).graph("block", &graph);
    inputs
        .tensor("x", &tensor(device, [VERTICES, 2], &random(VERTICES * 2, 1)))
        .tensor("weight", &tensor(device, [graph.edge_count()], &random(graph.edge_count(), 2)))
        .tensor("relation", &whole(DType::I64, graph.edge_count(), 2))
        .tensor("kind", &whole(DType::I64, VERTICES, 3))
        .tensor("count", &whole(DType::I64, VERTICES, 5))
        .tensor("train", &whole(DType::Bool, VERTICES, 2))
}

#[test]
fn a_file_of_format_1_means_what_it_did_and_is_rebuilt() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/program-1.sunstar");
    let (loaded, traced, reference) = (Program::load(path).unwrap(), everything(), Device::reference());
    assert_eq!(loaded.notes()["about"], "every operator");
    let mut states = [loaded.init(&reference, 0).unwrap(), traced.init(&reference, 0).unwrap()];
    let saved = traced.init(&reference, 7).unwrap();
    saved.params().for_each(|(name, weight)| states[1].set(name, weight).unwrap());
    for _ in 0..2 {
        let found = loaded.step(&mut states[0], &inputs(&reference), OUTPUTS).unwrap();
        let expected = traced.step(&mut states[1], &inputs(&reference), OUTPUTS).unwrap();
        for ((name, found), expected) in OUTPUTS.iter().zip(found).zip(expected) {
            assert_close(name, &numbers(&found), &numbers(&expected), 1e-6);
        }
    }
    let large = inputs(&reference).tensor("x", &tensor(&reference, [VERTICES, 2], &[200.0; VERTICES * 2]));
    assert!(loaded.run(&states[0], &large, "shapes").unwrap_err().to_string().ends_with(": x is too large"));

    let (cpu, z) = (Device::cpu(), Inputs::new().tensor("z", &tensor(&reference, [1], &[5.0])));
    let state = loaded.init(&cpu, 0).unwrap();
    assert_eq!(loaded.run(&state, &z, "small").unwrap().scalar().unwrap(), 15.0);
    let expected = traced.run(&saved, &inputs(&cpu), "shapes").unwrap();
    assert_close("shapes", &numbers(&loaded.run(&state, &inputs(&cpu), "shapes").unwrap()), &numbers(&expected), 1e-6);
}

fn trainer() -> Program {
    let program = Program::trace(|t| {
        let all = t.vertices("all");
        let y =
            GcnConv::new(2).apply(t, t.edges("g", all, all), all.input("x", [2]).dropout(0.2)) * t.constant([1.0, 2.0]);
        t.output("y", y);
        Sgd::new(0.1).minimize(t, y.square().sum(0).rows().mean());
    });
    program.unwrap()
}

#[test]
fn saved_steps_and_gradients_run_as_they_are_with_the_same_bits() {
    let (folder, device, program) = (tempfile::tempdir().unwrap(), Device::cpu(), trainer());
    let (path, mode) = (folder.path().join("model"), Mode::Train { seed: 3 });
    let vjp = |program: &Program| program.vjp(&["y"], &["x"]).unwrap();
    let export = Export::new().plan(&program.plan_step("y").unwrap()).plan(&vjp(&program).plan(mode).unwrap());
    program.save(&path, &export).unwrap();
    let inputs = Inputs::new().graph("g", &awkward_graph(VERTICES, 2000, 0));
    let inputs = inputs.tensor("x", &tensor(&device, [VERTICES, 2], &random(VERTICES * 2, 1)));
    let results = |program: &Program| {
        let mut state = program.init(&device, 1).unwrap();
        let steps = [(); 2].map(|()| program.step(&mut state, &inputs, "y").unwrap());
        let (outputs, pullback) = vjp(program).forward(&state, &inputs, mode).unwrap();
        steps.iter().chain(&pullback.backward(&outputs).unwrap()).map(numbers).collect::<Vec<_>>()
    };
    let generates =
        |profile: Profile| profile.spans().iter().any(|span| span.frames.contains(&"generate kernels".into()));
    let (found, loading) = Profile::record(|| results(&Program::load(&path).unwrap()));
    let (expected, tracing) = Profile::record(|| results(&trainer()));
    assert_eq!(found, expected);
    assert_eq!([generates(loading), generates(tracing)], [false, true]);
}

#[test]
fn an_export_that_does_not_fit_writes_nothing() {
    let (folder, program) = (tempfile::tempdir().unwrap(), trainer());
    let own = Export::new().plan(&program.plan_run("y").unwrap());
    let cases = [
        (Export::new(), "names no call"),
        (Export::new().plan(&trainer().plan_run("y").unwrap()), "a plan of another program"),
        (own.clone().weights(&everything().init(&Device::cpu(), 0).unwrap()), "the state has no \"lin.weight\""),
        (own.target("sm_ninety"), "no target \"sm_ninety\""),
    ];
    for (export, expected) in cases {
        let error = program.save(folder.path().join("model"), &export).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(expected), "{error}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
