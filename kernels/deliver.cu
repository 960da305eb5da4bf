// Hands out what one upload brought. Its parcels are listed at `list`, and a thread moves `unit` bytes of one.
typedef unsigned char u8;
typedef unsigned long long u64;

// With a table, the bytes at `start` are the numbers of rows to take from it. The unit is 16, 4 or 1, and divides a row.
struct Parcel { u64 first_thread, start; u8 *to; const u8 *table; u64 row_bytes, unit; };

extern "C" __global__ void ss_kernel(const u8 *__restrict__ upload, u64 list, u64 parcels, u64 threads) {
    const Parcel *const all = (const Parcel *)(upload + list);
    const u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= threads) return;
    u64 low = 0;
    for (u64 high = parcels; high - low > 1;) {
        const u64 middle = (low + high) / 2;
        if (all[middle].first_thread <= thread) low = middle; else high = middle;
    }
    const Parcel own = all[low];
    const u64 at = (thread - own.first_thread) * own.unit, *const rows = (const u64 *)(upload + own.start);
    const u8 *from = own.table ? own.table + rows[at / own.row_bytes] * own.row_bytes + at % own.row_bytes : upload + own.start + at;
    if (own.unit == 16) *(uint4 *)(own.to + at) = *(const uint4 *)from;
    else if (own.unit == 4) *(unsigned *)(own.to + at) = *(const unsigned *)from;
    else own.to[at] = *from;
}
