// Where the runtime gets plans and code: from the JIT compiler, or from a bundle.
// Every method may be called from any thread, and fails by throwing krn::Error.
#pragma once

#include "runtime/abi/plan.hpp"

#include <functional>
#include <memory>
#include <span>

namespace krn::abi {

/// What a profiler is told of a step of a plan.
struct StepFacts {
    std::string name; ///< Of a launch, as `--schedule` takes it, or of the array that the step uses.
    std::string schedule;
    std::vector<Excerpt> lines; ///< None in a callee that is shown at its call.
    /// Of a launch, or a call for a product of matrices: what its cost follows from. Of the jump back in a `for`: the
    /// next index, the begin, the end and the step.
    std::vector<Register> inputs;
};

/// Estimates.
struct Cost {
    std::optional<double> bytes;
    std::optional<double> flops;
    Scalar arithmetic = Scalar::Void; ///< F32 or F64, if the rate of that type's multiply-adds is their limit.
};

class Specialisation {
public:
    virtual ~Specialisation() = default;
    virtual const Plan& plan() const = 0;
    /// An image that holds this entry. A plan has entries for many kinds of shape, so each is compiled on first use.
    virtual std::shared_ptr<const Image> image(uint32_t entry) = 0;
    /// What one of the plan's `kernel_calls` runs. It lives as long as the provider, and is one object for all its
    /// callers. By default the plan calls only itself.
    virtual Specialisation& callee(uint32_t /*index*/) { return *this; }
    /// Likewise for a call that has keys.
    virtual Specialisation& tailored(uint32_t index, std::span<const Bits> /*keys*/) { return callee(index); }

    struct Wanted {
        Specialisation* owner; ///< This or one that it calls, however indirectly.
        uint32_t entry;
    };
    /// Says that these images will be asked for, so that they may be made side by side. A failure waits until then.
    virtual void prepare(std::span<const Wanted> /*entries*/) {}

    virtual StepFacts explain(uint32_t /*step*/) const { return {}; }
    /// Given the values of the step's `inputs`.
    virtual Cost cost(uint32_t /*step*/, std::span<const Bits> /*inputs*/) const { return {}; }
};

/// The kernels of one source file, for one device.
class Provider {
public:
    virtual ~Provider() = default;
    virtual std::vector<std::string> kernels() const = 0;
    virtual Outline outline(const Request& request) = 0;
    /// The signature's layouts may assume less than the request's.
    virtual std::shared_ptr<Specialisation> specialise(const Request& request) = 0;

    /// Other source for the same device, with the default options. Null where there is no compiler.
    virtual std::shared_ptr<Provider> compile(std::string_view /*source*/) const { return nullptr; }

    /// Gives the milliseconds of one call, and may stop timing it once it is surely slower than `to_beat`.
    using Timer = std::function<double(const std::shared_ptr<Specialisation>&, double to_beat)>;
    virtual bool tunes() const { return false; }
    /// The fastest way to run a request at about these named sizes.
    virtual std::shared_ptr<Specialisation>
    tune(const Request& request, const std::map<std::string, int64_t>& /*sizes*/, const Timer& /*time*/) {
        return specialise(request);
    }
};

} // namespace krn::abi
