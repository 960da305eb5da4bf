//! GIN (Xu et al., 2019) classifies whole graphs in mini-batches, scored by ten-fold cross-validation.
//!
//! `cargo run --release --example graph_classification -- [PATH] [--epochs N] [--seed N]`, where `PATH` is a TU folder
//! such as MUTAG. `benches/peers/mutag.py` has the same recipe and folds in PyG.

mod common;

use common::{Args, Outcome};
use std::path::Path;
use sunstar::{data::Dataset, nn::*, *};

const FOLDS: usize = 10;
const WIDTH: usize = 32;

struct Specimen {
    graph: Graph,
    /// A row for each vertex.
    features: Vec<f32>,
    class: usize,
}

fn model(features: usize, classes: usize) -> Result<Program> {
    Program::trace(|t| {
        let (vertices, graphs) = (t.vertices("vertices"), t.vertices("graphs"));
        let (g, membership) = (t.edges("graph", vertices, vertices), t.edges("membership", vertices, graphs));
        let conv = GinConv::new(|p, h| {
            BatchNorm::new().torch_names(true).apply(p / 1, h.linear(p / 0, WIDTH)).relu().linear(p / 3, WIDTH)
        });
        let h = (0..3).fold(vertices.input("x", [features]), |h, layer| conv.apply(t / "convs" / layer, g, h).relu());
        let logits = global_add_pool(membership, h).dropout(0.5).linear(t / "lin", classes);
        let y = graphs.ids("y", classes);
        AdamW::new(t.input("rate", [1])).minimize(t, cross_entropy(logits, y).rows().mean());
        t.output("accuracy", logits.argmax(-1).eq(y).rows().mean());
    })
}

fn batch(device: &Device, specimens: &[&Specimen]) -> Result<Inputs> {
    let Batch { graph, membership, .. } = Graph::batch(specimens.iter().map(|specimen| &specimen.graph))?;
    let x: Vec<f32> = specimens.iter().flat_map(|specimen| &specimen.features).copied().collect();
    let y: Vec<usize> = specimens.iter().map(|specimen| specimen.class).collect();
    let x = Tensor::new(device, [graph.source_count(), x.len() / graph.source_count()], &x)?;
    let y = Tensor::new(device, [y.len()], &y)?;
    Ok(Inputs::new().graph("graph", &graph).graph("membership", &membership).tensor("x", &x).tensor("y", &y))
}

fn cross_validate(args: &Args) -> Outcome {
    let (device, mut rng) = (Device::best()?, fastrand::Rng::with_seed(args.seed));
    let mut specimens = args.path.as_deref().map_or_else(generate, read)?;
    if specimens.len() < FOLDS {
        return Err(format!("{} graphs are too few for {FOLDS} folds", specimens.len()).into());
    }
    // Dealt out in order of class, each fold gets its share of each.
    specimens.sort_by_key(|specimen| specimen.class);
    let (first, last) = (&specimens[0], &specimens[specimens.len() - 1]);
    let program = model(first.features.len() / first.graph.source_count(), last.class + 1)?;

    let mut total = 0.0;
    for fold in 0..FOLDS {
        let [mut train, test] = [false, true].map(|held_out| {
            Vec::from_iter((0..specimens.len()).filter(|at| (at % FOLDS == fold) == held_out).map(|at| &specimens[at]))
        });
        let mut state = program.init(&device, rng.u64(..))?;
        for epoch in 0..args.epochs {
            let rate = Tensor::new(&device, [1], &[0.01 * (1.0 - epoch as f32 / args.epochs as f32)])?;
            rng.shuffle(&mut train);
            for chunk in train.chunks(32) {
                program.step(&mut state, &batch(&device, chunk)?.tensor("rate", &rate), [])?;
            }
        }
        let accuracy = program.run(&state, &batch(&device, &test)?, "accuracy")?.scalar()?;
        println!("fold {fold}: accuracy {accuracy:.3}");
        total += accuracy;
    }
    println!("mean accuracy {:.3} on {device}", total / FOLDS as f64);
    Ok(())
}

/// Takes a data set apart into its labelled graphs. Without features, every vertex gets a 1.
fn read(path: &Path) -> Outcome<Vec<Specimen>> {
    let data = Dataset::open(path)?;
    let (Some(owners), Some(classes)) = (data.membership(), data.graph_labels()) else {
        return Err(format!("{} is not a set of labelled graphs", path.display()).into());
    };
    let (mut members, mut pairs) = (vec![Vec::new(); classes.len()], vec![Vec::new(); classes.len()]);
    let mut places = Vec::new();
    for (vertex, &owner) in owners.iter().enumerate() {
        places.push(members[owner as usize].len());
        members[owner as usize].push(vertex);
    }
    for (u, v) in data.graph().edges() {
        pairs[owners[u] as usize].push((places[u], places[v]));
    }
    let row = |vertex: &usize| data.features().map_or(&[1.0][..], |x| &x.as_slice()[vertex * x.width()..][..x.width()]);
    let splits = [data::Split::Train, data::Split::Valid, data::Split::Test];
    let has_label = |at: usize| splits.iter().any(|&split| data.graph_mask(split).is_some_and(|mask| mask[at]));
    let specimen = |at: usize| {
        let graph = Graph::new(members[at].len(), pairs[at].iter().copied())?;
        Ok(Specimen {
            graph,
            features: members[at].iter().flat_map(row).copied().collect(),
            class: classes[at] as usize,
        })
    };
    (0..classes.len()).filter(|&at| has_label(at) && !members[at].is_empty()).map(specimen).collect()
}

/// Random trees with two marked vertices. The class says whether those are joined, which only the edges can tell.
fn generate() -> Outcome<Vec<Specimen>> {
    let mut rng = fastrand::Rng::with_seed(0);
    let specimen = |class: usize| {
        let size = rng.usize(8..20);
        let parents: Vec<usize> = (0..size).map(|vertex| rng.usize(..vertex.max(1))).collect();
        let child = rng.usize(2..size);
        let other = (parents[child] + if class == 1 { 0 } else { rng.usize(1..child) }) % child;
        let features = (0..size).flat_map(|v| if v == child || v == other { [0.0, 1.0] } else { [1.0, 0.0] }).collect();
        let graph = Graph::new(size, (1..size).flat_map(|v| [(v, parents[v]), (parents[v], v)]))?;
        Ok(Specimen { graph, features, class })
    };
    (0..200).map(|at| at % 2).map(specimen).collect()
}

fn main() -> std::process::ExitCode {
    common::run(50, cross_validate)
}
