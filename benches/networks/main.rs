//! Training steps of five networks with matmuls on their edges, on the data and weights of `peers/edge_networks.py`.
//!
//! Prints one JSON object. `benches/networks.py` sets it beside PyTorch's.

mod models;

use clap::Parser;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::Instant;
use sunstar::nn::Sgd;
use sunstar::{Device, Graph, Inputs, Program, Tensor};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Options {
    model: models::Model,
    /// What `edge_networks.py MODEL FOLDER make` has written
    folder: PathBuf,
    #[arg(long, default_value_t = 7)]
    steps: usize,
    /// Write the first step's gradients to this file, in place of the weights
    #[arg(long)]
    gradients: Option<PathBuf>,
    /// Print the plan, and take no step
    #[arg(long)]
    plan: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Outcome<()> {
    let (options, device) = (Options::parse(), Device::best()?);
    let (inputs, gaunt) = read(&options.folder, &device)?;
    let began = Instant::now();
    let program = Program::trace(|t| {
        let (loss, rate) = (options.model.loss(t, &gaunt), t.input("rate", [1]));
        match options.gradients {
            Some(_) => t.gradients(loss).into_iter().for_each(|(_, weight, gradient)| t.assign(weight, gradient)),
            None => Sgd::new(rate).minimize(t, loss),
        }
        t.output("loss", loss);
    })?;
    if options.plan {
        println!("{}", program.plan_step("loss")?);
        return Ok(());
    }
    let (mut state, mut losses, mut times) = (program.init(&device, 0)?, Vec::new(), Vec::new());
    state.load_weights(options.folder.join("weights.safetensors"))?;
    for _ in 0..if options.gradients.is_some() { 1 } else { options.steps } {
        let start = if times.is_empty() { began } else { Instant::now() };
        losses.push(program.step(&mut state, &inputs, "loss")?.scalar()?);
        device.synchronize()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    options.gradients.map(|path| state.save(path)).transpose()?;
    let (name, peak, rss) = (device.to_string(), device.peak_bytes(), peak_rss());
    println!("{}", json!({ "device": name, "loss": losses, "step_ms": times, "peak_bytes": peak, "rss": rss }));
    Ok(())
}

/// What `wait4` tells a parent is never less than that parent's own memory.
fn peak_rss() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kilobytes.parse::<usize>().ok()? * 1024)
}

/// The inputs, and NequIP's table of Gaunt coefficients.
fn read(folder: &Path, device: &Device) -> Outcome<(Inputs, Vec<f32>)> {
    let (mut inputs, mut gaunt, mut vertices) = (Inputs::new(), Vec::new(), 0);
    for line in std::fs::read_to_string(folder.join("index.txt"))?.lines() {
        let [name, kind, shape @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else { return Err(line.into()) };
        let shape = shape.iter().map(|length| length.parse()).collect::<Result<Vec<usize>, _>>()?;
        let bytes = std::fs::read(folder.join(name))?;
        let words = || bytes.as_chunks().0.iter().copied();
        // The first table has a row for each vertex.
        vertices = if vertices == 0 { shape[0] } else { vertices };
        match (*name, *kind) {
            ("graph", _) => {
                let ends: Vec<usize> = words().map(|word| u32::from_le_bytes(word) as usize).collect();
                inputs = inputs.graph(name, &Graph::new(vertices, ends.chunks(2).map(|pair| (pair[0], pair[1])))?);
            }
            ("gaunt", _) => gaunt = words().map(f32::from_le_bytes).collect(),
            (_, "f32") => {
                inputs = inputs
                    .tensor(name, &Tensor::new(device, shape, &words().map(f32::from_le_bytes).collect::<Vec<_>>())?)
            }
            _ => {
                inputs = inputs
                    .tensor(name, &Tensor::new(device, shape, &words().map(i32::from_le_bytes).collect::<Vec<_>>())?)
            }
        }
    }
    Ok((inputs, gaunt))
}
