//! SchNet (Schütt et al., 2017) learns forces as the gradient of an energy, so training differentiates twice.
//!
//! `cargo run --release --example force_field -- [PATH] [--epochs N] [--seed N]`, where `PATH` is an extended XYZ file
//! of molecules, with lengths in ångströms. Each molecule is a count of atoms, a comment, and a line for each atom:
//!
//! ```text
//! 2
//! Properties=species:S:1:pos:R:3:forces:R:3
//! H  0.00 0.0 0.0   1.3 0.0 0.0
//! F  0.95 0.0 0.0  -1.3 0.0 0.0
//! ```
//!
//! `Properties` may list other columns, in any order. For periodic cells and energies, see the `potential` example.

mod common;

use common::{Args, Outcome};
use std::f64::consts::LN_2;
use std::path::Path;
use sunstar::{nn::*, *};

/// Atoms further apart than this do not interact.
const CUTOFF: f64 = 5.0;
/// A bound on atomic numbers.
const SPECIES: usize = 119;

#[derive(Clone)]
struct Atom {
    species: usize,
    position: [f64; 3],
    force: [f64; 3],
}

/// One interaction block. `scale` is the size of a typical force, so that the units do not matter.
fn schnet(t: Scope<'_>, scale: f64) {
    fn act(x: Value<'_>) -> Value<'_> {
        x.softplus() - LN_2
    }
    let (atoms, molecules, p) = (t.vertices("atoms"), t.vertices("molecules"), t / "interactions" / 0);
    let (near, membership) = (t.edges("near", atoms, atoms), t.edges("membership", atoms, molecules));
    let position = atoms.input("position", [3]);

    let r = near.map(|u, v| (u.get(position) - v.get(position)).norm(-1));
    let basis = r.gaussian_basis(51, CUTOFF);
    let filter = act(basis.linear(p / "mlp.0", 64)).linear(p / "mlp.2", 64) * r.cosine_cutoff(CUTOFF);
    let h = t.param("embedding.weight", [SPECIES, 64], Init::Normal(1.0)).pick(atoms.ids("species", SPECIES));
    let x = Linear::new(64).bias(false).apply(p / "conv.lin1", h);
    let sum = near.update(|v| v.in_neighbors().map(|u| u.get(x) * u.edge(filter)).sum());
    let h = h + act(sum.linear(p / "conv.lin2", 64)).linear(p / "lin", 64);
    let energy = global_add_pool(membership, act(h.linear(t / "lin1", 32)).linear(t / "lin2", 1)) * scale;

    let error = -energy.rows().sum().grad(position) - atoms.input("force", [3]);
    Adam::new(t.input("rate", [1])).minimize(t, (error / scale).square().mean(-1).rows().mean());
    t.output("error", error.abs().mean(-1).rows().mean());
}

fn read(path: &Path) -> Outcome<Vec<Vec<Atom>>> {
    let molecule = |frame: data::Structure| {
        if frame.lattice.is_some_and(|cell| cell.periodic().contains(&true)) {
            return Err(format!("{}: for periodic cells, use the `potential` example", path.display()).into());
        }
        let atoms = frame.elements.iter().zip(&frame.positions).zip(frame.column("forces")?);
        Ok(atoms.map(|((&species, &position), force)| Atom { species, position, force }).collect())
    };
    data::read_xyz(path)?.into_iter().map(molecule).collect()
}

fn distance(a: &Atom, b: &Atom) -> f64 {
    a.position.iter().zip(b.position).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

fn batch(device: &Device, molecules: &[Vec<Atom>]) -> Result<Inputs> {
    let neighbors = |atoms: &Vec<Atom>| {
        Ok(NeighborList::within(&Vec::from_iter(atoms.iter().map(|atom| atom.position)), None, CUTOFF)?.graph)
    };
    let Batch { graph, membership, .. } = Graph::batch(&molecules.iter().map(neighbors).collect::<Result<Vec<_>>>()?)?;
    let atoms = molecules.concat();
    let vectors = |part: fn(&Atom) -> [f64; 3]| {
        Tensor::new(device, [atoms.len(), 3], &Vec::from_iter(atoms.iter().flat_map(part).map(|x| x as f32)))
    };
    Ok(Inputs::new()
        .graph("near", &graph)
        .graph("membership", &membership)
        .tensor("species", &Tensor::new(device, [atoms.len()], &Vec::from_iter(atoms.iter().map(|atom| atom.species)))?)
        .tensor("position", &vectors(|atom| atom.position)?)
        .tensor("force", &vectors(|atom| atom.force)?))
}

fn train(args: &Args) -> Outcome {
    let (device, mut rng) = (Device::best()?, fastrand::Rng::with_seed(args.seed));
    let mut molecules = args.path.as_deref().map_or_else(|| Ok(generate()), read)?;
    rng.shuffle(&mut molecules);
    let held_out = molecules.split_off(molecules.len() - molecules.len().div_ceil(10).min(500));
    let forces: Vec<f64> = molecules.iter().flatten().flat_map(|atom| atom.force).collect();
    let scale = forces.iter().map(|force| force.abs()).sum::<f64>() / forces.len() as f64;
    if !scale.is_normal() {
        return Err("training needs at least two molecules, and forces that are not all 0".into());
    }
    println!("{} molecules to train on, whose mean absolute force is {scale:.4}", molecules.len());

    let program = Program::trace(|t| schnet(t, scale))?;
    let (mut state, held_out) = (program.init(&device, args.seed)?, batch(&device, &held_out)?);
    for epoch in 1..=args.epochs {
        let rate = Tensor::new(&device, [1], &[0.005 * (1.0 - (epoch - 1) as f32 / args.epochs as f32)])?;
        rng.shuffle(&mut molecules);
        for chunk in molecules.chunks(16) {
            program.step(&mut state, &batch(&device, chunk)?.tensor("rate", &rate), [])?;
        }
        if args.reports(epoch) {
            let error = program.run(&state, &held_out, "error")?.scalar()?;
            println!("epoch {epoch}: mean absolute error {error:.4} on the molecules held out");
        }
    }
    Ok(())
}

/// Shaken octahedra of two species. Each pair of atoms has a Morse potential, whose rest length depends on the species.
fn generate() -> Vec<Vec<Atom>> {
    let mut rng = fastrand::Rng::with_seed(0);
    let molecule = |_| {
        let corner = |at: usize| {
            let mut position = [(); 3].map(|()| 0.5 * (f64::from(rng.f32()) - 0.5));
            position[at % 3] += if at < 3 { 1.1 } else { -1.1 };
            Atom { species: rng.usize(..2), position, force: [0.0; 3] }
        };
        let mut atoms: Vec<Atom> = (0..6).map(corner).collect();
        for (u, v) in (0..6).flat_map(|u| (0..6).map(move |v| (u, v))).filter(|(u, v)| u != v) {
            let (r, rest) = (distance(&atoms[u], &atoms[v]), 1.3 + 0.2 * (atoms[u].species + atoms[v].species) as f64);
            let decay = (rest - r).exp();
            for axis in 0..3 {
                let away = (atoms[v].position[axis] - atoms[u].position[axis]) / r;
                atoms[v].force[axis] += 2.0 * decay * (decay - 1.0) * away;
            }
        }
        atoms
    };
    (0..400).map(molecule).collect()
}

fn main() -> std::process::ExitCode {
    common::run(40, train)
}
