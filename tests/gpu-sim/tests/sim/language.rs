//! Memory spaces, calls, parameters, and what threads do together.

use crate::support::{Gpu, assert_same, ptx};

/// Runs one block of 80 threads, whose last warp is half empty, and compares each thread's `r`.
#[track_caller]
fn check(declarations: &str, body: &str, expected: impl Fn(i64) -> i64) {
    let gpu = Gpu::new();
    let source = format!(
        "{declarations}
        KERNEL(long long* out, int one) {{ const int t = threadIdx.x; long long r = 0; {body}; out[t] = r; }}"
    );
    let kernel = gpu.load(&ptx(&source, &["-arch=compute_90", "-lineinfo"])).expect(body);
    let out = gpu.allocate(8 * 80);
    gpu.launch(kernel, 1, 80, &[out, 1]).expect(body);
    assert_same(body, &gpu.download::<i64>(out, 80), |thread| expected(thread as i64));
}

#[test]
fn arrays_in_every_space() {
    let arrays = "__constant__ short c[3] = {-1, 2, 3}; __device__ int g[4] = {5, 6}; __device__ int* p = g + 1;";
    check(arrays, "r = c[t % 3] * 100 + g[t % 4] * 10 + *p", |t| {
        [-1, 2, 3][t as usize % 3] * 100 + [5, 6, 0, 0][t as usize % 4] * 10 + 6
    });
    check("", "char a[37]; for (int j = 0; j < 36 + one; j++) a[j] = j - t; r = (signed char)a[t % 37]", |t| {
        t % 37 - t
    });
}

#[test]
fn calls_with_structs_and_generic_pointers() {
    let functions = "struct S { char c; double d; int i; };
        __device__ __noinline__ int twice(int x) { if (x > 50) return -x; return 2 * x; }
        __device__ __noinline__ S step(S s, const int* p) { s.c++; s.d *= 2; s.i += twice(*p); return s; }";
    let body = "__shared__ int s[80]; s[t] = t; int local = t + one;
        S v = {1, 1.5, t};
        for (int j = 0; j < t % 3; j++) v = step(v, t & 1 ? s + t : &local);
        r = v.c * 100000 + (long long)(v.d * 2) * 1000 + v.i";
    check(functions, body, |t| {
        let (steps, x) = (t % 3, t + 1 - t % 2);
        (1 + steps) * 100_000 + (3 << steps) * 1000 + t + steps * if x > 50 { -x } else { 2 * x }
    });
}

#[test]
fn a_switch() {
    let cases: String = (0..20).map(|case| format!("case {case}: r = t / (one + {case}); break;")).collect();
    check("", &format!("switch (t % 23) {{ {cases} default: r = -1; }}"), |t| {
        if t % 23 < 20 { t / (1 + t % 23) } else { -1 }
    });
}

#[test]
fn groups_shuffle_in_loops_of_different_lengths() {
    for width in [2, 4, 8, 16] {
        let body = format!(
            "unsigned mask = (1u << {width}) - 1 << (t & 31 & -{width});
            for (int j = 0; j < t / {width} % 7 * one; j++) {{
                int sum = t + j;
                for (int step = {width} / 2; step; step /= 2) sum += __shfl_xor_sync(mask, sum, step, {width});
                r += sum + __shfl_sync(mask, t, j, {width});
            }}"
        );
        check("", &body, |t| {
            let first = t / width * width;
            (0..t / width % 7).map(|j| (first..first + width).map(|t| t + j).sum::<i64>() + first + j % width).sum()
        });
    }
}

#[test]
fn shuffles_stop_at_the_ends_of_their_segments() {
    check("", "r = __shfl_up_sync(~0u, t, 3, 8)", |t| if t % 8 < 3 { t } else { t - 3 });
    check("", "r = __shfl_down_sync(~0u, (double)t, 3, 16)", |t| if t % 16 > 12 { t } else { t + 3 });
    check("", "if (t < 64) r = __shfl_xor_sync(~0u, t, 16)", |t| if t < 64 { t ^ 16 } else { 0 });
}

