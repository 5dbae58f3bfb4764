// Each test runs on `$KRN_TEST_DEVICE`, which must then exist, or else on every back end that has a device.
#pragma once

#include "tests/runtime/error_of.hpp"

#include <krn/reflect.hpp>

#include <numeric>

namespace krn::test {

using Ints = std::vector<int32_t>;

template <class T = int32_t> std::vector<T> iota(size_t count, T first = 0) {
    std::vector<T> values(count);
    std::iota(values.begin(), values.end(), first);
    return values;
}

class Backend : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override;
    const Device& device() const { return *opened; }

private:
    const Device* opened = nullptr;
};

std::vector<std::string> device_names();

} // namespace krn::test

#define KRN_ON_EACH_BACKEND(Suite)                                                                                     \
    INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(device_names()),                                             \
                             [](const auto& test) { return test.param.substr(0, test.param.find(':')); })
