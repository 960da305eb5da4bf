//! The CUDA back end itself: its compiler, memory, replays and failures. What kernels compute is tested elsewhere.
//!
//! `tests/gpu-sim/run cargo test --test cuda -- --ignored` runs it all. On a real GPU, add `--skip simulated`.

mod fixtures;
mod power_law;
#[path = "../gpu-sim/probe.rs"]
mod probe;
#[path = "../support/mod.rs"]
mod support;

/// Puts `cuda` in each test's name, by which the tests of all programs are chosen.
#[path = "."]
mod cuda {
    mod compile;
    mod replay;
    mod simulated;
    mod tensors;
    mod training;
}
