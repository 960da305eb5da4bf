//! Tests of the file readers, the writers and `sunstar inspect`.
//!
//! The ignored tests need public data sets, in the folder that `SUNSTAR_TEST_DATA` names.

mod arrays;
mod command;
mod containers;
mod described;
mod download;
mod edge_lists;
mod guesses;
mod matrix_market;
#[cfg(target_os = "linux")]
mod memory;
mod planetoid;
mod properties;
mod real;
mod sets;
mod specimens;
mod support;
mod vertex_tables;
mod writing;
