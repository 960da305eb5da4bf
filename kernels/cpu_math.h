// Elementary functions on vectors. In single precision the common ones are inline and good to a few units in the last
// place. The others call the C library for each lane that differs from the one before.
#if SS_DOUBLE
#define SS_LIBM(name) __builtin_##name
#else
#define SS_LIBM(name) __builtin_##name##f
#endif
#define SS_LIBRARY_UNARY(name)                                                                                \
    static __attribute__((noinline, unused)) vec ss_##name(vec x) {                                           \
        vec y = {0};                                                                                          \
        for (int j = 0; j < SS_LANES; j++) y[j] = j && ((ivec)x)[j] == ((ivec)x)[j - 1] ? y[j - 1] : SS_LIBM(name)(x[j]); \
        return y;                                                                                             \
    }
#define SS_LIBRARY_BINARY(name)                                                                \
    static __attribute__((noinline)) vec ss_##name(vec a, vec b) {                             \
        vec y = {0};                                                                           \
        for (int j = 0; j < SS_LANES; j++) {                                                   \
            const int same = j && ((ivec)a)[j] == ((ivec)a)[j - 1] && ((ivec)b)[j] == ((ivec)b)[j - 1]; \
            y[j] = same ? y[j - 1] : SS_LIBM(name)(a[j], b[j]);                                \
        }                                                                                      \
        return y;                                                                              \
    }

SS_INLINE vec ss_sqrt(vec x) {
#if defined(__AVX__) && SS_DOUBLE
    __asm__("vsqrtpd %0, %0" : "+v"(x));
#elif defined(__AVX__)
    __asm__("vsqrtps %0, %0" : "+v"(x));
#else
    SS_EACH_LANE(j) x[j] = SS_LIBM(sqrt)(x[j]);
#endif
    return x;
}

SS_INLINE vec ss_floor(vec x) {
    SS_EACH_LANE(j) x[j] = SS_LIBM(floor)(x[j]);
    return x;
}

#if SS_DOUBLE
SS_LIBRARY_UNARY(exp)
SS_LIBRARY_UNARY(expm1)
SS_LIBRARY_UNARY(log)
SS_LIBRARY_UNARY(log1p)
SS_LIBRARY_UNARY(tanh)
SS_LIBRARY_UNARY(erf)
SS_LIBRARY_UNARY(sin)
SS_LIBRARY_UNARY(cos)
#else
#define SS_HORNER(x, p, c) ss_fma(x, p, ss_splat(c))
SS_INLINE vec ss_with_sign(vec size, vec x) { return (vec)((ivec)size | ((ivec)x & (ivec)ss_splat(-0.0f))); }

// Splits e^x into 2 * half_scale * (1 + the result). Below e^-87, half_scale is 0: subnormal numbers are slow.
SS_INLINE vec ss_exp_parts(vec x, vec *half_scale) {
    x = ss_greater(ss_splat(-87.3f), ss_lesser(ss_splat(89.0f), x));
    // Adding 1.5 * 2^23 rounds to a whole number n, and leaves n + 126 in the low bits.
    const vec shifted = SS_HORNER(x, ss_splat(1.44269504f), 12582912.0f + 126), n = shifted - (12582912.0f + 126);
    const vec r = ss_fma(n, ss_splat(2.12194440e-4f), ss_fma(n, ss_splat(-0.693359375f), x));
    // Taylor's series, in pairs of terms that do not wait for each other.
    const vec square = r * r, high = SS_HORNER(r, ss_splat(1.0f / 5040), 1.0f / 720);
    const vec middle = SS_HORNER(r, ss_splat(1.0f / 120), 1.0f / 24), low = SS_HORNER(r, ss_splat(1.0f / 6), 0.5f);
    *half_scale = (vec)((uvec)shifted << 23);
    return ss_fma(square * square, ss_fma(square, high, middle), ss_fma(square, low, r));
}
SS_INLINE vec ss_exp(vec x) {
    vec half_scale;
    const vec rest = ss_exp_parts(x, &half_scale);
    return SS_HORNER(rest, ss_splat(2), 2) * half_scale;
}
SS_INLINE vec ss_expm1(vec x) {
    vec half_scale;
    const vec rest = ss_exp_parts(x, &half_scale);
    return ss_fma(half_scale, rest, half_scale - 0.5f) * 2;
}

