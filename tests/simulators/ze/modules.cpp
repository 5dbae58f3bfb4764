// Modules and kernels, built and run by OpenCL.
#include "runtime/drivers/opencl/intel_cpu.hpp"
#include "tests/simulators/ze/simulator.hpp"
#include "tests/simulators/ze/spirv.hpp"

#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>
#include <unistd.h>

namespace krn::simulators::ze {
namespace {

struct Module {
    cl_program program = nullptr;
    Spirv spirv;
    bool has_wide_offsets = false;
};

struct Kernel {
    const Module* module;
    /// Each launch that has not finished holds this too.
    std::shared_ptr<_cl_kernel> code;
    std::vector<Spirv::Parameter> parameters;
    std::vector<std::optional<uint64_t>> arguments;
    std::array<size_t, 3> group = {1, 1, 1};
};

Module& module_of(ze_module_handle_t handle) { return *reinterpret_cast<Module*>(handle); }
Kernel& kernel_of(ze_kernel_handle_t handle) { return *reinterpret_cast<Kernel*>(handle); }
std::string& log_of(ze_module_build_log_handle_t handle) { return *reinterpret_cast<std::string*>(handle); }

std::string cache_path(std::string_view code, const std::string& options) {
    if (settings().cache_folder.empty()) return "";
    const size_t key = std::hash<std::string>{}(options + std::string(code));
    return settings().cache_folder + "/" + std::to_string(key) + "-" + std::to_string(code.size());
}

cl_program load_binary(const std::string& path, const std::string& options) {
    std::ostringstream contents;
    if (!(contents << std::ifstream(path, std::ios::binary).rdbuf())) return nullptr;
    const std::string binary = contents.str();
    const size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    cl_program program =
        clCreateProgramWithBinary(opencl().context, 1, &opencl().device, &size, &bytes, nullptr, nullptr);
    if (!program || clBuildProgram(program, 0, nullptr, options.c_str(), nullptr, nullptr) == CL_SUCCESS)
        return program;
    clReleaseProgram(program);
    return nullptr;
}

void save_binary(cl_program program, const std::string& path) {
    if (path.empty()) return;
    size_t size = 0;
    require(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr), "clGetProgramInfo");
    std::string binary(size, '\0');
    char* bytes = binary.data();
    require(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(char*), static_cast<void*>(&bytes), nullptr),
            "clGetProgramInfo");
    const std::string draft = path + "." + std::to_string(gettid());
    if (std::ofstream(draft, std::ios::binary) << binary << std::flush) std::rename(draft.c_str(), path.c_str());
}

