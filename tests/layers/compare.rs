//! The checks that each layer of the table goes through.

use crate::support::{assert_close, numbers};
use crate::{TOLERANCE, fixture};
use std::collections::BTreeSet;
use sunstar::{DType, Device, Edges, Graph, Inputs, Mode, Program, Scope, State, Value};

/// What the edges lead to.
#[derive(Clone, Copy)]
pub enum Target {
    /// The set that they start from.
    Same,
    /// Another set.
    Other,
    /// The first of their sources, as in a sampled block.
    Prefix,
}

/// What a layer is applied to. The methods declare the inputs that only some layers have.
#[derive(Clone, Copy)]
pub struct Given<'t> {
    pub p: Scope<'t>,
    pub g: Edges<'t>,
    pub x: Value<'t>,
}

impl<'t> Given<'t> {
    pub fn pair(self) -> (Value<'t>, Value<'t>) {
        (self.x, self.g.dst().input("x_dst", [4]))
    }

    pub fn pair_of_equal_widths(self) -> (Value<'t>, Value<'t>) {
        (self.x.slice(-1, ..3), self.pair().1.slice(-1, ..3))
    }

    pub fn edge_weight(self) -> Value<'t> {
        self.g.input("edge_weight", [1])
    }

    pub fn edge_attr(self) -> Value<'t> {
        self.g.input("edge_attr", [3])
    }

    pub fn edge_type(self) -> Value<'t> {
        self.g.ids("edge_type", 5)
    }

    pub fn with_attention(self, (y, weights): (Value<'t>, Value<'t>)) -> Value<'t> {
        self.p.output("attention", weights);
        y
    }
}

pub struct Case {
    pub name: &'static str,
    pub target: Target,
    pub layer: for<'t> fn(Given<'t>) -> Value<'t>,
}

impl Case {
    fn program(&self, dtype: DType) -> Program {
        let traced = Program::trace(|t| {
            let p = t.with_dtype(dtype);
            let src = p.vertices("sources");
            let dst = match self.target {
                Target::Same => src,
                Target::Other => p.vertices("destinations"),
                Target::Prefix => src.prefix("destinations"),
            };
            p.output("y", (self.layer)(Given { p, g: p.edges("graph", src, dst), x: src.input("x", [7]) }));

            let mut trained = fixture::all(self.name, "gradient");
            trained.retain(|name, _| !fixture::all(self.name, "input").contains_key(name));
            let ours = BTreeSet::from_iter(p.params().into_iter().map(|(name, _)| name));
            assert_eq!(Vec::from_iter(ours), Vec::from_iter(trained.into_keys()), "what an optimiser would train");
        });
        traced.unwrap()
    }

    /// The layer with PyG's weights and inputs.
    pub fn load(&self, device: &Device, dtype: DType) -> (Program, State, Inputs) {
        let program = self.program(dtype);
        let mut state = program.init(device, 0).unwrap();
        state.load(fixture::weights(self.name)).unwrap();
        let [sizes, edges] = ["sizes", "edges"].map(|key| &fixture::one(self.name, key).numbers);
        let pairs = edges.chunks(2).map(|pair| (pair[0] as usize, pair[1] as usize));
        let mut inputs =
            Inputs::new().graph("graph", &Graph::bipartite(sizes[0] as usize, sizes[1] as usize, pairs).unwrap());
        for (name, array) in fixture::all(self.name, "input") {
            inputs = inputs.tensor(name, &array.on(device, dtype));
        }
        (program, state, inputs)
    }

    pub fn assert_agrees_with_pyg(&self, device: &Device) {
        let (program, state, inputs) = self.load(device, DType::F32);
        let parts = ["output", "cotangent", "gradient"].map(|part| fixture::all(self.name, part));
        let [outputs, cotangents, gradients] = &parts;
        let [output_names, wrt] = [outputs, gradients].map(|part| part.keys().copied().collect::<Vec<_>>());
        let mode =
            if fixture::one(self.name, "training").numbers == [1.0] { Mode::Train { seed: 0 } } else { Mode::Eval };
        let (found, pullback) = program.vjp(&output_names, &wrt).unwrap().forward(&state, &inputs, mode).unwrap();
        for ((name, expected), found) in outputs.iter().zip(&found) {
            expected.assert_is(name, found);
        }

        let cotangents: Vec<_> = cotangents.values().map(|array| array.on(device, DType::F32)).collect();
        let scale = largest(gradients.values().flat_map(|array| &array.numbers));
        for ((name, expected), found) in gradients.iter().zip(pullback.backward(&cotangents).unwrap()) {
            // Terms that cancel exactly, as a key's bias does in a softmax, leave no size to be relative to.
            if largest(&expected.numbers) < 1e-12 * scale {
                assert!(numbers(&found).iter().all(|x| x.abs() < TOLERANCE * 0.01 * scale), "{name} has {found:?}");
            } else {
                expected.assert_is(&format!("the gradient of {name}"), &found);
            }
        }
    }

    /// Each weight is constant or uniform, so the ends of a thousand draws tell its distribution.
    pub fn assert_starts_as_in_pyg(&self) {
        let (program, expected) = (self.program(DType::F32), fixture::all(self.name, "initial"));
        let states: Vec<_> = (0..1000).map(|seed| program.init(&Device::reference(), seed).unwrap()).collect();
        for name in states[0].names() {
            let draws: Vec<_> = states.iter().flat_map(|state| numbers(state.get(name).unwrap())).collect();
            let ends = [f64::min, f64::max].map(|end| draws.iter().copied().reduce(end).unwrap());
            assert_close(&format!("the range of {name}"), &ends, &expected[name].numbers, 0.01);
        }
    }
}

fn largest<'a>(numbers: impl IntoIterator<Item = &'a f64>) -> f64 {
    numbers.into_iter().fold(0.0, |largest, x| x.abs().max(largest))
}
