//! `sunstar._core`: writes programs for the Python package, and runs them on torch's memory.
//!
//! It trusts that package with addresses, and is no part of its API.

mod builder;
mod operators;
mod program;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use sunstar::{DType, ErrorKind};

pyo3::create_exception!(sunstar, CompileError, PyRuntimeError, "A program cannot be built or run on this machine.");

fn raised(error: sunstar::Error) -> PyErr {
    match error.kind() {
        ErrorKind::OutOfMemory | ErrorKind::Input => PyRuntimeError::new_err(error.to_string()),
        _ => CompileError::new_err(error.to_string()),
    }
}

fn dtype(name: &str) -> PyResult<DType> {
    match name {
        "torch.float32" => Ok(DType::F32),
        "torch.float64" => Ok(DType::F64),
        "torch.bool" => Ok(DType::Bool),
        _ => Err(CompileError::new_err(format!("{name} is not supported"))),
    }
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::CompileError;
    #[pymodule_export]
    use super::builder::{Builder, Handle};
    #[pymodule_export]
    use super::program::{Device, Found, Graph, Program, Pullback};
}
