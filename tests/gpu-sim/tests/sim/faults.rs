//! A planted bug for each check of a kernel. Each kernel is right when `bug` is 0, which must pass.

use cudarc::driver::sys::CUresult;

use crate::support::{Gpu, driver};

const ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;
const MISALIGNED: CUresult = CUresult::CUDA_ERROR_MISALIGNED_ADDRESS;
const INSTRUCTION: CUresult = CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION;
pub const FAILED: CUresult = CUresult::CUDA_ERROR_LAUNCH_FAILED;

/// Runs two blocks of 64 threads. `in` has 128 zeros, and `out` room for 128 floats.
pub fn launcher(gpu: &Gpu, body: &str) -> impl Fn(u64) -> crate::support::Outcome {
    let kernel = gpu.compile(&format!(
        "extern __shared__ float dynamic[];
        __constant__ float table[4] = {{1, 2, 3, 4}};
        KERNEL(float* in, float* out, int bug) {{
            const int t = threadIdx.x, i = blockIdx.x * 64 + t;
            {body}
        }}"
    ));
    move |bug| gpu.launch_with(kernel, [2, 1, 1], [64, 1, 1], 256, &[gpu.upload(&[0f32; 128]), gpu.allocate(512), bug])
}

#[track_caller]
pub fn check(body: &str, code: CUresult, words: &str) {
    let gpu = Gpu::new();
    let launch = launcher(&gpu, body);
    gpu.refuses(launch(1), code, words);
    assert_eq!(launch(0), Ok(()), "{}", gpu.message());
}

#[test]
fn out_of_bounds_in_global_memory() {
    check("out[i] = in[i + bug];", ADDRESS, "thread 63: out of bounds: 4 bytes at offset 512 of 512");
    check("out[i - bug] = 1;", ADDRESS, "thread 0: out of bounds: 4 bytes at offset -4 of 512");
    check("out[i + bug] = 1;", ADDRESS, "thread 63: out of bounds");
    check("atomicAdd(in + 128 * bug, 1);", ADDRESS, "out of bounds");
    check("out[i] = table[t % 4 + bug];", ADDRESS, "out of bounds: 4 bytes at offset 16 of 16");
}

#[test]
fn out_of_bounds_in_shared_and_local_memory() {
    let neighbours =
        "__shared__ float a[64], b[64]; a[t + bug] = t; b[t] = i; __syncthreads(); out[i] = a[t ^ 1] + b[0];";
    check(neighbours, ADDRESS, "out of bounds: 4 bytes at offset 256 of 256");
    check("dynamic[t + bug] = 1;", ADDRESS, "`dynamic`: thread 63: out of bounds");
    check(
        "float a[16]; for (int j = 0; j < 16; j++) a[j] = in[j]; out[i] = a[t % 16 + bug];",
        ADDRESS,
        "offset 64 of 64",
    );
}

#[test]
fn misaligned() {
    check("float4 v = *(float4*)(in + bug); out[i] = v.x + v.y + v.z + v.w;", MISALIGNED, "16 bytes at offset 4");
    check("if (i < 32) *(float*)((char*)out + 4 * i + bug) = 1;", MISALIGNED, "4 bytes at offset 1");
    check("if (i == 0) *(float*)((char*)out + bug) = 1;", MISALIGNED, "4 bytes at offset 1");
}

#[test]
fn uninitialised() {
    check("if (i == 0) out[0] = (bug ? out : in)[5];", FAILED, "uninitialised: 4 bytes read at offset 20");
    check("in[i] = 2 * (bug ? out : in)[i];", FAILED, "uninitialised: 4 bytes read at offset 0");
    check("atomicAdd(bug ? out : in, 1);", FAILED, "uninitialised");
    let half_written = "((volatile short*)out)[2 * i] = 1; if (!bug) ((volatile short*)out)[2 * i + 1] = 1;
        in[i] = ((volatile float*)out)[i];";
    check(half_written, FAILED, "uninitialised");
    check("float a[16]; for (int j = bug; j < 16; j++) a[j] = in[j]; out[i] = a[t % 16];", FAILED, "uninitialised");
}

#[test]
fn shared_memory_is_not_inherited_from_the_last_block() {
    let body = "__shared__ float s[64]; if (!(bug && blockIdx.x)) s[t] = t; __syncthreads(); out[i] = s[t ^ 1];";
    check(body, FAILED, "block [1, 0, 0]");
}

