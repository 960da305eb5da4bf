//! Random programs on random graphs: the optimised devices agree with the reference, forward and backward.
//!
//! `SUNSTAR_PROGRAMS=0..20000` chooses other seeds than the few that always run.

mod program;
#[path = "../support/mod.rs"]
mod support;

use program::{Declared, RELATIONS, Recipe, Rows};
use std::ops::Range;
use sunstar::{DType, Device, Graph, Inputs, Mode, Program, Result, Tensor};
use support::{numbers, random, typed};

/// The rewrites are the low bits of a mask.
const REWRITES: u32 = 6;

#[test]
fn each_rewrite_keeps_the_meaning() {
    // The interpreter runs what the passes made, so this costs no compiling.
    let alone = (0..REWRITES).flat_map(|bit| [1 << bit, !(1 << bit)]);
    check_all(&Device::reference(), 0..1500, |_| alone.clone().chain([u32::MAX]).collect());
}

#[test]
fn cpu_agrees_with_the_reference() {
    check_all(&Device::cpu(), 0..100, some_rewrites);
}

#[test]
#[ignore = "needs a GPU, or the simulated one that tests/run sets up"]
fn cuda_agrees_with_the_reference() {
    check_all(&Device::cuda(0).unwrap(), 100..140, some_rewrites);
}

/// All rewrites for half of the programs, and a random choice for the others.
fn some_rewrites(seed: u64) -> Vec<u32> {
    vec![if seed.is_multiple_of(2) { u32::MAX } else { fastrand::Rng::with_seed(!seed).u32(..) }]
}

fn check_all(device: &Device, usual: Range<u64>, rewrites: impl Fn(u64) -> Vec<u32>) {
    let seeds = std::env::var("SUNSTAR_PROGRAMS").map_or(usual, |range| {
        let (first, end) = range.split_once("..").expect("SUNSTAR_PROGRAMS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut compared, mut failed) = (0, Vec::new());
    for seed in seeds.clone() {
        let (recipe, rewrites) = (Recipe::random(seed), rewrites(seed));
        match check(&recipe, device, &rewrites) {
            Ok(was_compared) => compared += u64::from(was_compared),
            Err(_) => {
                println!("{}", shrink(recipe, device, &rewrites));
                failed.push(seed);
            }
        }
        assert!(failed.len() < 5, "these seeds fail on {device}: {failed:?}");
    }
    println!("{compared} of the programs {seeds:?} were compared on {device}; the others are ill-conditioned");
    assert!(failed.is_empty(), "these seeds fail on {device}: {failed:?}");
    assert!(compared * 10 >= (seeds.end - seeds.start) * 8, "only {compared} programs were compared");
}

/// Drops steps and narrows rows for as long as the program still fails, and describes what is left.
fn shrink(mut recipe: Recipe, device: &Device, rewrites: &[u32]) -> String {
    loop {
        let without = |at| Recipe { steps: [&recipe.steps[..at], &recipe.steps[at + 1..]].concat(), ..recipe.clone() };
        let mut smaller: Vec<Recipe> = (0..recipe.steps.len()).rev().map(without).collect();
        smaller.extend((recipe.heads > 1).then(|| Recipe { heads: recipe.heads / 2, ..recipe.clone() }));
        smaller.extend((recipe.width > 1).then(|| Recipe { width: recipe.width / 2, ..recipe.clone() }));
        match smaller.into_iter().find(|smaller| check(smaller, device, rewrites).is_err()) {
            Some(smaller) => recipe = smaller,
            None => return format!("{recipe:?}\n{}", check(&recipe, device, rewrites).unwrap_err()),
        }
    }
}

/// Whether the program could be compared, or how it differs.
fn check(recipe: &Recipe, device: &Device, rewrites: &[u32]) -> Result<bool, String> {
    let mut declared = Declared::default();
    let program = Program::trace(|t| declared = recipe.trace(t)).unwrap();
    let case = Case { recipe, declared };
    let (tolerance, nudge) = if recipe.dtype == DType::F64 { (1e-9, 1e-12) } else { (1e-4, 3e-7) };
    let reference = |nudge: f64| case.evaluate(&program, &Device::reference(), nudge).unwrap();
    let expected = reference(0.0);
    // Where rounding the inputs moves the answer, as at a kink, no device can be held to it.
    let is_steady = |nudge| difference(&reference(nudge), &expected, tolerance / 4.0).is_none();
    if !expected.iter().flatten().any(|number| number.is_finite()) || !is_steady(nudge) || !is_steady(-nudge) {
        return Ok(false);
    }
    for &bits in rewrites {
        let program = program.with_rewrites(bits);
        let found = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case.evaluate(&program, device, 0.0)));
        let fault = match found {
            Ok(Ok(found)) => difference(&found, &expected, tolerance),
            Ok(Err(error)) => return Err(error.to_string()),
            Err(_) => return Err(format!("rewrites {bits:#b}: a panic")),
        };
        if let Some(fault) = fault {
            let listing =
                |program: &Program| case.vjp(program).and_then(|vjp| vjp.plan(Mode::Train { seed: 0 })).unwrap();
            let (plain, plan) = (listing(&program.with_rewrites(0)).ir(), listing(&program));
            return Err(format!(
                "rewrites {bits:#b}: {fault}\nas written:\n{plain}\nrewritten:\n{}\n{plan}",
                plan.ir()
            ));
        }
    }
    Ok(true)
}

/// A rewrite may turn one number that is not finite into another, but never a finite one.
fn difference(found: &[Vec<f64>], expected: &[Vec<f64>], tolerance: f64) -> Option<String> {
    let scale = expected.iter().flatten().filter(|x| x.is_finite()).fold(1.0, |scale: f64, x| scale.max(x.abs()));
    found.iter().zip(expected).enumerate().find_map(|(result, (found, expected))| {
        assert_eq!(found.len(), expected.len());
        let agrees = |at: &usize| !expected[*at].is_finite() || (found[*at] - expected[*at]).abs() <= tolerance * scale;
        let at = (0..found.len()).find(|at| !agrees(at))?;
        Some(format!("element {at} of {} in result {result} is {}, not {}", found.len(), found[at], expected[at]))
    })
}

struct Case<'a> {
    recipe: &'a Recipe,
    declared: Declared,
}

