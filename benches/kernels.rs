//! Single kernels: the sweeps that `peers/floor.c` has by hand, other shapes and graphs, and matmuls.
//!
//! `cargo bench --bench kernels -- THREADS GRAPH...` prints one JSON object. Each time is the best of several.

use serde_json::json;
use std::collections::BTreeMap;
use sunstar::data::{Dataset, Reader};
use sunstar::*;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let device =
        args.first().and_then(|threads| threads.parse().ok()).map_or_else(Device::cpu, Device::cpu_with_threads);
    let first = args.get(1).map_or_else(|| Ok(Dataset::builtin()), Dataset::open)?.graph().with_self_loops()?;
    let (sum, attention) = (sum(&device, &first, 64)?, attention(&device, &first, 8, 8)?);
    let floor = json!({ "sum": sum, "gat forward": attention[0], "gat backward": attention[1] });

    let mut shapes = Vec::new();
    let mut measure = |name: &str, graph: &Graph, heads: usize, width: usize| -> Result<()> {
        let each = 1e6 / graph.edge_count() as f64;
        let (sum, attention) =
            (self::sum(&device, graph, heads * width)?, self::attention(&device, graph, heads, width)?);
        let name = std::path::Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
        shapes.push(json!([name, format!("{heads} x {width}"), sum * each, attention.iter().sum::<f64>() * each]));
        Ok(())
    };
    for (heads, width) in [(1, 7), (3, 5), (1, 40), (1, 64), (8, 8), (1, 100)] {
        measure(args.get(1).map_or("built-in", String::as_str), &first, heads, width)?;
    }
    for path in args.iter().skip(2) {
        measure(path, &Reader::new().undirected(true).open(path)?.graph().with_self_loops()?, 8, 8)?;
    }
    println!("{}", json!({ "floor": floor, "shapes": shapes, "matmul": matmuls(&device, first.source_count())? }));
    Ok(())
}

fn table(device: &Device, shape: &[usize]) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(0);
    Tensor::new(device, shape, &(0..shape.iter().product()).map(|_| rng.f32() * 4.0 - 2.0).collect::<Vec<_>>())
}

/// The fastest span of each kernel whose title starts with one of `kinds`, in the order in which they first ran.
fn fastest(kinds: &[&str], call: impl Fn() -> Result<()>) -> Result<Vec<Span>> {
    let (outcome, profile) = Profile::record(|| (0..10).try_for_each(|_| call()));
    let mut best: Vec<Span> = Vec::new();
    for span in profile.spans().iter().filter(|span| kinds.iter().any(|kind| title(span).starts_with(kind))) {
        match best.iter_mut().find(|known| known.frames == span.frames) {
            Some(known) => known.time = known.time.min(span.time),
            None => best.push(span.clone()),
        }
    }
    outcome.map(|()| best)
}

/// Without the number that a step of a wave has.
fn title(span: &Span) -> &str {
    span.frames.last().map_or("", |title| title.trim_start_matches(|letter: char| !letter.is_alphabetic()))
}

fn milliseconds(span: &Span) -> f64 {
    span.time.as_secs_f64() * 1e3
}

fn sum(device: &Device, graph: &Graph, width: usize) -> Result<f64> {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let x = vertices.input("x", [width]);
        t.output("y", t.edges("g", vertices, vertices).update(|v| v.in_neighbors().map(|u| u.get(x)).sum()));
    })?;
    let (state, inputs) = (
        program.init(device, 0)?,
        Inputs::new().graph("g", graph).tensor("x", &table(device, &[graph.source_count(), width])?),
    );
    Ok(fastest(&["sweep"], || program.run(&state, &inputs, "y").map(drop))?.iter().map(milliseconds).sum())
}

/// All work of the forward call, and of the backward one.
fn attention(device: &Device, graph: &Graph, heads: usize, width: usize) -> Result<[f64; 2]> {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let [x, left, right] =
            [("x", width), ("left", 1), ("right", 1)].map(|(name, width)| vertices.input(name, [heads, width]));
        let y = t.edges("g", vertices, vertices).with_self_loops().update(|v| {
            let weights = v.in_neighbors().map(|u| (u.get(left) + v.get(right)).leaky_relu(0.2)).softmax();
            v.in_neighbors().zip(weights).map(|(u, weight)| weight * u.get(x)).sum()
        });
        t.output("y", y);
    })?;
    let rows = |width| table(device, &[graph.source_count(), heads, width]);
    let inputs =
        Inputs::new().graph("g", graph).tensor("x", &rows(width)?).tensor("left", &rows(1)?).tensor("right", &rows(1)?);
    let (state, vjp, cotangent) =
        (program.init(device, 0)?, program.vjp(&["y"], &["x", "left", "right"])?, [rows(width)?]);
    let spans = fastest(&["sweep", "rows", "scatter"], || {
        vjp.forward(&state, &inputs, Mode::Eval)?.1.backward(&cotangent).map(drop)
    })?;
    let is_backward = |span: &Span| span.frames[1] == "vjp backward";
    Ok([false, true].map(|wanted| spans.iter().filter(|span| is_backward(span) == wanted).map(milliseconds).sum()))
}

/// The GFLOP/s of a dense layer's three products.
fn matmuls(device: &Device, rows: usize) -> Result<BTreeMap<String, f64>> {
    let mut speeds = BTreeMap::new();
    for (from, to) in [(128, 64), (64, 40)] {
        let program = Program::trace(|t| {
            t.output("y", nn::Linear::new(to).bias(false).apply(t, t.vertices("rows").input("x", [from])))
        })?;
        let (state, vjp) = (program.init(device, 0)?, program.vjp(&["y"], &["x", "weight"])?);
        let (inputs, cotangent) =
            (Inputs::new().tensor("x", &table(device, &[rows, from])?), [table(device, &[rows, to])?]);
        for span in fastest(&["matmul", "outer"], || {
            vjp.forward(&state, &inputs, Mode::Eval)?.1.backward(&cotangent).map(drop)
        })? {
            let name = title(&span).split(" of ").next().unwrap_or_default();
            speeds.insert(name.into(), span.flops.unwrap_or_default() / span.time.as_secs_f64() / 1e9);
        }
    }
    Ok(speeds)
}
