//! A program over one set of edges, written an operator at a time.

use crate::program::Program;
use crate::{dtype, operators, raised};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use sunstar::{Edges, Result, Scope, Value, binding};

/// The name of a program's one graph.
pub const GRAPH: &str = "edges";

/// A value, and the shape of its row.
#[pyclass(frozen)]
pub struct Handle {
    held: binding::Handle,
    #[pyo3(get)]
    shape: Vec<usize>,
}

#[pyclass(unsendable)]
pub struct Builder {
    /// `None` once it is finished.
    builder: Option<binding::Builder>,
    edges: binding::Handle,
    /// The user's file and line, for what comes next.
    #[pyo3(set)]
    line: (String, u32),
    inputs: usize,
}

#[pymethods]
impl Builder {
    /// With `one_set`, sources and destinations are the same vertices.
    #[new]
    fn new(one_set: bool) -> PyResult<Self> {
        let builder = binding::Builder::new("", 0);
        let declare = |t: Scope<'_>| {
            let sources = t.vertices("vertices");
            Ok(t.edges(GRAPH, sources, if one_set { sources } else { t.vertices("destinations") }).into())
        };
        let edges = builder.call("", 0, 0, declare).map_err(raised)?;
        Ok(Self { builder: Some(builder), edges, line: Default::default(), inputs: 0 })
    }

    /// The next input. Its rows are those of the destinations, the sources or the edges, or it is shared: 0 to 3.
    fn input(&mut self, place: usize, shape: Vec<usize>, element: &str) -> PyResult<Handle> {
        let (name, dtype) = (input_name(self.inputs), dtype(element)?);
        self.inputs += 1;
        self.record(|t, g| {
            Ok(match place {
                0 => g.dst().with_dtype(dtype).input(&name, shape),
                1 => g.src().with_dtype(dtype).input(&name, shape),
                2 => g.with_dtype(dtype).input(&name, shape),
                _ => t.with_dtype(dtype).input(&name, shape),
            })
        })
    }

    /// An operator of `operators.rs`.
    fn apply(&self, name: &str, operands: Vec<PyRef<'_, Handle>>, numbers: Vec<f64>) -> PyResult<Handle> {
        self.record(|t, g| {
            let operands = operands.iter().map(|operand| operand.held.value(t)).collect::<Result<Vec<_>>>()?;
            Ok(operators::apply(t, g, name, &operands, &numbers).unwrap_or_else(|| {
                t.fail(format!("there is no operator {name:?} of {} operands and {numbers:?}", operands.len()));
                t.constant([0.0])
            }))
        })
    }

    fn cast(&self, value: &Handle, element: &str) -> PyResult<Handle> {
        let dtype = dtype(element)?;
        self.record(|t, _| Ok(value.held.value(t)?.cast(dtype)))
    }

    /// The program that gives these outputs, and later the gradients of these inputs.
    fn finish(&mut self, outputs: Vec<PyRef<'_, Handle>>, wanted: Vec<usize>) -> PyResult<Program> {
        let builder = self.builder.take().ok_or_else(finished)?;
        let names: Vec<String> = (0..outputs.len()).map(|at| format!("output {at}")).collect();
        let wanted: Vec<String> = wanted.into_iter().map(input_name).collect();
        let finish = || {
            for (name, output) in names.iter().zip(&outputs) {
                builder.call("", 0, 0, |t| output.held.value(t).map(|value| t.output(name, value)))?;
            }
            let program = builder.finish()?;
            let vjp = program.vjp(&texts(&names), &texts(&wanted))?;
            Ok(Program { program, vjp })
        };
        finish().map_err(raised)
    }
}

impl Builder {
    fn record(&self, body: impl for<'t> FnOnce(Scope<'t>, Edges<'t>) -> Result<Value<'t>>) -> PyResult<Handle> {
        let builder = self.builder.as_ref().ok_or_else(finished)?;
        let made = builder.call(&self.line.0, self.line.1, 0, |t| {
            body(t, self.edges.edges(t)?).map(|value| Handle { held: value.into(), shape: value.shape() })
        });
        made.map_err(raised)
    }
}

pub fn input_name(at: usize) -> String {
    format!("input {at}")
}

fn texts(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

fn finished() -> PyErr {
    PyRuntimeError::new_err("this program is finished")
}
