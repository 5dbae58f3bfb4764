#include <algorithm>
#include <cstdint>

extern "C" void sort_keys(const uint32_t* x, uint32_t* y, long n) { std::sort(y, std::copy_n(x, n, y)); }
