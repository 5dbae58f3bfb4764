// Where the runtime gets plans and code: from the JIT compiler, or from a bundle.
// Every method may be called from any thread, and fails by throwing krn::Error.
#pragma once

#include "runtime/abi/plan.hpp"

#include <memory>

namespace krn::abi {

class Specialisation {
public:
    virtual ~Specialisation() = default;
    virtual const Plan& plan() const = 0;
    /// An image that holds this entry. A plan has entries for many kinds of shape, so each is compiled on first use.
    virtual std::shared_ptr<const Image> image(uint32_t entry) = 0;
};

/// The kernels of one source file, for one device.
class Provider {
public:
    virtual ~Provider() = default;
    virtual std::vector<std::string> kernels() const = 0;
    virtual Outline outline(const Request& request) = 0;
    /// The signature's layouts may assume less than the request's.
    virtual std::shared_ptr<Specialisation> specialise(const Request& request) = 0;
};

} // namespace krn::abi
