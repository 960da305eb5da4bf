//! Several tables of vertices and edges, which a short file describes.

mod description;
mod dgl;
mod tables;

pub use tables::read;
