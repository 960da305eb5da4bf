//! The driver's objects, each freed when it is dropped. All of a device's work goes to one stream, in order.

use super::{libraries, nvrtc};
use crate::backend::memory::Heap;
use crate::base::fork::{Once, generation};
use crate::base::{Error, ErrorKind, Result};
use crate::codegen::ENTRY;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use std::any::Any;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// CUDA 12.0: the oldest driver that loads what NVRTC 12 makes.
const OLDEST_DRIVER: i32 = 12000;

pub(super) fn check(result: CUresult, action: &str) -> Result<()> {
    let error = |kind| Error::new(kind, format!("CUDA could not {action}: {result:?}"));
    Err(match result {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => error(ErrorKind::OutOfMemory)
            .help("the GPU is out of memory: use a smaller graph or model, or mini-batches"),
        CUresult::CUDA_ERROR_NO_DEVICE => {
            error(ErrorKind::Device).help("the driver sees no GPU; check CUDA_VISIBLE_DEVICES")
        }
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
            error(ErrorKind::Device).help("the driver is older than NVRTC: update it, or install an older NVRTC")
        }
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            error(ErrorKind::Device).help("this libcuda is the toolkit's stub: take `stubs` off LD_LIBRARY_PATH")
        }
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
            error(ErrorKind::Device).help("libcuda does not match the kernel's module: restart after updating a driver")
        }
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
        | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
        | CUresult::CUDA_ERROR_LAUNCH_FAILED
        | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
        | CUresult::CUDA_ERROR_ECC_UNCORRECTABLE => {
            error(ErrorKind::Device).help("after a fault in a running kernel, a GPU works again only in a new process")
        }
        _ => error(ErrorKind::Device),
    })
}

/// Locks a mutex whose content stays valid even if a holder panicked.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The generation of the process that started the driver.
static STARTED_IN: Once<u32> = Once::new();

/// Refuses a process whose parent had started the driver, which is of no use after a fork and may hang.
pub(super) fn check_not_forked() -> Result<()> {
    if STARTED_IN.get().is_none_or(|&started| started == generation()) {
        return Ok(());
    }
    Err(Error::device("CUDA cannot be used in a process that was forked after CUDA had started")
        .help("fork before opening or counting GPUs, or start a new program; the CPU device works here"))
}

/// Starts the driver, and returns the version of CUDA that it supports and the number of GPUs.
pub(super) fn start() -> Result<(i32, usize)> {
    check_not_forked()?;
    libraries::driver()?;
    STARTED_IN.get_or_init(generation);
    let (mut version, mut count) = (0, 0);
    // SAFETY: the library is loaded, and both pointers are to live integers.
    unsafe {
        check(sys::cuDriverGetVersion(&mut version), "tell its version")?;
        if version < OLDEST_DRIVER {
            return Err(too_old("", version).help("update it to one for CUDA 12 or 13"));
        }
        check(sys::cuInit(0), "start")?;
        check(sys::cuDeviceGetCount(&mut count), "count the GPUs")?;
    }
    Ok((version, count as usize))
}

fn too_old(for_what: &str, version: i32) -> Error {
    let (major, minor) = (version / 1000, version % 1000 / 10);
    Error::device(format!("the NVIDIA driver is too old{for_what}: it supports CUDA {major}.{minor}"))
}

/// A handle that the driver lets any thread use.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the driver's calls are safe from any thread. cuBLAS's handle is used only under the stream's lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// A GPU's primary context, and our stream in it.
pub(super) struct Context {
    device: sys::CUdevice,
    context: Handle<sys::CUctx_st>,
    pub stream: Handle<sys::CUstream_st>,
    /// Held while the stream records, when it cannot be waited for.
    recording: Mutex<()>,
    pub name: String,
    /// The compute capability, such as 90.
    pub arch: u32,
}

