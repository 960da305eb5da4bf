// Vectors for CPU kernels, in the extensions that GCC and Clang share. No header is included, for compile time's sake.
// A wide value's lanes are columns. A narrow value's are SS_GROUP heads, or all the same if that is 1.
#if SS_DOUBLE
typedef i64 whole;
#else
typedef int whole;
#endif
#define SS_VECTOR(type) type __attribute__((vector_size(SS_LANES * sizeof(type))))
typedef SS_VECTOR(real) vec;
typedef SS_VECTOR(whole) ivec;
typedef SS_VECTOR(float) fvec;
typedef SS_VECTOR(double) dvec;
typedef SS_VECTOR(u32) uvec;
typedef SS_VECTOR(int) svec;
typedef SS_VECTOR(u16) hvec;
typedef vec nar;

#define SS_INF __builtin_inf()
#define SS_NAN __builtin_nan("")
#define SS_CONVERT __builtin_convertvector
#define SS_EACH_LANE(j) _Pragma("GCC unroll 16") for (int j = 0; j < SS_LANES; j++)
#if defined(__clang__) || __GNUC__ >= 12
#define SS_SHUFFLE __builtin_shufflevector
#else
#define SS_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif

SS_INLINE vec ss_splat(real x) { return x - (vec){0}; }
#define ss_narrow ss_splat
#define ss_number(narrow) (narrow)[0]
SS_INLINE vec ss_blend(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }
// The first `n` lanes of `a`, and the others of `b`.
SS_INLINE vec ss_first(int n, vec a, vec b) { return n == SS_LANES ? a : ss_blend((ivec){SS_IOTA} < n, a, b); }
SS_INLINE vec ss_ramp(int first, int step) { return SS_CONVERT((uvec){SS_IOTA} * (u32)step + (u32)first, vec); }

// C has no conditional on vectors, and GCC makes three instructions of `ss_blend`.
#if SS_DOUBLE
#define SS_PACKED(name) name "pd "
#else
#define SS_PACKED(name) name "ps "
#endif
#if defined(__AVX512VL__)
#define SS_SELECT(test, word)                                                                       \
    u16 mask;                                                                                       \
    __asm__(SS_PACKED("vcmp" word) "%2, %1, %0" : "=Yk"(mask) : "v"(l), "v"(r));                    \
    __asm__(SS_PACKED("vblendm") "%2, %1, %0%{%3%}" : "=v"(a) : "v"(b), "v"(a), "Yk"(mask))
#elif defined(__AVX__)
#define SS_SELECT(test, word) __asm__(SS_PACKED("vblendv") "%3, %2, %1, %0" : "=x"(a) : "x"(b), "x"(a), "x"(l test r))
#else
#define SS_SELECT(test, word) a = ss_blend(l test r, a, b)
#endif
#define SS_COMPARISON(name, test, word)                                                             \
    SS_INLINE vec ss_select_##name(vec l, vec r, vec a, vec b) { SS_SELECT(test, word); return a; } \
    SS_INLINE vec ss_##name(vec l, vec r) { return ss_select_##name(l, r, ss_splat(1), ss_splat(0)); }
SS_COMPARISON(lt, <, "lt")
SS_COMPARISON(le, <=, "le")
SS_COMPARISON(eq, ==, "eq")
SS_COMPARISON(ne, !=, "neq")

// `a` in the lanes before `n`, or in lane `n` alone, and `b` in the others. Here `n` is known only at run time.
SS_INLINE vec ss_before(int n, vec a, vec b) { return ss_select_lt((vec){SS_IOTA}, ss_splat(n), a, b); }
SS_INLINE vec ss_at(int n, vec a, vec b) {
    static const real numbers[] = {SS_IOTA};
    return ss_select_eq((vec){SS_IOTA}, ss_splat(numbers[n]), a, b);
}

