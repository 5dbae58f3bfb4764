#include <cub/device/device_reduce.cuh>

extern "C" int cub_sum(const float* x, int n, float* total, void* scratch, int scratch_bytes, cudaStream_t stream) {
    size_t bytes = scratch_bytes;
    return cub::DeviceReduce::Sum(scratch, bytes, x, total, n, stream);
}
