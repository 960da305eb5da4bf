// The baseline: a thread for each edge and feature, atomics into the destination, and tables of edges for attention.
// It is CUDA, and also its own CPU twin in C. The twin runs on one thread, where it needs no atomics.
// Rows are HEADS by WIDTH floats; both are defined before this file.
typedef unsigned int u32;
typedef unsigned long long u64;
#define ROW (HEADS * WIDTH)
#define SLOPE 0.2f

// Tables that are added to are cleared beforehand.
typedef struct {
    u64 edges;
    const u32 *src, *dst;
    const float *x, *dy, *left, *right;
    float *y, *dx, *d_left, *d_right;
    // For each vertex and head.
    u32 *top;
    float *total, *dot;
    // For each edge and head.
    float *weight, *d_weight;
} Tables;

// A kernel's body runs for each edge `e` from `u` to `v`, head `h`, and column `c` of a row of HEADS by `width`.
#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#define KERNEL(name, width, ...)                                                           \
    extern "C" __global__ void name(const Tables t) {                                      \
        const u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x;                     \
        const u64 e = thread / (HEADS * width), c = thread % (HEADS * width), h = c / width; \
        if (e >= t.edges) return;                                                          \
        const u64 u = __ldg(t.src + e), v = __ldg(t.dst + e);                              \
        __VA_ARGS__                                                                        \
    }
INLINE void add(float *to, float x) { atomicAdd(to, x); }
INLINE void raise_to(u32 *to, u32 x) { atomicMax(to, x); }
#else
#include <math.h>
#define INLINE static inline
#define KERNEL(name, width, ...)                                                           \
    void name(const Tables *tables) {                                                      \
        const Tables t = *tables;                                                          \
        for (u64 e = 0; e < t.edges; e++) {                                                \
            const u64 u = t.src[e], v = t.dst[e];                                          \
            for (u64 h = 0; h < HEADS; h++) {                                              \
                _Pragma("omp simd") for (u64 c = h * width; c < (h + 1) * width; c++) { __VA_ARGS__ } \
            }                                                                              \
        }                                                                                  \
    }
INLINE void add(float *to, float x) { *to += x; }
INLINE void raise_to(u32 *to, u32 x) { *to = *to > x ? *to : x; }
#endif

// There is no atomic maximum of floats, so they become integers in the same order.
typedef union { float number; u32 bits; } Bits;
INLINE u32 to_ordered(float x) {
    Bits y;
    y.number = x;
    return y.bits >> 31 ? ~y.bits : y.bits | 1u << 31;
}
INLINE float from_ordered(u32 x) {
    Bits y;
    y.bits = x >> 31 ? x ^ 1u << 31 : ~x;
    return y.number;
}

KERNEL(sum, WIDTH, add(&t.y[v * ROW + c], t.x[u * ROW + c]);)
KERNEL(weighted_sum, WIDTH, add(&t.y[v * ROW + c], t.weight[e * HEADS + h] * t.x[u * ROW + c]);)
KERNEL(weighted_sum_back, WIDTH, add(&t.dx[u * ROW + c], t.weight[e * HEADS + h] * t.dy[v * ROW + c]);)

KERNEL(score, 1,
    const float sum = t.left[u * HEADS + h] + t.right[v * HEADS + h], leaky = sum > 0 ? sum : SLOPE * sum;
    t.weight[e * HEADS + h] = leaky;
    raise_to(&t.top[v * HEADS + h], to_ordered(leaky));
)
KERNEL(exponentiate, 1,
    const float power = expf(t.weight[e * HEADS + h] - from_ordered(t.top[v * HEADS + h]));
    t.weight[e * HEADS + h] = power;
    add(&t.total[v * HEADS + h], power);
)
KERNEL(normalize, 1, t.weight[e * HEADS + h] /= t.total[v * HEADS + h];)

KERNEL(weight_back, 1,
    float dot = 0;
    for (int d = 0; d < WIDTH; d++) dot += t.dy[v * ROW + h * WIDTH + d] * t.x[u * ROW + h * WIDTH + d];
    t.d_weight[e * HEADS + h] = dot;
    add(&t.dot[v * HEADS + h], t.weight[e * HEADS + h] * dot);
)
KERNEL(score_back, 1,
    const float slope = t.left[u * HEADS + h] + t.right[v * HEADS + h] > 0 ? 1 : SLOPE;
    const float gradient = slope * t.weight[e * HEADS + h] * (t.d_weight[e * HEADS + h] - t.dot[v * HEADS + h]);
    add(&t.d_left[u * HEADS + h], gradient);
    add(&t.d_right[v * HEADS + h], gradient);
)
