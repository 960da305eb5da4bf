//! The language, the compiler and the runtime, through the public API.

mod api;
mod binding;
mod cases;
mod closures;
mod conveniences;
mod costs;
mod determinism;
mod fusion;
mod guest;
mod hetero_sampling;
mod inputs;
mod lending;
mod misuse;
mod numerics;
mod operators;
mod precision;
mod sampling;
mod saved_programs;
mod sparse;
mod speed;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod walkthrough;
mod waves;
