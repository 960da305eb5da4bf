// The prelude of CUDA kernels. It includes no header, so NVRTC needs no toolkit.
// A thread holds one head: a narrow value is a number, and a wide one is SS_LANES neighbouring columns.
// Every kernel declares its place in full, whether or not it needs it all.
#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used
template <class T> struct alignas(SS_LANES * sizeof(T)) Pack {
    T lanes[SS_LANES];
    SS_INLINE T &operator[](int j) { return lanes[j]; }
    SS_INLINE T operator[](int j) const { return lanes[j]; }
};
typedef Pack<real> vec;
typedef real nar;

#define SS_INF __int_as_float(0x7f800000)
#define SS_NAN __int_as_float(0x7fc00000)
#define SS_EACH_LANE(j) _Pragma("unroll") for (int j = 0; j < SS_LANES; j++)
#define SS_LANEWISE(expression) \
    vec y;                      \
    SS_EACH_LANE(j) y[j] = expression; \
    return y;

SS_INLINE vec ss_splat(real x) { SS_LANEWISE(x) }
SS_INLINE nar ss_narrow(real x) { return x; }
#define ss_number(narrow) (narrow)
SS_INLINE vec ss_first(int, vec a, vec) { return a; }
SS_INLINE vec ss_ramp(int first, int step) { SS_LANEWISE(first + j * step) }
SS_INLINE bool ss_any_above(nar x, real limit) { return x > limit; }
SS_INLINE vec ss_keep(u32 row_key, u32 column, u32 step, u32 threshold) {
    SS_LANEWISE(ss_keep_one(row_key, column + j * step, threshold))
}

#define SS_UNARY(name, expression)                             \
    SS_INLINE real ss_##name(real x) { return expression; } \
    SS_INLINE vec ss_##name(vec x) { SS_LANEWISE(ss_##name(x[j])) }
#define SS_BINARY(name, expression)                                    \
    SS_INLINE real ss_##name(real a, real b) { return expression; } \
    SS_INLINE vec ss_##name(vec a, vec b) { SS_LANEWISE(ss_##name(a[j], b[j])) }
#define SS_LIBRARY_UNARY(name) SS_UNARY(name, name(x))
#define SS_LIBRARY_BINARY(name) SS_BINARY(name, name(a, b))
#define SS_COMPARISON(name, test)                                                                   \
    SS_BINARY(name, a test b)                                                                       \
    SS_INLINE real ss_select_##name(real l, real r, real a, real b) { return l test r ? a : b; } \
    SS_INLINE vec ss_select_##name(vec l, vec r, vec a, vec b) { SS_LANEWISE(l[j] test r[j] ? a[j] : b[j]) }

SS_COMPARISON(lt, <)
SS_COMPARISON(le, <=)
SS_COMPARISON(eq, ==)
SS_COMPARISON(ne, !=)
SS_BINARY(add, a + b)
SS_BINARY(sub, a - b)
SS_BINARY(mul, a * b)
SS_BINARY(div, a / b)
SS_BINARY(max, a > b || a != a ? a : b)
SS_BINARY(min, a < b || a != a ? a : b)
SS_UNARY(neg, -x)
SS_UNARY(abs, fabs(x))
SS_UNARY(sign, x > 0 ? 1 : x < 0 ? -1 : x)
SS_UNARY(sigmoid, 1 / (1 + exp(-x)))
SS_UNARY(relu, x < 0 ? 0 : x)
SS_UNARY(softplus, ss_relu(x) + log1p(exp(-fabs(x))))
SS_INLINE real ss_fma(real a, real b, real c) { return fma(a, b, c); }
SS_INLINE vec ss_fma(vec a, vec b, vec c) { SS_LANEWISE(fma(a[j], b[j], c[j])) }

SS_INLINE float ss_decode_f16(u16 x) {
    float single;
    asm("cvt.f32.f16 %0, %1;" : "=f"(single) : "h"(x));
    return single;
}
SS_INLINE u16 ss_encode_f16(float x) {
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
}
SS_INLINE float ss_decode_bf16(u16 x) { return __uint_as_float((u32)x << 16); }
SS_INLINE u16 ss_encode_bf16(float x) {
    const u32 u = __float_as_uint(x);
    return (x != x ? u | 0x400000 : u + 0x7fff + (u >> 16 & 1)) >> 16;
}
SS_INLINE i64 ss_encode_i64(real x) { return x != x ? 0 : (i64)x; }

// A pack is one aligned load or store of up to 16 bytes.
#define SS_ELEMENT(name, type, decode, encode)                                         \
    SS_UNARY(round_##name, decode(encode(x)))                                          \
    SS_INLINE real ss_read_##name(const type *p) { return decode(*p); }                \
    SS_INLINE void ss_write_##name(type *p, real x) { *p = encode(x); }                \
    SS_INLINE vec ss_load_##name(const type *p, int) {                                 \
        const Pack<type> x = *(const Pack<type> *)p;                                   \
        SS_LANEWISE(decode(x[j]))                                                      \
    }                                                                                  \
    SS_INLINE void ss_store_##name(type *p, int, vec x) {                              \
        Pack<type> y;                                                                  \
        SS_EACH_LANE(j) y[j] = encode(x[j]);                                           \
        *(Pack<type> *)p = y;                                                          \
    }
SS_ELEMENT(f16, u16, ss_decode_f16, ss_encode_f16)
SS_ELEMENT(bf16, u16, ss_decode_bf16, ss_encode_bf16)
SS_ELEMENT(f32, float, real, float)
SS_ELEMENT(f64, double, real, double)
SS_ELEMENT(i64, i64, real, ss_encode_i64)
SS_ELEMENT(bool, u8, real, bool)
SS_INLINE vec ss_load_residue(const i64 *p, int) { SS_LANEWISE(ss_read_residue(p + j)) }

