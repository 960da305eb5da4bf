//! Trains an equivariant potential, after NequIP (Batzner et al., 2022), on energies and forces.
//!
//! `cargo run --release --example potential -- TRAIN.xyz TEST.xyz`. The files are extended XYZ, in eV and ångströms, of
//! molecules or of periodic cells.

mod common;

use clap::Parser;
use common::Outcome;
use std::path::{Path, PathBuf};
use sunstar::{data::*, nn::*, *};

/// The channels of each degree.
const WIDTHS: [usize; 3] = [32, 16, 16];
const LAYERS: usize = 3;
const BATCH: usize = 5;

/// Trains an equivariant potential on energies and forces.
#[derive(Parser)]
struct Args {
    /// Structures to train on, in extended XYZ.
    train: PathBuf,
    /// Structures to measure the error on.
    test: PathBuf,
    #[arg(long, default_value_t = 30)]
    epochs: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Atoms further apart than this do not interact.
    #[arg(long, default_value_t = 4.0)]
    cutoff: f64,
    /// What the files call the energy.
    #[arg(long, default_value = "energy")]
    energy: String,
    /// What the files call the forces.
    #[arg(long, default_value = "forces")]
    forces: String,
    /// Where to save the weights, as safetensors.
    #[arg(long)]
    save: Option<PathBuf>,
}

/// What the model takes from the training set before it learns.
struct Statistics {
    /// The atomic numbers that occur, in order, and the energy of an atom of each that best explains the totals.
    elements: Vec<usize>,
    energies: Vec<f64>,
    /// The root mean square of the forces, and the mean number of neighbours.
    force: f64,
    neighbors: f64,
}

fn model(t: Scope<'_>, cutoff: f64, statistics: &Statistics) {
    let (atoms, frames) = (t.vertices("atoms"), t.vertices("frames"));
    let (near, membership) = (t.edges("near", atoms, atoms), t.edges("membership", atoms, frames));
    let (position, shift, count) = (atoms.input("position", [3]), near.input("shift", [3]), statistics.elements.len());

    let vector = near.map(|u, v| u.get(position) - v.get(position) + u.edge(shift));
    let (r, harmonics) = (vector.norm(-1), [0, 1, 2].map(|degree| vector.spherical_harmonics(degree)));
    let (basis, envelope) = (r.bessel_basis(8, cutoff), r.polynomial_cutoff(6, cutoff) / statistics.neighbors.sqrt());
    let embedding = t.param("embedding", [count, WIDTHS[0]], Init::Normal(1.0)).pick(atoms.ids("species", count));
    let mut features = vec![embedding.reshape([1, WIDTHS[0]])];
    for layer in 0..LAYERS {
        // The energy is a scalar, so the last layer needs nothing else. Each other channel takes a scalar as its gate.
        let (p, mut widths) = (t / "layers" / layer, WIDTHS[..if layer + 1 < LAYERS { 3 } else { 1 }].to_vec());
        widths[0] = widths.iter().sum();
        let radial = |width| {
            (basis.linear(p / "radial.0", 64).silu() * envelope).matmul(p.param(
                "radial.1",
                [64, width],
                Init::Normal(0.5),
            ))
        };
        let sent = EquivariantLinear::new(WIDTHS).apply(p / "before", &features);
        let sums = TensorProductConv::new(widths.len() - 1).apply(near, &sent, &harmonics, radial);
        let mut mixed = EquivariantLinear::new(&widths).apply(p / "after", &sums);
        for (new, old) in mixed.iter_mut().zip(EquivariantLinear::new(&widths).apply(p / "skip", &features)) {
            *new += old;
        }
        features = equivariant_gate(&mixed, Value::silu);
    }
    let atom_energy = features[0].flatten().linear(t / "head", 1) * statistics.force;

    let size = membership.update(|frame| frame.in_degree());
    let energy_error = (global_add_pool(membership, atom_energy) - frames.input("energy", [1])) / size;
    let force_error = -atom_energy.rows().sum().grad(position) - atoms.input("force", [3]);
    let (energy_loss, force_loss) = (energy_error.square().rows().mean(), force_error.square().mean(-1).rows().mean());
    Adam::new(t.input("rate", [1])).minimize(t, 10.0 * energy_loss + force_loss);
    t.output("energy error", energy_error.abs().rows().sum());
    t.output("force error", force_error.abs().mean(-1).rows().sum());
}

/// A structure with its neighbours and its targets.
struct Frame {
    structure: Structure,
    near: NeighborList,
    energy: f64,
    forces: Vec<[f64; 3]>,
}

/// Isolated atoms are left out: some sets list them only to give each element's energy, which is fitted here.
fn read(path: &Path, args: &Args) -> Outcome<Vec<Frame>> {
    let mut frames = Vec::new();
    for (at, structure) in read_xyz(path)?.into_iter().enumerate() {
        let near = NeighborList::within(&structure.positions, structure.lattice.as_ref(), args.cutoff);
        let near = near.map_err(|error| format!("{}, frame {at}: {error}", path.display()))?;
        if near.graph.edge_count() > 0 {
            let ([energy], forces) = (structure.numbers(&args.energy)?, structure.column(&args.forces)?);
            frames.push(Frame { structure, near, energy, forces });
        }
    }
    if frames.is_empty() {
        return Err(format!("{}: no two atoms are within {} of each other", path.display(), args.cutoff).into());
    }
    Ok(frames)
}

