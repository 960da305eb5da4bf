//! The layers, and the equivariant ones to their second derivatives.

use crate::support::*;
use crate::{assert_refused, cases, wave, waves};
use sunstar::nn::*;
use sunstar::*;

on_each_device!(a_network_and_its_gradients_are_e3nns, blocks_follow_their_equations);

const WIDTHS: [usize; 3] = [4, 3, 2];

fn network(t: Scope<'_>) {
    let atoms = t.vertices("atoms");
    let (near, position) = (t.edges("near", atoms, atoms), atoms.input("position", [3]));
    let features = [0, 1, 2].map(|degree| atoms.input(&format!("x{degree}"), [2 * degree + 1, WIDTHS[degree]]));
    let vector = near.map(|u, v| u.get(position) - v.get(position));
    let radial = |count| vector.norm(0).bessel_basis(3, 9.0).matmul(t.param("radial", [3, count], Init::Glorot));
    let sums =
        TensorProductConv::new(2).apply(near, &features, &[0, 1, 2].map(|l| vector.spherical_harmonics(l)), radial);
    let gated = equivariant_gate(&EquivariantLinear::new([7, 3, 2]).apply(t / "mix", &sums), Value::tanh);
    for (degree, &feature) in gated.iter().enumerate() {
        t.output(&format!("features {degree}"), feature);
    }
    let slope = concat(gated.iter().map(|x| x.flatten()), 0).square().sum(0).rows().sum().grad(position);
    t.output("slope", slope);
    for (name, _, gradient) in t.gradients(slope.square().sum(0).rows().sum()) {
        t.output(&name, gradient);
    }
}

fn a_network_and_its_gradients_are_e3nns(device: &Device) {
    let program = Program::trace(network).unwrap();
    let mut state = program.init(device, 0).unwrap();
    for (seed, name) in (7..).zip(["radial", "mix.weight.0", "mix.weight.1", "mix.weight.2"]) {
        state.set(name, &waves(device, DType::F32, seed, state.get(name).unwrap().shape())).unwrap();
    }
    let position = tensor(device, [5, 3], &Vec::from_iter(wave(3, 15).iter().map(|x| 2.0 * x)));
    let mut inputs = Inputs::new().graph("near", &graph()).tensor("position", &position);
    for (degree, width) in WIDTHS.into_iter().enumerate() {
        inputs =
            inputs.tensor(&format!("x{degree}"), &waves(device, DType::F32, 4 + degree, &[5, 2 * degree + 1, width]));
    }
    assert_recorded("network ", &program, &state, &inputs);
}

fn blocks_follow_their_equations(device: &Device) {
    let program = Program::trace(|t| {
        let atoms = t.vertices("atoms");
        let (near, position, x) = (t.edges("near", atoms, atoms), atoms.input("position", [3]), atoms.input("x", [4]));
        let vector = near.map(|u, v| u.get(position) - v.get(position));
        let r = vector.norm(0);
        let egnn = EgnnConv::new(6).edge_attr(r.sin()).edge_weight(r.cos()).apply(t / "egnn", near, x, vector);
        let painn = [t / "painn" / 0, t / "painn" / 1].into_iter().fold(vec![x.reshape([1, 4])], |features, p| {
            PainnConv::new(vector / r).apply(p, near, &features, |width| r.linear(p / "filter", width))
        });
        let mesh =
            InteractionNetwork::new(|p, h| h.linear(p, 4).tanh()).apply(t / "mesh", near, x, concat([vector, r], 0));
        let names = ["egnn x", "egnn move", "painn scalars", "painn vectors", "mesh x", "mesh edges"];
        for (name, value) in names.into_iter().zip([egnn.0, egnn.1, painn[0], painn[1], mesh.0, mesh.1]) {
            t.output(name, value);
        }
    })
    .unwrap();
    let mut state = program.init(device, 0).unwrap();
    for (name, weight) in state.clone().params() {
        let numbers = wave(name.bytes().map(usize::from).sum(), weight.shape().iter().product());
        state.set(name, &tensor(device, weight.shape(), &Vec::from_iter(numbers.iter().map(|x| x / 2.0)))).unwrap();
    }
    let (position, x) = (waves(device, DType::F32, 3, &[5, 3]), waves(device, DType::F32, 4, &[5, 4]));
    let inputs = Inputs::new().graph("near", &graph()).tensor("position", &position).tensor("x", &x);
    assert_recorded("block ", &program, &state, &inputs);
}

/// Five atoms, of which the last receives nothing.
fn graph() -> Graph {
    Graph::new(5, (0..5).flat_map(|u| (0..4).map(move |v| (u, v))).filter(|(u, v)| u != v)).unwrap()
}

fn assert_recorded(prefix: &str, program: &Program, state: &State, inputs: &Inputs) {
    let (names, expected): (Vec<_>, Vec<_>) = cases(prefix).into_iter().unzip();
    for ((name, found), expected) in names.iter().zip(program.run(state, inputs, &names).unwrap()).zip(expected) {
        assert_close(name, &numbers(&found), expected, 1e-4);
    }
}

#[test]
fn a_convolution_sweeps_once_for_each_degree_and_stores_no_product() {
    let program = Program::trace(|t| {
        let atoms = t.vertices("atoms");
        let near = t.edges("near", atoms, atoms);
        let features = [0, 1, 2].map(|degree| atoms.input(&format!("x{degree}"), [2 * degree + 1, 32]));
        let harmonics = [0, 1, 2].map(|degree| near.input(&format!("y{degree}"), [2 * degree + 1, 1]));
        let sums = TensorProductConv::new(2).apply(near, &features, &harmonics, |count| near.input("w", [count]));
        sums.iter().enumerate().for_each(|(degree, &sum)| t.output(&degree.to_string(), sum));
    });
    let plan = program.unwrap().plan_run(["0", "1", "2"]).unwrap();
    // The paths' small matrices are made a wave at a time, by steps that gather nothing.
    let text = plan.to_string();
    let gathering = text.split("CUDA fuses").next().unwrap().lines().filter(|line| line.contains("S:src"));
    assert_eq!((gathering.count(), plan.bytes_per_edge()), (3, 0), "{plan}");
}

#[test]
fn mistakes_are_named() {
    type Mistake = for<'t> fn(Scope<'t>, Edges<'t>, Value<'t>, Value<'t>) -> Vec<Value<'t>>;
    let mistakes: [(Mistake, &str); 6] = [
        (|t, g, x, y| PainnConv::new(y).apply(t, g, &[x, x], |_| y), "not [[1, 4], [1, 4]]"),
        (|t, _, x, _| EquivariantLinear::new([2, 2]).apply(t, &[x, x]), "degree 1 has shape [1, 4], not [3, channels]"),
        (|_, _, x, _| equivariant_gate(&[x, concat([x; 3], 0)], Value::silu), "4 scalars are too few"),
        (|_, g, x, y| TensorProductConv::new(1).apply(g, &[x], &[y], |_| y.flatten()), "needs [4] weights an edge"),
        (|_, g, x, y| TensorProductConv::new(1).apply(g, &[x], &[y, y], |_| y), "the harmonic of degree 1"),
        (|_, g, x, y| TensorProductConv::new(1).apply(g, &[x], &[], |_| y), "needs features and harmonics"),
    ];
    for (mistake, expected) in mistakes {
        let traced = Program::trace(|t| {
            let atoms = t.vertices("atoms");
            let near = t.edges("near", atoms, atoms);
            mistake(t, near, atoms.input("x", [1, 4]), near.input("y", [1, 1]));
        });
        assert_refused(traced, expected);
    }
}
