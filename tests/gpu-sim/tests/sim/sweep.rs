//! A whole attention kernel of the kind that the simulator exists for, and its speed on one.

use std::time::Instant;

use crate::support::{Gpu, ptx, random};

/// Sixteen lanes take a vertex's 64 features, and each pair of lanes one of its 8 heads.
const ATTENTION: &str = "
KERNEL(const int* __restrict__ starts, const int* __restrict__ sources,
       const float4* __restrict__ x, float4* out, int n) {
    int v = (blockIdx.x * blockDim.x + threadIdx.x) / 16, lane = threadIdx.x % 16;
    if (v >= n) return;
    unsigned mask = 0xffffu << (threadIdx.x & 16);
    float4 own = x[v * 16 + lane], sum = {0, 0, 0, 0};
    float top = -1e30f, total = 0;
    for (int e = starts[v]; e < starts[v + 1]; e++) {
        float4 u = x[sources[e] * 16ll + lane];
        float score = own.x * u.x + own.y * u.y + own.z * u.z + own.w * u.w;
        score += __shfl_xor_sync(mask, score, 1);
        float next = fmaxf(top, score), keep = expf(top - next), p = expf(score - next);
        sum = {sum.x * keep + p * u.x, sum.y * keep + p * u.y, sum.z * keep + p * u.z, sum.w * keep + p * u.w};
        total = total * keep + p;
        top = next;
    }
    out[v * 16 + lane] = {sum.x / total, sum.y / total, sum.z / total, sum.w / total};
}";

#[test]
fn attention_agrees_with_the_host() {
    check(301, 6, "-arch=compute_90");
}

#[test]
fn threads_share_a_kernel_and_its_input() {
    let gpu = Gpu::new();
    let kernel = gpu.compile("KERNEL(const int* in, int* out, int by) { out[threadIdx.x] = by * in[threadIdx.x]; }");
    let (function, input) = (kernel.function as usize, gpu.upload(&[3; 256]));
    std::thread::scope(|scope| {
        for by in 0..4 {
            scope.spawn(move || {
                let gpu = Gpu::new();
                let kernel = crate::support::Kernel { module: std::ptr::null_mut(), function: function as _ };
                for _ in 0..200 {
                    let out = gpu.allocate(1024);
                    gpu.launch(kernel, 1, 256, &[input, out, by]).unwrap();
                    assert_eq!(gpu.download::<u32>(out, 256), [3 * by as u32; 256]);
                }
                assert_eq!(gpu.probe.calls().kernel_launches, 200);
            });
        }
    });
}

#[test]
#[ignore = "a measurement"]
fn speed() {
    println!("attention over a million edges: {:.2} s", check(100_000, 10, "-arch=compute_90"));
    let gpu = Gpu::new();
    let kernel = gpu.compile(
        "KERNEL(const float* x, float* y, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] = fmaxf(2 * x[i] + 1, 0);
        }",
    );
    let (x, y) = (gpu.upload(&vec![1f32; 4 << 20]), gpu.allocate(16 << 20));
    for (count, repeats) in [(4 << 20, 10), (256, 10_000)] {
        let start = Instant::now();
        (0..repeats).for_each(|_| gpu.launch(kernel, count / 256, 256, &[x, y, count.into()]).unwrap());
        println!("a map over {count} floats: {:.1?}", start.elapsed() / repeats);
    }
}

/// Returns the seconds that the launch took.
pub fn check(vertices: usize, mean_degree: u64, arch: &str) -> f64 {
    let gpu = Gpu::new();
    let mut starts = vec![0];
    for bits in random(vertices, 1) {
        starts.push(starts[starts.len() - 1] + 1 + (bits % (2 * mean_degree - 1)) as u32);
    }
    let sources: Vec<u32> = random(starts[vertices] as usize, 2).map(|bits| (bits % vertices as u64) as u32).collect();
    let x: Vec<f32> = random(vertices * 64, 3).map(|bits| f32::from(bits as i16) / 32768.0).collect();
    let out = gpu.allocate(vertices * 256);
    let kernel = gpu.load(&ptx(ATTENTION, &[arch, "--fmad=false"])).unwrap();
    let arguments = [gpu.upload(&starts), gpu.upload(&sources), gpu.upload(&x), out, vertices as u64];
    let start = Instant::now();
    gpu.launch(kernel, vertices.div_ceil(16) as u32, 256, &arguments).unwrap();
    let seconds = start.elapsed().as_secs_f64();

    for (index, actual) in gpu.download::<f32>(out, vertices.min(500) * 64).into_iter().enumerate() {
        let (v, feature) = (index / 64, index % 64);
        let neighbours = sources[starts[v] as usize..starts[v + 1] as usize].iter().map(|&u| u as usize);
        let weight = |u: usize| (feature & !7..=feature | 7).map(|j| x[v * 64 + j] * x[u * 64 + j]).sum::<f32>().exp();
        let sum: f32 = neighbours.clone().map(|u| weight(u) * x[u * 64 + feature]).sum();
        let expected = sum / neighbours.map(weight).sum::<f32>();
        assert!((actual - expected).abs() < 1e-5, "vertex {v}, feature {feature}: {actual}, not {expected}");
    }
    seconds
}
