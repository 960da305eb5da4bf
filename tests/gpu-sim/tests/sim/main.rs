//! Drives the simulator as the product does: through cudarc, with PTX from the real NVRTC.

mod maths;
#[path = "../../probe.rs"]
mod probe;
mod support;
