//! Training across ranks, all of them on this machine. With the feature `mpi` they are processes, for which
//! `tests/mpi/run` sets up what is needed. Without it they are threads.

#[cfg(feature = "mpi")]
mod command;
mod failures;
#[cfg(feature = "mpi")]
mod folder;
#[cfg_attr(not(feature = "mpi"), path = "threads.rs")]
mod launch;
mod same;
#[path = "../support/mod.rs"]
mod support;
