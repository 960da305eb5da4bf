//! What the test programs share: devices, random tables, awkward graphs and comparisons.
#![allow(dead_code, unused_macros, unused_imports, reason = "each test program uses its own part")]

use sunstar::{DType, Device, Graph, Tensor};

/// Makes three tests of each function of a device. The CUDA one runs under `tests/run`, or on a real GPU with
/// `--include-ignored`.
macro_rules! on_each_device {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn reference() {
                super::$name(&sunstar::Device::reference());
            }

            #[test]
            fn cpu() {
                super::$name(&sunstar::Device::cpu());
            }

            #[test]
            #[ignore = "needs a GPU, or the simulated one that tests/run sets up"]
            fn cuda() {
                super::$name(&sunstar::Device::cuda(0).unwrap());
            }
        }
    )+};
}
pub(crate) use on_each_device;

pub fn tensor(device: &Device, shape: impl AsRef<[usize]>, numbers: &[f64]) -> Tensor {
    typed(device, DType::F32, shape, numbers)
}

pub fn typed(device: &Device, dtype: DType, shape: impl AsRef<[usize]>, numbers: &[f64]) -> Tensor {
    Tensor::new(&Device::cpu(), shape, numbers).unwrap().cast(dtype).unwrap().to(device).unwrap()
}

pub fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_vec().unwrap()
}

/// Numbers from -1 to 1 that an `f32` holds exactly.
pub fn random(count: usize, seed: u64) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| f64::from(rng.f32() * 2.0 - 1.0)).collect()
}

/// A directed graph in no order, with duplicate edges, repeated loops and isolated vertices (the last two).
/// Vertex 0 has `hub` more in-edges, and vertex 1 as many more out-edges.
pub fn awkward_graph(vertices: usize, hub: usize, seed: u64) -> Graph {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut any = || rng.usize(..vertices - 2);
    let mut pairs = vec![(2, 2), (2, 2), (3, 3), (3, 4), (3, 4)];
    pairs.extend((0..2 * vertices).map(|_| (any(), any())));
    pairs.extend((0..hub).flat_map(|_| [(any(), 0), (1, any())]));
    rng.shuffle(&mut pairs);
    Graph::new(vertices, pairs).unwrap()
}

/// The first element that is further from what is expected than `tolerance` times the largest expected one.
/// Infinities and NaN must be in the same places.
pub fn first_difference(found: &[f64], expected: &[f64], tolerance: f64) -> Option<usize> {
    let scale = expected.iter().filter(|x| x.is_finite()).fold(0.0, |scale: f64, x| scale.max(x.abs()));
    let agrees = |(a, b): (&f64, &f64)| {
        approx::abs_diff_eq!(a, b, epsilon = tolerance * scale) || a == b || a.is_nan() && b.is_nan()
    };
    found.iter().zip(expected).position(|pair| !agrees(pair))
}

#[track_caller]
pub fn assert_close(what: &str, found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len(), "{what}: the lengths differ");
    if let Some(at) = first_difference(found, expected, tolerance) {
        panic!("{what}: element {at} of {} is {}, not {}", found.len(), found[at], expected[at]);
    }
}

/// Runs the calling test in a process of its own, with these variables set.
pub fn alone(variables: &[(&str, &str)], test: impl FnOnce()) {
    if std::env::var_os("SUNSTAR_TEST_ALONE").is_some() {
        return test();
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    let output = again.env("SUNSTAR_TEST_ALONE", "1").envs(variables.iter().copied()).output().unwrap();
    let [out, error] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(out.contains("1 passed"), "{out}{error}");
}
