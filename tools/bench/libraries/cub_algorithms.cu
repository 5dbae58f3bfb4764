#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

extern "C" int cub_scan(const float* x, int n, float* y, void* scratch, size_t bytes, cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, x, y, n, stream);
}

extern "C" int cub_sort(const unsigned* x, int n, unsigned* y, void* scratch, size_t bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, x, y, n, 0, 32, stream);
}
