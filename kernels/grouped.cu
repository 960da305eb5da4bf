// A product for each run of sorted rows, all in one launch. A thread has a block of 4 by 4 of a result.
//
// Before this come `real`, the widths SS_FIRST and SS_SECOND, the matrix rows in a table's row SS_STACK, the threads of
// an item SS_THREADS, and SS_OUTER and SS_TRANSPOSED. The last four parameters are those of a generated sweep.
typedef unsigned int u32;
typedef unsigned long long u64;
#define SS_EACH(j) _Pragma("unroll") for (int j = 0; j < 4; j++)
#define SS_NONE 0xffffffffu

// Four neighbouring numbers of a row, with zeros past its end.
template <int WIDTH> __device__ __forceinline__ void ss_four(const real *row, u32 column, real (&x)[4]) {
    struct alignas(16) Four { real x[4]; };
    if (WIDTH % 4 == 0) {
        const Four four = *(const Four *)(row + column);
        SS_EACH(j) x[j] = four.x[j];
    } else {
        SS_EACH(j) x[j] = column + j < WIDTH ? row[column + j] : 0;
    }
}

extern "C" __global__ void ss_kernel(
    const real *__restrict__ a, const real *__restrict__ b, real *__restrict__ c, const uint4 *__restrict__ items, u64 count,
    u64 merging, real *slots
) {
    const u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x, matrix = (u64)SS_FIRST * SS_SECOND;
    if (thread / SS_THREADS >= count || (merging && !SS_OUTER)) return;
    const uint4 item = items[thread / SS_THREADS];
    const u32 blocks = (SS_SECOND + 3) / 4, top = thread % SS_THREADS / blocks * 4, left = thread % SS_THREADS % blocks * 4;
    const u64 begin = (u64)item.y * SS_STACK, end = (u64)item.z * SS_STACK, rows = SS_OUTER ? SS_FIRST : end - begin;
    if (top >= rows) return;
    real sums[4][4] = {}, x[4][4], y[4][4];
    if (merging) {
        for (u64 slot = item.y; slot < item.z; slot++) {
            SS_EACH(i) if (top + i < rows) {
                ss_four<SS_SECOND>(slots + slot * matrix + (u64)(top + i) * SS_SECOND, left, y[i]);
                SS_EACH(j) sums[i][j] += y[i][j];
            }
        }
    } else if (SS_OUTER) {
        _Pragma("unroll 4") for (u64 row = begin; row < end; row++) {
            ss_four<SS_FIRST>(a + row * SS_FIRST, top, x[0]);
            ss_four<SS_SECOND>(b + row * SS_SECOND, left, y[0]);
            SS_EACH(i) SS_EACH(j) sums[i][j] = fma(x[0][i], y[0][j], sums[i][j]);
        }
    } else {
        const real *const own = b + item.x * matrix;
        // Past an edge, the last row is read again, and what follows from it is dropped.
        for (u32 k = 0; k < SS_FIRST; k += 4) {
            SS_EACH(i) ss_four<SS_FIRST>(a + min(begin + top + i, end - 1) * SS_FIRST, k, x[i]);
            SS_EACH(i) {
                if (SS_TRANSPOSED) ss_four<SS_FIRST>(own + (u64)min(left + i, SS_SECOND - 1u) * SS_FIRST, k, y[i]);
                else ss_four<SS_SECOND>(own + (u64)min(k + i, SS_FIRST - 1u) * SS_SECOND, left, y[i]);
            }
            SS_EACH(l) if (SS_FIRST % 4 == 0 || k + l < SS_FIRST) {
                SS_EACH(i) SS_EACH(j) sums[i][j] = fma(x[i][l], SS_TRANSPOSED ? y[j][l] : y[l][j], sums[i][j]);
            }
        }
    }
    real *const to = !SS_OUTER ? c + begin * SS_SECOND : item.w == SS_NONE ? c + item.x * matrix : slots + item.w * matrix;
    SS_EACH(i) SS_EACH(j) if (top + i < rows && left + j < SS_SECOND) to[(u64)(top + i) * SS_SECOND + left + j] = sums[i][j];
}
