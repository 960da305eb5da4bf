//! The functions that the library exports, under NVIDIA's names and with NVIDIA's contracts for their pointers.
//!
//! Work runs on the calling thread before the call returns, outside the lock on the driver's state.

mod blas;
mod context;
mod device;
mod event;
mod gemm;
mod graph;
mod launch;
mod memory;
mod module;
mod probe;
mod state;
mod stream;

use std::ffi::CString;
use std::io::Write;

use crate::error::{Code, Error, Result, ensure};
use crate::ledger;

/// A context, stream, module or the like. The caller sees a pointer, but it is a number that is never used twice.
type Handle = usize;

/// Where the caller wants a result.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn set(&self, value: T) -> Result {
        ensure!(!self.0.is_null(), InvalidValue, "the pointer for the result is null");
        // SAFETY: an `Out` only ever comes from the caller, who promises that it can be written.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// Exports functions that return a status, which `$status` makes from an error.
macro_rules! export {
    ($status:path; $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)+) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            $crate::api::call(stringify!($name), $status, || $body)
        }
    )+};
}

use export;

fn call(name: &str, status: fn(&Error) -> u32, body: impl FnOnce() -> Result) -> u32 {
    let Err(error) = body() else { return 0 };
    let message = format!("{name}: {}", error.message);
    // Offering a cubin first and then the PTX is what a caller should do.
    if error.code != Code::NoBinary {
        // A closed stderr is no reason to withhold the status.
        let _ = std::io::stderr().write_all(format!("gpu-sim: {message}\n").as_bytes());
    }
    ledger::with(|ledger| ledger.last_error = CString::new(message).unwrap_or_default());
    status(&error)
}

fn driver_status(error: &Error) -> u32 {
    error.code as u32
}
