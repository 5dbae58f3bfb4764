// The twin of lattice_boltzmann.krn.

extern "C" __global__ void __launch_bounds__(256)
    lattice_boltzmann(const float* __restrict__ f, float omega, float* __restrict__ next, int m, int n) {
    constexpr int CX[] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
    constexpr int CY[] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    const int i = blockIdx.y;
    const int j = blockIdx.x * 256 + threadIdx.x;
    if (j >= n) return;
    const int rows[] = {i == m - 1 ? 0 : i + 1, i, i == 0 ? m - 1 : i - 1};
    const int columns[] = {j == n - 1 ? 0 : j + 1, j, j == 0 ? n - 1 : j - 1};
    float arrived[9], density = 0, ux = 0, uy = 0;
#pragma unroll
    for (int q = 0; q < 9; ++q) {
        arrived[q] = f[(q * m + rows[CY[q] + 1]) * n + columns[CX[q] + 1]];
        density += arrived[q];
        ux += CX[q] * arrived[q];
        uy += CY[q] * arrived[q];
    }
    ux /= density;
    uy /= density;
    const float rest = 1 - 1.5f * (ux * ux + uy * uy);
#pragma unroll
    for (int q = 0; q < 9; ++q) {
        const float weight = q == 0 ? 4.0f / 9 : q < 5 ? 1.0f / 9 : 1.0f / 36;
        const float along = CX[q] * ux + CY[q] * uy;
        next[(q * m + i) * n + j] =
            arrived[q] + omega * (weight * density * (rest + along * (3 + 4.5f * along)) - arrived[q]);
    }
}
