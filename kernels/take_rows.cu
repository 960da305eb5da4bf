// Copies the rows that `rows` names, `unit` bytes a thread. The unit is 16, 4 or 1, and divides a row.
extern "C" __global__ void ss_kernel(
    const unsigned char *__restrict__ table, const unsigned long long *__restrict__ rows,
    unsigned char *__restrict__ taken, unsigned long long row_bytes, unsigned long long unit, unsigned long long count
) {
    const unsigned long long thread = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x, at = thread * unit;
    if (thread >= count) return;
    const unsigned char *from = table + rows[at / row_bytes] * row_bytes + at % row_bytes;
    if (unit == 16) *(uint4 *)(taken + at) = *(const uint4 *)from;
    else if (unit == 4) *(unsigned *)(taken + at) = *(const unsigned *)from;
    else taken[at] = *from;
}
