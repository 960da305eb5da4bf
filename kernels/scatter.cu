// Adds a wave's rows to the rows of their targets. A thread has one column of one of the first `plain` groups, and a
// warp has one of each of the others, which are long. `real` is defined before this.
typedef unsigned int u32;
typedef unsigned long long u64;

extern "C" __global__ void ss_kernel(
    const real *__restrict__ from, real *__restrict__ to, const u32 *__restrict__ targets, const u32 *__restrict__ offsets,
    const u32 *__restrict__ rows, u64 width, u64 count, u64 plain
) {
    // The long groups start first.
    const u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x, shared = (count - plain) * width * 32;
    const bool is_long = thread < shared;
    const u64 place = is_long ? plain * width + thread / 32 : thread - shared, group = place / width, column = place % width;
    if (!is_long && group >= plain) return;
    const u32 first = is_long ? thread % 32 : 0, step = is_long ? 32 : 1, end = offsets[group + 1];
    real sum = 0;
    _Pragma("unroll 4") for (u32 at = offsets[group] + first; at < end; at += step) sum += from[rows[at] * width + column];
    if (is_long) {
        for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
    }
    if (first == 0) to[targets[group] * width + column] += sum;
}