#[test]
fn use_after_free_and_host_pointers() {
    let gpu = Gpu::new();
    let kernel = gpu.compile("KERNEL(float* out) { *out = 1; }");
    let freed = gpu.allocate(4);
    gpu.launch(kernel, 1, 1, &[freed]).unwrap();
    driver!(cuMemFree_v2(freed)).unwrap();
    gpu.allocate(4);
    gpu.refuses(gpu.launch(kernel, 1, 1, &[freed]), ADDRESS, "use after free");
    gpu.refuses(gpu.launch(kernel, 1, 1, &[0]), ADDRESS, "not a device address");
    let mut host = 0f32;
    gpu.refuses(gpu.launch(kernel, 1, 1, &[&raw mut host as u64]), ADDRESS, "not a device address");
}

#[test]
fn constants_are_read_only() {
    check(r#"if (bug) asm volatile("st.f32 [%0], 0f00000000;" :: "l"(table));"#, ADDRESS, "read-only");
}

#[test]
fn a_generic_address_is_not_a_global_one() {
    let body = r#"asm volatile("st.global.f32 [%0], 0f00000000;" :: "l"(bug ? dynamic + t : out + i));"#;
    check(body, ADDRESS, "not in Global memory");
}

#[test]
fn wrong_shuffle_masks() {
    check("out[i] = __shfl_xor_sync(bug ? 0xffff : ~0u, t, 1);", INSTRUCTION, "lane 16 is not in its own mask");
    let own_group = "unsigned group = 0xfu << (t & 28);";
    check(&format!("{own_group} out[i] = __shfl_xor_sync(group, t, 2 << bug);"), INSTRUCTION, "lane 0 reads lane 4");
    let one_differs = format!("{own_group} out[i] = __shfl_xor_sync(bug && t == 0 ? ~0u : group, t, 1);");
    check(&one_differs, INSTRUCTION, "gives a different mask");
    check("if (t >= 48 - bug) return; out[i] = __shfl_xor_sync(~0u, t, 1);", INSTRUCTION, "lane 14 reads lane 15");
}

#[test]
fn a_full_mask_in_a_loop_that_some_groups_have_left() {
    let body = "float x = t;
        for (int j = 0; j <= t / 8 + in[0]; j++) x += __shfl_xor_sync(bug ? ~0u : 0xffu << (t & 24), x, 1);
        __syncthreads();
        out[i] = x;";
    check(body, INSTRUCTION, "which never arrive");
}

#[test]
fn divergent_barriers() {
    check("if (t >= 32 * bug) __syncthreads(); out[i] = 1;", FAILED, "divergent barrier: 32 of 64 threads");
    check("if (t < bug) return; __syncthreads(); out[i] = 1;", FAILED, "divergent barrier: 63 of 64 threads");
    check("for (int j = 0; j < 2 + bug * (t & 1); j++) __syncthreads();", FAILED, "divergent barrier");
    let two_barriers = "if (t < 32 * bug) { out[i] = 1; __syncthreads(); } else { in[i] = __syncthreads_count(t); }";
    check(two_barriers, FAILED, "divergent barrier: 32 of 64 threads");
}

#[test]
fn a_trap() {
    check("if (bug && i == 70) __trap();", FAILED, "thread 6 trapped");
}

#[test]
fn what_is_not_modelled_is_refused_when_it_is_loaded() {
    let gpu = Gpu::new();
    for (source, words) in [
        ("KERNEL() { __nanosleep(1); }", "the opcode `nanosleep` is not modelled"),
        (r#"KERNEL(int* p) { asm("add.sat.s32 %0, %0, %0;" : "+r"(*p)); }"#, "the modifier `.sat` is not modelled"),
        (r#"KERNEL(int* p) { asm("add.f16x2 %0, %0, %0;" : "+r"(*p)); }"#, "the type is not modelled"),
        (r#"KERNEL() { asm volatile("bar.sync 0, 32;"); }"#, "this many operands"),
        ("KERNEL(long long* p) { *p = clock64(); }", "`%clock64` is not declared, or not modelled"),
        (r#"KERNEL() { printf("hello"); }"#, "`vprintf` is not defined"),
        (
            "__device__ int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2); } KERNEL(int* p) { *p = f(*p); }",
            "recursion",
        ),
    ] {
        let ptx = crate::support::ptx(source, &["-arch=compute_90"]);
        gpu.refuses(gpu.load(&ptx), CUresult::CUDA_ERROR_INVALID_PTX, words);
    }
}
