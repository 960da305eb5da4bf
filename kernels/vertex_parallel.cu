// The steps of Seastar's ablation (Wu et al., EuroSys 2021): each sums its neighbours' rows of WIDTH floats.
// A block has BLOCK threads. GROUP, a power of two, is how many of them the feature-adaptive kernels give a vertex.
typedef unsigned int u32;
typedef unsigned long long u64;

struct Tables {
    u64 vertices;
    // `order` has the vertices by descending degree.
    const u32 *offsets, *src, *order;
    const float *x;
    float *y;
    u32 *counter;
};

__device__ __forceinline__ void sum_row(const Tables &t, u64 v, u32 group) {
    const u32 begin = __ldg(t.offsets + v), end = __ldg(t.offsets + v + 1);
    for (u32 c = threadIdx.x % group; c < WIDTH; c += group) {
        float sum = 0;
        for (u32 e = begin; e < end; e++) sum += __ldg(t.x + (u64)__ldg(t.src + e) * WIDTH + c);
        t.y[v * WIDTH + c] = sum;
    }
}

__device__ __forceinline__ u64 place_in(u64 block) { return block * (BLOCK / GROUP) + threadIdx.x / GROUP; }

extern "C" __global__ void fixed(const Tables t) { sum_row(t, blockIdx.x, BLOCK); }

extern "C" __global__ void adaptive(const Tables t) {
    const u64 place = place_in(blockIdx.x);
    if (place < t.vertices) sum_row(t, place, GROUP);
}

// As many blocks as the GPU holds at once, each of which asks for more vertices until there are none.
extern "C" __global__ void sorted_atomic(const Tables t) {
    __shared__ u32 next;
    while (true) {
        if (threadIdx.x == 0) next = atomicAdd(t.counter, 1);
        __syncthreads();
        const u64 block = next, place = place_in(block);
        __syncthreads();
        if (block * (BLOCK / GROUP) >= t.vertices) return;
        if (place < t.vertices) sum_row(t, __ldg(t.order + place), GROUP);
    }
}

// As many blocks as the work needs, which the hardware deals out.
extern "C" __global__ void sorted_dynamic(const Tables t) {
    const u64 place = place_in(blockIdx.x);
    if (place < t.vertices) sum_row(t, __ldg(t.order + place), GROUP);
}
