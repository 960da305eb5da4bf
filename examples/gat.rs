//! A graph attention network (Veličković et al., 2018) that classifies vertices.
//!
//! `cargo run --release --example gat -- [PATH] [--epochs N] [--seed N]`, where `PATH` is such as `cora` or an `.npz`.

mod common;
#[path = "common/vertex_data.rs"]
mod vertex_data;

use common::{Args, Outcome};
use sunstar::{nn::*, *};
use vertex_data::VertexData;

/// What `GatConv::new(width).heads(heads).dropout(0.6)` does.
fn gat<'t>(p: Scope<'t>, g: Edges<'t>, x: Value<'t>, heads: usize, width: usize) -> Value<'t> {
    let h = Linear::new(heads * width).bias(false).init(Init::Glorot).apply(p / "lin", x).reshape([heads, width]);
    let score = |name| h.dot(p.param(name, [1, heads, width], Init::Glorot).reshape([heads, width]));
    let (as_source, as_destination) = (score("att_src"), score("att_dst"));
    let sum = g.with_self_loops().update(|v| {
        let scores = v.in_neighbors().map(|u| (u.get(as_source) + v.get(as_destination)).leaky_relu(0.2));
        v.in_neighbors().zip(scores.softmax()).map(|(u, weight)| weight.dropout(0.6) * u.get(h)).sum()
    });
    sum.flatten() + p.param("bias", [heads * width], Init::Const(0.0))
}

fn train(args: &Args) -> Outcome {
    let device = Device::best()?;
    let VertexData { features, classes, inputs } = VertexData::load(args.path.as_deref(), &device)?;
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let g = t.edges("graph", vertices, vertices);
        let (x, y) = (vertices.input("x", [features]), vertices.ids("y", classes));
        let h = gat(t / "convs" / 0, g, x.dropout(0.6), 8, 8).elu();
        let logits = gat(t / "convs" / 1, g, h.dropout(0.6), 1, classes);
        let loss = cross_entropy(logits, y).rows_where(vertices.mask("train")).mean();
        Adam::new(0.005).weight_decay(5e-4).minimize(t, loss);
        t.output("loss", loss);
        for split in ["valid", "test"] {
            t.output(split, logits.argmax(-1).eq(y).rows_where(vertices.mask(split)).mean());
        }
    })?;

    let mut state = program.init(&device, args.seed)?;
    for epoch in 1..=args.epochs {
        let loss = program.step(&mut state, &inputs, "loss")?;
        if args.reports(epoch) {
            let accuracy = program.run(&state, &inputs, "valid")?.scalar()?;
            println!("epoch {epoch}: loss {:.4}, validation accuracy {accuracy:.3}", loss.scalar()?);
        }
    }
    println!("test accuracy {:.3} on {device}", program.run(&state, &inputs, "test")?.scalar()?);
    Ok(())
}

fn main() -> std::process::ExitCode {
    common::run(200, train)
}
