//! Drives the simulator as the product does: through cudarc, with PTX from the real NVRTC.

mod blas;
mod capture;
mod counts;
mod cub;
mod driver;
mod faults;
mod language;
mod maths;
mod numbers;
#[path = "../../probe.rs"]
mod probe;
mod races;
mod settings;
mod support;
mod sweep;
