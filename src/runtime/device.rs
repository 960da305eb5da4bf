//! Where tensors live and programs run.

use crate::backend::cpu::{Cpu, Processor};
use crate::backend::{Backend, Reference};
use crate::base::Result;
use crate::base::fork::Once;
use std::fmt;
use std::sync::Arc;

/// A place to keep tensors and run programs. A clone is the same device.
///
/// The CPU devices and the reference all use the host's memory, and so can use each other's tensors.
#[derive(Clone)]
pub struct Device(pub(super) Arc<dyn Backend>);

impl Device {
    /// The CPU, with a thread for each core. Its kernels are built by the system's C compiler on first use.
    pub fn cpu() -> Self {
        static CPU: Once<Device> = Once::new();
        CPU.get_or_init(|| Device(Arc::new(Cpu::new(None)))).clone()
    }

    /// The CPU, with this many threads (at least one), of which the caller's is one. The count never changes a result's bits.
    pub fn cpu_with_threads(threads: usize) -> Self {
        Self(Arc::new(Cpu::new(Some(threads))))
    }

    /// The GPU with this number. The error says what is missing: the driver, the card, NVRTC or cuBLAS.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::open_cuda(ordinal, true)
    }

    /// The same GPU, on a machine that may lack NVRTC: for running the kernels of a [saved](crate::Program::save)
    /// program. There, whatever must be compiled is an error, and so is [`Tensor::take_rows`](crate::Tensor::take_rows).
    pub fn cuda_without_nvrtc(ordinal: usize) -> Result<Self> {
        Self::open_cuda(ordinal, false)
    }

    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn open_cuda(ordinal: usize, needs_nvrtc: bool) -> Result<Self> {
        #[cfg(feature = "cuda")]
        return Ok(Self(crate::backend::cuda::Cuda::open(ordinal, needs_nvrtc)?));
        #[cfg(not(feature = "cuda"))]
        Err(crate::backend::built_without_cuda().context(format_args!("cannot open GPU {ordinal}")))
    }

    /// How many GPUs the driver sees, which is 0 if there is no driver that works.
    pub fn cuda_count() -> usize {
        #[cfg(feature = "cuda")]
        return crate::backend::cuda::Cuda::count().unwrap_or(0);
        #[cfg(not(feature = "cuda"))]
        0
    }

    /// A slow interpreter in `f64` that rewrites nothing: the definition of what a program means.
    pub fn reference() -> Self {
        static REFERENCE: Once<Device> = Once::new();
        REFERENCE.get_or_init(|| Device(Arc::new(Reference::new()))).clone()
    }

    /// The reference in the program's own precision, with each inexact result moved by up to `reach` roundings.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn rounding_reference(draw: u64, reach: f64) -> Self {
        let mut reference = Reference::new();
        reference.rounding = Some(crate::backend::Rounding { draw, reach });
        Self(Arc::new(reference))
    }

    /// The first GPU if it works, and otherwise the CPU.
    pub fn best() -> Result<Self> {
        Self::cuda(0).or_else(|_| Processor::chosen().map(|_| Self::cpu()))
    }

    /// Waits until all work given to the device has ended. Reading a tensor waits by itself, so this is for timing.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    /// The most bytes that the device's tensors and buffers have taken at once.
    pub fn peak_bytes(&self) -> usize {
        self.0.pool().usage().0
    }

    /// The bytes that the system or the driver could still give, or 0 if that is not known.
    pub fn free_bytes(&self) -> usize {
        self.0.pool().free_bytes()
    }

    /// How many blocks of memory have been asked of the system or the driver. A steady step adds none.
    pub fn allocations(&self) -> u64 {
        self.0.pool().usage().1
    }

    /// What compiles this device's kernels, for a person to read. The error says what to install.
    pub fn compiler(&self) -> Result<String> {
        self.0.compiler()
    }

    pub(super) fn is_host(&self) -> bool {
        self.0.pool().is_host()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.0.pool(), other.0.pool())
    }

    pub(super) fn shares_memory_with(&self, other: &Self) -> bool {
        self.is(other) || self.is_host() && other.is_host()
    }
}

/// Such as `cpu (8 threads)`, `cuda:0 (NVIDIA H100)` or `reference`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