// With x = 2^n * m and m near 1: log x = n log 2 + 2 atanh((m - 1) / (m + 1)).
SS_INLINE vec ss_log(vec x) {
    const ivec tiny = x < 0x1p-126f, bits = (ivec)ss_blend(tiny, x * 0x1p23f, x);
    const ivec n = (ivec)((uvec)bits - 0x3f3504f3) >> 23;
    const vec m = (vec)((uvec)bits - ((uvec)n << 23)), s = (m - 1) / (m + 1), z = s * s;
    const vec p = SS_HORNER(z, SS_HORNER(z, SS_HORNER(z, SS_HORNER(z, ss_splat(2.0f / 9), 2.0f / 7), 2.0f / 5), 2.0f / 3), 2);
    const vec y = ss_fma(SS_CONVERT(n - (tiny & 23), vec), ss_splat(0.693147181f), s * p);
    const vec odd = ss_blend(x == 0, ss_splat(-SS_INF), ss_blend(x > 0, x, ss_splat(SS_NAN)));
    return ss_blend((x > 0) & (x < (real)SS_INF), y, odd);
}
// The quotient undoes the rounding of 1 + x.
SS_INLINE vec ss_log1p(vec x) {
    const vec u = 1 + x;
    return ss_blend((u == 1) | (u == (real)SS_INF), x, ss_log(u) * (x / (u - 1)));
}

SS_INLINE vec ss_tanh(vec x) {
    const vec size = ss_abs(x), grown = ss_expm1(ss_blend(size > 10, ss_splat(20), size + size));
    return ss_with_sign(grown / (grown + 2), x);
}

// Taylor's series near 0, and beyond it formula 7.1.26 of Abramowitz and Stegun.
SS_INLINE vec ss_erf(vec x) {
    const vec size = ss_abs(x), z = x * x, t = 1 / SS_HORNER(size, ss_splat(0.3275911f), 1);
    vec near = SS_HORNER(z, SS_HORNER(z, ss_splat(-1.0f / 1320), 1.0f / 216), -1.0f / 42);
    near = SS_HORNER(z, SS_HORNER(z, SS_HORNER(z, near, 0.1f), -1.0f / 3), 1) * 1.12837917f * size;
    vec far = SS_HORNER(t, SS_HORNER(t, ss_splat(1.061405429f), -1.453152027f), 1.421413741f);
    far = 1 - SS_HORNER(t, SS_HORNER(t, far, -0.284496736f), 0.254829592f) * t * ss_exp(-z);
    return ss_with_sign(ss_blend(size < 0.5f, near, far), x);
}

// sin(x + quarters * pi / 2). Whole quarter turns are taken off in double precision, so that a result near 0 keeps its digits.
#define SS_FARTHEST_ANGLE 0x1p20f
static __attribute__((noinline, unused)) vec ss_sine(vec x, int quarters) {
    const vec shifted = SS_HORNER(x, ss_splat(0.636619772f), 12582912.0f);
    const dvec n = SS_CONVERT(shifted - 12582912.0f, dvec);
    const vec r = SS_CONVERT(SS_CONVERT(x, dvec) - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34, vec), z = r * r;
    const vec odd = SS_HORNER(z, SS_HORNER(z, SS_HORNER(z, ss_splat(1.0f / 362880), -1.0f / 5040), 1.0f / 120), -1.0f / 6);
    const vec even = SS_HORNER(z, SS_HORNER(z, SS_HORNER(z, ss_splat(-1.0f / 3628800), 1.0f / 40320), -1.0f / 720), 1.0f / 24);
    const uvec quadrant = (uvec)shifted + quarters;
    vec y = ss_blend((quadrant & 1) == 0, r * SS_HORNER(z, odd, 1), SS_HORNER(z, SS_HORNER(z, even, -0.5f), 1));
    y = (vec)((uvec)y ^ (quadrant & 2) << 30);

    const ivec is_far = ss_abs(x) > SS_FARTHEST_ANGLE;
    u64 words[sizeof(vec) / 8], any = 0;
    __builtin_memcpy(words, &is_far, sizeof words);
    _Pragma("GCC unroll 8") for (u32 j = 0; j < sizeof words / 8; j++) any |= words[j];
    for (int j = 0; any && j < SS_LANES; j++) if (is_far[j]) y[j] = quarters ? __builtin_cosf(x[j]) : __builtin_sinf(x[j]);
    return y;
}
#define ss_sin(x) ss_sine(x, 0)
#define ss_cos(x) ss_sine(x, 1)
#endif

SS_INLINE vec ss_sigmoid(vec x) { return 1 / (1 + ss_exp(-x)); }
SS_INLINE vec ss_softplus(vec x) { return ss_relu(x) + ss_log1p(ss_exp(-ss_abs(x))); }
