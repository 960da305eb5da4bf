// One tile of a matrix product. If the tall operand is nearly all zeros, as bags of words and one-hot rows are, they are
// skipped. That changes no sum as long as the other operand is finite. All other products go to gemm_dense.h.
typedef struct { const real *at; i64 rows, columns, pitch; } Table;

// Skipping pays when fewer than one element in this many is not zero.
#define SPARSITY 24
// The rows that are looked at to judge a table, and how far ahead rows are fetched.
#define SAMPLED_ROWS 16
#define ROWS_AHEAD 16
// The columns whose zeros are one word of bits, and the vectors of the other operand that are handled at a time.
#define WORD 64
#define VECTORS (COLUMNS / SS_LANES)

// A bit for each of the first `count` elements, at most WORD, that is not zero.
static u64 nonzeros(const real *p, i64 count) {
    u64 bits = 0;
    i64 at = 0;
#if defined(__AVX__)
    for (; at + SS_LANES <= count; at += SS_LANES) {
#if defined(__AVX512F__)
        u16 some;
        __asm__(SS_PACKED("vcmpneq") "%2, %1, %0" : "=Yk"(some) : "v"(SS_LOAD(p + at, SS_LANES)), "v"(ss_splat(0)));
#else
        u32 some;
        __asm__(SS_PACKED("vmovmsk") "%1, %0" : "=r"(some) : "x"(SS_LOAD(p + at, SS_LANES) != 0));
#endif
        bits |= (u64)some << at;
    }
#endif
    for (; at < count; at++) bits |= (u64)(p[at] != 0) << at;
    return bits;
}

static int is_sparse(const Table s) {
    if (s.columns < WORD || s.rows < SAMPLED_ROWS) return 0;
    i64 room = SAMPLED_ROWS * s.columns / SPARSITY;
    for (i64 sample = 0; sample < SAMPLED_ROWS && room > 0; sample++) {
        const real *row = s.at + sample * s.rows / SAMPLED_ROWS * s.pitch;
        // With no instruction for it, `__builtin_popcountll` calls the compiler's own library, which no kernel links.
        for (i64 at = 0; at < s.columns; at += WORD)
            for (u64 bits = nonzeros(row + at, LESSER(s.columns - at, WORD)); bits; bits &= bits - 1) room--;
    }
    return room > 0;
}

// `zeros` is a sum of products with 0.
static int is_all_finite(vec zeros) {
    int all = 1;
    for (int j = 0; j < SS_LANES; j++) all &= zeros[j] == 0;
    return all;
}

static __attribute__((noinline)) vec load_some(const real *p, i64 count) { return SS_LOAD(p, LESSER(count, SS_LANES)); }

// Runs `...` for each `x` that is not zero among `terms` columns of a row, `at` columns after `term`.
#define EACH_NONZERO(s, row, term, terms, ...)                                                         \
    for (i64 word = 0; word < terms; word += WORD) {                                                   \
        const real *const from = s.at + row * s.pitch + term + word;                                   \
        ss_fetch(from + ROWS_AHEAD * s.pitch, WORD * sizeof(real), 1);                                 \
        for (u64 bits = nonzeros(from, LESSER(terms - word, WORD)); bits; bits &= bits - 1) {          \
            const i64 at = word + __builtin_ctzll(bits);                                               \
            const vec x = ss_splat(from[at - word]);                                                   \
            __VA_ARGS__                                                                                \
        }                                                                                              \
    }

