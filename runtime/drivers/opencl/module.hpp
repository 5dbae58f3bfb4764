#pragma once

#include "runtime/drivers/opencl/context.hpp"

namespace krn::driver::opencl {

class Kernel final : public Function {
public:
    Kernel(const Context& context, cl_program program, const abi::Entry& entry, const std::string& name);

    void enqueue(cl_command_queue queue, Grid groups, std::span<const uint64_t> arguments);

private:
    cl_int set_argument(cl_uint index, uint64_t value);

    const Owned<cl_kernel, &Api::clReleaseKernel> handle;
    const size_t threads;
    std::vector<bool> is_pointer; ///< To the driver, for each argument.
    std::mutex arguments_lock;    ///< The arguments are state of the handle, until it is queued.
};

class Program final : public Module {
public:
    Program(const Context& context, const abi::Image& image);

    std::unique_ptr<Function> function(const abi::Entry& entry, const abi::Image::Symbol& symbol) override;

private:
    const Context& context;
    const std::vector<abi::Image::Symbol> symbols;
    const bool sounds_alarm;
    Owned<cl_program, &Api::clReleaseProgram> handle;
};

} // namespace krn::driver::opencl
