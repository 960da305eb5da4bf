//! Matrix products.

use cudarc::cublas::sys::{self, cublasHandle_t, cublasOperation_t, cublasStatus_t};

use crate::support::{Gpu, assert_same, driver, random};

const OPERATIONS: [cublasOperation_t; 2] = [cublasOperation_t::CUBLAS_OP_N, cublasOperation_t::CUBLAS_OP_T];
const SUCCESS: cublasStatus_t = cublasStatus_t::CUBLAS_STATUS_SUCCESS;
const FAILED: cublasStatus_t = cublasStatus_t::CUBLAS_STATUS_EXECUTION_FAILED;

fn handle(gpu: &Gpu) -> cublasHandle_t {
    let handle = cudarc::cublas::result::create_handle().unwrap();
    // SAFETY: the handle, the stream and the workspace are live.
    unsafe {
        sys::cublasSetStream_v2(handle, gpu.stream.cast()).result().unwrap();
        sys::cublasSetMathMode(handle, sys::cublasMath_t::CUBLAS_PEDANTIC_MATH).result().unwrap();
        sys::cublasSetWorkspace_v2(handle, gpu.allocate(1024) as _, 1024).result().unwrap();
    }
    handle
}

/// `C = A B + beta C` for a 2 by 2 C. Each matrix is an address and a leading dimension.
fn sgemm(handle: cublasHandle_t, k: i32, beta: f32, [a, b, c]: [(u64, i32); 3]) -> cublasStatus_t {
    let plain = OPERATIONS[0];
    // SAFETY: the scalars are locals, and the simulator checks the rest.
    unsafe {
        sys::cublasSgemm_v2(handle, plain, plain, 2, 2, k, &1.0, a.0 as _, a.1, b.0 as _, b.1, &beta, c.0 as _, c.1)
    }
}

#[test]
fn batches_with_padding_in_every_transposition() {
    let gpu = Gpu::new();
    let handle = handle(&gpu);
    let (m, n, k, lead, stride) = (5, 3, 7, 9, 70);
    // Small integers, so that every sum is exact.
    let [a, b, c] = [1, 2, 3].map(|seed| random(2 * stride, seed).map(|bits| (bits % 9) as f64).collect::<Vec<_>>());
    for (flip_a, flip_b) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let [on_a, on_b, on_c] = [&a, &b, &c].map(|values| gpu.upload(values) as *mut f64);
        let ([m, n, k, lead], step) = ([m, n, k, lead].map(|size: usize| size as i32), stride as i64);
        let (op_a, op_b) = (OPERATIONS[flip_a], OPERATIONS[flip_b]);
        // SAFETY: the scalars are locals, and the simulator checks the rest.
        let status = unsafe {
            sys::cublasDgemmStridedBatched(
                handle, op_a, op_b, m, n, k, &2.0, on_a, lead, step, on_b, lead, 0, &3.0, on_c, lead, step, 2,
            )
        };
        assert_eq!(status, SUCCESS);
        let [m, n, k, lead] = [m, n, k, lead].map(|size| size as usize);
        assert_same("C", &gpu.download::<f64>(on_c as u64, 2 * stride), |index| {
            let (batch, row, column) = (index / stride, index % stride % lead, index % stride / lead);
            let at = |flip, row, column| if flip == 0 { row + column * lead } else { column + row * lead };
            let term = |inner| a[batch * stride + at(flip_a, row, inner)] * b[at(flip_b, inner, column)];
            if row < m && column < n { 2.0 * (0..k).map(term).sum::<f64>() + 3.0 * c[index] } else { c[index] }
        });
    }
    assert_eq!(gpu.probe.calls().gemms, 4);
}

#[test]
fn c_is_not_read_when_beta_is_zero() {
    let gpu = Gpu::new();
    let (handle, a) = (handle(&gpu), (gpu.upload(&[1f32, 2.0, 3.0, 4.0]), 2));
    for c in [gpu.upload(&[f32::NAN; 4]), gpu.allocate(16)] {
        assert_eq!(sgemm(handle, 2, 0.0, [a, a, (c, 2)]), SUCCESS);
        assert_eq!(gpu.download::<f32>(c, 4), [7.0, 10.0, 15.0, 22.0]);
        assert_eq!(sgemm(handle, 0, 0.0, [(0, 2), (0, 1), (c, 2)]), SUCCESS);
        assert_eq!(gpu.download::<f32>(c, 4), [0.0; 4]);
    }
}

#[test]
fn a_product_can_be_captured() {
    let gpu = Gpu::new();
    let (handle, a, c) = (handle(&gpu), (gpu.upload(&[1f32; 4]), 2), gpu.upload(&[1f32; 4]));
    let graph = crate::capture::capture(&gpu, || assert_eq!(sgemm(handle, 2, 1.0, [a, a, (c, 2)]), SUCCESS)).unwrap();
    assert_eq!(gpu.download::<f32>(c, 4), [1.0; 4]);
    driver!(cuGraphLaunch(graph, gpu.stream)).unwrap();
    assert_eq!(gpu.download::<f32>(c, 4), [3.0; 4]);
}

#[test]
fn bad_matrices() {
    let gpu = Gpu::new();
    let (handle, a, c) = (handle(&gpu), gpu.upload(&[1f32; 8]), gpu.allocate(16));
    let invalid = cublasStatus_t::CUBLAS_STATUS_INVALID_VALUE;
    for (k, beta, matrices, status, words) in [
        (2, 0.0, [(a, 1), (a, 2), (c, 2)], invalid, "leading dimension of A is 1, less than 2"),
        (0, 0.0, [(a, 2), (a, 0), (c, 2)], invalid, "leading dimension of B is 0, less than 1"),
        (-1, 0.0, [(a, 2), (a, 2), (c, 2)], invalid, "negative"),
        (2, 0.0, [(a, 2), (a, 2), (c, 3)], FAILED, "C: out of bounds"),
        (2, 0.0, [(a + 1, 2), (a, 2), (c, 2)], FAILED, "misaligned"),
        (2, 1.0, [(a, 2), (a, 2), (c, 2)], FAILED, "uninitialised: element 0 of C"),
        (2, 0.0, [(a, 2), (c, 2), (a + 16, 2)], FAILED, "uninitialised: element 0 of B"),
        (2, 0.0, [(a, 2), (a, 2), (a + 12, 2)], FAILED, "overlaps"),
    ] {
        assert_eq!(sgemm(handle, k, beta, matrices), status, "{words}");
        assert!(gpu.message().contains(words), "{}", gpu.message());
    }
    // Columns may interleave without touching.
    assert_eq!(sgemm(handle, 2, 0.0, [(a, 4), (a, 4), (a + 8, 4)]), SUCCESS);

    let (plain, a, c) = (OPERATIONS[0], a as *const f32, c as *mut f32);
    // SAFETY: the scalars are locals, and the simulator checks the rest.
    let one_c_for_two_batches = unsafe {
        sys::cublasSgemmStridedBatched(handle, plain, plain, 2, 2, 2, &1.0, a, 2, 4, a, 2, 4, &0.0, c, 2, 0, 2)
    };
    assert_eq!(one_c_for_two_batches, FAILED);
}