impl Statistics {
    fn of(frames: &[Frame]) -> Self {
        let mut elements = Vec::from_iter(frames.iter().flat_map(|frame| frame.structure.elements.clone()));
        let atoms = elements.len() as f64;
        elements.sort_unstable();
        elements.dedup();
        let count =
            |frame: &Frame, element| frame.structure.elements.iter().filter(|&&it| it == element).count() as f64;
        let counts =
            Vec::from_iter(elements.iter().map(|&it| Vec::from_iter(frames.iter().map(|frame| count(frame, it)))));
        let squares: f64 = frames.iter().flat_map(|frame| frame.forces.as_flattened()).map(|x| x * x).sum();
        let edges: usize = frames.iter().map(|frame| frame.near.graph.edge_count()).sum();
        let energies = least_squares(&counts, frames.iter().map(|frame| frame.energy).collect());
        Self { elements, energies, force: (squares / (3.0 * atoms)).sqrt(), neighbors: edges as f64 / atoms }
    }
}

/// The weights of `columns` whose sum is nearest to `rest`, by improving one at a time.
fn least_squares(columns: &[Vec<f64>], mut rest: Vec<f64>) -> Vec<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut weights = vec![0.0; columns.len()];
    for _ in 0..5000 {
        for (weight, column) in weights.iter_mut().zip(columns) {
            let change = dot(column, &rest) / dot(column, column);
            *weight += change;
            rest.iter_mut().zip(column).for_each(|(rest, x)| *rest -= change * x);
        }
    }
    weights
}

fn batch(device: &Device, statistics: &Statistics, frames: &[&Frame]) -> Outcome<Inputs> {
    let (mut species, mut energies) = (Vec::new(), Vec::new());
    for frame in frames {
        // Totals are far too large for `f32`, so the model learns what the atoms' own energies leave.
        let mut energy = frame.energy;
        for element in &frame.structure.elements {
            let unknown = |_| format!("element {element} is not in the training set");
            species.push(statistics.elements.binary_search(element).map_err(unknown)?);
            energy -= statistics.energies[species[species.len() - 1]];
        }
        energies.push(energy as f32);
    }
    let vectors = |part: fn(&Frame) -> &[[f64; 3]]| {
        let numbers = Vec::from_iter(frames.iter().flat_map(|frame| part(frame).as_flattened()).map(|&x| x as f32));
        Tensor::new(device, [numbers.len() / 3, 3], &numbers)
    };
    let Batch { graph, membership, .. } = Graph::batch(frames.iter().map(|frame| &frame.near.graph))?;
    Ok(Inputs::new()
        .graph("near", &graph)
        .graph("membership", &membership)
        .tensor("species", &Tensor::new(device, [species.len()], &species)?)
        .tensor("energy", &Tensor::new(device, [energies.len(), 1], &energies)?)
        .tensor("position", &vectors(|frame| &frame.structure.positions)?)
        .tensor("shift", &vectors(|frame| &frame.near.shifts)?)
        .tensor("force", &vectors(|frame| &frame.forces)?))
}

fn train(args: &Args) -> Outcome {
    let (device, train, test) = (Device::best()?, read(&args.train, args)?, read(&args.test, args)?);
    let (statistics, test) = (Statistics::of(&train), Vec::from_iter(&test));
    let batches = test.chunks(BATCH).map(|frames| batch(&device, &statistics, frames)).collect::<Outcome<Vec<_>>>()?;
    println!("{} frames to train on, whose forces have a root mean square of {:.3}", train.len(), statistics.force);

    let program = Program::trace(|t| model(t, args.cutoff, &statistics))?;
    let mut state = program.init(&device, args.seed)?;
    // A shuffle that another language can repeat: each frame has a key, which Lehmer's generator moves on.
    let mut order = Vec::from_iter((1u64..).map(|at| at * 1_234_567_891 % 0x7fff_ffff).zip(&train));
    for epoch in 1..=args.epochs {
        let rate = Tensor::new(&device, [1], &[0.01 * (1.0 - (epoch - 1) as f32 / args.epochs as f32)])?;
        order.iter_mut().for_each(|(key, _)| *key = *key * 48_271 % 0x7fff_ffff);
        order.sort_by_key(|&(key, _)| key);
        for chunk in order.chunks(BATCH) {
            let frames = Vec::from_iter(chunk.iter().map(|&(_, frame)| frame));
            program.step(&mut state, &batch(&device, &statistics, &frames)?.tensor("rate", &rate), [])?;
        }
        let (mut energy, mut force) = (0.0, 0.0);
        for inputs in &batches {
            let errors = program.run(&state, inputs, ["energy error", "force error"])?;
            (energy, force) = (energy + errors[0].scalar()?, force + errors[1].scalar()?);
        }
        let atoms: usize = test.iter().map(|frame| frame.forces.len()).sum();
        let (energy, force) = (1e3 * energy / test.len() as f64, 1e3 * force / atoms as f64);
        println!("epoch {epoch}: mean absolute test errors of {energy:.2} meV an atom and {force:.1} meV/Å");
    }
    Ok(args.save.as_ref().map_or(Ok(()), |path| state.save(path))?)
}

fn main() -> std::process::ExitCode {
    common::finish(train(&Args::parse()))
}
