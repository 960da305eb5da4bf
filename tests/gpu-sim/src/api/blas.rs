//! cuBLAS handles and the entry points of its matrix products.

use std::ffi::c_char;

use super::gemm::{Gemm, Matrix, Scalar};
use super::memory::check_host;
use super::state::current;
use super::stream::{LEGACY, is_legacy, submit};
use super::{Handle, Out, export};
use crate::card::CARD;
use crate::error::{Code, Error, Result, ensure, fail};
use crate::ledger;
use crate::memory::heap;

pub struct Blas {
    stream: Handle,
    /// Its address and size. A product checks that it still exists.
    workspace: Option<(u64, usize)>,
}

fn blas_status(error: &Error) -> u32 {
    match error.code {
        Code::NotInitialized | Code::InvalidContext | Code::ContextDestroyed | Code::InvalidHandle => 1,
        Code::InvalidValue => 7,
        Code::NotSupported => 15,
        _ => 13,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusString(status: u32) -> *const c_char {
    let text = match status {
        0 => c"success",
        1 => c"the library was not initialized",
        7 => c"an unsupported value or parameter was passed to the function",
        13 => c"the function failed to launch on the GPU",
        15 => c"the requested functionality is not supported",
        _ => c"unknown status",
    };
    text.as_ptr()
}

/// The major version, the minor one, or the patch level.
fn version_part(version: u32, kind: u32) -> u32 {
    [version / 1000, version / 10 % 100, version % 10][kind.min(2) as usize]
}

export! { blas_status;
    fn cublasGetProperty(kind: u32, value: Out<u32>) {
        value.set(version_part(13000, kind))
    }

    fn cublasLtGetProperty(kind: u32, value: Out<u32>) {
        value.set(version_part(CARD.blas_lt_version, kind))
    }

    fn cublasCreate_v2(handle: Out<Handle>) {
        let context = &mut current()?.context;
        context.check_unsafe_call("creating a handle, which allocates,")?;
        handle.set(context.blas.add(Blas { stream: LEGACY, workspace: None }))
    }

    fn cublasDestroy_v2(handle: Handle) {
        let context = &mut current()?.context;
        context.check_unsafe_call("destroying a handle, which frees,")?;
        context.blas.remove(handle).map(drop)
    }

    /// Like the real one, this goes back to the default workspace.
    fn cublasSetStream_v2(handle: Handle, stream: Handle) {
        let context = &mut current()?.context;
        if !is_legacy(stream) {
            context.streams.get(stream)?;
        }
        *context.blas.get(handle)? = Blas { stream, workspace: None };
        Ok(())
    }

    /// Every mode allows full precision, which is what the products use.
    fn cublasSetMathMode(handle: Handle, mode: u32) {
        current()?.context.blas.get(handle)?;
        ensure!(mode & !16 <= 3, InvalidValue, "the math mode {mode} is not modelled");
        Ok(())
    }

    fn cublasSetPointerMode_v2(handle: Handle, mode: u32) {
        current()?.context.blas.get(handle)?;
        ensure!(mode == 0, NotSupported, "alpha and beta in device memory are not modelled");
        Ok(())
    }

    fn cublasSetWorkspace_v2(handle: Handle, address: u64, size: usize) {
        ensure!(address.is_multiple_of(256), InvalidValue, "misaligned: a workspace needs 256 bytes' alignment");
        let workspace = (size > 0).then_some((address, size));
        check_workspace(workspace)?;
        current()?.context.blas.get(handle)?.workspace = workspace;
        Ok(())
    }
}

macro_rules! products {
    ($T:ty, $single:ident, $batched:ident) => {
        export! { blas_status;
            fn $single(
                handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
                alpha: *const $T, a: u64, lda: i32, b: u64, ldb: i32,
                beta: *const $T, c: u64, ldc: i32,
            ) {
                let matrices = [(a, op_a, lda, 0), (b, op_b, ldb, 0), (c, 0, ldc, 0)];
                // SAFETY: the caller passes pointers to its two scalars.
                unsafe { multiply(handle, [m, n, k, 1], [alpha, beta], matrices, None) }
            }

            fn $batched(
                handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
                alpha: *const $T, a: u64, lda: i32, stride_a: i64, b: u64, ldb: i32, stride_b: i64,
                beta: *const $T, c: u64, ldc: i32, stride_c: i64, batches: i32,
            ) {
                let matrices = [(a, op_a, lda, stride_a), (b, op_b, ldb, stride_b), (c, 0, ldc, stride_c)];
                // SAFETY: the caller passes pointers to its two scalars.
                unsafe { multiply(handle, [m, n, k, batches], [alpha, beta], matrices, None) }
            }
        }
    };
}

products!(f32, cublasSgemm_v2, cublasSgemmStridedBatched);
products!(f64, cublasDgemm_v2, cublasDgemmStridedBatched);

export! { blas_status;
    fn cublasGemmEx(
        handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32,
        alpha: usize, a: u64, type_a: u32, lda: i32, b: u64, type_b: u32, ldb: i32,
        beta: usize, c: u64, type_c: u32, ldc: i32, compute: u32, algorithm: i32,
    ) {
        ensure!(algorithm == -1 && [type_a, type_b] == [type_c; 2], NotSupported, "mixed types are not modelled");
        let (sizes, matrices) = ([m, n, k, 1], [(a, op_a, lda, 0), (b, op_b, ldb, 0), (c, 0, ldc, 0)]);
        let bits = match (type_c, compute) {
            (0, 68) | (1, 70) => None,
            (0, 75) => Some(8),
            (0, 77) => Some(11),
            _ => fail!(NotSupported, "the compute type {compute} on the data type {type_c} is not modelled"),
        };
        // SAFETY: the caller passes pointers to two scalars of that type.
        unsafe {
            match type_c {
                0 => multiply::<f32>(handle, sizes, [alpha as _, beta as _], matrices, bits),
                _ => multiply::<f64>(handle, sizes, [alpha as _, beta as _], matrices, bits),
            }
        }
    }
}

/// Each matrix is its address, operation, leading dimension and stride between batches.
///
/// # Safety
/// Each of `scalars` is null, a device address, or can be read.
unsafe fn multiply<T: Scalar>(
    handle: Handle,
    sizes: [i32; 4],
    scalars: [*const T; 2],
    [a, b, c]: [(u64, u32, i32, i64); 3],
    bits: Option<u32>,
) -> Result {
    let Blas { stream, workspace } = *current()?.context.blas.get(handle)?;
    ensure!(sizes.iter().all(|&size| size >= 0), InvalidValue, "one of m, n, k and the batches is negative: {sizes:?}");
    let [m, n, k, batches] = sizes.map(|size| size as usize);
    scalars.iter().try_for_each(|&scalar| check_host(scalar as usize))?;
    // SAFETY: the caller's promise, and the other two cases have been refused.
    let [alpha, beta] = scalars.map(|scalar| unsafe { scalar.read() });
    let (a, b, c) = (Matrix::new("A", m, k, a)?, Matrix::new("B", k, n, b)?, Matrix::new("C", m, n, c)?);
    let gemm = Gemm { alpha, beta, a, b, c, m, n, k, batches, bits };
    ledger::with(|ledger| ledger.calls.gemms += 1);
    submit(stream, move || check_workspace(workspace).and_then(|()| gemm.run()))
}

fn check_workspace(workspace: Option<(u64, usize)>) -> Result {
    let Some((address, size)) = workspace else { return Ok(()) };
    heap::span(address, size).map(drop).map_err(|error| error.within("the workspace"))
}
