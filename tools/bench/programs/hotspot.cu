// The twin of hotspot.krn.

extern "C" __global__ void __launch_bounds__(256)
    hotspot(const float* __restrict__ t, const float* __restrict__ power, float cap, float rx, float ry, float rz,
            float ambient, float* __restrict__ next, int m, int n) {
    const int i = blockIdx.y * 8 + threadIdx.y;
    const int j = blockIdx.x * 32 + threadIdx.x;
    if (i >= m || j >= n) return;
    const float c = t[i * n + j];
    const float down = t[max(i - 1, 0) * n + j] + t[min(i + 1, m - 1) * n + j] - 2 * c;
    const float across = t[i * n + max(j - 1, 0)] + t[i * n + min(j + 1, n - 1)] - 2 * c;
    next[i * n + j] = c + cap * (power[i * n + j] + down * ry + across * rx + (ambient - c) * rz);
}