// c = s b, where `b` has `n` columns. The terms are added in the dense kernel's order, so a row keeps its bits.
static __attribute__((noinline)) int sparse_product(const Table s, const real *b, i64 b_term, i64 b_column, i64 n, real *c, vec *local) {
    for (i64 column = 0; column < n; column += COLUMNS) {
        const i64 columns = LESSER(n - column, COLUMNS), vectors = (columns + SS_LANES - 1) / SS_LANES;
        for (i64 term = 0; term < s.columns; term += TERMS) {
            const i64 terms = LESSER(s.columns - term, TERMS);
            vec zeros = ss_splat(0);
            for (i64 at = 0; at < terms; at++) {
                const real *from = b + (term + at) * b_term + column * b_column;
                local[(at + 1) * vectors - 1] = ss_splat(0);
                for (i64 j = 0; j < columns; j++) ((real *)(local + at * vectors))[j] = from[j * b_column];
            }
            for (i64 at = 0; at < terms * vectors; at++) zeros += local[at] * 0;
            if (!is_all_finite(zeros)) return 0;
            for (i64 row = 0; row < s.rows; row++) {
                vec sums[VECTORS];
                int is_due = term == 0;
                for (i64 j = 0; j < vectors; j++) sums[j] = ss_splat(0);
                EACH_NONZERO(s, row, term, terms, is_due = 1; for (i64 j = 0; j < vectors; j++) sums[j] += x * local[at * vectors + j];)
                for (i64 j = 0; is_due && j < vectors; j++) {
                    real *to = c + row * n + column + j * SS_LANES;
                    const int count = LESSER(columns - j * SS_LANES, SS_LANES);
                    SS_STORE(to, count, term ? sums[j] + SS_LOAD(to, count) : sums[j]);
                }
            }
        }
    }
    return 1;
}

// c = s' d, whose elements lie `c_s` apart along the columns of `s`, and `c_d` apart along those of `d`.
static __attribute__((noinline)) int sparse_outer(const Table s, const Table d, real *c, i64 c_s, i64 c_d, vec *local) {
    vec zeros = ss_splat(0);
    for (i64 row = 0; row < d.rows; row++) {
        for (i64 at = 0; at < d.columns; at += SS_LANES) zeros += load_some(d.at + row * d.pitch + at, d.columns - at) * 0;
    }
    if (!is_all_finite(zeros)) return 0;
    for (i64 column = 0; column < d.columns; column += COLUMNS) {
        const i64 columns = LESSER(d.columns - column, COLUMNS), whole = columns / SS_LANES, vectors = (columns + SS_LANES - 1) / SS_LANES;
        for (i64 term = 0; term < s.columns; term += TERMS) {
            const i64 terms = LESSER(s.columns - term, TERMS);
            for (i64 at = 0; at < terms * vectors; at++) local[at] = ss_splat(0);
            for (i64 row = 0; row < s.rows; row++) {
                const real *const other = d.at + row * d.pitch + column;
                EACH_NONZERO(s, row, term, terms,
                    for (i64 j = 0; j < whole; j++) local[at * vectors + j] += x * SS_LOAD(other + j * SS_LANES, SS_LANES);
                    if (whole < vectors) local[at * vectors + whole] += x * load_some(other + whole * SS_LANES, columns % SS_LANES);)
            }
            for (i64 j = 0; j < columns; j++) {
                for (i64 at = 0; at < terms; at++) c[(term + at) * c_s + (column + j) * c_d] = ((real *)(local + at * vectors))[j];
            }
        }
    }
    return 1;
}

// The entry point. `args`: m, n, k; a, and its steps to the next row and term; b, and its steps to the next term and column; c,
// and whether to add to it.
void ss_kernel(const i64 *args, const u32 *item, u64 merging, void *slots, void *scratch) {
    const i64 m = args[0], n = args[1], k = args[2], a_row = args[4], a_term = args[5], b_term = args[7], b_column = args[8];
    const real *const a = (const real *)args[3], *const b = (const real *)args[6];
    real *const c = (real *)args[9];
    vec local[TERMS * VECTORS];
    const Table rows = {a, m, k, a_row}, left = {a, k, m, a_term}, right = {b, k, n, b_term};
    const i64 adds = args[10];
    if (!adds && a_term == 1 && is_sparse(rows) && sparse_product(rows, b, b_term, b_column, n, c, local)) return;
    if (!adds && a_row == 1 && b_column == 1) {
        if (is_sparse(right) && sparse_outer(right, left, c, 1, n, local)) return;
        if (is_sparse(left) && sparse_outer(left, right, c, n, 1, local)) return;
    }
    dense(m, n, k, a, a_row, a_term, b, b_term, b_column, c, adds, local);
}
