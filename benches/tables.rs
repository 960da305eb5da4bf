//! A step of `SparseAdam` on 50,000 random rows of a table: `tables ROWS` prints its median time and the peak memory.

use std::time::Instant;
use sunstar::nn::SparseAdam;
use sunstar::{Device, Init, Inputs, Program, Result, Tensor};

const WIDTH: usize = 64;
const USED: usize = 50_000;

fn main() -> Result<()> {
    let rows = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1_000_000);
    let program = Program::trace(|t| {
        let picked = t.table("table", rows, [WIDTH], Init::Uniform(1.0)).pick(t.vertices("batch").ids("id", rows));
        SparseAdam::new(0.01).minimize(t, picked.square().sum(0).rows().mean());
    })?;
    let (device, mut times) = (Device::cpu(), Vec::new());
    let mut state = program.init(&device, 0)?;
    for _ in 0..31 {
        let (began, ids) = (Instant::now(), Vec::from_iter((0..USED).map(|_| fastrand::usize(..rows))));
        program.step(&mut state, &Inputs::new().tensor("id", &Tensor::new(&device, [USED], &ids)?), [])?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    let over = peak.unwrap_or(0.0) * 1024.0 / (3 * rows * WIDTH * size_of::<f32>()) as f64;
    println!(r#"{{"ms": {}, "memory_over_state": {over}}}"#, times[times.len() / 2]);
    Ok(())
}
