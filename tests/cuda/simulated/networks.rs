//! The benchmarks' five edge networks: their gradients, their launches, and their memory for an edge.

#[path = "../../../benches/networks/models.rs"]
mod models;

use super::probe;
use crate::fixtures::{gpu, turn};
use crate::support::{assert_close, numbers, random, tensor, typed};
use models::Model;
use sunstar::nn::Sgd;
use sunstar::{DType, Device, Graph, Inputs, Program};

const VERTICES: usize = 6;

/// Every vertex has `degree` edges from others.
fn inputs(model: Model, device: &Device, vertices: usize, degree: usize) -> Inputs {
    let ends = |edge: usize| ((edge / degree + 1 + edge % (vertices - 1)) % vertices, edge / degree);
    let edges = vertices * degree;
    let table = |rows: usize, width: usize, seed| tensor(device, [rows, width], &random(rows * width, seed));
    let ids = typed(device, DType::I64, [vertices], &Vec::from_iter((0..vertices).map(|row| (row % 4) as f64)));
    let tensors = match model {
        Model::Edgeconv => vec![("x", table(vertices, 3, 0)), ("y", ids)],
        Model::Mgn => {
            vec![("x", table(vertices, 12, 0)), ("y", table(vertices, 2, 1)), ("edge_attr", table(edges, 3, 2))]
        }
        _ => vec![
            ("position", table(vertices, 3, 0)),
            ("force", table(vertices, 3, 1)),
            ("shift", table(edges, 3, 2)),
            ("species", ids),
            ("energy", tensor(device, [1], &[0.5])),
        ],
    };
    let inputs = Inputs::new().graph("graph", &Graph::new(vertices, (0..edges).map(ends)).unwrap());
    tensors.iter().fold(inputs, |inputs, (name, tensor)| inputs.tensor(name, tensor))
}

/// A wave may take so many launches, and an edge so many bytes.
fn check(model: Model, launches: u64, bytes: usize) {
    let (_turn, probe) = (turn(), probe());
    // Any numbers will do for Gaunt's.
    let gaunt: Vec<f32> = random(9 * 9 * 9, 0).into_iter().map(|x| x as f32).collect();
    let program = Program::trace(|t| Sgd::new(1.0).minimize(t, model.loss(t, &gaunt))).unwrap();
    let changes = |device: &Device, inputs: Inputs| {
        let first = program.init(device, 0).unwrap();
        let mut state = first.clone();
        probe.reset();
        program.step(&mut state, &inputs, []).unwrap();
        let (calls, [before, after]) = (probe.calls(), [first, state].map(|state| weights(&state)));
        (
            Vec::from_iter(before.iter().zip(after).map(|(before, after)| before - after)),
            calls.kernel_launches + calls.gemms,
        )
    };
    let (device, reference) = (gpu(), Device::reference());
    let under = |wave: u32, budget: usize| {
        changes(&device, inputs(model, &device, VERTICES, 3).waves_of(wave).memory_budget(budget))
    };
    let [(least, in_two), (most, _), (_, in_one)] = [under(9, 0), under(9, usize::MAX), under(18, 0)];
    assert_close("gradients", &least, &changes(&reference, inputs(model, &reference, VERTICES, 3)).0, 1e-4);
    assert!(least == most, "the budget changes the bits");

    let plan = program.plan_step([]).unwrap();
    // Both graphs have full waves.
    let [small, large] = [256, 512].map(|degree| {
        plan.peak_bytes(&device, &inputs(model, &device, 1024, degree).memory_budget(0)).unwrap() / (256 * 1024)
    });
    println!("{in_one} launches, {} more for each wave, and {} bytes an edge", in_two - in_one, large - small);
    assert!((1..=launches).contains(&(in_two - in_one)) && large - small <= bytes);
}

fn weights(state: &sunstar::State) -> Vec<f64> {
    state.params().flat_map(|(_, weight)| numbers(weight)).collect()
}

macro_rules! checks {
    ($($name:ident: $model:ident, $launches:literal, $bytes:literal;)*) => {$(
        #[test]
        #[ignore = "needs the simulated GPU"]
        fn $name() {
            check(Model::$model, $launches, $bytes);
        }
    )*};
}

checks! {
    edgeconv: Edgeconv, 70, 200;
    egnn: Egnn, 145, 500;
    painn: Painn, 80, 500;
    nequip: Nequip, 360, 500;
    mesh_graph_net: Mgn, 300, 4000;
}
