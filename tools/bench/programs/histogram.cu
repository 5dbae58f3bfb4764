// The twin of histogram.krn.

constexpr int CHUNK = 16384;

extern "C" __global__ void __launch_bounds__(256)
    histogram(const unsigned char* __restrict__ keys, int* __restrict__ bins, int n) {
    __shared__ int counts[256];
    const int g = blockIdx.x, t = threadIdx.x;
    counts[t] = 0;
    __syncthreads();
    for (int i = g * CHUNK + t; i < min((g + 1) * CHUNK, n); i += 256) atomicAdd(&counts[keys[i]], 1);
    __syncthreads();
    atomicAdd(&bins[t], counts[t]);
}
