// The twin of nbody.krn.

constexpr int TILE = 256;

extern "C" __global__ void __launch_bounds__(TILE)
    nbody(const float4* __restrict__ bodies, float softening, float* __restrict__ pull, int n) {
    __shared__ float4 tile[TILE];
    const int t = threadIdx.x;
    const int i = blockIdx.x * TILE + t;
    const float4 own = bodies[min(i, n - 1)];
    float x = 0, y = 0, z = 0;
    for (int first = 0; first < n; first += TILE) {
        float4 body{};
        if (first + t < n) body = bodies[first + t];
        tile[t] = body;
        __syncthreads();
        for (int k = 0; k < TILE; ++k) {
            const float dx = tile[k].x - own.x, dy = tile[k].y - own.y, dz = tile[k].z - own.z;
            const float inverse = rsqrtf(softening + dx * dx + dy * dy + dz * dz);
            const float s = tile[k].w * inverse * inverse * inverse;
            x += dx * s;
            y += dy * s;
            z += dz * s;
        }
        __syncthreads();
    }
    if (i >= n) return;
    pull[3 * i] = x;
    pull[3 * i + 1] = y;
    pull[3 * i + 2] = z;
}
