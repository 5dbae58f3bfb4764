// Runs one C++ function on the host and on a device, and compares the bits. It takes a bundle of noise.krn, so the
// machine that runs it needs neither Clang nor LLVM.
#include <krn/krn.hpp>

#include <iostream>
#include <vector>

float noise(float x, float y, int32_t octaves);

int main(int count, char** arguments) try {
    constexpr int64_t size = 300;
    constexpr int32_t octaves = 4;
    std::vector<float> places;
    for (int64_t k = 0; k < size; ++k) places.push_back(static_cast<float>(k - 100) * 0.137F);

    const krn::Device device = krn::Device::best();
    const krn::Module module = krn::load(device, count > 1 ? arguments[1] : "noise.krnb");
    const krn::Array<float> x = device.upload(places);
    const krn::Array<float> height = device.zeros<float>({size, size});
    module["terrain"](octaves, x, x, height);

    const std::vector<float> got = height.to_host();
    int64_t equal = 0;
    for (int64_t k = 0; k < size * size; ++k) equal += got[k] == noise(places[k % size], places[k / size], octaves);
    std::cout << equal << " of " << got.size() << " values on " << device.name() << " are the host's\n";
    return equal == size * size ? 0 : 1;
} catch (const krn::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
