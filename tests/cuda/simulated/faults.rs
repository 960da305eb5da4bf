//! Failures are errors, and leave everything as it was.

use super::probe;
use crate::fixtures::{VERTICES, classifier, contents, gpu, graph, inputs, printed, step, sunstar, turn};
use crate::probe::Probe;
use crate::support::random;
use sunstar::{DType, Device, ErrorKind, Result, Tensor};

/// Enough for a step to be launched, recorded and replayed.
const STEPS: usize = 8;

/// Tries once more after an error of this kind, and counts it.
fn retried<T>(kind: ErrorKind, errors: &mut u64, mut attempt: impl FnMut() -> Result<T>) -> T {
    attempt().unwrap_or_else(|error| {
        assert_eq!(error.kind(), kind, "{error}");
        *errors += 1;
        attempt().unwrap()
    })
}

/// Trains on a newly opened device, whose pool is empty. Returns the results and the number of errors.
fn train(kind: ErrorKind) -> (impl PartialEq + std::fmt::Debug, u64) {
    let (program, graph, mut errors) = (classifier(), graph(0), 0);
    let device = retried(kind, &mut errors, || Device::cuda(0));
    let mut state = retried(kind, &mut errors, || program.init(&device, 0));
    let features = random(VERTICES * 4, 0);
    let x = Tensor::new(&Device::cpu(), [VERTICES, 4], &features).unwrap().cast(DType::F32).unwrap();
    let rows: Vec<usize> = (0..VERTICES).rev().collect();
    let labels: Vec<i64> = rows.iter().map(|&row| row as i64 % 3).collect();
    let x = retried(kind, &mut errors, || x.to(&device)?.take_rows(&rows));
    let y = retried(kind, &mut errors, || Tensor::new(&device, [labels.len()], &labels));
    let inputs = inputs(&Device::cpu(), &graph, 0).tensor("x", &x).tensor("y", &y);
    let mut losses = Vec::new();
    for _ in 0..STEPS {
        let before = contents(&state);
        losses.push(retried(kind, &mut errors, || {
            step(&program, &mut state, &inputs).inspect_err(|_| assert_eq!(contents(&state), before))
        }));
    }
    ((losses, contents(&state)), errors)
}

/// Fails each of the calls that an undisturbed run makes. Returns how many there are, and how many became errors.
fn fail_each(kind: ErrorKind, calls: fn(&Probe) -> u64, fail: fn(&Probe, u64)) -> (u64, u64) {
    let (_turn, probe) = (turn(), probe());
    let (expected, _) = train(kind);
    let (calls, mut errors) = (calls(&probe), 0);
    for nth in 1..=calls {
        fail(&probe, nth);
        let (found, seen) = train(kind);
        assert_eq!(found, expected, "after call {nth} failed");
        assert_eq!((probe.live_bytes(), probe.live_modules()), (0, 0), "after call {nth} failed");
        errors += seen;
    }
    (calls, errors)
}

#[test]
#[ignore = "needs the simulated GPU"]
fn any_allocation_may_fail() {
    let (calls, errors) = fail_each(ErrorKind::OutOfMemory, |probe| probe.calls().allocations, Probe::fail_allocation);
    // A pool that has free blocks gives them back and asks again, so the caller does not see every failure.
    assert!(calls > 20 && errors > 10, "{errors} errors from {calls} allocations");
}

#[test]
#[ignore = "needs the simulated GPU"]
fn any_launch_may_fail() {
    let launches = |probe: &Probe| {
        assert!(probe.calls().graph_launches > 1);
        probe.calls().kernel_launches + probe.calls().graph_launches
    };
    let (calls, errors) = fail_each(ErrorKind::Device, launches, Probe::fail_launch);
    assert_eq!(errors, calls);
}

/// As when PyTorch, in another thread, waits for the whole GPU.
#[test]
#[ignore = "needs the simulated GPU"]
fn a_step_whose_recording_is_abandoned_still_runs() {
    let (_turn, probe) = (turn(), probe());
    let (expected, _) = train(ErrorKind::Device);
    let replays = probe.calls().graph_launches;
    probe.reset();
    probe.fail_capture(1);
    assert_eq!(train(ErrorKind::Device), (expected, 0));
    assert_eq!(probe.calls().graph_launches + 1, replays);
}

#[test]
#[ignore = "needs the simulated GPU"]
fn nothing_outlives_its_last_user() {
    let (_turn, probe) = (turn(), probe());
    let device = gpu();
    let cycle = |seed| {
        let (program, inputs) = (classifier(), inputs(&device, &graph(seed), seed));
        let mut state = program.init(&device, seed).unwrap();
        (0..STEPS).for_each(|_| _ = step(&program, &mut state, &inputs).unwrap());
        assert!(probe.live_modules() > 0);
    };
    cycle(0);
    let held = probe.live_bytes();
    (0..5).for_each(|_| cycle(0));
    // The device has two kernels of its own, for uploads and for a step's check.
    assert_eq!((probe.live_bytes(), probe.live_modules()), (held, 2));
    drop(device);
    assert_eq!((probe.live_bytes(), probe.live_modules()), (0, 0));
}

#[test]
#[ignore = "needs the simulated GPU"]
fn a_graph_does_not_keep_the_memory_of_closed_devices() {
    let (_turn, probe, graph) = (turn(), probe(), graph(0));
    let left_by_a_device = |_| {
        let (device, program) = (gpu(), classifier());
        step(&program, &mut program.init(&device, 0).unwrap(), &inputs(&device, &graph, 0)).unwrap();
        drop((device, program));
        probe.live_bytes()
    };
    let left: Vec<u64> = (0..3).map(left_by_a_device).collect();
    // Only the graph's own indices stay, and not cuBLAS's 32 MiB.
    assert!(left[0] < 1 << 20 && left == [left[0]; 3], "{left:?}");
}

#[test]
#[ignore = "needs the simulated GPU"]
fn a_card_that_cannot_be_used_is_explained() {
    probe();
    let cases = [
        ("GPU_SIM_DRIVER_VERSION", "11080", "too old: it supports CUDA 11.8"),
        ("GPU_SIM_DRIVER_VERSION", "12040", "too old for NVRTC 13.0"),
        ("GPU_SIM_CUBLASLT_VERSION", "13012", "cuBLAS 13.0.0 has found cuBLASLt 13.1.2"),
        ("GPU_SIM_ARCH", "70", "cannot compile for compute capability 7.0"),
        ("GPU_SIM_MEMORY", "1M", "out of memory"),
    ];
    for (variable, value, expected) in cases {
        let output = sunstar("train --device cuda --epochs 1").env(variable, value).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(expected), "{variable}={value}: {said}");
    }
    let report = printed(sunstar("train --epochs 1 --json").env("GPU_SIM_DRIVER_VERSION", "11080"));
    assert!(report.contains(r#""device":"cpu""#), "{report}");
}
