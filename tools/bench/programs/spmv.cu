// The twin of spmv.krn.

#ifdef __HIP__
constexpr int WIDTH = 64;
#else
constexpr int WIDTH = 32;
#endif

extern "C" __global__ void __launch_bounds__(256)
    spmv(const int* __restrict__ starts, const int* __restrict__ columns, const float* __restrict__ values,
         const float* __restrict__ x, float* __restrict__ y, int m) {
    const int i = blockIdx.x * (256 / WIDTH) + threadIdx.x / WIDTH;
    const int lane = threadIdx.x % WIDTH;
    if (i >= m) return;
    float total = 0;
    for (int p = starts[i] + lane; p < starts[i + 1]; p += WIDTH) total += values[p] * x[columns[p]];
#pragma unroll
    for (int distance = WIDTH / 2; distance > 0; distance /= 2) total += __shfl_xor_sync(~0U, total, distance);
    if (lane == 0) y[i] = total;
}
