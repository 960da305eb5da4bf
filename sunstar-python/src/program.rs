//! Calls of a program, on the tensors, the allocator and the stream that torch lends.

use crate::builder::{GRAPH, input_name};
use crate::{dtype, raised};
use pyo3::prelude::*;
use sunstar::binding::{Block, Loan};
use sunstar::{Inputs, Mode, Tensor};

/// A contiguous tensor: its address, its shape, its element type, and what keeps it alive.
type Lent = (u64, Vec<usize>, String, Py<PyAny>);

#[pyclass(frozen)]
pub struct Device(sunstar::Device);

#[pymethods]
impl Device {
    #[staticmethod]
    fn cpu(threads: usize) -> Self {
        Self(sunstar::Device::cpu_with_threads(threads))
    }

    #[staticmethod]
    fn cuda(ordinal: usize) -> PyResult<Self> {
        sunstar::Device::cuda(ordinal).map(Self).map_err(raised)
    }
}

#[pyclass(frozen)]
pub struct Graph(sunstar::Graph);

#[pymethods]
impl Graph {
    /// From the host addresses of two lists of `edges` 64-bit numbers, and the number of vertices at each end.
    #[new]
    fn new(py: Python<'_>, edges: usize, dst: (usize, usize), src: (usize, usize)) -> PyResult<Self> {
        // SAFETY: the package passes its own contiguous copies, which are not empty, and holds them meanwhile.
        let [to, from] = [dst.0, src.0].map(|list| unsafe { std::slice::from_raw_parts(list as *const usize, edges) });
        let pairs = from.iter().copied().zip(to.iter().copied());
        py.detach(|| sunstar::Graph::bipartite(src.1, dst.1, pairs)).map(Self).map_err(raised)
    }
}

#[pyclass(frozen)]
pub struct Program {
    pub program: sunstar::Program,
    pub vjp: sunstar::Vjp,
}

#[pymethods]
impl Program {
    /// `allocate(bytes)` gives an address and what keeps it alive.
    #[expect(clippy::too_many_arguments, reason = "a call has this many parts")]
    fn forward(
        &self,
        py: Python<'_>,
        device: &Device,
        graph: &Graph,
        tensors: Vec<Lent>,
        allocate: Py<PyAny>,
        stream: Option<u64>,
        seed: u64,
    ) -> PyResult<(Vec<Found>, Pullback)> {
        let mut loan = Loan::default().allocator(move |bytes| allocated(&allocate, bytes, stream.is_none()));
        if let Some(stream) = stream {
            // SAFETY: it is torch's current stream, and torch never destroys one.
            loan = unsafe { loan.stream(stream) };
        }
        let mut inputs = Inputs::new().graph(GRAPH, &graph.0).lend(loan);
        for (at, tensor) in tensors.into_iter().enumerate() {
            inputs = inputs.tensor(&input_name(at), &lent(&device.0, tensor)?);
        }
        let forward = || self.vjp.forward(&self.program.init(&device.0, 0)?, &inputs, Mode::Train { seed });
        let (outputs, pullback) = py.detach(forward).map_err(raised)?;
        Ok((outputs.into_iter().map(Found).collect(), Pullback(pullback, device.0.clone())))
    }

    fn plan(&self) -> PyResult<String> {
        Ok(self.vjp.plan(Mode::Train { seed: 0 }).map_err(raised)?.to_string())
    }
}

#[pyclass(frozen)]
pub struct Pullback(sunstar::Pullback, sunstar::Device);

#[pymethods]
impl Pullback {
    fn backward(&self, py: Python<'_>, cotangents: Vec<Lent>) -> PyResult<Vec<Found>> {
        let cotangents = cotangents.into_iter().map(|tensor| lent(&self.1, tensor)).collect::<PyResult<Vec<_>>>()?;
        Ok(py.detach(|| self.0.backward(&cotangents)).map_err(raised)?.into_iter().map(Found).collect())
    }
}

/// A result. It lies in a block of torch's, unless it is an input, or follows from the graph alone.
#[pyclass(frozen)]
pub struct Found(Tensor);

#[pymethods]
impl Found {
    #[getter]
    fn address(&self) -> u64 {
        self.0.address()
    }

    fn numbers(&self) -> PyResult<Vec<f64>> {
        self.0.to_vec().map_err(raised)
    }
}

fn lent(device: &sunstar::Device, (address, shape, element, owner): Lent) -> PyResult<Tensor> {
    let dtype = dtype(&element)?;
    // SAFETY: the owner is a tensor of this device with these bytes, and the package sees that nobody writes them.
    let block = unsafe { Block::new(address, shape.iter().product::<usize>() * dtype.size(), owner) };
    Tensor::lent(device, shape, dtype, block).map_err(raised)
}

fn allocated(allocate: &Py<PyAny>, bytes: usize, is_on_host: bool) -> Option<Block> {
    let (address, owner): (u64, Py<PyAny>) = Python::attach(|py| allocate.call1(py, (bytes,)).ok()?.extract(py).ok())?;
    if is_on_host {
        prefer_huge_pages(address as usize, bytes);
    }
    // SAFETY: the owner is a new tensor of this many bytes, on the call's device.
    Some(unsafe { Block::new(address, bytes, owner) })
}

/// Torch gets each large block from the system anew, and small pages would each fault, and then miss the TLB.
fn prefer_huge_pages(address: usize, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, end) = (address.next_multiple_of(HUGE_PAGE), (address + bytes) / HUGE_PAGE * HUGE_PAGE);
    if start < end {
        // SAFETY: the range is within the block, and the advice changes none of its bytes.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::madvise(start as _, end - start, libc::MADV_HUGEPAGE)
        };
    }
}
