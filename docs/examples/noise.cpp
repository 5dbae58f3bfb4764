// Value noise in plain C++. noise.krn imports it, and noise_host.cpp runs it on the host too.
#include <cmath>
#include <cstdint>

namespace {

constexpr float weights[] = {0.5F, 0.25F, 0.15F, 0.1F};

float corner(int32_t x, int32_t y) {
    uint32_t hash = static_cast<uint32_t>(x) * 0x9e3779b1U + static_cast<uint32_t>(y) * 0x85ebca77U;
    hash = (hash ^ (hash >> 15)) * 0x2c1b3c6dU;
    return static_cast<float>((hash ^ (hash >> 13)) % 1000) / 999;
}

float blend(float from, float to, float t) { return from + (to - from) * (t * t * (3 - 2 * t)); }

float octave(float x, float y) {
    const float left = std::floor(x);
    const float top = std::floor(y);
    const auto i = static_cast<int32_t>(left);
    const auto j = static_cast<int32_t>(top);
    return blend(blend(corner(i, j), corner(i + 1, j), x - left),
                 blend(corner(i, j + 1), corner(i + 1, j + 1), x - left), y - top);
}

} // namespace

float noise(float x, float y, int32_t octaves) {
    float total = 0;
    for (int32_t k = 0; k < octaves && k < 4; ++k, x *= 2, y *= 2) total += weights[k] * octave(x, y);
    return std::sqrt(total);
}
