//! A simulated GPU for tests: stands in for `libcuda` and `libcublas`, and interprets PTX a warp at a time.
//!
//! Invariant: whatever is not modelled is refused, never guessed. Nothing here knows the kernels that it runs.
//!
//! `api` takes the calls. `ptx` parses a module, `decode` turns each kernel into steps, and `machine` runs them
//! against `memory`.

mod api;
mod card;
mod decode;
mod error;
mod ledger;
mod machine;
mod memory;
mod ptx;
