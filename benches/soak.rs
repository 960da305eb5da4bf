//! Trains on a new small graph in every step, and shows that memory, open files and loaded kernels stay flat.
//!
//! `cargo bench --bench soak -- [STEPS]`, by default 100,000. It reads `/proc`, and so needs Linux. It fails if anything
//! has grown between the first fifth of the run and its end.

use std::collections::BTreeSet;
use std::time::Instant;
use sunstar::{nn::*, *};

const FEATURES: usize = 8;
const CLASSES: usize = 3;
const RELATIONS: usize = 4;
/// Room for the allocator's own drift. Over 80,000 steps, that is 13 bytes a step.
const DRIFT_KIB: usize = 1024;

type Outcome<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome<()> {
    let steps: usize = std::env::args().skip(1).find(|word| word != "--bench").map_or(Ok(100_000), |n| n.parse())?;
    let (device, program, mut rng) = (Device::cpu(), model()?, fastrand::Rng::with_seed(0));
    let (mut state, vjp) = (program.init(&device, 0)?, program.vjp(&["logits"], &["x"])?);
    let (mut readings, tenth) = (Vec::new(), steps.div_ceil(10).max(1));
    println!("| steps | µs a step | resident KiB | open files | loaded libraries | threads | device allocations |");
    println!("|---|---|---|---|---|---|---|");
    for _ in 0..10 {
        let start = Instant::now();
        for step in 0..tenth {
            let inputs = batch(&device, &mut rng)?;
            program.step(&mut state, &inputs, "loss")?.scalar()?;
            if step % 10 == 0 {
                program.run(&state, &inputs, "logits")?;
                let (logits, pullback) = vjp.forward(&state, &inputs, Mode::Eval)?;
                pullback.backward(&logits)?;
            }
        }
        let (micros, now) = (start.elapsed().as_secs_f64() * 1e6 / tenth as f64, Reading::take()?);
        let (Reading { resident, files, libraries, threads }, allocations) = (now, device.allocations());
        println!(
            "| {} | {micros:.0} | {resident} | {files} | {libraries} | {threads} | {allocations} |",
            state.steps()
        );
        readings.push(now);
    }
    let (early, last) = (readings[1], readings[9]);
    let counts = |reading: Reading| (reading.files, reading.libraries, reading.threads);
    if last.resident > early.resident + DRIFT_KIB || counts(last) != counts(early) {
        return Err(format!("{early:?} has become {last:?}").into());
    }
    Ok(())
}

/// Uses whatever is kept for a graph or a tensor: both directions, loops, degrees, ids, relations and pooling.
fn model() -> Result<Program> {
    Program::trace(|t| {
        let (atoms, molecules) = (t.vertices("atoms"), t.vertices("molecules"));
        let (bonds, membership) = (t.edges("bonds", atoms, atoms), t.edges("membership", atoms, molecules));
        let x = atoms.input("x", [FEATURES])
            + t.param("embedding", [5, FEATURES], Init::Normal(1.0)).pick(atoms.ids("z", 5));
        let h = GcnConv::new(16).apply(t / "gcn", bonds, x).relu();
        let h = GatConv::new(4).heads(4).dropout(0.1).apply(t / "gat", bonds, h).elu();
        let weights = t.param("relations", [RELATIONS, 16, 16], Init::Glorot).pick(bonds.ids("kind", RELATIONS));
        let h = h + bonds.update(|v| v.in_neighbors().map(|u| u.get(h).matmul(u.edge(weights))).mean());
        let logits = global_mean_pool(membership, h).linear(t / "lin", CLASSES);
        let loss = cross_entropy(logits, molecules.ids("y", CLASSES)).rows().mean();
        Adam::new(0.001).minimize(t, loss);
        t.output("logits", logits);
        t.output("loss", loss);
    })
}

/// From one to four graphs, each of up to 40 vertices and 120 edges.
fn batch(device: &Device, rng: &mut fastrand::Rng) -> Result<Inputs> {
    let graph = |rng: &mut fastrand::Rng| {
        let vertices = rng.usize(1..=40);
        Graph::new(vertices, (0..rng.usize(..=3 * vertices)).map(|_| (rng.usize(..vertices), rng.usize(..vertices))))
    };
    let graphs = (0..rng.usize(1..=4)).map(|_| graph(rng)).collect::<Result<Vec<_>>>()?;
    let Batch { graph, membership, .. } = Graph::batch(&graphs)?;
    let atoms = graph.source_count();
    let x: Vec<f32> = (0..atoms * FEATURES).map(|_| rng.f32()).collect();
    let mut ids = |rows, bound| Tensor::new(device, [rows], &(0..rows).map(|_| rng.usize(..bound)).collect::<Vec<_>>());
    Ok(Inputs::new()
        .graph("bonds", &graph)
        .graph("membership", &membership)
        .tensor("x", &Tensor::new(device, [atoms, FEATURES], &x)?)
        .tensor("z", &ids(atoms, 5)?)
        .tensor("kind", &ids(graph.edge_count(), RELATIONS)?)
        .tensor("y", &ids(graphs.len(), CLASSES)?))
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    resident: usize,
    files: usize,
    /// Each kernel is a shared library of its own.
    libraries: usize,
    threads: usize,
}

impl Reading {
    fn take() -> Outcome<Self> {
        let read = |name| std::fs::read_to_string(format!("/proc/self/{name}"));
        let (status, maps) = (read("status").map_err(|cause| format!("cannot read /proc: {cause}"))?, read("maps")?);
        let field = |name| {
            let value =
                status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
            value.ok_or(format!("/proc/self/status has no {name}"))
        };
        let libraries: BTreeSet<&str> = maps
            .lines()
            .filter_map(|line| line.find('/').map(|at| &line[at..]))
            .filter(|path| path.contains(".so"))
            .collect();
        let files = std::fs::read_dir("/proc/self/fd")?.count();
        Ok(Self { resident: field("VmRSS:")?, files, libraries: libraries.len(), threads: field("Threads:")? })
    }
}
