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
    let rewrites: Vec<u32> = alone.chain([u32::MAX]).collect();
    check_all("the reference", 0..1500, |recipe| check(recipe, &Device::reference(), &rewrites));
}

/// The devices share one autodiff, so they would agree on a wrong derivative.
#[test]
fn gradients_agree_with_finite_differences() {
    check_all("finite differences", 0..1500, check_slope);
}

#[test]
fn cpu_agrees_with_the_reference() {
    check_device(&Device::cpu(), 0..100);
}

#[test]
#[ignore = "needs a GPU, or the simulated one that tests/run sets up"]
fn cuda_agrees_with_the_reference() {
    check_device(&Device::cuda(0).unwrap(), 100..140);
}

/// Whether a program could be compared, or how it differs.
type Verdict = Result<bool, String>;

/// With all rewrites for half of the programs, and a random choice for the others.
fn check_device(device: &Device, usual: Range<u64>) {
    let rewrites = |seed: u64| if seed.is_multiple_of(2) { u32::MAX } else { fastrand::Rng::with_seed(!seed).u32(..) };
    check_all(&device.to_string(), usual, |recipe| check(recipe, device, &[rewrites(recipe.seed)]));
}

fn check_all(what: &str, usual: Range<u64>, check: impl Fn(&Recipe) -> Verdict) {
    let seeds = std::env::var("SUNSTAR_PROGRAMS").map_or(usual, |range| {
        let (first, end) = range.split_once("..").expect("SUNSTAR_PROGRAMS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut compared, mut failed) = (0, Vec::new());
    for seed in seeds.clone() {
        let recipe = Recipe::random(seed);
        match check(&recipe) {
            Ok(was_compared) => compared += u64::from(was_compared),
            Err(_) => {
                println!("{}", shrink(recipe, &check));
                failed.push(seed);
            }
        }
        assert!(failed.len() < 5, "these seeds fail on {what}: {failed:?}");
    }
    println!("{compared} of the programs {seeds:?} were compared on {what}; the others have no steady answer");
    assert!(failed.is_empty(), "these seeds fail on {what}: {failed:?}");
    assert!(compared * 10 >= (seeds.end - seeds.start) * 8, "only {compared} programs were compared");
}

/// Drops steps and narrows rows for as long as the program still fails, and describes what is left.
fn shrink(mut recipe: Recipe, check: impl Fn(&Recipe) -> Verdict) -> String {
    loop {
        let without = |at| Recipe { steps: [&recipe.steps[..at], &recipe.steps[at + 1..]].concat(), ..recipe.clone() };
        let mut smaller: Vec<Recipe> = (0..recipe.steps.len()).rev().map(without).collect();
        smaller.extend((recipe.heads > 1).then(|| Recipe { heads: recipe.heads / 2, ..recipe.clone() }));
        smaller.extend((recipe.width > 1).then(|| Recipe { width: recipe.width / 2, ..recipe.clone() }));
        match smaller.into_iter().find(|smaller| check(smaller).is_err()) {
            Some(smaller) => recipe = smaller,
            None => return format!("{recipe:?}\n{}", check(&recipe).unwrap_err()),
        }
    }
}

/// Compares the gradients with the slope of the outputs along their cotangents, as all inputs are nudged.
fn check_slope(recipe: &Recipe) -> Verdict {
    let recipe = Recipe { dtype: DType::F64, ..recipe.clone() };
    let (program, case) = Case::trace(&recipe);
    let (case, step) = (Case { has_all_gradients: true, has_nan: false, ..case }, 1e-6);
    let (outputs, inputs) = (case.declared.outputs.len(), case.declared.inputs.len());
    let evaluate = |nudge: f64| case.evaluate(&program, &Device::reference(), nudge).unwrap();
    let dot = |tables: &[Vec<f64>], other: &dyn Fn(usize, u64) -> Vec<f64>| -> f64 {
        (0..)
            .zip(tables)
            .flat_map(|(number, table)| table.iter().zip(other(table.len(), number)))
            .map(|(a, b)| a * b)
            .sum()
    };
    let results = [-step, 0.0, step].map(evaluate);
    let [before, here, after] = results.each_ref().map(|results| dot(&results[..outputs], &random));
    let direction = |count, number| case.input(count, number).map(|(value, noise)| value * noise).collect();
    let found = dot(&results[1][outputs..outputs + inputs], &direction);
    let (left, right) = ((here - before) / step, (after - here) / step);
    let tolerance = 1e-4 * (1.0 + left.abs() + 1e-4 * here.abs());
    // At a kink the two sides disagree.
    let is_smooth = (left - right).abs() <= tolerance;
    match is_smooth && !case.declared.detaches {
        true if (found - (left + right) / 2.0).abs() <= tolerance => Ok(true),
        true => Err(format!("the gradients give the slope {found}, and finite differences {left} and {right}")),
        false => Ok(false),
    }
}

fn check(recipe: &Recipe, device: &Device, rewrites: &[u32]) -> Verdict {
    let (program, case) = Case::trace(recipe);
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
            Ok(Ok(found)) => match difference(&found, &expected, tolerance) {
                Some(_) if rounding_explains(&case, &found, &expected, tolerance) => return Ok(false),
                fault => fault,
            },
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

/// Nudged inputs do not show everything that rounding can do: a mean of copies of `x` still ties with `x`, and a hub's
/// sum drifts further than its terms. So this asks if the reference itself strays as far, once each step drifts a little.
fn rounding_explains(case: &Case, found: &[Vec<f64>], expected: &[Vec<f64>], tolerance: f64) -> bool {
    let drifted = [0, 1, 2, 3, 4, 5, 6, 7].map(|seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut factor = |_| 1.0 + tolerance * if rng.bool() { 0.1 } else { -0.1 };
        let program = Program::trace(|t| {
            case.recipe.trace(t, |x| {
                x * t.constant((0..x.shape().iter().product::<usize>()).map(&mut factor)).reshape(x.shape())
            });
        })
        .unwrap();
        case.evaluate(&program, &Device::reference(), 0.0).unwrap().concat()
    });
    let (found, expected) = (found.concat(), expected.concat());
    let unexplained = |at: usize| {
        let stray = drifted.iter().map(|drifted| (drifted[at] - expected[at]).abs()).fold(0.0, f64::max);
        if (found[at] - expected[at]).abs() <= 2.0 * stray { expected[at] } else { found[at] }
    };
    difference(&[(0..found.len()).map(unexplained).collect()], std::slice::from_ref(&expected), tolerance).is_none()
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
    /// Which gradients are asked for changes what is fused, so mostly it is only some.
    has_all_gradients: bool,
    /// What no edge reads must stay harmless, whatever it holds.
    has_nan: bool,
}

impl<'a> Case<'a> {
    fn trace(recipe: &'a Recipe) -> (Program, Self) {
        let mut declared = Declared::default();
        let program = Program::trace(|t| declared = recipe.trace(t, |value| value)).unwrap();
        (
            program,
            Self { recipe, declared, has_all_gradients: recipe.seed.is_multiple_of(7), has_nan: recipe.seed % 5 == 1 },
        )
    }

    /// The elements of an input, each with the share of itself by which a nudge of 1 moves it.
    fn input(&self, count: usize, number: u64) -> impl Iterator<Item = (f64, f64)> {
        random(count, self.recipe.seed ^ number << 32).into_iter().zip(random(count, !number))
    }

    fn vjp(&self, program: &Program) -> Result<sunstar::Vjp> {
        let Declared { inputs, params, outputs, .. } = &self.declared;
        let mut wrt: Vec<&str> = inputs.iter().map(|input| &input.0).chain(params).map(String::as_str).collect();
        if !self.has_all_gradients {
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
            let mut values: Vec<f64> =
                self.input(count * size, number).map(|(value, noise)| value * (1.0 + nudge * noise)).collect();
            if *rows == Rows::Vertices && self.has_nan {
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
