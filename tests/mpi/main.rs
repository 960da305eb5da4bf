//! Training across ranks, all of them on this machine. `tests/mpi/run` sets up what these tests need.

mod command;
mod failures;
mod folder;
mod launch;
mod same;
#[path = "../support/mod.rs"]
mod support;
