// One thread's tile of a matrix product. Graph layers multiply very tall tables by small matrices, so the tall operand
// is read where it lies, and fetched one block ahead. Only `b` is packed. Each element adds its terms in order.
// Here alone the compiler may fuse products, since no result is ever recomputed.
#ifdef __clang__
#pragma clang fp contract(fast)
#else
#pragma GCC optimize("fp-contract=fast")
#endif
#if SS_LANES * (SS_DOUBLE + 1) == 16 || defined(__aarch64__)
#define WIDEST 4  // 32 registers: 6 rows of 4 vectors, or 8 of fewer.
#define ROWS_FOR(vectors) (vectors == 4 ? 6 : 8)
#else
#define WIDEST 3  // 16 registers.
#define ROWS_FOR(vectors) (vectors == 3 ? 4 : vectors == 2 ? 6 : 8)
#endif
// The block sizes. The rows are a multiple of every `ROWS_FOR`.
#define ROWS 24
#define COLUMNS 128
#define TERMS 128
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

// Fetches `rows` rows of `bytes` bytes, a few cache lines at a time.
typedef struct { const char *row; i64 at, bytes, pitch, rows, quota; } Ahead;

static Ahead ahead_of(const real *first, i64 rows, i64 width, i64 pitch, i64 turns) {
    if (width == pitch && rows > 0) width *= rows, rows = 1;
    const i64 bytes = width * sizeof(real);
    return (Ahead){(const char *)first, 0, bytes, pitch * sizeof(real), rows, rows * (bytes / 64 + 1) / turns + 1};
}

SS_INLINE void fetch_some(Ahead *ahead) {
    for (i64 left = ahead->quota; left > 0 && ahead->rows > 0; left--) {
        __builtin_prefetch(ahead->row + ahead->at, 0, 2);
        ahead->at += 64;
        if (ahead->at >= ahead->bytes) ahead->at = 0, ahead->row += ahead->pitch, ahead->rows--;
    }
}

// `last` counts the columns in a panel's last vector.
typedef struct { const real *a; i64 a_row, a_term, rows, terms; const vec *b; real *c; i64 c_row, last, adds; } Panel;

SS_INLINE void multiply(const Panel p, Ahead *ahead, const int vectors) {
    const int height = ROWS_FOR(vectors);
    for (i64 first = 0; first < p.rows; first += height) {
        fetch_some(&ahead[0]);
        fetch_some(&ahead[1]);
        vec sums[8][WIDEST];
        const real *a[8];
        // Rows past the end repeat the last one, and are not stored.
        UNROLL for (int i = 0; i < height; i++) {
            a[i] = p.a + LESSER(first + i, p.rows - 1) * p.a_row;
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = ss_splat(0);
        }
        const vec *b = p.b, *const end = b + p.terms * vectors;
        _Pragma("GCC unroll 2") for (i64 at = 0; b < end; at += p.a_term, b += vectors) {
            vec row[WIDEST];
            UNROLL for (int j = 0; j < vectors; j++) row[j] = b[j];
            UNROLL for (int i = 0; i < height; i++) {
                const vec x = ss_splat(a[i][at]);
                UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += x * row[j];
            }
        }
        real *c = p.c + first * p.c_row;
        if (first + height <= p.rows && p.last == SS_LANES) {
            UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++) {
                real *to = c + i * p.c_row + j * SS_LANES;
                SS_STORE(to, SS_LANES, p.adds ? sums[i][j] + SS_LOAD(to, SS_LANES) : sums[i][j]);
            }
        } else {
            vec spilled[8 * WIDEST];
            UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++) spilled[i * vectors + j] = sums[i][j];
            _Pragma("GCC unroll 1") for (i64 i = 0; i < LESSER(height, p.rows - first); i++) UNROLL for (int j = 0; j < vectors; j++) {
                const int n = j == vectors - 1 ? p.last : SS_LANES;
                real *to = c + i * p.c_row + j * SS_LANES;
                SS_STORE(to, n, p.adds ? spilled[i * vectors + j] + SS_LOAD(to, n) : spilled[i * vectors + j]);
            }
        }
    }
}

// A function for each width, so that each has all the registers.
#define MULTIPLY(name, vectors) \
    static __attribute__((noinline)) void name(const Panel *p, Ahead *ahead) { multiply(*p, ahead, vectors); }
MULTIPLY(multiply_one, 1)
MULTIPLY(multiply_two, 2)
MULTIPLY(multiply_three, 3)
MULTIPLY(multiply_widest, WIDEST)

// The vectors in the next panel, of `left` in all. A panel of one vector is slow, so none is left over.
static i64 panel_width(i64 left) { return left == WIDEST + 1 ? WIDEST - 1 : LESSER(left, WIDEST); }

