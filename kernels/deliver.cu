// Hands out what one upload brought. Its parcels are listed at `list`, and a thread moves `unit` bytes of one.
typedef unsigned char u8;
typedef unsigned long long u64;

// With a table, the bytes at `start` are the numbers of rows to take from it, or if the parcel `puts`, to put its rows in.
// The unit is 16, 4 or 1, and divides a row.
struct Parcel { u64 first_thread, start; u8 *to; const u8 *table; u64 row_bytes, unit, puts; };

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
    const u64 listed = own.table ? rows[at / own.row_bytes] * own.row_bytes + at % own.row_bytes : 0;
    const u8 *const from = own.table ? own.table + (own.puts ? at : listed) : upload + own.start + at;
    u8 *const to = own.to + (own.puts ? listed : at);
    if (own.unit == 16) *(uint4 *)to = *(const uint4 *)from;
    else if (own.unit == 4) *(unsigned *)to = *(const unsigned *)from;
    else *to = *from;
}
