//! What the probe reports, and the failures that it orders.

use cudarc::driver::sys::CUresult;

use crate::probe::{Calls, Counts};
use crate::support::{Gpu, driver};

/// The counts of one warp. `in` has 64 Ki floats.
fn count(body: &str) -> Counts {
    let gpu = Gpu::new();
    let kernel = gpu.compile(&format!("KERNEL(float* in, float* out, int one) {{ int t = threadIdx.x; {body} }}"));
    gpu.probe.record(true);
    gpu.launch(kernel, 1, 32, &[gpu.upload(&vec![1f32; 1 << 16]), gpu.allocate(4096), 1]).unwrap();
    gpu.probe.launches()[0].total()
}

#[test]
fn sectors() {
    for (body, loaded, stored) in [
        ("out[t] = in[t];", 4, 4),
        ("out[t + 1] = in[0];", 1, 5),
        ("out[2 * t] = in[8 * t];", 32, 8),
        ("((float4*)out)[t] = ((float4*)in)[t];", 16, 16),
        ("if (t < 8) out[t] = in[t % 2 * 100];", 2, 1),
        ("__shared__ float s[32]; s[t] = t; __syncwarp(); out[t] = s[t ^ one];", 0, 4),
    ] {
        let counts = count(body);
        assert_eq!((counts.sectors_loaded, counts.sectors_stored), (loaded, stored), "{body}");
    }
}

#[test]
fn the_cache_keeps_a_small_working_set_and_not_a_large_one() {
    let twice = |floats: u32| {
        count(&format!(
            "float s = 0; for (int j = t; j < 2 * {floats}; j += 32 * one) s += in[j % {floats}]; out[t] = s;"
        ))
    };
    let (small, large) = (twice(1024), twice(65536));
    assert_eq!((small.sectors_loaded, small.sectors_loaded_after_l1), (256, 128));
    assert_eq!((large.sectors_loaded, large.sectors_loaded_after_l1), (16384, 16384));
    let interleaved = count("out[2 * t] = 1; out[2 * t + one] = 2;");
    assert_eq!((interleaved.sectors_stored, interleaved.sectors_stored_after_l1), (16, 8));
}

#[test]
fn atomics() {
    let counts = count("atomicAdd(in + t, 1); if (t < 5) atomicAdd((int*)in + 100, t);");
    assert_eq!((counts.float_atomics, counts.integer_atomics), (32, 5));
}

#[test]
fn lanes_join_again_even_where_the_text_puts_an_arm_last() {
    let gpu = Gpu::new();
    let text = ".version 8.0 .target sm_80 .address_size 64
        .entry k() {
            .reg .b32 r; .reg .pred p;
            mov.u32 r, %tid.x;
            setp.lt.u32 p, r, 8;
            @p bra arm;
        join:
            add.u32 r, r, 1;
            setp.lt.u32 p, r, 11;
            @p bra join;
            ret;
        arm:
            mov.u32 r, 9;
            bra join;
        }";
    gpu.probe.record(true);
    gpu.launch(gpu.load(text).unwrap(), 3, 32, &[]).unwrap();
    let launches = gpu.probe.launches();
    assert_eq!((&*launches[0].kernel, launches[0].grid, launches[0].block), ("k", [3, 1, 1], [32, 1, 1]));
    // The start, the arm, three turns of the loop (lanes 0 to 9 take two, and lane 8 three), and the return.
    let (instructions, active_lanes) = (3 + 2 + 9 + 1, 3 * 32 + 2 * 8 + 3 * (32 + 10 + 1) + 32);
    assert_eq!(launches[0].blocks, [Counts { instructions, active_lanes, ..Counts::default() }; 3]);
}

#[test]
fn calls_and_what_is_live() {
    let gpu = Gpu::new();
    let (bytes, modules) = (gpu.probe.live_bytes(), gpu.probe.live_modules());
    let kernel = gpu.compile("KERNEL() {}");
    let (kept, freed) = (gpu.upload(&[1u8; 10]), gpu.allocate(100));
    gpu.launch(kernel, 1, 1, &[]).unwrap();
    gpu.download::<u8>(kept, 3);
    assert_eq!((gpu.probe.live_bytes(), gpu.probe.live_modules()), (bytes + 110, modules + 1));
    let expected = Calls { allocations: 2, kernel_launches: 1, ..Calls::default() };
    let expected = Calls { copies_to_device: 1, bytes_to_device: 10, copies_to_host: 1, bytes_to_host: 3, ..expected };
    assert_eq!(gpu.probe.calls(), expected);
    assert!(gpu.probe.launches().is_empty());

    gpu.probe.reset();
    driver!(cuModuleUnload(kernel.module)).unwrap();
    driver!(cuMemFreeAsync(kept, gpu.stream)).unwrap();
    std::thread::spawn(move || driver!(cuMemFreeAsync(freed, Gpu::new().stream))).join().unwrap().unwrap();
    assert_eq!((gpu.probe.live_bytes(), gpu.probe.live_modules()), (bytes, modules));
    assert_eq!(gpu.probe.calls(), Calls { frees: 1, ..Calls::default() });
}

#[test]
fn an_ordered_failure_happens_once_and_on_one_thread() {
    let gpu = Gpu::new();
    let (kernel, total) = (gpu.compile("KERNEL(int* total) { ++*total; }"), gpu.upload(&[0]));
    gpu.probe.fail_allocation(2);
    gpu.probe.fail_launch(2);
    std::thread::spawn(|| [Gpu::new().allocate(1), Gpu::new().allocate(1)]).join().unwrap();
    gpu.allocate(1);
    gpu.refuses(driver!(cuMemAlloc_v2(&mut 0, 1)), CUresult::CUDA_ERROR_OUT_OF_MEMORY, "on request");
    gpu.allocate(1);
    gpu.launch(kernel, 1, 1, &[total]).unwrap();
    gpu.refuses(gpu.launch(kernel, 1, 1, &[total]), CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "on request");
    gpu.launch(kernel, 1, 1, &[total]).unwrap();
    assert_eq!(gpu.download::<i32>(total, 1), [2]);
}
