//! Handwritten kernels on a GPU, real or simulated.

use crate::Outcome;
use crate::machine::{BLOCK, Machine};
use crate::probe::Probe;
use bytemuck::Pod;
use cudarc::driver::sys::{CUdevice_attribute as Attribute, CUevent_flags};
use cudarc::driver::{CudaContext, CudaModule, CudaSlice, CudaStream, DevicePtr, DeviceRepr};
use cudarc::driver::{LaunchConfig, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use std::sync::Arc;
use std::time::Duration;
use sunstar::Device;

pub struct Gpu {
    device: Device,
    stream: Arc<CudaStream>,
    probe: Option<Probe>,
    resident_blocks: usize,
}

/// Room for any kernel's `Tables`. The driver copies only as much as the kernel declares.
#[repr(C)]
struct Tables([u64; 16]);

// SAFETY: it is plain words, laid out as in C.
unsafe impl DeviceRepr for Tables {}

impl Gpu {
    /// Opening `device` has found NVIDIA's libraries, so cudarc will too.
    pub fn new(device: Device) -> Outcome<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: all work goes to one stream.
        unsafe { context.disable_event_tracking() };
        let threads = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
            * context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        let resident_blocks = threads as usize / BLOCK;
        Ok(Self { device, stream: context.default_stream(), probe: Probe::find(), resident_blocks })
    }
}

impl Machine for Gpu {
    type Buffer = CudaSlice<f32>;
    type Module = Arc<CudaModule>;

    fn device(&self) -> &Device {
        &self.device
    }

    fn probe(&self) -> Option<&Probe> {
        self.probe.as_ref()
    }

    fn usual_graph(&self) -> [u32; 2] {
        if self.probe.is_some() { [1000, 16_000] } else { [250_000, 8_000_000] }
    }

    fn resident_blocks(&self) -> Option<usize> {
        Some(self.resident_blocks)
    }

    fn upload<T: Pod>(&self, words: &[T]) -> Outcome<Self::Buffer> {
        let buffer = self.stream.clone_htod(bytemuck::cast_slice::<T, f32>(words))?;
        self.stream.synchronize()?;
        Ok(buffer)
    }

    fn zeros(&self, words: usize) -> Outcome<Self::Buffer> {
        Ok(self.stream.alloc_zeros(words)?)
    }

    fn download(&self, buffer: &Self::Buffer) -> Outcome<Vec<f32>> {
        let numbers = self.stream.clone_dtoh(buffer)?;
        self.stream.synchronize()?;
        Ok(numbers)
    }

    fn address(&self, buffer: &Self::Buffer) -> u64 {
        buffer.device_ptr(&self.stream).0
    }

    fn clear(&self, buffer: &Self::Buffer) -> Outcome {
        // SAFETY: the buffer is live and has this many bytes, and the stream orders all uses of it.
        Ok(unsafe { result::memset_d8_async(self.address(buffer), 0, buffer.num_bytes(), self.stream.cu_stream()) }?)
    }

    fn copy(&self, from: &Self::Buffer, to: &mut Self::Buffer) -> Outcome {
        Ok(self.stream.memcpy_dtod(from, to)?)
    }

    fn compile(&self, source: &str) -> Outcome<Self::Module> {
        // A driver that is older than NVRTC refuses its PTX, and the simulator takes nothing else.
        let context = self.stream.context();
        let (major, minor) = context.compute_capability()?;
        let (cubin, ptx) = sunstar::compile_cuda(source, (10 * major + minor) as u32)?;
        let takes_ptx = cubin.is_empty() || self.probe.is_some();
        Ok(context.load_module(if takes_ptx { Ptx::from_src(ptx) } else { Ptx::from_binary(cubin) })?)
    }

    unsafe fn launch(&self, module: &Self::Module, kernel: &str, threads: usize, tables: &[u64]) -> Outcome {
        let (function, mut padded) = (module.load_function(kernel)?, Tables([0; 16]));
        padded.0[..tables.len()].copy_from_slice(tables);
        let grid_dim = (threads.div_ceil(BLOCK).try_into()?, 1, 1);
        let shape = LaunchConfig { grid_dim, block_dim: (BLOCK as u32, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: passed on to the caller.
        unsafe { self.stream.launch_builder(&function).arg(&padded).launch(shape) }?;
        Ok(())
    }

    fn time(&self, work: &mut dyn FnMut() -> Outcome) -> Outcome<Duration> {
        let now = || self.stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let start = now()?;
        work()?;
        Ok(Duration::from_secs_f32(start.elapsed_ms(&now()?)? / 1e3))
    }
}
