// Puts a call's single numbers side by side, and sets the word before them to `mark` if a table is not finite.
// SS_ENTRIES is defined before this.
typedef unsigned long long u64;

// A table has the bits of its type's exponent. A number has none, and `count` is then its place in the report.
struct Entry { const char *start; u64 size, exponent, count; };
struct Request { u64 *report, mark, entries; Entry all[SS_ENTRIES]; };

__device__ u64 read(const Entry &entry, u64 at) {
    const char *const p = entry.start + at * entry.size;
    return entry.size == 8 ? *(const u64 *)p : entry.size == 4 ? *(const unsigned *)p : entry.size == 2 ? *(const unsigned short *)p : (unsigned char)*p;
}

extern "C" __global__ void ss_kernel(const Request request) {
    const u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x, threads = (u64)gridDim.x * blockDim.x;
    bool is_finite = true;
    for (u64 next = 0; next < request.entries; next++) {
        const Entry entry = request.all[next];
        if (!entry.exponent && thread == 0) request.report[entry.count] = read(entry, 0);
        for (u64 at = thread; entry.exponent && at < entry.count; at += threads) is_finite &= (~read(entry, at) & entry.exponent) != 0;
    }
    if (!is_finite) atomicExch(request.report, request.mark);
}
