// The peers in C, built with -O3 -march=native -fopenmp.

void saxpy(float a, const float* restrict x, float* restrict y, long n) {
#pragma omp parallel for
    for (long i = 0; i < n; ++i) y[i] = a * x[i] + y[i];
}

void heat(double c, const double* restrict u, double* restrict v, long n) {
#pragma omp parallel for collapse(2)
    for (long i = 1; i < n - 1; ++i)
        for (long j = 1; j < n - 1; ++j)
            for (long k = 1; k < n - 1; ++k) {
                const long at = (i * n + j) * n + k;
                const double around = u[at - n * n] + u[at + n * n] + u[at - n] + u[at + n] + u[at - 1] + u[at + 1];
                v[at] = u[at] + c * (around - 6 * u[at]);
            }
}
