//! What potentials and point clouds need, against what `geometry_fixtures.py` recorded of e3nn, ASE, NumPy and PyG.

#[path = "../support/mod.rs"]
mod support;

mod layers;
mod neighbors;
mod nequix;
mod operators;
mod xyz;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use sunstar::{Device, Tensor};

static RECORDED: LazyLock<BTreeMap<String, Vec<f64>>> =
    LazyLock::new(|| serde_json::from_str(include_str!("recorded.json")).unwrap());

/// The recorded cases whose names begin so, by the rest of their names.
fn cases(prefix: &str) -> Vec<(&'static str, &'static [f64])> {
    let all = RECORDED.iter().filter_map(|(name, numbers)| Some((name.strip_prefix(prefix)?, &numbers[..])));
    Some(Vec::from_iter(all)).filter(|cases| !cases.is_empty()).unwrap()
}

/// The numbers that the script computes with.
fn wave(seed: usize, count: usize) -> Vec<f64> {
    (0..count).map(|at| (((at + seed + 1) as f64).powi(2) * 0.7 + seed as f64).sin()).collect()
}

fn waves(device: &Device, dtype: sunstar::DType, seed: usize, shape: &[usize]) -> Tensor {
    support::typed(device, dtype, shape, &wave(seed, shape.iter().product()))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: sunstar::Result<T>, expected: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
