#![doc = include_str!("../README.md")]

mod call;
mod convert;
mod layer;
mod tape;

pub use convert::graph;
pub use layer::Layer;