// The lanes of the aligned group of `size` threads that this one is in. Each SS_TOGETHER threads take the same branches,
// and where that is a warp, the mask is a constant.
SS_INLINE u32 ss_group_mask(u32 size) { return size == 32 ? ~0u : ((1u << size % 32) - 1) << (threadIdx.x % 32 & -size); }

// Dropout's keys for N edges. Threads that have the same edges hash one each.
template <int N> SS_INLINE void ss_row_keys(Key key, u32 site, const u32 (&rows)[N], u32 (&keys)[N]) {
    constexpr int SHARING = N < SS_TOGETHER ? N : SS_TOGETHER;
    _Pragma("unroll") for (int first = 0; first < N; first += SHARING) {
        // As a choice, this would become an index, and put the rows on the stack.
        u32 row = 0;
        _Pragma("unroll") for (int j = 0; j < SHARING; j++) row += rows[first + j] * (threadIdx.x % SHARING == j);
        const u32 own = ss_row_key(key, site, row);
        _Pragma("unroll") for (int j = 0; j < SHARING; j++) {
            keys[first + j] = SHARING == 1 ? own : __shfl_sync(ss_group_mask(SS_TOGETHER), own, j, SHARING);
        }
    }
}

// Reduces over a head: first within a thread, then among its SS_THREADS threads. Each ends with the same bits.
#define SS_ACROSS(name, join)                                                                   \
    SS_INLINE nar ss_across_##name(const vec *parts) {                                          \
        real x = parts[0][0];                                                                   \
        SS_EACH_LANE(j) if (j > 0) x = join(x, parts[0][j]);                                    \
        _Pragma("unroll") for (int step = SS_THREADS / 2; step > 0; step /= 2) {                \
            x = join(x, __shfl_xor_sync(ss_group_mask(SS_TOGETHER), x, step));                  \
        }                                                                                       \
        return x;                                                                               \
    }
SS_ACROSS(sum, ss_add)
SS_ACROSS(max, ss_max)
SS_ACROSS(min, ss_min)

// The value that the thread `step` away has.
SS_INLINE real ss_exchange(u32 mask, real x, int step) { return __shfl_xor_sync(mask, x, step); }
SS_INLINE vec ss_exchange(u32 mask, vec x, int step) { SS_LANEWISE(ss_exchange(mask, x[j], step)) }

// A row that starts inside a sector would have each load share a sector with the next. So the threads whose columns lie
// past an aligned boundary run one chunk behind the others, and take their last chunk first. This says if one does.
template <class T> SS_INLINE bool ss_lags(const T *row, int lane) {
    return (u32)((u64)row / sizeof(Pack<T>)) % SS_THREADS + lane >= SS_THREADS;
}
template <int N> SS_INLINE int ss_column(int turn, bool lags, int lane) {
    return ((lags ? (turn + N - 1) % N : turn) * SS_THREADS + lane) * SS_LANES;
}
template <auto load, class T, int N> SS_INLINE void ss_load_row(const T *row, int lane, vec (&turns)[N]) {
    const bool lags = ss_lags(row, lane);
    _Pragma("unroll") for (int turn = 0; turn < N; turn++) {
        const int d = ss_column<N>(turn, lags, lane);
        turns[turn] = (turn > 0 && turn < N - 1) || d < SS_WIDTH ? load(row + d, SS_LANES) : vec{};
    }
}
// This waits for the loads, so it comes after those of all the edges in flight.
template <class T, int N> SS_INLINE void ss_straighten(const T *row, int lane, const vec *turns, vec (&chunks)[N]) {
    const bool lags = ss_lags(row, lane);
    _Pragma("unroll") for (int k = 0; k < N; k++) {
        SS_EACH_LANE(j) chunks[k][j] = lags ? turns[(k + 1) % N][j] : turns[k][j];
    }
}
template <auto store, class T, int N> SS_INLINE void ss_store_row(T *row, int lane, const vec (&chunks)[N]) {
    const bool lags = ss_lags(row, lane);
    _Pragma("unroll") for (int turn = 0; turn < N; turn++) {
        const int d = ss_column<N>(turn, lags, lane);
        vec x;
        SS_EACH_LANE(j) x[j] = lags ? chunks[(turn + N - 1) % N][j] : chunks[turn][j];
        if ((turn > 0 && turn < N - 1) || d < SS_WIDTH) store(row + d, SS_LANES, x);
    }
}

// Reads an item's row numbers from an interleaved array, a piece ahead of their use.
struct List {
    struct alignas(4 * SS_PIECE) Piece { u32 numbers[SS_PIECE]; };
    const Piece *__restrict__ next;
    u32 begin, end;
    Piece held, ahead;
};
SS_INLINE List ss_open_list(const u32 *__restrict__ numbers, u32 begin, u32 end) {
    List list = {(const List::Piece *)numbers + begin, begin, end};
    if (begin < end) list.ahead = *list.next;
    return list;
}
// The N numbers from `base` on. Moving the rest down keeps them in registers.
template <int N> SS_INLINE void ss_take(List &list, u32 base, u32 (&rows)[N]) {
    if (N == SS_PIECE || (base - list.begin) % SS_PIECE == 0) {
        list.held = list.ahead;
        list.next += SS_INTERLEAVED;
        if (list.end - base > SS_PIECE) list.ahead = *list.next;
    }
    _Pragma("unroll") for (int j = 0; j < N; j++) rows[j] = list.held.numbers[j];
    _Pragma("unroll") for (int j = N; j < SS_PIECE; j++) list.held.numbers[j - N] = list.held.numbers[j];
}
