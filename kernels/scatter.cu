// Adds a wave's rows to the rows of their targets, each group in order. A thread has one column of one group.
// `real` is defined before this.
typedef unsigned int u32;
typedef unsigned long long u64;

extern "C" __global__ void ss_kernel(
    const real *__restrict__ from, real *__restrict__ to, const u32 *__restrict__ targets, const u32 *__restrict__ offsets,
    const u32 *__restrict__ rows, u64 width, u64 count
) {
    const u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x, group = thread / width, column = thread % width;
    if (group >= count) return;
    real sum = 0;
    for (u32 at = offsets[group]; at < offsets[group + 1]; at++) sum += from[rows[at] * width + column];
    to[targets[group] * width + column] += sum;
}
