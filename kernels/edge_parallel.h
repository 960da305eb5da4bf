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

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#define KERNEL(name, columns, ...)                                                  \
    extern "C" __global__ void name(const Tables t) {                               \
        const u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x;              \
        const u64 e = thread / (columns), c = thread % (columns);                   \
        if (e >= t.edges) return;                                                   \
        const u64 u = __ldg(t.src + e), v = __ldg(t.dst + e);                       \
        __VA_ARGS__                                                                 \
    }
INLINE void add(float *to, float x) { atomicAdd(to, x); }
INLINE void raise_to(u32 *to, u32 x) { atomicMax(to, x); }
#else
#include <math.h>
#define INLINE static inline
#define KERNEL(name, columns, ...)                                                  \
    void name(const Tables *tables) {                                               \
        const Tables t = *tables;                                                   \
        for (u64 e = 0; e < t.edges; e++) {                                         \
            const u64 u = t.src[e], v = t.dst[e];                                   \
            _Pragma("GCC ivdep") for (u64 c = 0; c < (columns); c++) { __VA_ARGS__ } \
        }                                                                           \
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

KERNEL(sum, ROW, add(&t.y[v * ROW + c], t.x[u * ROW + c]);)
KERNEL(weighted_sum, ROW, add(&t.y[v * ROW + c], t.weight[e * HEADS + c / WIDTH] * t.x[u * ROW + c]);)
KERNEL(weighted_sum_back, ROW, add(&t.dx[u * ROW + c], t.weight[e * HEADS + c / WIDTH] * t.dy[v * ROW + c]);)

KERNEL(score, HEADS,
    const float sum = t.left[u * HEADS + c] + t.right[v * HEADS + c], leaky = sum > 0 ? sum : SLOPE * sum;
    t.weight[e * HEADS + c] = leaky;
    raise_to(&t.top[v * HEADS + c], to_ordered(leaky));
)
KERNEL(exponentiate, HEADS,
    const float power = expf(t.weight[e * HEADS + c] - from_ordered(t.top[v * HEADS + c]));
    t.weight[e * HEADS + c] = power;
    add(&t.total[v * HEADS + c], power);
)
KERNEL(normalize, HEADS, t.weight[e * HEADS + c] /= t.total[v * HEADS + c];)

KERNEL(weight_back, HEADS,
    float dot = 0;
    for (int d = 0; d < WIDTH; d++) dot += t.dy[v * ROW + c * WIDTH + d] * t.x[u * ROW + c * WIDTH + d];
    t.d_weight[e * HEADS + c] = dot;
    add(&t.dot[v * HEADS + c], t.weight[e * HEADS + c] * dot);
)
KERNEL(score_back, HEADS,
    const float slope = t.left[u * HEADS + c] + t.right[v * HEADS + c] > 0 ? 1 : SLOPE;
    const float gradient = slope * t.weight[e * HEADS + c] * (t.d_weight[e * HEADS + c] - t.dot[v * HEADS + c]);
    add(&t.d_left[u * HEADS + c], gradient);
    add(&t.d_right[v * HEADS + c], gradient);
)
