//! The environment variables that change the card.

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaContext, result};

use crate::support::{Gpu, driver, is_alone, ptx};

#[test]
fn a_small_memory() {
    if is_alone("settings::a_small_memory", &[("GPU_SIM_MEMORY", "1M")]) {
        let gpu = Gpu::new();
        let most = gpu.allocate(1_000_000);
        assert_eq!(result::mem_get_info(), Ok((48_576, 1 << 20)));
        gpu.refuses(driver!(cuMemAlloc_v2(&mut 0, 50_000)), CUresult::CUDA_ERROR_OUT_OF_MEMORY, "48576 are free");
        driver!(cuMemFree_v2(most)).unwrap();
        gpu.allocate(50_000);
    }
}

#[test]
fn an_old_driver_and_card() {
    if is_alone("settings::an_old_driver_and_card", &[("GPU_SIM_DRIVER_VERSION", "12040"), ("GPU_SIM_ARCH", "8.6")]) {
        let gpu = Gpu::new();
        let mut version = 0;
        driver!(cuDriverGetVersion(&mut version)).unwrap();
        assert_eq!((version, CudaContext::new(0).unwrap().compute_capability()), (12040, Ok((8, 6))));
        gpu.refuses(gpu.load(&ptx("KERNEL() {}", &[])), CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "too new");
    }
}
