//! Runs the pretrained Nequix potential from its authors' file: energy, forces and stress, then molecular dynamics.
//!
//! `cargo run --release --example nequix -- nequix-mp-1.nqx STRUCTURES.xyz [--steps N]`

#[path = "../common/mod.rs"]
mod common;
mod file;
mod model;

use clap::Parser;
use common::Outcome;
use model::Nequix;
use std::path::PathBuf;
use sunstar::{Device, data::*};

/// Boltzmann's constant in eV/K, and a femtosecond in the unit of time that eV, ångströms and daltons make.
const BOLTZMANN: f64 = 8.617_333_262e-5;
const FEMTOSECOND: f64 = 0.098_226_947_5;

/// The standard atomic weights, from hydrogen to plutonium.
const MASSES: [f64; 94] = [
    1.008, 4.0026, 6.94, 9.0122, 10.81, 12.011, 14.007, 15.999, 18.998, 20.18, 22.99, 24.305, 26.982, 28.085, 30.974,
    32.06, 35.45, 39.948, 39.098, 40.078, 44.956, 47.867, 50.941, 51.996, 54.938, 55.845, 58.933, 58.693, 63.546,
    65.38, 69.723, 72.63, 74.922, 78.971, 79.904, 83.798, 85.468, 87.62, 88.906, 91.224, 92.906, 95.95, 97.907, 101.07,
    102.91, 106.42, 107.87, 112.41, 114.82, 118.71, 121.76, 127.6, 126.9, 131.29, 132.91, 137.33, 138.91, 140.12,
    140.91, 144.24, 144.91, 150.36, 151.96, 157.25, 158.93, 162.5, 164.93, 167.26, 168.93, 173.05, 174.97, 178.49,
    180.95, 183.84, 186.21, 190.23, 192.22, 195.08, 196.97, 200.59, 204.38, 207.2, 208.98, 208.98, 209.99, 222.02,
    223.02, 226.03, 227.03, 232.04, 231.04, 238.03, 237.05, 244.06,
];

/// Prints the energy, stress and forces of each structure, in eV and ångströms.
#[derive(Parser)]
struct Args {
    /// The model, such as nequix-mp-1.nqx.
    model: PathBuf,
    /// The structures, in extended XYZ.
    structures: PathBuf,
    /// Steps of molecular dynamics at constant energy, from each structure.
    #[arg(long, default_value_t = 0)]
    steps: usize,
    /// The length of a step, in femtoseconds.
    #[arg(long, default_value_t = 1.0)]
    time_step: f64,
    /// The temperature that the first velocities are drawn at, in kelvins.
    #[arg(long, default_value_t = 300)]
    temperature: u32,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn run(args: &Args) -> Outcome {
    let model =
        Nequix::open(&args.model, &Device::best()?).map_err(|cause| format!("{}: {cause}", args.model.display()))?;
    for (at, structure) in read_xyz(&args.structures)?.into_iter().enumerate() {
        let found = model.predict(&structure).map_err(|cause| format!("frame {at}: {cause}"))?;
        println!("energy {:.6}", found.energy);
        found.stress.iter().for_each(|stress| println!("stress {stress:.8?}"));
        found.forces.iter().for_each(|force| println!("force {force:.6?}"));
        if args.steps > 0 {
            simulate(&model, structure, found, args)?;
        }
    }
    Ok(())
}

/// Velocity Verlet.
fn simulate(model: &Nequix, mut structure: Structure, mut now: model::Prediction, args: &Args) -> Outcome {
    let masses = structure.elements.iter().map(|element| MASSES.get(element.wrapping_sub(1)).map(|&mass| [mass; 3]));
    let masses = masses.collect::<Option<Vec<_>>>().ok_or("an element's mass is not known")?.into_flattened();
    let (mut rng, dt) = (fastrand::Rng::with_seed(args.seed), args.time_step * FEMTOSECOND);
    let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    let heat = BOLTZMANN * f64::from(args.temperature);
    let mut velocities = Vec::from_iter(masses.iter().map(|mass| normal() * (heat / mass).sqrt()));
    let kick = |velocities: &mut [f64], forces: &[[f64; 3]]| {
        for ((velocity, force), mass) in velocities.iter_mut().zip(forces.as_flattened()).zip(&masses) {
            *velocity += 0.5 * dt * force / mass;
        }
    };
    for step in 0..=args.steps {
        if step > 0 {
            kick(&mut velocities, &now.forces);
            structure.positions.as_flattened_mut().iter_mut().zip(&velocities).for_each(|(x, v)| *x += dt * v);
            now = model.predict(&structure).map_err(|cause| format!("step {step}: {cause}"))?;
            kick(&mut velocities, &now.forces);
        }
        if step.is_multiple_of(args.steps.div_ceil(20)) || step == args.steps {
            let kinetic: f64 = velocities.iter().zip(&masses).map(|(v, mass)| 0.5 * mass * v * v).sum();
            let (total, kelvins) = (now.energy + kinetic, 2.0 * kinetic / (masses.len() as f64 * BOLTZMANN));
            println!("step {step}: potential {:.6}, total {total:.6}, {kelvins:.0} K", now.energy);
        }
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    common::finish(run(&Args::parse()))
}
