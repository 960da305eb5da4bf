//! The driver's calls, and the limits that it holds them to.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUfunction_attribute, CUresult};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, result};

use crate::support::{Gpu, driver, is_alone, ptx, simulator};

const INVALID: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;

#[test]
fn cudarcs_safe_layer_works() {
    let _gpu = Gpu::new();
    let context = CudaContext::new(0).unwrap();
    assert!(context.name().unwrap().contains("simulated"));
    assert_eq!(context.compute_capability().unwrap(), (9, 0));
    let module = context.load_module(ptx("KERNEL(int* x, int by) { x[threadIdx.x] += by; }", &[]).into()).unwrap();
    let (stream, function) = (context.default_stream(), module.load_function("k").unwrap());
    let mut x = stream.alloc_zeros::<i32>(3).unwrap();
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (3, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the arguments are the kernel's, and it stays within `x`.
    unsafe { stream.launch_builder(&function).arg(&mut x).arg(&5).launch(config) }.unwrap();
    assert_eq!(stream.clone_dtoh(&x.clone()).unwrap(), [5; 3]);
}

#[test]
fn the_limits_of_a_launch() {
    let gpu = Gpu::new();
    let kernel = gpu.compile("KERNEL() {}");
    let launch = |grid, block, shared| gpu.launch_with(kernel, grid, block, shared, &[]);
    launch([1, 65535, 1], [1, 1, 1], 0).unwrap();
    launch([1; 3], [16, 1, 64], 48 << 10).unwrap();
    gpu.refuses(launch([0, 1, 1], [1; 3], 0), INVALID, "the grid");
    gpu.refuses(launch([1 << 31, 1, 1], [1; 3], 0), INVALID, "the grid");
    gpu.refuses(launch([1, 65536, 1], [1; 3], 0), INVALID, "the grid");
    gpu.refuses(launch([1; 3], [1, 1, 65], 0), INVALID, "the block");
    gpu.refuses(launch([1; 3], [33, 32, 1], 0), INVALID, "1056 threads");
    gpu.refuses(launch([1; 3], [1; 3], (48 << 10) + 1), INVALID, "shared memory");

    let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    gpu.refuses(driver!(cuFuncSetAttribute(kernel.function, attribute, 228 << 10)), INVALID, "shared memory");
    driver!(cuFuncSetAttribute(kernel.function, attribute, 227 << 10)).unwrap();
    launch([1; 3], [1; 3], 227 << 10).unwrap();

    let bounded = gpu.compile(r#"extern "C" __global__ void __launch_bounds__(128, 2) k() {}"#);
    let mut most = 0;
    driver!(cuFuncGetAttribute(
        &mut most,
        CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        bounded.function
    ))
    .unwrap();
    assert_eq!(most, 128);
    gpu.refuses(gpu.launch(bounded, 1, 129, &[]), INVALID, "over the limit of 128");
}

#[test]
fn the_limits_of_a_module() {
    let gpu = Gpu::new();
    let invalid = CUresult::CUDA_ERROR_INVALID_PTX;
    let shared = "KERNEL(int i) { __shared__ volatile char s[49153]; s[i] = 1; }";
    gpu.refuses(gpu.load(&ptx(shared, &[])), invalid, "49153 bytes of static shared memory");
    // NVRTC itself refuses more, so its output has to be edited.
    let widest = ptx("struct P { char c[32764]; }; KERNEL(P p) {}", &[]);
    gpu.load(&widest).unwrap();
    gpu.refuses(gpu.load(&widest.replace("32764", "32765")), invalid, "32765 bytes of parameters");
    gpu.refuses(gpu.load(&ptx("KERNEL() {}", &["-arch=compute_100"])), invalid, "cannot run on sm_90");
    gpu.refuses(gpu.load("\x7fELF\x02\x01\x01"), CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU, "not a cubin");
    gpu.refuses(gpu.load(&widest[..widest.rfind('}').unwrap()]), invalid, "ends too soon");
    gpu.refuses(gpu.load(&ptx("__global__ void other() {}", &[])), CUresult::CUDA_ERROR_NOT_FOUND, "no kernel `k`");
}

#[test]
fn an_unloaded_kernel_cannot_run() {
    let gpu = Gpu::new();
    let kernel = gpu.compile("KERNEL() {}");
    driver!(cuModuleUnload(kernel.module)).unwrap();
    gpu.refuses(gpu.launch(kernel, 1, 1, &[]), CUresult::CUDA_ERROR_INVALID_HANDLE, "not a live handle");
}

#[test]
fn a_call_needs_a_context_on_its_own_thread() {
    let gpu = Gpu::new();
    let kernel = gpu.compile("KERNEL() {}");
    let elsewhere = std::thread::spawn(|| driver!(cuMemAlloc_v2(&mut 0, 4))).join().unwrap();
    assert_eq!(elsewhere.unwrap_err().0, CUresult::CUDA_ERROR_INVALID_CONTEXT);
    driver!(cuCtxSetCurrent(null_mut())).unwrap();
    gpu.refuses(gpu.launch(kernel, 1, 1, &[]), CUresult::CUDA_ERROR_INVALID_CONTEXT, "no context is current");
}

#[test]
fn the_life_of_the_context() {
    if is_alone("driver::the_life_of_the_context", &[]) {
        assert_eq!(result::device::get_count().unwrap_err().0, CUresult::CUDA_ERROR_NOT_INITIALIZED);
        let gpu = Gpu::new();
        let leaked = gpu.upload(&[1u8]);
        driver!(cuDevicePrimaryCtxRelease_v2(0)).unwrap();
        gpu.refuses(driver!(cuCtxSynchronize()), CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED, "released");
        gpu.refuses(Gpu::new().try_download::<u8>(leaked, 1), INVALID, "use after free");
        assert_eq!(simulator().live_bytes(), 1);
    }
}

#[test]
fn copies_and_fills() {
    let gpu = Gpu::new();
    let (a, b) = (gpu.allocate(8000), gpu.upload(&[0u8; 8000]));
    driver!(cuMemsetD32Async(a, 0x0403_0201, 1999, gpu.stream)).unwrap();
    driver!(cuMemsetD8_v2(a + 7991, 9, 2)).unwrap();
    driver!(cuMemcpyDtoD_v2(b, a + 1, 7999)).unwrap();
    assert_eq!(gpu.download::<u8>(b + 7988, 7), [2, 3, 9, 9, 2, 3, 4]);
    gpu.refuses(gpu.try_download::<u8>(b, 8000), INVALID, "uninitialised: byte 7995");
    gpu.refuses(gpu.try_download::<u8>(b + 7999, 2), INVALID, "out of bounds");
    gpu.refuses(driver!(cuMemsetD32_v2(a + 2, 0, 1)), INVALID, "misaligned");
    gpu.refuses(driver!(cuMemcpyDtoD_v2(a, a + 4, 8)), INVALID, "overlap");
    gpu.refuses(driver!(cuMemcpyHtoD_v2(a, b as _, 4)), INVALID, "not a host address");
    gpu.refuses(gpu.try_download::<u8>(&raw const a as u64, 1), INVALID, "not a device address");
    gpu.refuses(driver!(cuMemAlloc_v2(&mut 0, 0)), INVALID, "empty");
    gpu.refuses(driver!(cuMemFree_v2(a + 4)), INVALID, "not the start");
    driver!(cuMemFree_v2(a)).unwrap();
    gpu.refuses(driver!(cuMemFree_v2(a)), INVALID, "not the start of a live allocation");
}

#[test]
fn events_measure_time() {
    let gpu = Gpu::new();
    let [mut start, mut end] = [null_mut(); 2];
    driver!(cuEventCreate(&mut start, 0)).unwrap();
    driver!(cuEventCreate(&mut end, 0)).unwrap();
    driver!(cuEventRecord(start, gpu.stream)).unwrap();
    // SAFETY: both events are live.
    let elapsed = || unsafe { result::event::elapsed(start, end) };
    gpu.refuses(elapsed(), CUresult::CUDA_ERROR_INVALID_HANDLE, "not been recorded");
    std::thread::sleep(std::time::Duration::from_millis(5));
    driver!(cuEventRecord(end, gpu.stream)).unwrap();
    assert!(elapsed().unwrap() >= 5.0);
}

#[test]
fn errors_have_names() {
    simulator();
    let error = cudarc::driver::DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    assert_eq!((error.error_name(), error.error_string()), (Ok(c"CUDA_ERROR_OUT_OF_MEMORY"), Ok(c"out of memory")));
}
