//! The launches, copies and waits of whole steps.

use super::probe;
use crate::fixtures::{contents, gpu, turn};
use crate::power_law::power_law;
use crate::probe::Calls;
use crate::support::{awkward_graph, numbers, random, tensor};
use sunstar::nn::*;
use sunstar::*;

fn labels(device: &Device, count: usize, bound: usize) -> Tensor {
    Tensor::new(device, [count], &(0..count).map(|row| (row % bound) as i64).collect::<Vec<_>>()).unwrap()
}

/// What the second step asks of the driver. Its addresses are new, so it is not replayed.
fn second_step(program: &Program, device: &Device, inputs: &Inputs) -> Calls {
    let mut state = program.init(device, 0).unwrap();
    program.step(&mut state, inputs, "loss").unwrap();
    let probe = probe();
    program.step(&mut state, inputs, "loss").unwrap().scalar().unwrap();
    probe.calls()
}

#[test]
#[ignore = "needs the simulated GPU"]
fn a_step_of_attention_has_few_launches_and_one_wait() {
    let (_turn, device) = (turn(), gpu());
    let program = Program::trace(|t| {
        let papers = t.vertices("papers");
        let (g, x) = (t.edges("g", papers, papers), papers.input("x", [33]));
        let h = GatConv::new(8).heads(8).dropout(0.6).apply(t / 0, g, x.dropout(0.6)).elu();
        let logits = GatConv::new(7).dropout(0.6).apply(t / 1, g, h.dropout(0.6));
        let loss = cross_entropy(logits, papers.ids("y", 7)).rows_where(papers.mask("train")).mean();
        t.output("loss", loss);
        Adam::new(0.005).weight_decay(5e-4).minimize(t, loss);
    });
    // Cora's vertices, and its greatest degree.
    let graph = Graph::new(2708, (0..168).flat_map(|leaf| [(leaf + 1, 0), (0, leaf + 1)])).unwrap();
    let inputs = Inputs::new().graph("g", &graph).tensor("x", &tensor(&device, [2708, 33], &random(2708 * 33, 0)));
    let inputs = inputs
        .tensor("y", &labels(&device, 2708, 7))
        .tensor("train", &Tensor::new(&device, [2708], &[true; 2708]).unwrap());
    let calls = second_step(&program.unwrap(), &device, &inputs);
    // Each total takes two of these.
    assert_eq!((calls.host_waits, calls.copies_to_host, calls.copies_to_device, calls.gemms), (1, 1, 0, 5));
    assert!(calls.kernel_launches <= 22, "{calls:?}");
}

#[test]
#[ignore = "needs the simulated GPU"]
fn a_sampled_batch_is_one_upload_and_one_wait() {
    let (_turn, device) = (turn(), gpu());
    let program = Program::trace(|t| {
        let far = t.vertices("far");
        let near = far.prefix("near");
        let targets = near.prefix("targets");
        let h = SageConv::new(8).apply(t / 0, t.edges("outer", far, near), far.input("x", [8])).relu();
        let loss =
            cross_entropy(SageConv::new(3).apply(t / 1, t.edges("inner", near, targets), h), targets.ids("y", 3));
        t.output("loss", loss.rows().mean());
        Adam::new(0.01).minimize(t, loss.rows().mean());
    })
    .unwrap();
    let (x, y) = (tensor(&device, [500, 8], &random(4000, 0)), labels(&device, 500, 3));
    let sampler = Sampler::new(&Graph::new(500, power_law(500, 4000, 0)).unwrap(), [5, 5]);
    let (mut state, plan) = (program.init(&device, 0).unwrap(), program.plan_step("loss").unwrap());
    for batch in 0..4 {
        let (probe, targets) = (probe(), Vec::from_iter(batch * 20..batch * 20 + 20));
        let sample = sampler.sample(&targets, 0).unwrap();
        let inputs = Inputs::new().graph("outer", &sample.blocks[0]).graph("inner", &sample.blocks[1]);
        let inputs =
            inputs.tensor("x", &x.take_rows(&sample.vertices).unwrap()).tensor("y", &y.take_rows(&targets).unwrap());
        plan.prepare(&device, &inputs).unwrap();
        program.step(&mut state, &inputs, "loss").unwrap().scalar().unwrap();
        let calls = probe.calls();
        assert!(
            batch == 0 || (calls.copies_to_device, calls.copies_to_host, calls.host_waits) == (1, 1, 1),
            "{calls:?}"
        );
    }
}

#[test]
#[ignore = "needs the simulated GPU"]
fn calls_do_not_grow_with_the_relations() {
    let (_turn, device, graph) = (turn(), gpu(), awkward_graph(300, 50, 0));
    let calls = [12, 474].map(|relations| {
        let program = Program::trace(|t| {
            let things = t.vertices("things");
            let g = t.edges("g", things, things);
            let y =
                RgcnConv::new(8, g.ids("kind", relations)).apply(t / "conv", g, things.input("x", [8]).linear(t, 8));
            t.output("loss", y.square().mean(0).rows().mean());
            Adam::new(0.01).minimize(t, y.square().mean(0).rows().mean());
        });
        let inputs = Inputs::new().graph("g", &graph).tensor("x", &tensor(&device, [300, 8], &random(2400, 0)));
        let calls = second_step(
            &program.unwrap(),
            &device,
            &inputs.tensor("kind", &labels(&device, graph.edge_count(), relations)),
        );
        calls.kernel_launches + calls.gemms
    });
    assert!(calls[1] <= calls[0] && calls[0] > 0, "{calls:?}");
}

#[test]
#[ignore = "needs the simulated GPU"]
fn a_weight_that_would_not_be_finite_fails_its_own_step() {
    let (_turn, device) = (turn(), gpu());
    // More parameters than one launch inspects, of which only the last is spoilt.
    let program = Program::trace(|t| {
        let fine = (0..130).map(|at| (t / at).param("w", [2], Init::Const(1.0)).sum(0)).reduce(|a, b| a + b).unwrap();
        Sgd::new(0.1).minimize(t, fine + t.param("root", [3], Init::Const(0.0)).sqrt().sum(0));
    })
    .unwrap();
    let mut state = program.init(&device, 0).unwrap();
    let (before, error) = (contents(&state), program.step(&mut state, &Inputs::new(), []).unwrap_err());
    assert!(error.to_string().contains("\"root\" would become -inf in step 1"), "{error}");
    assert_eq!(contents(&state), before);
}

#[test]
#[ignore = "needs the simulated GPU"]
fn matmuls_round_their_operands_only_if_asked() {
    let (_turn, device) = (turn(), gpu());
    let program = Program::trace(|t| {
        t.output("y", t.vertices("rows").input("x", [1]).matmul(t.param("w", [1, 1], Init::Const(1.0))))
    })
    .unwrap();
    let digits = |bits: &[i32]| bits.iter().map(|&bit| 0.5f64.powi(bit)).sum::<f64>();
    let (state, x) = (program.init(&device, 0).unwrap(), tensor(&device, [1, 1], &[digits(&[0, 7, 10, 20])]));
    // Each comes three times, so that a recording of one could be taken for the next.
    for (precision, kept) in [(Matmul::Full, &[0, 7, 10, 20][..]), (Matmul::Tf32, &[0, 7, 10]), (Matmul::Bf16, &[0, 7])]
    {
        for _ in 0..3 {
            let y = program.run(&state, &Inputs::new().tensor("x", &x).matmul(precision), "y").unwrap();
            assert_eq!(numbers(&y), [digits(kept)], "{precision:?}");
        }
    }
}