impl Context {
    pub fn open(ordinal: usize) -> Result<Arc<Self>> {
        let (_, count) = start()?;
        if ordinal >= count {
            return Err(Error::device(format!("there is no GPU {ordinal}: the driver sees {count}"))
                .help("GPUs are numbered from 0"));
        }
        let (mut device, mut name, mut capability, mut context) = (0, [0u8; 256], [0; 2], null_mut());
        // SAFETY: the driver has started, and every pointer is to a live value of the size that the call expects.
        unsafe {
            check(sys::cuDeviceGet(&mut device, ordinal as i32), "find the GPU")?;
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device), "name the GPU")?;
            let parts = [
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            ];
            for (part, attribute) in capability.iter_mut().zip(parts) {
                check(sys::cuDeviceGetAttribute(part, attribute, device), "describe the GPU")?;
            }
            check(sys::cuDevicePrimaryCtxRetain(&mut context, device), "open the GPU")?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let arch = (capability[0] * 10 + capability[1]) as u32;
        let mut this = Self {
            device,
            context: Handle(context),
            stream: Handle(null_mut()),
            recording: Mutex::default(),
            name,
            arch,
        };
        this.bind()?;
        check(
            // SAFETY: the context is current.
            unsafe { sys::cuStreamCreate(&mut this.stream.0, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32) },
            "make a stream",
        )?;
        Ok(Arc::new(this))
    }

    /// Checks that NVRTC is here, and makes kernels that this GPU and its driver can run.
    pub fn check_nvrtc(&self) -> Result<()> {
        let (version, _) = start()?;
        let (major, minor) = nvrtc::version()?;
        if major > version / 1000 {
            return Err(too_old(&format!(" for NVRTC {major}.{minor}"), version)
                .help(format!("update it, or {}", libraries::USE_CUDA_12)));
        }
        nvrtc::nearest_architecture(self.arch).map(drop)
    }

    /// Makes this the calling thread's context.
    pub fn bind(&self) -> Result<()> {
        check_not_forked()?;
        // SAFETY: the context is retained for as long as `self` lives.
        check(unsafe { sys::cuCtxSetCurrent(self.context.0) }, "choose the GPU")
    }

    /// Whether what was made in this context is for this process to free. If so, it is now the thread's context.
    pub fn may_free(&self) -> bool {
        check_not_forked().inspect(|()| _ = self.bind()).is_ok()
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        check(unsafe { sys::cuStreamSynchronize(self.stream.0) }, "finish its work")
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.may_free() {
            return;
        }
        // SAFETY: everything made in the context holds it, and so has been dropped.
        unsafe {
            if !self.stream.0.is_null() {
                sys::cuStreamDestroy_v2(self.stream.0);
            }
            sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}

/// Something that `free` gives back to the driver.
pub(super) struct Owned<H: Copy> {
    pub handle: H,
    free: unsafe fn(H) -> CUresult,
    context: Arc<Context>,
}

// SAFETY: `H` is an address or a handle of the driver's, which any thread may use.
unsafe impl<H: Copy> Send for Owned<H> {}
// SAFETY: as above.
unsafe impl<H: Copy> Sync for Owned<H> {}

impl<H: Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        if self.context.may_free() {
            // SAFETY: the handle is live, and this is its one owner.
            unsafe { (self.free)(self.handle) };
        }
    }
}

impl Heap for Arc<Context> {
    fn is_host(&self) -> bool {
        false
    }

    fn free_bytes(&self) -> usize {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current, and both pointers are to live integers.
        _ = self.bind().map(|()| unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) });
        free
    }

    fn allocate(&self, bytes: usize) -> Result<(u64, Box<dyn Any + Send + Sync>)> {
        self.bind()?;
        let mut address = 0;
        check(
            // SAFETY: the context is current.
            unsafe { sys::cuMemAlloc_v2(&mut address, bytes) },
            &format!("allocate {} MiB", bytes.div_ceil(1 << 20)),
        )?;
        Ok((address, Box::new(Allocation(Owned { handle: address, free: sys::cuMemFree_v2, context: self.clone() }))))
    }
}

struct Allocation(Owned<sys::CUdeviceptr>);

impl Drop for Allocation {
    /// Queued kernels may still use the block, and `cuMemFree` does not promise to wait for them.
    fn drop(&mut self) {
        let context = &self.0.context;
        if context.may_free() {
            let _not_recording = lock(&context.recording);
            _ = context.synchronize();
        }
    }
}

/// Host memory that the GPU can copy from while the host goes on.
pub(super) struct Pinned(Owned<*mut c_void>, usize);

impl Pinned {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the context is current, and the block is cleared only once it has been granted.
        unsafe {
            check(sys::cuMemHostAlloc(&mut handle, bytes, 0), "pin memory")?;
            handle.write_bytes(0, bytes);
        }
        Ok(Self(Owned { handle, free: sys::cuMemFreeHost, context: context.clone() }, bytes))
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: these bytes are initialised, and this is their one owner.
        unsafe { std::slice::from_raw_parts_mut(self.0.handle.cast(), self.1) }
    }
}

/// A loaded kernel.
pub(in crate::backend) struct Module {
    function: Handle<sys::CUfunc_st>,
    module: Owned<sys::CUmodule>,
}

impl Module {
    /// Loads the cubin, or the PTX if the driver cannot use that.
    pub(super) fn load(context: &Arc<Context>, image: &nvrtc::Image) -> Result<Self> {
        context.bind()?;
        let (mut handle, mut function, ptx) = (null_mut(), null_mut(), [image.ptx.as_bytes(), &[0]].concat());
        // SAFETY: both images are NVRTC's, whole, and the PTX ends in a zero byte.
        unsafe {
            let mut loaded = CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU;
            if !image.cubin.is_empty() {
                loaded = sys::cuModuleLoadData(&mut handle, image.cubin.as_ptr().cast());
            }
            if matches!(loaded, CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU | CUresult::CUDA_ERROR_INVALID_IMAGE) {
                loaded = sys::cuModuleLoadData(&mut handle, ptx.as_ptr().cast());
            }
            check(loaded, "load a kernel")?;
            let module = Owned { handle, free: sys::cuModuleUnload, context: context.clone() };
            check(sys::cuModuleGetFunction(&mut function, handle, ENTRY.as_ptr()), "find a kernel")?;
            Ok(Self { function: Handle(function), module })
        }
    }

