//! Divides a graph's vertices among parts, and keeps the parts in a folder.

mod folder;
mod metis;
mod owners;
pub(crate) mod piece;
pub(crate) mod read;
pub(crate) mod tables;

pub use owners::Partition;
