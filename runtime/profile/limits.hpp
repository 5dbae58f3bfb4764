// How fast a device copies and computes, as measured.
#pragma once

#include "runtime/abi/scalar.hpp"

#include <krn/profile.hpp>

#include <set>

namespace krn::detail {

/// What decides the limits of one row.
struct Demand {
    double most_bytes = 0; ///< In one launch.
    abi::Scalar arithmetic = abi::Scalar::Void;
};

class Limits {
public:
    /// Sets the profile's limits, and each row's share. One of the modules compiles the tests.
    void apply(const Device& device, const std::set<std::shared_ptr<ModuleState>>& modules,
               std::span<const Demand> demands, Profile& profile);

private:
    std::optional<double> copy;
    std::map<abi::Scalar, double> arithmetic;
};

} // namespace krn::detail