#[test]
fn votes_and_reductions() {
    check("", "r = __ballot_sync(~0u, t & 1)", |t| if t < 64 { 0xaaaa_aaaa } else { 0xaaaa });
    check("", "r = __any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t > 5)", |t| [0, 3, 2][t as usize / 32]);
    check("", "r = __reduce_min_sync(0xffu << (t & 24), 9 - t)", |t| 9 - (t | 7));
    check("", "r = __syncthreads_count(t % 4 == 0) + 100 * __syncthreads_or(t == 79) + __syncthreads_and(t)", |_| 120);
}

#[test]
fn lanes_meet_at_different_syncwarps() {
    let body = "__shared__ int s[80];
        if (t & one) { s[t] = t; __syncwarp(); r = s[t - 1]; } else { s[t] = -t; __syncwarp(); r = 2 * s[t + 1]; }";
    check("", body, |t| if t % 2 == 1 { 1 - t } else { 2 * (t + 1) });
}

#[test]
fn atomics() {
    let totals = "__device__ float f; __device__ double d; __device__ int low, bits, swapped;
        __device__ unsigned wraps; __device__ unsigned long long big;";
    let body = "atomicAdd(&f, 0.5f); atomicAdd(&d, 2.0); atomicMin(&low, 7 - t); atomicOr(&bits, 1 << t % 5);
        atomicInc(&wraps, 8); atomicAdd(&big, 1ull << 32); atomicCAS(&swapped, 0, 3); atomicCAS(&swapped, 0, 4);
        __syncthreads();
        long long all[] = {(long long)f, (long long)d, low, bits, wraps, (long long)big, swapped};
        r = all[t % 7]";
    check(totals, body, |t| [40, 160, -72, 31, 8, 80 << 32, 3][t as usize % 7]);
}

#[test]
fn a_large_struct_by_value() {
    let gpu = Gpu::new();
    let source = "struct P { long long* out; long long values[1000]; signed char small; };
        KERNEL(const __grid_constant__ P p) { p.out[threadIdx.x] = p.values[threadIdx.x] + p.small; }";
    let out = gpu.allocate(8000);
    let words: Vec<u64> = [out].into_iter().chain(0..1000).chain([0xfe]).collect();
    gpu.launch(gpu.compile(source), 1, 1000, &words).unwrap();
    assert_same(source, &gpu.download::<i64>(out, 1000), |index| index as i64 - 2);
}

#[test]
fn grids_and_blocks_of_three_dimensions() {
    let gpu = Gpu::new();
    let kernel = gpu.compile(
        r#"KERNEL(int* out) {
            int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, lane;
            int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
            asm("mov.u32 %0, %%laneid;" : "=r"(lane));
            asm volatile("prefetch.global.L2 [%0];" :: "l"(out - 1000));
            out[block * 105 + thread] = lane + warpSize * gridDim.z;
        }"#,
    );
    let out = gpu.allocate(4 * 24 * 105);
    gpu.launch_with(kernel, [2, 3, 4], [3, 5, 7], 0, &[out]).unwrap();
    assert_same("lanes", &gpu.download::<u32>(out, 24 * 105), |index| index as u32 % 105 % 32 + 128);
}

#[test]
fn offsets_beyond_four_gibibytes() {
    let gpu = Gpu::new();
    let large = gpu.allocate(5 << 30);
    gpu.launch(gpu.compile("KERNEL(int* p, long long at) { p[at] = 7; }"), 1, 1, &[large, 9 << 27]).unwrap();
    assert_eq!(gpu.download::<i32>(large + (9 << 29), 1), [7]);
}

#[test]
fn narrow_and_vector_accesses() {
    let arrays =
        "__device__ signed char c[80]; __device__ short4 s[80]; __device__ int2 i[80]; __device__ double2 d[80];";
    let body = "c[t] = -t; s[t] = {1, 2, (short)-t, 4}; i[t] = {t, 7}; d[t] = {0.5, 2.0 * t};
        __syncthreads();
        short4 a = s[t ^ 1]; int2 b = i[t ^ 1]; double2 e = d[t ^ 1];
        r = c[t ^ 1] * 1000000ll + a.z * a.w * 1000 + b.x * b.y + (int)(e.x * e.y)";
    check(arrays, body, |t| (t ^ 1) * (-1_000_000 - 4000 + 7 + 1));
}
