//! The time and memory of one GAT layer in a candle model: from Sunstar, and in `index_select` and `index_add`.
//!
//! `cargo bench -p sunstar-candle -- GRAPH.npz..`, where each file has PyG's `edge_index` and `x`. Without files, it
//! makes up a graph. Each side runs in a process of its own, whose peak resident memory Linux reports.

#[path = "../tests/layer/by_hand.rs"]
mod by_hand;

use candle_core::{DType, Device::Cpu, Tensor, Var};
use candle_nn::{VarBuilder, VarMap};
use std::process::Command;
use std::time::Instant;
use sunstar::{Graph, Inputs, Mode};
use sunstar_candle::Layer;

const HEADS: usize = 8;
const WIDTH: usize = 8;
const FEATURES: usize = 64;
const MADE_UP: &str = "random";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let mut arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [flag, side, path] = &arguments[..]
        && flag == "--side"
    {
        return measure(side, path);
    }
    if arguments.is_empty() {
        arguments.push(MADE_UP.into());
    }
    println!("| graph | edges | layer | forward, ms | forward and backward, ms | memory, MiB | gradient's norm |");
    println!("|---|---|---|---|---|---|---|");
    for path in &arguments {
        for side in ["sunstar", "candle"] {
            if !Command::new(std::env::current_exe()?).args(["--side", side, path]).status()?.success() {
                return Err(format!("{side} failed on {path}").into());
            }
        }
    }
    Ok(())
}

fn measure(side: &str, path: &str) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let graph = if path == MADE_UP {
        Graph::new(20_000, (0..200_000).map(|_| (rng.usize(..20_000), rng.usize(..20_000))))?
    } else {
        let arrays = Tensor::read_npz_by_name(path, &["x", "edge_index"])?;
        sunstar_candle::graph(arrays[0].dim(0)?, &arrays[1])?
    };
    let numbers: Vec<f32> = (0..graph.source_count() * FEATURES).map(|_| 2.0 * rng.f32() - 1.0).collect();
    let x = Var::from_vec(numbers, (graph.source_count(), FEATURES), &Cpu)?;
    let weights = VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Cpu);
    let layer = Layer::new(&by_hand::program(FEATURES, HEADS, WIDTH), &["y"], weights.clone(), 0)?;

    // Writing 5 resets the peak. What each side makes of the graph counts as its memory.
    std::fs::write("/proc/self/clear_refs", "5").ok();
    let before = mebibytes("VmRSS:");
    let graphs = Inputs::new().graph("edges", &graph);
    let ends = (side == "candle").then(|| by_hand::looped_ends(&graph)).transpose()?;
    let (mut forward, mut both, mut norm) = (Vec::new(), Vec::new(), 0.0);
    let began = Instant::now();
    while both.len() < 2 || both.len() < 10 && began.elapsed().as_secs() < 10 {
        let start = Instant::now();
        let y = match &ends {
            Some(ends) => by_hand::gat(&weights, ends, &x, HEADS, WIDTH)?[0].clone(),
            None => layer.forward(&graphs, &[("x", &x)], Mode::Train { seed: 0 })?.remove(0),
        };
        forward.push(start.elapsed());
        let gradient = y.backward()?.remove(&x).ok_or("x has no gradient")?;
        drop(y);
        both.push(start.elapsed());
        norm = gradient.detach().sqr()?.sum(1)?.to_dtype(DType::F64)?.sum_all()?.sqrt()?.to_scalar::<f64>()?;
    }
    // The first round compiles and sorts, and is left out.
    let [forward, both] = [forward, both].map(|mut times| {
        times[1..].sort();
        times[times.len() / 2].as_secs_f64() * 1e3
    });
    let (memory, edges) = (mebibytes("VmHWM:") - before, graph.edge_count());
    let name = std::path::Path::new(path).file_stem().unwrap_or_default().display();
    println!("| {name} | {edges} | {side} | {forward:.1} | {both:.1} | {memory:.0} | {norm:.3} |");
    Ok(())
}

/// A figure of this process, or NaN where the system is not Linux.
fn mebibytes(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
    value.unwrap_or(f64::NAN) / 1024.0
}
