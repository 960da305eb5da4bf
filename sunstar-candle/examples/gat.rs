//! Trains a candle model with Sunstar's GAT in the middle, by candle's own AdamW.
//!
//! The graph is made up: four communities, whose features are too noisy to tell them apart without the neighbours.

use candle_core::{DType, Device::Cpu, Module, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, linear, loss::cross_entropy};
use sunstar::{Graph, Inputs, Mode, Program, nn::GatConv};
use sunstar_candle::Layer;

const VERTICES: usize = 400;
const CLASSES: usize = 4;
const FEATURES: usize = 8;
const HIDDEN: usize = 16;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let program = Program::trace(|t| {
        let people = t.vertices("people");
        let (knows, h) = (t.edges("knows", people, people), people.input("h", [HIDDEN]));
        t.output("out", GatConv::new(HIDDEN / 2).heads(2).dropout(0.2).apply(t, knows, h));
    })?;

    let weights = VarMap::new();
    let builder = VarBuilder::from_varmap(&weights, DType::F32, &Cpu);
    let encoder = linear(FEATURES, HIDDEN, builder.pp("encoder"))?;
    let gat = Layer::new(&program, &["out"], builder.pp("gat"), 42)?;
    let head = linear(HIDDEN, CLASSES, builder.pp("head"))?;

    let (graph, x, y) = communities()?;
    let graphs = Inputs::new().graph("knows", &graph);
    let model = |mode| head.forward(&gat.forward(&graphs, &[("h", &encoder.forward(&x)?)], mode)?[0].elu(1.0)?);

    // The first half of the vertices is for training, and the second for testing.
    let half = |tensor: &Tensor, which: usize| tensor.narrow(0, which * VERTICES / 2, VERTICES / 2);
    let mut optimiser = AdamW::new_lr(weights.all_vars(), 0.02)?;
    let mut accuracy = 0.0;
    for epoch in 1..=50 {
        let loss = cross_entropy(&half(&model(Mode::Train { seed: epoch })?, 0)?, &half(&y, 0)?)?;
        optimiser.backward_step(&loss)?;
        if epoch % 10 == 0 {
            let right = model(Mode::Eval)?.argmax(1)?.eq(&y)?.to_dtype(DType::F32)?;
            accuracy = half(&right, 1)?.mean_all()?.to_scalar::<f32>()?;
            println!("epoch {epoch}: loss {:.3}, test accuracy {accuracy:.3}", loss.to_scalar::<f32>()?);
        }
    }
    // A vertex's own features give about 0.55 at best.
    if accuracy < 0.8 { Err("the model has not learnt from the graph".into()) } else { Ok(()) }
}

/// A graph, its features and its labels. Nine in ten edges stay within a class.
fn communities() -> Result<(Graph, Tensor, Tensor)> {
    let mut rng = fastrand::Rng::with_seed(0);
    let edge = |at: usize| {
        let (v, u) = (at % VERTICES, rng.usize(..VERTICES));
        (if rng.f32() < 0.9 { u - u % CLASSES + v % CLASSES } else { u }, v)
    };
    let graph = Graph::new(VERTICES, (0..16 * VERTICES).map(edge))?;
    let feature = |at: usize| {
        let noise = 2.0 * (rng.f32() + rng.f32() + rng.f32()) - 3.0;
        noise + f32::from(at % FEATURES == at / FEATURES % CLASSES)
    };
    let x = Tensor::from_iter((0..VERTICES * FEATURES).map(feature), &Cpu)?.reshape((VERTICES, FEATURES))?;
    Ok((graph, x, Tensor::from_iter((0..VERTICES).map(|v| (v % CLASSES) as u32), &Cpu)?))
}