// A panel of a transposed matrix, in squares of four by four. A small tile of rows would otherwise wait for this.
typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));
static void pack_turned(real *packed, const real *b, i64 b_column, i64 terms, i64 columns) {
    for (i64 column = 0; column < columns; column += 4) {
        for (i64 term = 0; term < terms; term += 4) {
            quad q[4];
            UNROLL for (int j = 0; j < 4; j++) q[j] = *(const quad *)(b + (column + j) * b_column + term);
            const quad even[2] = {{q[0][0], q[1][0], q[0][1], q[1][1]}, {q[2][0], q[3][0], q[2][1], q[3][1]}};
            const quad odd[2] = {{q[0][2], q[1][2], q[0][3], q[1][3]}, {q[2][2], q[3][2], q[2][3], q[3][3]}};
            real *const to = packed + term * columns + column;
            *(quad *)to = (quad){even[0][0], even[0][1], even[1][0], even[1][1]};
            *(quad *)(to + columns) = (quad){even[0][2], even[0][3], even[1][2], even[1][3]};
            *(quad *)(to + 2 * columns) = (quad){odd[0][0], odd[0][1], odd[1][0], odd[1][1]};
            *(quad *)(to + 3 * columns) = (quad){odd[0][2], odd[0][3], odd[1][2], odd[1][3]};
        }
    }
}

static void pack(vec *packed, const real *b, i64 b_term, i64 b_column, i64 terms, i64 columns) {
    for (i64 first = 0, vectors; first < columns; first += vectors * SS_LANES) {
        vectors = panel_width((columns - first + SS_LANES - 1) / SS_LANES);
        const int is_full = first + vectors * SS_LANES <= columns, is_plain = b_column == 1 && is_full;
        if (!is_plain && is_full && b_term == 1 && terms % 4 == 0 && SS_LANES % 4 == 0) {
            pack_turned((real *)packed, b + first * b_column, b_column, terms, vectors * SS_LANES);
            packed += terms * vectors;
            continue;
        }
        for (i64 term = 0; is_plain && term < terms; term++) {
            UNROLL for (int j = 0; j < WIDEST; j++) if (j < vectors) *packed++ = SS_LOAD(b + term * b_term + first + j * SS_LANES, SS_LANES);
        }
        for (i64 term = 0; !is_plain && term < terms; term++) {
            for (i64 column = first; column < first + vectors * SS_LANES; column += SS_LANES, packed++) {
                const real *from = b + term * b_term + column * b_column;
                const int n = LESSER(columns - column, SS_LANES);
                *packed = b_column == 1 ? SS_LOAD(from, n) : ss_splat(0);
                if (b_column != 1) for (int j = 0; j < n; j++) ((real *)packed)[j] = from[j * b_column];
            }
        }
    }
}

static void dense(i64 m, i64 n, i64 k, const real *a, i64 a_row, i64 a_term, const real *b, i64 b_term, i64 b_column, real *c, i64 adds, vec *packed) {
    // In a sum over the table's rows, both operands are tall, and a shorter block keeps them in the nearest cache.
    const int both_tall = a_term != 1;
    const i64 block = both_tall ? TERMS / 2 : TERMS;
    for (i64 term = 0; term < k || term == 0; term += block) {
        for (i64 column = 0; column < n; column += COLUMNS) {
            const i64 terms = LESSER(k - term, block), columns = LESSER(n - column, COLUMNS);
            const i64 vectors = (columns + SS_LANES - 1) / SS_LANES, turns = (vectors * ROWS + 8 * WIDEST - 1) / (8 * WIDEST);
            pack(packed, b + term * b_term + column * b_column, b_term, b_column, terms, columns);
            Ahead ahead[2];
            if (both_tall) {
                const i64 later = LESSER(k - term - terms, block), all = turns * (m / ROWS + 1);
                ahead[0] = ahead_of(a + (term + terms) * a_term, column == 0 ? later : 0, m, a_term, all);
                ahead[1] = ahead_of(b + (term + terms) * b_term + column, later, columns, b_term, all);
            }
            for (i64 row = 0; row < m; row += ROWS) {
                Panel p = {a + row * a_row + term * a_term, a_row, a_term, LESSER(m - row, ROWS), terms, packed, c + row * n + column, n, SS_LANES, adds || term > 0};
                if (!both_tall) {
                    ahead[0] = ahead_of(p.a + ROWS * a_row, column == 0 ? ROWS : 0, terms, a_row, turns);
                    ahead[1] = ahead_of(p.c + ROWS * n, term == 0 ? ROWS : 0, columns, n, turns);
                }
                for (i64 left = vectors, width; left > 0; left -= width, p.b += width * terms, p.c += width * SS_LANES) {
                    width = panel_width(left);
                    if (width == left) p.last = columns - (vectors - 1) * SS_LANES;
                    if (width == 1) multiply_one(&p, ahead);
                    else if (width == 2) multiply_two(&p, ahead);
                    else if (width == 3) multiply_three(&p, ahead);
                    else multiply_widest(&p, ahead);
                }
            }
        }
    }
}
