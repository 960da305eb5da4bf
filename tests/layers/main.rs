//! Layers, losses, optimisers and the command's models, against what `make_fixtures.py` recorded of PyG.

#[path = "../support/mod.rs"]
mod support;

mod blocks;
mod compare;
mod corners;
mod differences;
mod dropout;
mod fixture;
mod links;
mod models;
mod table;
mod training;

/// How far a result in `f32` may be from PyG's, as a share of the largest element.
const TOLERANCE: f64 = 1e-4;
