// The twin of pathfinder.krn.

constexpr int THREADS = 256, ROWS = 16, INNER = THREADS - 2 * ROWS;

extern "C" __global__ void __launch_bounds__(THREADS)
    pathfinder(const int* __restrict__ wall, const int* __restrict__ cost, int* __restrict__ next, int n) {
    __shared__ int row[THREADS];
    const int t = threadIdx.x;
    const int j = blockIdx.x * INNER - ROWS + t;
    const bool inside = j >= 0 && j < n;
    int best = inside ? cost[j] : 0x7fffffff;
    for (int r = 0; r < ROWS; ++r) {
        row[t] = best;
        __syncthreads();
        if (inside) best = wall[r * n + j] + min(best, min(row[max(t - 1, 0)], row[min(t + 1, THREADS - 1)]));
        __syncthreads();
    }
    if (inside && t >= ROWS && t < THREADS - ROWS) next[j] = best;
}