impl Case<'_> {
    fn vjp(&self, program: &Program) -> Result<sunstar::Vjp> {
        let Declared { inputs, params, outputs } = &self.declared;
        let mut wrt: Vec<&str> = inputs.iter().map(|input| &input.0).chain(params).map(String::as_str).collect();
        // Which gradients are asked for changes what is fused, so mostly it is only some.
        if !self.recipe.seed.is_multiple_of(7) {
            fastrand::Rng::with_seed(self.recipe.seed).shuffle(&mut wrt);
            wrt.truncate(2);
        }
        program.vjp(&outputs.iter().map(String::as_str).collect::<Vec<_>>(), &wrt)
    }

    /// The outputs and all gradients, with each input moved by up to `nudge` of itself.
    fn evaluate(&self, program: &Program, device: &Device, nudge: f64) -> Result<Vec<Vec<f64>>> {
        let (seed, dtype) = (self.recipe.seed, self.recipe.dtype);
        let mut rng = fastrand::Rng::with_seed(seed);
        let (vertices, targets) = (rng.usize(3..10), rng.usize(1..3));
        // No edge touches the last vertex. Now and then one list is long enough to be cut, or there are no edges.
        let edges = [0, 1100, 200, 3][..].get(rng.usize(..40)).copied().unwrap_or(3 * vertices);
        let mut end = |count: usize| if rng.u8(..30) > 0 && edges >= 200 { 0 } else { rng.usize(..count) };
        let mut pairs: Vec<_> = (0..edges).map(|_| (end(vertices - 1), end(vertices - 1))).collect();
        pairs.iter_mut().step_by(16).for_each(|pair| pair.0 = rng.usize(..vertices - 1));
        let graph = Graph::new(vertices, pairs)?;
        let block = Graph::bipartite(
            vertices,
            targets,
            (0..vertices).map(|_| (rng.usize(..vertices - 1), rng.usize(..targets))),
        )?;
        let mut ids = |count: usize| {
            Tensor::new(device, [count], &(0..count).map(|_| rng.usize(..RELATIONS)).collect::<Vec<_>>())
        };
        let mut inputs = Inputs::new()
            .graph("graph", &graph)
            .graph("block", &block)
            .tensor("kinds", &ids(edges)?)
            .tensor("classes", &ids(vertices)?);
        for (number, (name, rows, shape)) in (0..).zip(&self.declared.inputs) {
            let count = match rows {
                Rows::Targets => targets,
                Rows::Graph => edges,
                _ => vertices,
            };
            let size: usize = shape.iter().product();
            let mut values = random(count * size, seed ^ number << 32);
            values
                .iter_mut()
                .zip(random(count * size, !number))
                .for_each(|(value, noise)| *value *= 1.0 + nudge * noise);
            // What no edge reads must stay harmless, whatever it holds.
            if *rows == Rows::Vertices && seed % 5 == 1 {
                values[(count - 1) * size..].fill(f64::NAN);
            }
            inputs = inputs.tensor(name, &typed(device, dtype, [&[count], &shape[..]].concat(), &values));
        }
        let (outputs, pullback) =
            self.vjp(program)?.forward(&program.init(device, seed)?, &inputs, Mode::Train { seed })?;
        let cotangent = |(number, output): (u64, &Tensor)| {
            typed(device, dtype, output.shape(), &random(output.shape().iter().product(), number))
        };
        let gradients = pullback.backward(&(0..).zip(&outputs).map(cotangent).collect::<Vec<_>>())?;
        Ok(outputs.iter().chain(&gradients).map(numbers).collect())
    }
}
