//! A graph convolutional network (Kipf and Welling, 2017) that classifies vertices.
//!
//! `cargo run --release --example gcn -- [PATH] [--epochs N] [--seed N]`, where `PATH` is such as `cora` or an `.npz`.

mod common;
#[path = "common/vertex_data.rs"]
mod vertex_data;

use common::{Args, Outcome};
use sunstar::{nn::*, *};
use vertex_data::VertexData;

/// What `GcnConv::new(width)` does.
fn gcn<'t>(p: Scope<'t>, g: Edges<'t>, x: Value<'t>, width: usize) -> Value<'t> {
    let g = g.with_self_loops();
    let h = Linear::new(width).bias(false).init(Init::Glorot).apply(p / "lin", x);
    let scale = g.update(|v| v.in_degree().pow(-0.5));
    let sum = g.update(|v| v.in_neighbors().map(|u| u.get(h) * u.get(scale) * v.get(scale)).sum());
    sum + p.param("bias", [width], Init::Const(0.0))
}

fn train(args: &Args) -> Outcome {
    let device = Device::best()?;
    let VertexData { features, classes, inputs } = VertexData::load(args.path.as_deref(), &device)?;
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let g = t.edges("graph", vertices, vertices);
        let (x, y) = (vertices.input("x", [features]), vertices.ids("y", classes));
        let h = gcn(t / "convs" / 0, g, x.dropout(0.5), 16).relu();
        let logits = gcn(t / "convs" / 1, g, h.dropout(0.5), classes);
        let loss = cross_entropy(logits, y).rows_where(vertices.mask("train")).mean();
        Adam::new(0.01).weight_decay(5e-4).minimize(t, loss);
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
