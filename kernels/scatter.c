// Adds a wave's rows to the rows of their targets, for the groups from `item[1]` to `item[2]`. A group's rows are summed
// first, in order, which keeps a long sum's errors small. `args` are those of scatter.cu, and SS_WIDTH comes before.
#define BLOCK 4
#define AHEAD 12

SS_INLINE void add_columns(const real *from, real *to, const u32 *rows, u32 count, u64 width, const int vectors, const int last) {
    vec sums[BLOCK] = {0};
    for (u32 at = 0; at < count; at++) {
        UNROLL for (int j = 0; j < vectors; j++) sums[j] += SS_LOAD(from + rows[at] * width + j * SS_LANES, last);
    }
    UNROLL for (int j = 0; j < vectors; j++) SS_STORE(to + j * SS_LANES, last, SS_LOAD(to + j * SS_LANES, last) + sums[j]);
}

void ss_kernel(const u64 *args, const u32 *item, u64 merging, void *slots, void *scratch) {
    const u64 width = SS_WIDTH, end = item[2];
    const u32 *const targets = (const u32 *)args[2], *const offsets = (const u32 *)args[3], *const all = (const u32 *)args[4];
    const real *const from = (const real *)args[0];
    for (u32 group = item[1]; group < end; group++) {
        const u32 *const rows = all + offsets[group], count = offsets[group + 1] - offsets[group];
        real *const to = (real *)args[1] + targets[group] * width;
        if (group + AHEAD < end) {
            ss_fetch((real *)args[1] + targets[group + AHEAD] * width, sizeof(real), 0);
            ss_fetch(from + all[offsets[group + AHEAD]] * width, sizeof(real), 0);
        }
        u64 column = 0;
        for (; column + BLOCK * SS_LANES <= width; column += BLOCK * SS_LANES) add_columns(from + column, to + column, rows, count, width, BLOCK, SS_LANES);
        for (; column + SS_LANES <= width; column += SS_LANES) add_columns(from + column, to + column, rows, count, width, 1, SS_LANES);
        if (column < width) add_columns(from + column, to + column, rows, count, width, 1, width - column);
    }
}
