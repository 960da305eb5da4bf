//! Matrix products in cuBLAS, whose default mode keeps full precision: no TF32.

use super::driver::{self, Context, Handle};
use super::libraries;
use crate::backend::executable::Product;
use crate::backend::{Memory, Pool};
use crate::base::{DType, Error, ErrorKind, Result};
use cudarc::cublas::sys::{self, cublasOperation_t as Operation, cublasStatus_t as Status};
use std::sync::Arc;

/// cuBLAS would otherwise allocate as it goes, which a recorded step cannot.
const WORKSPACE_BYTES: usize = 32 << 20;
/// Sizes are 32-bit, and some of cuBLAS's kernels fail on a matrix of 2^31 elements. So a long table goes in parts.
const MAX_ELEMENTS: usize = 1 << 30;

pub(super) struct Blas {
    handle: Handle<sys::cublasContext>,
    workspace: Memory,
    context: Arc<Context>,
}

impl Blas {
    pub fn new(context: &Arc<Context>, pool: &Arc<Pool>) -> Result<Self> {
        libraries::cublas()?;
        let (workspace, mut handle) = (pool.allocate(WORKSPACE_BYTES)?, std::ptr::null_mut());
        context.bind()?;
        // SAFETY: the library is loaded and the context current; the stream and workspace outlive the handle.
        unsafe {
            check(sys::cublasCreate_v2(&mut handle)).map_err(|error| {
                error.help("cuBLAS needs free memory to start, and a driver for its own major version of CUDA")
            })?;
            let this = Self { handle: Handle(handle), workspace, context: context.clone() };
            // Setting the stream resets the workspace, so it goes first.
            check(sys::cublasSetStream_v2(handle, context.stream.0.cast()))?;
            check(sys::cublasSetWorkspace_v2(handle, this.workspace.address() as *mut _, WORKSPACE_BYTES))?;
            Ok(this)
        }
    }

    /// # Safety
    /// The context must be current, and the product must describe live matrices of `real`s.
    pub unsafe fn multiply(&self, product: &Product, real: DType) -> Result<()> {
        let (Product { sizes: [m, n, k], a, b, c }, size) = (*product, real.size());
        if k == 0 {
            // SAFETY: the result has `m * n` elements.
            let cleared = unsafe { cudarc::driver::sys::cuMemsetD8Async(c, 0, m * n * size, self.context.stream.0) };
            return driver::check(cleared, "clear a matrix");
        }
        let operation = |transposed| if transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N };
        let (a_pitch, b_pitch) = (if a.1 { m } else { k }, if b.1 { k } else { n });
        let most = |width: usize| (MAX_ELEMENTS / width.max(n)).max(1);
        let (rows, terms) = if a.1 { (m, most(m)) } else { (most(k), k) };
        for (row, term) in (0..m).step_by(rows).flat_map(|row| (0..k).step_by(terms).map(move |term| (row, term))) {
            let at = |(base, transposed): (u64, bool), pitch: usize, row: usize, column: usize| {
                base + (if transposed { column * pitch + row } else { row * pitch + column } * size) as u64
            };
            let (left, right, result) = (at(b, b_pitch, term, 0), at(a, a_pitch, row, term), at((c, false), n, row, 0));
            let [m, n, k, a_pitch, b_pitch] =
                [(m - row).min(rows), n, (k - term).min(terms), a_pitch, b_pitch].map(|size| size as i32);
            // cuBLAS is column-major, and so sees each matrix transposed: c' = b' a'.
            macro_rules! gemm {
                ($function:ident, $real:ty) => {
                    sys::$function(
                        self.handle.0,
                        operation(b.1),
                        operation(a.1),
                        n,
                        m,
                        k,
                        &1.0,
                        left as *const $real,
                        b_pitch,
                        right as *const $real,
                        a_pitch,
                        &<$real>::from(term > 0),
                        result as *mut $real,
                        n,
                    )
                };
            }
            // SAFETY: this part lies within the matrices that the caller vouches for.
            check(unsafe { if real == DType::F64 { gemm!(cublasDgemm_v2, f64) } else { gemm!(cublasSgemm_v2, f32) } })?;
        }
        Ok(())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        if self.context.may_free() {
            // SAFETY: the handle is live, and this is its one owner.
            unsafe { sys::cublasDestroy_v2(self.handle.0) };
        }
    }
}

fn check(status: Status) -> Result<()> {
    let kind = match status {
        Status::CUBLAS_STATUS_SUCCESS => return Ok(()),
        Status::CUBLAS_STATUS_ALLOC_FAILED => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    Err(Error::new(kind, format!("cuBLAS failed: {status:?}")))
}
