//! Random programs on random graphs: what is compiled is as accurate as what was written, forward and backward.
//!
//! `SUNSTAR_PROGRAMS=7,100..20000` chooses other seeds than the few that always run. They are shared among all cores.

mod case;
mod judge;
mod program;
mod recipe;
#[path = "../support/mod.rs"]
mod support;

use case::{Case, Found};
use judge::Judge;
use recipe::{Fault, Recipe};
use std::sync::Mutex;
use sunstar::{DType, Device, Mode, Vjp};
use support::random;

/// The rewrites are the low bits of a mask.
const REWRITES: u32 = 6;

#[test]
fn each_rewrite_keeps_digits_and_range() {
    // The interpreter runs what the passes made, in the program's precision, so this costs no compiling.
    let device = Device::rounding_reference(0, 0.0);
    check_all("the reference", "0..600", |recipe| {
        let bit = 1 << (recipe.seed % u64::from(REWRITES));
        check(recipe, None, &device, &[u32::MAX, bit, !bit])
    });
}

/// The devices share one autodiff, so they would agree on a wrong derivative.
#[test]
fn gradients_agree_with_finite_differences() {
    check_all("finite differences", "0..600", check_slope);
}

#[test]
fn cpu_agrees_with_the_reference() {
    check_device(&Device::cpu(), "0..50");
}

#[test]
#[ignore = "needs a GPU, or the simulated one that tests/run sets up"]
fn cuda_agrees_with_the_reference() {
    check_device(&Device::cuda(0).unwrap(), "100..130");
}

#[test]
fn planted_faults_are_caught() {
    use Fault::*;
    let device = Device::rounding_reference(0, 0.0);
    for fault in [SplitsADifference, DividesAfterTheSum, WrongSlope, MasksByMultiplying, LosesFiveBits] {
        let fails = |recipe: &Recipe, fault| check(recipe, fault, &device, &[0]).is_err();
        let ir = |recipe: &Recipe, fault| Case::new(recipe, fault).program.plan_run("y0").unwrap().ir();
        let mut planted = (0..600).map(Recipe::random).filter(|recipe| ir(recipe, Some(fault)) != ir(recipe, None));
        let caught = planted.find(|recipe| fails(recipe, Some(fault)) && !fails(recipe, None));
        println!("{fault:?} is caught by seed {}", caught.unwrap_or_else(|| panic!("{fault:?} was missed")).seed);
    }
}

/// How many numbers had an answer to be held to, and how many there were; or what is wrong.
type Verdict = Result<[usize; 2], String>;

/// With all rewrites for most programs, and a random choice for the others.
fn check_device(device: &Device, usual: &str) {
    let rewrites = |seed: u64| if seed % 4 < 3 { u32::MAX } else { fastrand::Rng::with_seed(!seed).u32(..) };
    check_all(&device.to_string(), usual, |recipe| check(recipe, None, device, &[rewrites(recipe.seed)]));
}

fn check_all(what: &str, usual: &str, check: impl Fn(&Recipe) -> Verdict + Sync) {
    let chosen = std::env::var("SUNSTAR_PROGRAMS").unwrap_or(usual.into());
    let number = |text: &str| text.parse::<u64>().expect("SUNSTAR_PROGRAMS is like 7,100..200");
    let seeds = chosen.split(',').flat_map(|part| match part.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(part)..number(part) + 1,
    });
    let check = |recipe: &Recipe| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(recipe))).unwrap_or(Err("a panic".into()))
    };
    let (left, shares, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(recipe) = { left.lock().unwrap().next() }.map(Recipe::random) {
            match check(&recipe) {
                Ok([judged, all]) => {
                    shares.lock().unwrap().push(if all > 0 { judged as f64 / all as f64 } else { 1.0 })
                }
                Err(fault) => {
                    failed.lock().unwrap().push(recipe.seed);
                    println!("seed {} fails on {what}: {}", recipe.seed, shrink(recipe.clone(), fault, check));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work))
    });
    let (shares, mut failed) = (shares.into_inner().unwrap(), failed.into_inner().unwrap());
    let share = 100.0 * shares.iter().sum::<f64>() / shares.len() as f64;
    failed.sort_unstable();
    println!(
        "{chosen} on {what}: {} pass, {} fail; {share:.1}% of their numbers were judged",
        shares.len(),
        failed.len()
    );
    assert!(failed.is_empty(), "these seeds fail on {what}: {failed:?}");
    assert!(share >= 70.0 || shares.len() < 20, "too few numbers have an answer");
}