    /// Launches enough blocks for `threads` threads, and none if there are none.
    ///
    /// # Safety
    /// The context must be current, and `words` must be the kernel's parameters.
    pub unsafe fn launch(&self, threads: usize, block: usize, words: &mut [u64]) -> Result<()> {
        let Ok(blocks @ 0..=0x7fff_ffff) = u32::try_from(threads.div_ceil(block)) else {
            return Err(Error::device(format!("a kernel needs {threads} threads, which is more than one launch has")));
        };
        let mut parameters: Vec<*mut c_void> = words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let (function, stream) = (self.function.0, self.module.context.stream.0);
        if blocks == 0 {
            return Ok(());
        }
        check(
            // SAFETY: the driver copies the parameters before it returns, and the caller vouches for them.
            unsafe {
                sys::cuLaunchKernel(
                    function,
                    blocks,
                    1,
                    1,
                    block as u32,
                    1,
                    1,
                    0,
                    stream,
                    parameters.as_mut_ptr(),
                    null_mut(),
                )
            },
            "launch a kernel",
        )
    }
}

/// Launches recorded once, to be replayed with one call.
pub(super) struct Replay(Owned<sys::CUgraphExec>);

impl Replay {
    /// Records what `launch` puts in the stream, without running it. Nothing else may use the stream meanwhile.
    ///
    /// `None` if CUDA abandoned the recording, as it does when any thread waits for the whole GPU.
    pub fn record(context: &Arc<Context>, launch: impl FnOnce() -> Result<()>) -> Result<Option<Self>> {
        let (stream, mut graph, mut handle) = (context.stream.0, null_mut(), null_mut());
        let _recording = lock(&context.recording);
        // SAFETY: the stream is live, the capture is always ended, and each handle is checked before it is used.
        unsafe {
            check(
                sys::cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                "record a step",
            )?;
            let launched = launch();
            let ended = sys::cuStreamEndCapture(stream, &mut graph);
            let _graph = (!graph.is_null()).then(|| Owned {
                handle: graph,
                free: sys::cuGraphDestroy,
                context: context.clone(),
            });
            if ended == CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED {
                return Ok(None);
            }
            launched.and(check(ended, "record a step"))?;
            check(sys::cuGraphInstantiateWithFlags(&mut handle, graph, 0), "prepare a recorded step")?;
        }
        Ok(Some(Self(Owned { handle, free: sys::cuGraphExecDestroy, context: context.clone() })))
    }

    /// # Safety
    /// Every address that was recorded must be as valid now as it was then.
    pub unsafe fn launch(&self) -> Result<()> {
        // SAFETY: passed on to the caller.
        check(unsafe { sys::cuGraphLaunch(self.0.handle, self.0.context.stream.0) }, "launch a recorded step")
    }
}

/// A moment in the stream.
pub(super) struct Event(Owned<sys::CUevent>);

impl Event {
    pub fn now(context: &Arc<Context>) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the event is made before it is recorded, in a live stream.
        unsafe {
            check(sys::cuEventCreate(&mut handle, 0), "make an event")?;
            let event = Self(Owned { handle, free: sys::cuEventDestroy_v2, context: context.clone() });
            check(sys::cuEventRecord(handle, context.stream.0), "record an event").map(|()| event)
        }
    }

    /// Returns once the stream has passed this.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live and recorded.
        match unsafe { sys::cuEventQuery(self.0.handle) } {
            // SAFETY: as above.
            CUresult::CUDA_ERROR_NOT_READY => check(unsafe { sys::cuEventSynchronize(self.0.handle) }, "finish a copy"),
            outcome => check(outcome, "finish a copy"),
        }
    }

    /// Makes the next work in `later` wait for all that is in `earlier` now, without making the host wait.
    ///
    /// # Safety
    /// The context must be current, and both streams must be live in it.
    pub unsafe fn order(context: &Arc<Context>, earlier: sys::CUstream, later: sys::CUstream) -> Result<()> {
        let mut handle = null_mut();
        // SAFETY: the event is made before it is used, and the driver keeps it for as long as a stream waits for it.
        unsafe {
            check(
                sys::cuEventCreate(&mut handle, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32),
                "make an event",
            )?;
            let _event = Owned { handle, free: sys::cuEventDestroy_v2, context: context.clone() };
            check(sys::cuEventRecord(handle, earlier), "record an event")?;
            check(sys::cuStreamWaitEvent(later, handle, 0), "order two streams")
        }
    }

    /// The time from an earlier event, once the stream has passed both.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        // cudarc would ask for `cuEventElapsedTime_v2`, and panic with a driver from before CUDA 12.8.
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;
        let mut milliseconds = 0.0;
        // SAFETY: that is the function's signature, and both events are live and recorded.
        unsafe {
            let elapsed = libraries::driver()?.get::<Elapsed>("cuEventElapsedTime");
            let elapsed = elapsed.map_err(|cause| Error::device(format!("CUDA cannot time kernels: {cause}")))?;
            check(elapsed(&mut milliseconds, earlier.0.handle, self.0.handle), "time a kernel")?;
        }
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}
