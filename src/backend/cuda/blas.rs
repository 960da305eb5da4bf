//! Matrix products in cuBLAS, in full precision unless the call names another.

use super::driver::{self, Context, Handle};
use super::libraries;
use crate::backend::engine::Product;
use crate::backend::matmul::Matmul;
use crate::backend::memory::{Memory, Pool};
use crate::base::{DType, Error, ErrorKind, Result};
use std::ffi::c_void;
use std::sync::Arc;

/// cuBLAS would otherwise allocate as it goes, which a recorded step cannot.
const WORKSPACE_BYTES: usize = 32 << 20;
/// Sizes are 32-bit, and some of cuBLAS's kernels fail on a matrix of 2^31 elements. So a long table goes in parts.
const MAX_ELEMENTS: usize = 1 << 30;

type Status = u32;
const SUCCESS: Status = 0;
const ALLOC_FAILED: Status = 3;
type Raw = *mut c_void;
type Scalar = *const c_void;
/// The handle, whether each operand is transposed, the sizes, `alpha, a, b, beta, c`, the arithmetic and the algorithm.
/// Each matrix is an address, a type and a pitch.
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    Raw, u32, u32, i32, i32, i32, Scalar, u64, u32, i32, u64, u32, i32, Scalar, u64, u32, i32, u32, i32,
) -> Status;
const DEFAULT_ALGORITHM: i32 = -1;

/// A `cudaDataType`, a `cublasComputeType_t`, and 0 and 1 in that type.
fn arithmetic(real: DType, matmul: Matmul) -> (u32, u32, [Scalar; 2]) {
    fn pointers<T>(both: &'static [T; 2]) -> [Scalar; 2] {
        both.each_ref().map(|number| std::ptr::from_ref(number).cast())
    }
    match (real, matmul) {
        (DType::F64, _) => (1, 70, pointers(&[0.0f64, 1.0])),
        (_, Matmul::Full) => (0, 68, pointers(&[0.0f32, 1.0])),
        (_, Matmul::Tf32) => (0, 77, pointers(&[0.0f32, 1.0])),
        (_, Matmul::Bf16) => (0, 75, pointers(&[0.0f32, 1.0])),
    }
}

/// The functions of the copy that we chose. A binding that asks the loader by name might get another.
pub(super) struct Functions {
    create: unsafe extern "C" fn(&mut Raw) -> Status,
    destroy: unsafe extern "C" fn(Raw) -> Status,
    set_stream: unsafe extern "C" fn(Raw, *mut c_void) -> Status,
    set_workspace: unsafe extern "C" fn(Raw, u64, usize) -> Status,
    gemm: Gemm,
}

impl Functions {
    pub fn find() -> Result<Self> {
        let library = libraries::cublas()?;
        let too_old = |cause| Error::device(format!("cuBLAS is too old: {cause}")).help("install version 12 or 13");
        // SAFETY: these are the functions' signatures in `cublas_api.h`, with a device's addresses as words.
        unsafe {
            Ok(Self {
                create: *library.get("cublasCreate_v2").map_err(too_old)?,
                destroy: *library.get("cublasDestroy_v2").map_err(too_old)?,
                set_stream: *library.get("cublasSetStream_v2").map_err(too_old)?,
                set_workspace: *library.get("cublasSetWorkspace_v2").map_err(too_old)?,
                gemm: *library.get("cublasGemmEx").map_err(too_old)?,
            })
        }
    }
}

pub(super) struct Blas {
    functions: Functions,
    handle: Handle<c_void>,
    workspace: Memory,
    context: Arc<Context>,
}

impl Blas {
    pub fn new(context: &Arc<Context>, pool: &Arc<Pool>) -> Result<Self> {
        let functions = Functions::find()?;
        let (workspace, mut handle) = (pool.allocate(WORKSPACE_BYTES)?, std::ptr::null_mut());
        context.bind()?;
        // SAFETY: the library is loaded and the context current; the stream and workspace outlive the handle.
        unsafe {
            check((functions.create)(&mut handle)).map_err(|error| {
                error.help("cuBLAS needs free memory to start, and a driver for its own major version of CUDA")
            })?;
            let this = Self { functions, handle: Handle(handle), workspace, context: context.clone() };
            // Setting the stream resets the workspace, so it goes first.
            check((this.functions.set_stream)(handle, context.stream.0.cast()))?;
            check((this.functions.set_workspace)(handle, this.workspace.address(), WORKSPACE_BYTES))?;
            Ok(this)
        }
    }

    /// # Safety
    /// The context must be current, and the product must describe live matrices of `real`s.
    pub unsafe fn multiply(&self, product: &Product, real: DType, matmul: Matmul) -> Result<()> {
        let (Product { sizes: [m, n, k], a, b, c, adds }, size) = (*product, real.size());
        if k == 0 {
            // SAFETY: the result has `m * n` elements.
            let cleared = unsafe { cudarc::driver::sys::cuMemsetD8Async(c, 0, m * n * size, self.context.stream.0) };
            return driver::check(cleared, "clear a matrix");
        }
        let (handle, gemm, [a_t, b_t]) = (self.handle.0, self.functions.gemm, [a.1, b.1].map(u32::from));
        let (ty, compute, [zero, one]) = arithmetic(real, matmul);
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
            let (beta, [pa, pb]) = (if adds || term > 0 { one } else { zero }, [a_pitch, b_pitch]);
            // SAFETY: this part lies within the matrices that the caller vouches for. cuBLAS is column-major, and so
            // sees each matrix transposed: c' = b' a'.
            check(unsafe {
                gemm(
                    handle,
                    b_t,
                    a_t,
                    n,
                    m,
                    k,
                    one,
                    left,
                    ty,
                    pb,
                    right,
                    ty,
                    pa,
                    beta,
                    result,
                    ty,
                    n,
                    compute,
                    DEFAULT_ALGORITHM,
                )
            })?;
        }
        Ok(())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        if self.context.may_free() {
            // SAFETY: the handle is live, and this is its one owner.
            unsafe { (self.functions.destroy)(self.handle.0) };
        }
    }
}

fn check(status: Status) -> Result<()> {
    let kind = match status {
        SUCCESS => return Ok(()),
        ALLOC_FAILED => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    Err(Error::new(kind, format!("cuBLAS failed with status {status}")))
}
