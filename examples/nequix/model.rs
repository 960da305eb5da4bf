//! The Nequix potential (Koker, Kotak and Smidt, 2025).

use super::file::{self, Config};
use std::error::Error;
use std::path::Path;
use sunstar::{data::Structure, nn::*, *};

/// What gives SiLU a mean square of 1 on normal numbers, as e3nn's quadrature finds it.
const SILU_SCALE: f64 = 1.676_562;

pub struct Nequix {
    config: Config,
    program: Program,
    state: State,
}

/// In eV and ångströms.
pub struct Prediction {
    pub energy: f64,
    pub forces: Vec<[f64; 3]>,
    /// In Voigt's order, if the cell repeats in all directions.
    pub stress: Option<[f64; 6]>,
}

impl Nequix {
    pub fn open(path: &Path, device: &Device) -> Result<Self, Box<dyn Error>> {
        let (config, arrays) = file::read(path, device)?;
        let mut names = Vec::new();
        let program = Program::trace(|t| names = trace(t, &config))?;
        if names.len() != arrays.len() {
            return Err(format!("it has {} arrays, but its settings need {}", arrays.len(), names.len()).into());
        }
        let mut state = program.init(device, 0)?;
        names.iter().zip(&arrays).try_for_each(|(name, array)| state.set(name, array))?;
        Ok(Self { config, program, state })
    }

    pub fn predict(&self, structure: &Structure) -> Result<Prediction, Box<dyn Error>> {
        let (device, positions) = (self.state.device(), &structure.positions);
        let species = structure.elements.iter().map(|element| {
            self.config.atomic_numbers.binary_search(element).map_err(|_| format!("the model lacks element {element}"))
        });
        let species = species.collect::<Result<Vec<usize>, _>>()?;
        let near = NeighborList::within(positions, structure.lattice.as_ref(), self.config.cutoff)?;
        // Differences are taken in `f64`, so an atom that has wandered far from the cell loses no digits.
        let ends = near.graph.edges().zip(&near.shifts);
        let vectors = ends.flat_map(|((u, v), shift)| [0, 1, 2].map(|i| positions[u][i] - positions[v][i] + shift[i]));
        let inputs = Inputs::new()
            .graph("near", &near.graph)
            .tensor("species", &Tensor::new(device, [species.len()], &species)?)
            .tensor(
                "vector",
                &Tensor::new(device, [near.shifts.len(), 3], &Vec::from_iter(vectors.map(|x| x as f32)))?,
            );
        let [energies, forces, virial] = self.program.run(&self.state, &inputs, ["energies", "forces", "virial"])?;
        let (virial, crystal) =
            (virial.to_vec::<f64>()?, structure.lattice.filter(|cell| cell.periodic() == [true; 3]));
        let voigt =
            [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)].map(|(i, j)| virial[3 * i + j] + virial[3 * j + i]);
        Ok(Prediction {
            energy: energies.to_vec::<f64>()?.iter().sum(),
            forces: forces.to_vec()?.as_chunks().0.to_vec(),
            stress: crystal.map(|cell| voigt.map(|twice| twice / (2.0 * cell.volume()))),
        })
    }
}

/// Writes the model, and returns its parameters' names in the file's order.
fn trace(t: Scope<'_>, config: &Config) -> Vec<String> {
    let (atoms, count) = (t.vertices("atoms"), config.atomic_numbers.len());
    let (near, species) = (t.edges("near", atoms, atoms), atoms.ids("species", count));
    let (vector, own) = (near.input("vector", [3]), t.param("atom_energies", [count], Init::Const(0.0)).pick(species));

    let (r, cutoff) = (vector.norm(-1), config.cutoff);
    let envelope = r.polynomial_cutoff(config.radial_polynomial_p as usize, cutoff) * (2.0 / cutoff).sqrt();
    let basis = r.bessel_basis(config.radial_basis_size, cutoff) * envelope;
    let harmonics = Vec::from_iter((0..=config.lmax).map(|degree| vector.spherical_harmonics(degree)));
    let (mut features, mut names) = (vec![species.one_hot().reshape([1, count])], vec!["atom_energies".into()]);
    for at in 0..config.n_layers {
        let widths = if at + 1 < config.n_layers { &config.widths[..] } else { &config.widths[..1] };
        features = layer(t / at, config, near, &features, &harmonics, basis, widths);
        for part in ["radial", "before", "after", "skip", "norm"] {
            names.extend((t / at / part).params().iter().map(|(name, _)| format!("{at}.{part}.{name}")));
        }
    }
    let learned = EquivariantLinear::new([1]).apply(t / "readout", &features)[0].flatten() * config.scale;
    t.output("energies", learned + config.shift + own);

    // Forces and stress both follow from the energy's slope along each edge.
    let slope = learned.rows().sum().grad(vector);
    let [pull, push] =
        [near, near.reversed()].map(|edges| edges.update(|v| v.in_neighbors().map(|u| u.edge(slope)).sum()));
    t.output("forces", pull - push);
    t.output("virial", einsum("i,j->ij", [vector, slope]).rows().sum());
    [names, vec!["readout.weight.0".into()]].concat()
}

fn layer<'t>(
    p: Scope<'t>,
    config: &Config,
    near: Edges<'t>,
    features: &[Value<'t>],
    harmonics: &[Value<'t>],
    basis: Value<'t>,
    widths: &[usize],
) -> Vec<Value<'t>> {
    let dense = |x: Value<'t>, at: usize, width| {
        x.matmul((p / "radial").param(&at.to_string(), [x.width(), width], Init::Glorot))
    };
    let hidden = (0..config.radial_mlp_layers).fold(basis, |x, at| dense(x, at, config.radial_mlp_size).silu());
    let radial = |width| dense(hidden / config.avg_n_neighbors.sqrt(), config.radial_mlp_layers, width);
    let sent = EquivariantLinear::new(Vec::from_iter(features.iter().map(|x| x.width()))).apply(p / "before", features);
    let sums = TensorProductConv::new(widths.len() - 1).apply(near, &sent, harmonics, radial);

    // Each channel above degree 0 takes one more scalar as its gate.
    let mix = EquivariantLinear::new([&[widths.iter().sum()], &widths[1..]].concat());
    let mut mixed = mix.clone().apply(p / "after", &sums);
    for (new, old) in mixed.iter_mut().zip(mix.apply(p / "skip", features)) {
        *new += old;
    }
    if config.layer_norm {
        mixed = normalized(p / "norm", &mixed);
    }
    equivariant_gate(&mixed, |x| x.silu() * SILU_SCALE)
}

/// Divides all degrees by one size, in which each counts for less the more components it has, and scales each channel.
fn normalized<'t>(p: Scope<'t>, features: &[Value<'t>]) -> Vec<Value<'t>> {
    let squares = features.iter().map(|x| x.square().sum(1).mean(0) / x.shape()[0] as f64);
    let inverse = (concat(squares, 0).mean(0) + 1e-12).pow(-0.5);
    let scale = |degree: usize, x: Value<'t>| {
        p.param(&degree.to_string(), [x.width()], Init::Const(1.0)).reshape([1, x.width()])
    };
    features.iter().enumerate().map(|(degree, &x)| x * scale(degree, x) * inverse).collect()
}