std::string build_log(cl_program program) {
    size_t size = 0;
    clGetProgramBuildInfo(program, opencl().device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    std::string log(size, '\0');
    clGetProgramBuildInfo(program, opencl().device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
    return log.substr(0, log.find('\0'));
}

/// Null, with the reason in `log`, if it cannot be built.
cl_program build(std::string_view code, const std::string& options, std::string& log) {
    const std::string path = cache_path(code, options);
    if (cl_program known = load_binary(path, options)) return known;
    cl_int status = CL_SUCCESS;
    cl_program program = clCreateProgramWithIL(opencl().context, code.data(), code.size(), &status);
    require(status, "clCreateProgramWithIL");
    if (clBuildProgram(program, 0, nullptr, options.c_str(), nullptr, nullptr) == CL_SUCCESS) {
        save_binary(program, path);
        return program;
    }
    log = build_log(program);
    clReleaseProgram(program);
    return nullptr;
}

ze_result_t create_module(ze_context_handle_t, ze_device_handle_t, const ze_module_desc_t* desc,
                          ze_module_handle_t* out, ze_module_build_log_handle_t* log_out) {
    if (desc->format != ZE_MODULE_FORMAT_IL_SPIRV) return ZE_RESULT_ERROR_INVALID_NATIVE_BINARY;
    const std::string flags = desc->pBuildFlags ? desc->pBuildFlags : "";
    const auto has = [&](const char* flag) { return flags.find(flag) != std::string::npos; };
    const std::string_view code(reinterpret_cast<const char*>(desc->pInputModule), desc->inputSize);
    auto module = std::make_unique<Module>(nullptr, read_spirv(code), has("-ze-opt-greater-than-4GB-buffer-required"));
    std::string log = module->spirv.problem;
    if (module->spirv.uses_f64 && !settings().has_f64) log = "this device has no double precision";
    const bool exact = has("-ze-fp32-correctly-rounded-divide-sqrt");
    if (log.empty())
        module->program =
            build(driver::opencl::suit_intel_cpu(code), exact ? "-cl-fp32-correctly-rounded-divide-sqrt" : "", log);
    if (log_out) *log_out = reinterpret_cast<ze_module_build_log_handle_t>(new std::string(log));
    if (!module->program) return ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
    *out = reinterpret_cast<ze_module_handle_t>(module.release());
    return success;
}

ze_result_t create_kernel(ze_module_handle_t handle, const ze_kernel_desc_t* desc, ze_kernel_handle_t* out) {
    const Module& module = module_of(handle);
    const auto found = module.spirv.kernels.find(desc->pKernelName);
    if (found == module.spirv.kernels.end()) return ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
    cl_int status = CL_SUCCESS;
    cl_kernel code = clCreateKernel(module.program, desc->pKernelName, &status);
    require(status, "clCreateKernel");
    auto* kernel = new Kernel{&module, {code, clReleaseKernel}, found->second};
    kernel->arguments.resize(kernel->parameters.size());
    *out = reinterpret_cast<ze_kernel_handle_t>(kernel);
    return success;
}

ze_result_t set_group_size(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
    Kernel& kernel = kernel_of(handle);
    const std::array<size_t, 3> group = {x, y, z};
    std::array<size_t, 3> required = {};
    require(clGetKernelWorkGroupInfo(kernel.code.get(), opencl().device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                                     sizeof required, required.data(), nullptr),
            "clGetKernelWorkGroupInfo");
    const uint64_t size = uint64_t{x} * y * z;
    if (size == 0 || size > max_group_size || (required[0] != 0 && required != group))
        return ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
    kernel.group = group;
    return success;
}

/// A device that reaches the host's ordinary memory would take any address. Only a mailbox has reason to be there.
bool may_be_system_memory(const Spirv::Parameter& parameter) {
    return settings().concurrent_memory == "system" && parameter.takes_atomics;
}

ze_result_t set_argument(ze_kernel_handle_t handle, uint32_t index, size_t size, const void* value) {
    Kernel& kernel = kernel_of(handle);
    if (index >= kernel.arguments.size()) return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX;
    uint64_t bits = 0;
    if (size != sizeof bits) return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE;
    if (value) std::memcpy(&bits, value, sizeof bits);
    // A driver makes resident the allocation that a pointer lies in, so it must lie in one.
    const Spirv::Parameter& parameter = kernel.parameters[index];
    if (parameter.is_pointer && value && !find_allocation(reinterpret_cast<void*>(bits), 1) &&
        !may_be_system_memory(parameter))
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    kernel.arguments[index] = bits;
    return success;
}

std::vector<std::shared_ptr<const void>> used_by(const Kernel& kernel) {
    std::vector<std::shared_ptr<const void>> used{kernel.code};
    for (size_t k = 0; k < kernel.arguments.size(); ++k) {
        if (!kernel.arguments[k]) fault("a launch whose argument " + std::to_string(k) + " was never set");
        if (!kernel.parameters[k].is_pointer || kernel.arguments[k] == 0) continue;
        const auto memory = find_allocation(reinterpret_cast<void*>(*kernel.arguments[k]), 1);
        if (!memory && may_be_system_memory(kernel.parameters[k])) continue;
        if (!memory) fault("a launch with memory that was freed");
        if (kernel.parameters[k].takes_atomics && memory->type == ZE_MEMORY_TYPE_HOST &&
            settings().concurrent_memory != "host")
            fault("a launch with atomics in host memory, where this device has none");
        used.push_back(memory);
        if (memory->bytes > max_plain_allocation && !kernel.module->has_wide_offsets)
            fault("a launch with more than 4 GiB in one allocation, of a module built for 32-bit offsets");
    }
    return used;
}

void run(cl_kernel code, const Kernel& kernel, const std::array<size_t, 3>& items) {
    for (cl_uint k = 0; k < kernel.arguments.size(); ++k) {
        const uint64_t bits = *kernel.arguments[k];
        require(kernel.parameters[k].is_pointer ? clSetKernelArgSVMPointer(code, k, reinterpret_cast<void*>(bits))
                                                : clSetKernelArg(code, k, sizeof bits, &bits),
                "setting an argument");
    }
    require(clEnqueueNDRangeKernel(opencl().queue, code, 3, nullptr, items.data(), kernel.group.data(), 0, nullptr,
                                   nullptr),
            "clEnqueueNDRangeKernel");
    require(clFinish(opencl().queue), "clFinish");
}

} // namespace

Command prepare_launch(ze_kernel_handle_t handle, const ze_group_count_t& groups) {
    std::this_thread::yield(); // Lets another thread spoil arguments that no lock protects.
    const Kernel& kernel = kernel_of(handle);
    std::array<size_t, 3> items = {groups.groupCountX, groups.groupCountY, groups.groupCountZ};
    for (size_t d = 0; d < items.size(); ++d) {
        if (items[d] == 0 || items[d] > max_groups[d]) fault("a launch of " + std::to_string(items[d]) + " groups");
        items[d] *= kernel.group[d];
    }
    Kernel settled = kernel;
    settled.code = nullptr;
    return {[code = kernel.code.get(), settled, items] { run(code, settled, items); }, used_by(kernel)};
}

KRN_ZE_TABLE(Module, module) {
    table->pfnCreate = create_module;
    table->pfnDestroy = [](ze_module_handle_t handle) {
        clReleaseProgram(module_of(handle).program);
        delete &module_of(handle);
        return success;
    };
    return success;
}

KRN_ZE_TABLE(ModuleBuildLog, module_build_log) {
    table->pfnGetString = [](ze_module_build_log_handle_t handle, size_t* size, char* text) {
        if (text) std::snprintf(text, *size, "%s", log_of(handle).c_str());
        *size = log_of(handle).size() + 1;
        return success;
    };
    table->pfnDestroy = [](ze_module_build_log_handle_t handle) {
        delete &log_of(handle);
        return success;
    };
    return success;
}

KRN_ZE_TABLE(Kernel, kernel) {
    table->pfnCreate = create_kernel;
    table->pfnSetGroupSize = set_group_size;
    table->pfnSetArgumentValue = set_argument;
    table->pfnDestroy = [](ze_kernel_handle_t handle) {
        if (kernel_of(handle).code.use_count() > 1) fault("zeKernelDestroy of a kernel whose launch has not finished");
        delete &kernel_of(handle);
        return success;
    };
    return success;
}

} // namespace krn::simulators::ze
