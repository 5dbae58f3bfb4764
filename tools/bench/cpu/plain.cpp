// The peers that run on one core, built with g++ -O3 -march=native.
#include <cstdint>

extern "C" {

void sparse_product(const int32_t* __restrict start, const int32_t* __restrict column, const double* __restrict value,
                    const double* __restrict x, double* __restrict y, long m) {
    for (long i = 0; i < m; ++i) {
        double sum = 0;
        for (int32_t p = start[i]; p < start[i + 1]; ++p) sum += value[p] * x[column[p]];
        y[i] = sum;
    }
}

void pair_forces(const double* __restrict at, const int32_t* __restrict count, const int32_t* __restrict near,
                 double* __restrict force, long n, long most) {
    for (long i = 0; i < n; ++i) {
        double pull[3] = {};
        for (int32_t p = 0; p < count[i]; ++p) {
            const long j = near[i * most + p];
            const double apart[3] = {at[3 * i] - at[3 * j], at[3 * i + 1] - at[3 * j + 1],
                                     at[3 * i + 2] - at[3 * j + 2]};
            const double square = apart[0] * apart[0] + apart[1] * apart[1] + apart[2] * apart[2];
            if (square >= 6.25) continue;
            const double second = 1 / square;
            const double sixth = second * second * second;
            const double scale = 48 * second * sixth * (sixth - 0.5);
            for (int c = 0; c < 3; ++c) pull[c] += scale * apart[c];
        }
        for (int c = 0; c < 3; ++c) force[3 * i + c] = pull[c];
    }
}

void rotations(const float* __restrict a, const float* __restrict b, float* __restrict c, long count) {
    for (long g = 0; g < count; ++g)
        for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 3; ++j) {
                float sum = 0;
                for (int p = 0; p < 3; ++p) sum += a[9 * g + 3 * i + p] * b[9 * g + 3 * p + j];
                c[9 * g + 3 * i + j] = sum;
            }
}
}
