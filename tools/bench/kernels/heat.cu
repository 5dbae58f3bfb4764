// The twin of `heat` in basics.krn, for any block shape. Threads start at the edge, so that their accesses are aligned.

extern "C" __global__ void heat(const double* __restrict__ u, double rate, double* __restrict__ v, int l, int m,
                                int n) {
    const int i = blockIdx.z * blockDim.z + threadIdx.z;
    const int j = blockIdx.y * blockDim.y + threadIdx.y;
    const int k = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < 1 || i >= l - 1 || j < 1 || j >= m - 1 || k < 1 || k >= n - 1) return;
    const int at = (i * m + j) * n + k;
    const double around = u[at - m * n] + u[at + m * n] + u[at - n] + u[at + n] + u[at - 1] + u[at + 1];
    v[at] = u[at] + rate * (around - 6 * u[at]);
}
