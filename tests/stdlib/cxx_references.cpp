// The C++ standard library's algorithms, for references.py to call. Each gives the length of its result.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

namespace {

struct Line {
    uint32_t slope, offset;
};

} // namespace

#pragma GCC visibility push(default)
extern "C" {

/// A long double holds every key exactly. NaN comes last.
int64_t stable_order(const long double* keys, int64_t n, int64_t* order) {
    std::iota(order, order + n, 0);
    std::stable_sort(order, order + n, [&](int64_t a, int64_t b) {
        return keys[a] < keys[b] || (std::isnan(keys[b]) && !std::isnan(keys[a]));
    });
    return n;
}

int64_t integer_sums(const uint64_t* x, int64_t n, uint64_t* y) { return std::inclusive_scan(x, x + n, y) - y; }

int64_t integer_sums_before(const uint64_t* x, int64_t n, uint64_t* y) {
    return std::exclusive_scan(x, x + n, y, uint64_t{0}) - y;
}

int64_t float_sums(const double* x, int64_t n, double* y) { return std::inclusive_scan(x, x + n, y) - y; }

int64_t compositions(const Line* x, int64_t n, Line* y) {
    const auto then = [](Line f, Line g) { return Line{f.slope * g.slope, f.offset * g.slope + g.offset}; };
    return std::inclusive_scan(x, x + n, y, then) - y;
}

int64_t positives(const float* x, int64_t n, float* y) {
    return std::copy_if(x, x + n, y, [](float value) { return value > 0; }) - y;
}
}
#pragma GCC visibility pop
