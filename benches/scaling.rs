//! The compiler and the runtime at their extremes: huge programs and tiny graphs.
//!
//! Prints one JSON object, whose rows each say what was measured.

use serde_json::json;
use std::time::Instant;
use sunstar::nn::*;
use sunstar::*;

fn main() -> Result<()> {
    let mut rows = vec![json!(["a kernel or matmul of a GAT step on a tiny graph, microseconds", tiny_step()?])];
    for (name, is_chain) in [("a sum of n terms", false), ("a chain of n steps", true)] {
        for length in [50_000, 500_000] {
            let began = Instant::now();
            long_program(length, is_chain)?.plan_step([])?;
            rows.push(json!([
                format!("tracing, differentiating and scheduling {name}, n = {length}, s"),
                began.elapsed().as_secs_f64()
            ]));
        }
    }
    let (began, device, program) = (Instant::now(), Device::cpu(), long_program(5_000, true)?);
    program.step(
        &mut program.init(&device, 0)?,
        &Inputs::new().tensor("x", &Tensor::new(&device, [1, 4], &[0.5f32; 4])?),
        [],
    )?;
    rows.push(json!(["the first step of a chain of 10,000 operators, s", began.elapsed().as_secs_f64()]));
    rows.push(json!(["the first step of a GCNII of 64 layers, s", deep_first_step()?]));
    println!("{}", json!({ "rows": rows }));
    Ok(())
}

/// GCNII (Chen et al., 2020) differs from layer to layer by a constant.
fn deep_first_step() -> Result<f64> {
    let (began, device) = (Instant::now(), Device::cpu());
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, first) = (t.edges("g", vertices, vertices), vertices.input("x", [16]).linear(t / "in", 64).relu());
        let layer = |h, number: usize| {
            let mixed = Appnp::new(1, 0.0).apply(t, g, Value::dropout(h, 0.6)) * 0.9 + first * 0.1;
            let (weight, share) = ((t / number).param("w", [64, 64], Init::Glorot), (0.5 / number as f64).ln_1p());
            (mixed * (1.0 - share) + mixed.matmul(weight) * share).relu()
        };
        let logits = (1..=64).fold(first, layer).linear(t / "out", 7);
        Adam::new(0.01).minimize(t, logits.log_softmax(0).slice(0, ..1).rows().mean());
    })?;
    let x = Tensor::new(&device, [2, 16], &[0.5f32; 32])?;
    let inputs = Inputs::new().graph("g", &Graph::new(2, [(0, 1)])?).tensor("x", &x);
    program.step(&mut program.init(&device, 0)?, &inputs, [])?;
    Ok(began.elapsed().as_secs_f64())
}

fn long_program(length: u32, is_chain: bool) -> Result<Program> {
    Program::trace(|t| {
        let (x, w) = (t.vertices("vertices").input("x", [4]), t.param("w", [4], Init::Uniform(1.0)));
        let first = x * w;
        let y =
            (0..length).fold(first, |y, term| if is_chain { (y + x).tanh() } else { y + first * f64::from(term + 2) });
        Sgd::new(0.1).minimize(t, y.sum(0).rows().mean());
    })
}

fn attention() -> Result<Program> {
    Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [16]));
        let h = GatConv::new(8).heads(2).dropout(0.5).apply(t / 0, g, x).elu();
        Adam::new(0.001).minimize(t, GcnConv::new(4).apply(t / 1, g, h).square().mean(0).rows().mean());
    })
}

fn tiny_step() -> Result<f64> {
    let (program, mut rng) = (attention()?, fastrand::Rng::with_seed(0));
    let graph = Graph::new(4, (0..12).map(|_| (rng.usize(..4), rng.usize(..4))))?;
    let x: Vec<f32> = (0..64).map(|_| rng.f32()).collect();
    let inputs = Inputs::new().graph("g", &graph).tensor("x", &Tensor::new(&Device::cpu(), [4, 16], &x)?);
    let mut state = program.init(&Device::cpu(), 0)?;
    program.step(&mut state, &inputs, [])?;
    let (outcome, profile) = Profile::record(|| program.step(&mut state, &inputs, []));
    let (launches, began) = (profile.spans().iter().filter(|span| span.bytes.is_some()).count(), Instant::now());
    (0..20_000).try_for_each(|_| program.step(&mut state, &inputs, []).map(drop))?;
    outcome.map(|[]| began.elapsed().as_secs_f64() * 1e6 / 20_000.0 / launches as f64)
}
