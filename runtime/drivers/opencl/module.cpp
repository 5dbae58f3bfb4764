#include "runtime/drivers/opencl/module.hpp"

#include "runtime/abi/atomic_arguments.hpp"
#include "runtime/abi/status.hpp"
#include "runtime/abi/text.hpp"
#include "runtime/drivers/opencl/intel_cpu.hpp"

namespace krn::driver::opencl {
namespace {

constexpr std::string_view loading = "load the code";

/// NVIDIA's driver takes only shared virtual memory for a parameter that is marked as a pointer, and pinned memory is
/// not that. The marks change no instruction.
std::string with_plain_parameters(std::string_view ptx) {
    constexpr std::string_view mark = ".ptr .global .align ";
    std::string plain;
    for (size_t at; (at = ptx.find(mark)) != std::string_view::npos;) {
        plain += ptx.substr(0, at);
        ptx.remove_prefix(std::min(ptx.find(' ', at + mark.size()), ptx.size()));
    }
    return plain += ptx;
}

/// The driver gives a launch at most 48 KiB of dynamic shared memory, but a kernel may declare all that the chip has.
void make_shared_static(std::string& ptx, const abi::Image::Symbol& symbol) {
    constexpr std::string_view external = ".extern";
    const std::string name = " " + symbol.name + "_shared[";
    const size_t at = ptx.find(name + "]");
    const size_t start = ptx.rfind(external, at);
    if (at == std::string::npos || start == std::string::npos) return;
    ptx.insert(at + name.size(), std::to_string(symbol.dynamic_shared_bytes));
    ptx.erase(start, external.size());
}

cl_program from_ptx(const Context& context, const abi::Image& image) {
    std::string ptx = with_plain_parameters(image.bytes);
    for (const abi::Image::Symbol& symbol : image.symbols) make_shared_static(ptx, symbol);
    const size_t size = ptx.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(ptx.c_str());
    return create(loading, api().clCreateProgramWithBinary, context.handle.get(), 1, &context.device.handle, &size,
                  &bytes, nullptr);
}

cl_program from_spirv(const Context& context, const abi::Image& image) {
    const std::string code =
        context.device.maker == Device::Maker::IntelCpu ? suit_intel_cpu(image.bytes) : image.bytes;
    return create(loading, api().clCreateProgramWithIL, context.handle.get(), code.data(), code.size());
}

} // namespace

Program::Program(const Context& context, const abi::Image& image)
    : context(context), symbols(image.symbols), sounds_alarm(image.bytes.ends_with(abi::alarm_notice)) {
    const bool is_ptx = context.device.maker == Device::Maker::Nvidia;
    handle.reset(is_ptx ? from_ptx(context, image) : from_spirv(context, image));
    const char* options = is_ptx ? "" : "-cl-fp32-correctly-rounded-divide-sqrt";
    try {
        check(api().clBuildProgram(handle.get(), 1, &context.device.handle, options, nullptr, nullptr), loading);
    } catch (const Error& error) {
        const std::string log =
            text_of(api().clGetProgramBuildInfo, handle.get(), context.device.handle, CL_PROGRAM_BUILD_LOG);
        abi::fail(abi::reason_of(error), log.empty() ? "" : "\n", log);
    }
}

std::unique_ptr<Function> Program::function(const abi::Entry& entry, const abi::Image::Symbol& symbol) {
    auto kernel = std::make_unique<Kernel>(context, handle.get(), entry, symbol.name);
    kernel->sounds_alarm = sounds_alarm;
    if (!context.device.has_host_atomics) kernel->restricted_arguments = abi::atomic_arguments(symbols, entry);
    return kernel;
}

Kernel::Kernel(const Context& context, cl_program program, const abi::Entry& entry, const std::string& name)
    : handle(create("load `" + name + "`", api().clCreateKernel, program, name.c_str())), threads(entry.threads) {
    for (const abi::Scalar type : entry.parameters)
        is_pointer.push_back(type == abi::Scalar::Pointer && context.device.maker != Device::Maker::Nvidia);
}

cl_int Kernel::set_argument(cl_uint index, uint64_t value) {
    if (!is_pointer[index]) return api().clSetKernelArg(handle.get(), index, sizeof value, &value);
    const cl_int result = api().clSetKernelArgSVMPointer(handle.get(), index, reinterpret_cast<void*>(value));
    // A driver may refuse an address that lies in no allocation. Only an empty array has one, and never uses it.
    return result == CL_INVALID_ARG_VALUE ? api().clSetKernelArgSVMPointer(handle.get(), index, nullptr) : result;
}

void Kernel::enqueue(cl_command_queue queue, Grid groups, std::span<const uint64_t> arguments) {
    const size_t items[] = {groups[0] * threads, groups[1], groups[2]};
    const size_t group[] = {threads, 1, 1};
    const std::lock_guard hold(arguments_lock);
    for (cl_uint k = 0; k < arguments.size(); ++k) check(set_argument(k, arguments[k]), "set a kernel's argument");
    check(api().clEnqueueNDRangeKernel(queue, handle.get(), 3, nullptr, items, group, 0, nullptr, nullptr),
          "launch a kernel");
}

} // namespace krn::driver::opencl
