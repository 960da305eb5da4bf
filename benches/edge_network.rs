//! Training epochs of two `EdgeConv` layers, whose network runs on every edge. It prints what `sunstar train --json`
//! would of their times and losses.

use clap::Parser;
use serde_json::json;
use std::path::PathBuf;
use std::time::Instant;
use sunstar::data::{Reader, Split};
use sunstar::nn::{Adam, EdgeConv, cross_entropy};
use sunstar::{Device, Inputs, Program, Result, Tensor};

#[derive(Parser)]
struct Options {
    /// A data set with features and labels
    data: PathBuf,
    #[arg(long, default_value_t = 64)]
    hidden: usize,
    #[arg(long, default_value_t = 10)]
    epochs: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Options { data, hidden, epochs, .. } = Options::parse();
    let (data, device) = (Reader::new().open(data)?, Device::best()?);
    let (x, y) = data.check_trainable()?;
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let g = t.edges("graph", vertices, vertices);
        let layer = |number: usize, h, width| {
            EdgeConv::new(|p, e| e.linear(p / 0, hidden).relu().linear(p / 2, width)).apply(t / number, g, h)
        };
        let logits = layer(1, layer(0, vertices.input("x", [x.width()]), hidden).relu(), data.class_count());
        let losses = cross_entropy(logits, vertices.ids("y", data.class_count()));
        let loss = losses.rows_where(vertices.mask("train")).mean();
        Adam::new(0.01).weight_decay(5e-4).minimize(t, loss);
        t.output("loss", loss);
    })?;
    let inputs = Inputs::new()
        .graph("graph", data.graph())
        .tensor("x", &Tensor::new(&device, [x.rows(), x.width()], x.as_slice())?)
        .tensor("y", &Tensor::new(&device, [y.len()], y)?)
        .tensor("train", &Tensor::new(&device, [y.len()], data.mask(Split::Train))?);
    let (mut state, mut losses, mut times) = (program.init(&device, 0)?, Vec::new(), Vec::new());
    for _ in 0..epochs {
        let began = Instant::now();
        losses.push(program.step(&mut state, &inputs, "loss")?.scalar()?);
        device.synchronize()?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    println!("{}", json!({ "device_name": device.to_string(), "loss": losses, "epoch_ms": times }));
    Ok(())
}