// These give `b` if either is NaN.
#if defined(__AVX__)
SS_INLINE vec ss_greater(vec a, vec b) { __asm__(SS_PACKED("vmax") "%2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); return a; }
SS_INLINE vec ss_lesser(vec a, vec b) { __asm__(SS_PACKED("vmin") "%2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); return a; }
#else
SS_INLINE vec ss_greater(vec a, vec b) { return ss_select_lt(b, a, a, b); }
SS_INLINE vec ss_lesser(vec a, vec b) { return ss_select_lt(a, b, a, b); }
#endif

SS_INLINE vec ss_add(vec a, vec b) { return a + b; }
SS_INLINE vec ss_sub(vec a, vec b) { return a - b; }
SS_INLINE vec ss_mul(vec a, vec b) { return a * b; }
SS_INLINE vec ss_div(vec a, vec b) { return a / b; }
SS_INLINE vec ss_max(vec a, vec b) { return ss_select_ne(a, a, a, ss_greater(a, b)); }
SS_INLINE vec ss_min(vec a, vec b) { return ss_select_ne(a, a, a, ss_lesser(a, b)); }
SS_INLINE vec ss_neg(vec x) { return -x; }
SS_INLINE vec ss_abs(vec x) { return (vec)((ivec)x & ~(ivec)ss_splat(-0.0)); }
SS_INLINE vec ss_relu(vec x) { return ss_greater(ss_splat(0), x); }
SS_INLINE vec ss_sign(vec x) { return ss_blend(x > 0, ss_splat(1), ss_blend(x < 0, ss_splat(-1), x)); }

// Given the choice, Clang would always go through memory.
#ifdef __clang__
#define SS_OR_MEMORY "v"
#else
#define SS_OR_MEMORY "vm"
#endif
// The compiler fuses no product by itself, so that a recomputed value keeps its bits.
SS_INLINE vec ss_fma(vec a, vec b, vec c) {
#if defined(__FMA__) && SS_DOUBLE
    __asm__("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), SS_OR_MEMORY(b));
#elif defined(__FMA__)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), SS_OR_MEMORY(b));
#elif defined(__ARM_FEATURE_FMA) && !SS_DOUBLE
    SS_EACH_LANE(j) c[j] = __builtin_fmaf(a[j], b[j], c[j]);
#else
    c += a * b;
#endif
    return c;
}

// Whether any head's `x` is above `limit`.
SS_INLINE int ss_any_above(nar x, real limit) {
#if SS_GROUP == 1
    return x[0] > limit;
#else
    const ivec above = x > limit;
    u64 words[(SS_GROUP * sizeof(real) + 7) / 8], any = 0;
    __builtin_memcpy(words, &above, sizeof words);
    _Pragma("GCC unroll 8") for (u32 j = 0; j < sizeof words / 8; j++) any |= words[j];
    return any != 0;
#endif
}

SS_INLINE vec ss_keep(u32 row_key, u32 column, u32 step, u32 threshold) {
    uvec x = (uvec){SS_IOTA} * (step * SS_GOLDEN) + (row_key + column * SS_GOLDEN);
    const svec kept = (svec)(SS_MIX(x) >> 8) >= (int)threshold;
    return ss_blend(SS_CONVERT(kept, ivec), ss_splat(1), ss_splat(0));
}

SS_INLINE uvec ss_choose(svec mask, uvec a, uvec b) { return ((uvec)mask & a) | (~(uvec)mask & b); }
SS_INLINE vec ss_decode_bf16(hvec x) { return SS_CONVERT((fvec)(SS_CONVERT(x, uvec) << 16), vec); }
SS_INLINE hvec ss_encode_bf16(vec x) {
    const fvec single = SS_CONVERT(x, fvec);
    const uvec u = (uvec)single;
    return SS_CONVERT(ss_choose(single != single, u | 0x400000, u + 0x7fff + (u >> 16 & 1)) >> 16, hvec);
}
SS_INLINE vec ss_decode_f16(hvec x) {
    const uvec u = SS_CONVERT(x, uvec), rest = (u & 0x7fff) << 13;
    const uvec tiny = (uvec)((fvec)(rest + 0x38800000) - 0x1p-14f);
    const uvec finite = ss_choose(rest < 0x00800000, tiny, rest + 0x38000000);
    return SS_CONVERT((fvec)(ss_choose(rest >= 0x0f800000, rest | 0x7f800000, finite) | (u & 0x8000) << 16), vec);
}
SS_INLINE hvec ss_encode_f16(vec x) {
    const uvec bits = (uvec)SS_CONVERT(x, fvec), u = bits & 0x7fffffff;
    const uvec huge = ((uvec)(u > 0x7f800000) & 0x200) | 0x7c00;
    // Adding 0.5 leaves a subnormal's ten bits, rounded, at the bottom of the mantissa.
    const uvec tiny = (uvec)((fvec)u + 0.5f) - 0x3f000000, normal = (u + 0xc8000fff + (u >> 13 & 1)) >> 13;
    return SS_CONVERT(ss_choose(u >= 0x47800000, huge, ss_choose(u < 0x38800000, tiny, normal)) | (bits >> 16 & 0x8000), hvec);
}

// Loads and stores of the first `n` lanes touch no other memory. A masked one still waits for all the cache lines that
// its vector spans, so half and quarter vectors have their own instructions.
#define SS_FLOATS(n, p) (*(float(*)[n])(p))
SS_INLINE fvec ss_load_singles(const float *p, int n) {
    fvec x = {0};
    if (n == SS_LANES) __builtin_memcpy(&x, p, sizeof x);
#if defined(__AVX__) && SS_LANES > 4
    else if (n == 4) __asm__("vmovups %1, %x0" : "=v"(x) : "m"(SS_FLOATS(4, p)));
#endif
#if defined(__AVX512F__) && SS_LANES == 16
    else if (n == 8) __asm__("vmovups %1, %t0" : "=v"(x) : "m"(SS_FLOATS(8, p)));
    else x = __builtin_ia32_loadups512_mask(p, x, (1 << n) - 1);
#elif defined(__AVX__) && SS_LANES == 8
    else x = __builtin_ia32_maskloadps256((const fvec *)p, (svec){SS_IOTA} < n);
#elif defined(__AVX__) && SS_LANES == 4
    else x = __builtin_ia32_maskloadps((const fvec *)p, (svec){SS_IOTA} < n);
#else
    else SS_EACH_LANE(j) x[j] = j < n ? p[j] : 0;
#endif
    return x;
}
SS_INLINE void ss_store_singles(float *p, int n, fvec x) {
    if (n == SS_LANES) __builtin_memcpy(p, &x, sizeof x);
#if defined(__AVX512F__) && SS_LANES == 16
    else if (n == 8) __asm__("vmovups %t1, %0" : "=m"(SS_FLOATS(8, p)) : "v"(x));
    else __builtin_ia32_storeups512_mask(p, x, (1 << n) - 1);
#elif defined(__AVX512VL__) && SS_LANES == 8
    else __builtin_ia32_storeups256_mask((void *)p, x, (1 << n) - 1);
#else
    else __builtin_memcpy(p, &x, n * sizeof *p);
#endif
}
SS_INLINE vec ss_load_f32(const float *p, int n) { return SS_CONVERT(ss_load_singles(p, n), vec); }
SS_INLINE void ss_store_f32(float *p, int n, vec x) { ss_store_singles(p, n, SS_CONVERT(x, fvec)); }
SS_INLINE vec ss_round_f32(vec x) { return SS_CONVERT(SS_CONVERT(x, fvec), vec); }
SS_INLINE real ss_read_f32(const float *p) { return *p; }
SS_INLINE void ss_write_f32(float *p, real x) { *p = x; }

#define SS_ELEMENT(name, type, decode, encode)                                  \
    SS_INLINE vec ss_load_##name(const type *p, int n) {                        \
        SS_VECTOR(type) x = {0};                                                \
        if (n == SS_LANES) __builtin_memcpy(&x, p, sizeof x);                   \
        else SS_EACH_LANE(j) x[j] = j < n ? p[j] : 0;                           \
        return decode(x);                                                       \
    }                                                                           \
    SS_INLINE void ss_store_##name(type *p, int n, vec value) {                 \
        const SS_VECTOR(type) x = encode(value);                                \
        __builtin_memcpy(p, &x, n * sizeof *p);                                 \
    }                                                                           \
    SS_INLINE vec ss_round_##name(vec x) { return decode(encode(x)); }
#define SS_SCALAR(name, type, read)                                 \
    SS_INLINE real ss_read_##name(const type *p) { return read; } \
    SS_INLINE void ss_write_##name(type *p, real x) { ss_store_##name(p, 1, ss_splat(x)); }
#define SS_WIDEN(x) SS_CONVERT(x, vec)
#define SS_TO_F64(x) SS_CONVERT(x, dvec)
#define SS_TO_BOOL(x) SS_CONVERT((x != 0) & 1, SS_VECTOR(u8))
// As Rust's `as`: NaN gives 0, and the range is clamped.
SS_INLINE SS_VECTOR(i64) ss_encode_i64(vec x) {
    SS_VECTOR(i64) whole_numbers;
    for (int j = 0; j < SS_LANES; j++) {
        whole_numbers[j] = x[j] != x[j] ? 0 : x[j] >= 0x1p63 ? 0x7fffffffffffffff : x[j] < -0x1p63 ? -0x7fffffffffffffff - 1 : (i64)x[j];
    }
    return whole_numbers;
}
SS_ELEMENT(f16, u16, ss_decode_f16, ss_encode_f16)
SS_ELEMENT(bf16, u16, ss_decode_bf16, ss_encode_bf16)
SS_ELEMENT(f64, double, SS_WIDEN, SS_TO_F64)
SS_ELEMENT(i64, i64, SS_WIDEN, ss_encode_i64)
SS_ELEMENT(bool, u8, SS_WIDEN, SS_TO_BOOL)
SS_SCALAR(f16, u16, ss_load_f16(p, 1)[0])
SS_SCALAR(bf16, u16, ss_load_bf16(p, 1)[0])
SS_SCALAR(f64, double, *p)
SS_SCALAR(i64, i64, *p)
SS_SCALAR(bool, u8, *p)
SS_INLINE vec ss_load_residue(const i64 *p, int n) {
    vec x = {0};
    SS_EACH_LANE(j) if (j < n) x[j] = ss_read_residue(p + j);
    return x;
}

// Asks for the cache lines of `bytes` bytes at `p`.
SS_INLINE void ss_fetch(const void *p, int bytes, int may_straddle) {
    _Pragma("GCC unroll 16") for (int at = 0; at < bytes; at += 64) __builtin_prefetch((const char *)p + at);
    if (may_straddle) __builtin_prefetch((const char *)p + bytes - 1);
}