/// Drops steps and narrows rows for as long as the program still fails, and describes what is left.
fn shrink(mut recipe: Recipe, mut fault: String, check: impl Fn(&Recipe) -> Verdict) -> String {
    loop {
        let without = |at| Recipe { steps: [&recipe.steps[..at], &recipe.steps[at + 1..]].concat(), ..recipe.clone() };
        let halved = |axis: usize| {
            let mut halved = recipe.clone();
            halved.shape[axis] /= 2;
            (halved.shape[axis] > 0).then_some(halved)
        };
        let smaller = (0..recipe.steps.len()).rev().map(without).chain((0..recipe.shape.len()).filter_map(halved));
        match { smaller }.find_map(|smaller| check(&smaller).err().map(|fault| (smaller, fault))) {
            Some(smaller) => (recipe, fault) = smaller,
            None => return format!("{recipe:?}\n{fault}"),
        }
    }
}

fn check(recipe: &Recipe, fault: Option<Fault>, device: &Device, rewrites: &[u32]) -> Verdict {
    let (mut judge, mut case) = (Judge::new(Case::new(recipe, None)), Case::new(recipe, fault).poisoned());
    let vjp = |case: &Case, bits: u32| case.vjp(&case.program.with_rewrites(bits)).unwrap();
    for &bits in rewrites {
        let rewritten = vjp(&case, bits);
        let found = under_each_budget(&mut case, &rewritten, device)?;
        judge.check(&found).map_err(|fault| {
            let [written, plan] = [0, bits].map(|bits| vjp(&case, bits).plan(Mode::Train { seed: 0 }).unwrap());
            format!("rewrites {bits:#x}: {fault}\nas written:\n{}\nrewritten:\n{}\n{plan}", written.ir(), plan.ir())
        })?;
    }
    Ok(judge.counts())
}

/// The results, if no budget changes a bit of them. The reference has no budgets.
fn under_each_budget(case: &mut Case, vjp: &Vjp, device: &Device) -> Result<Vec<Found>, String> {
    let mut evaluate = |budget: usize| {
        case.budget = budget;
        case.evaluate(vjp, device).map_err(|error| error.to_string())
    };
    let bits = |all: &[Found]| all.iter().flat_map(|found| &found.numbers).map(|x| x.to_bits()).collect::<Vec<_>>();
    let least = evaluate(0)?;
    if !device.to_string().contains("reference") {
        for budget in [1 << 14, 1 << 17, 1 << 20, usize::MAX] {
            if bits(&evaluate(budget)?) != bits(&least) {
                return Err(format!("a budget of {budget} changes the bits"));
            }
        }
    }
    Ok(least)
}

/// Compares the gradients with the slope of the outputs along their cotangents, as all inputs are nudged.
fn check_slope(recipe: &Recipe) -> Verdict {
    let (mut case, step) = (Case::new(&Recipe { dtype: DType::F64, is_hard: false, ..recipe.clone() }, None), 1e-6);
    if case.declared.detaches {
        return Ok([0, 1]);
    }
    case.wrt = case.declared.differentiable();
    let (vjp, tables, outputs) = (case.vjp(&case.program).unwrap(), case.tables.clone(), case.declared.outputs.len());
    let dot = |tables: &[Found], seed: u64| -> f64 {
        let pairs =
            (seed..).zip(tables).flat_map(|(seed, table)| table.numbers.iter().zip(random(table.numbers.len(), seed)));
        pairs.map(|(a, b)| a * b).sum()
    };
    let results = [-step, 0.0, step].map(|nudge| {
        for (seed, &input) in (100..).zip(&case.wrt) {
            let values = &tables[input].1;
            case.tables[input].1 =
                values.iter().zip(random(values.len(), seed)).map(|(x, way)| x + nudge * way).collect();
        }
        case.evaluate(&vjp, &Device::reference()).unwrap()
    });
    let [before, here, after] = results.each_ref().map(|results| dot(&results[..outputs], 0));
    let (found, left, right) = (dot(&results[1][outputs..], 100), (here - before) / step, (after - here) / step);
    let tolerance = 1e-4 * (1.0 + left.abs() + 1e-4 * here.abs());
    // At a kink the two sides disagree, and there is no slope.
    match (left - right).abs() <= tolerance {
        true if (found - (left + right) / 2.0).abs() <= tolerance => Ok([1, 1]),
        true => Err(format!("the gradients give the slope {found}, and finite differences {left} and {right}")),
        false => Ok([0, 1]),
    }
}
