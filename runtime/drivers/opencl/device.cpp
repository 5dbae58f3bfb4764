#include "runtime/drivers/opencl/device.hpp"

#include "runtime/abi/targets/families.hpp"
#include "runtime/abi/targets/nvptx.hpp"
#include "runtime/abi/targets/spirv.hpp"
#include "runtime/abi/text.hpp"
#include "runtime/drivers/opencl/intel_cpu.hpp"

#include <algorithm>

namespace krn::driver::opencl {
namespace {

constexpr cl_uint nvidia = 0x10de;
constexpr uint32_t oldest_chip = 75;
constexpr uint32_t largest_group = 1024;
constexpr uint32_t usual_subgroup_size = 16;

/// What a device says of itself. A question that it does not know has the answer 0.
struct Facts {
    template <typename Value = cl_bitfield> Value number(cl_device_info what) const {
        Value value{};
        return api().clGetDeviceInfo(handle, what, sizeof value, &value, nullptr) == CL_SUCCESS ? value : Value{};
    }
    std::string text(cl_device_info what) const { return text_of(api().clGetDeviceInfo, handle, what); }
    bool has_bits(cl_device_info what, cl_bitfield bits) const { return (number(what) & bits) == bits; }
    bool lists(cl_device_info what, const std::string& word) const {
        return (" " + text(what) + " ").find(" " + word + " ") != std::string::npos;
    }
    bool has(const std::string& extension) const { return lists(CL_DEVICE_EXTENSIONS, extension); }
    /// Before OpenCL 3.0 nobody is asked, since 2.x must have them all.
    bool has_atomics(cl_bitfield bits) const {
        return text(CL_DEVICE_VERSION).starts_with("OpenCL 2.") || has_bits(CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES, bits);
    }

    cl_device_id handle;
};

Device::Maker maker_of(const Facts& facts) {
    if (facts.number<cl_uint>(CL_DEVICE_VENDOR_ID) == nvidia && facts.has("cl_nv_device_attribute_query"))
        return Device::Maker::Nvidia;
    if (!facts.has_bits(CL_DEVICE_TYPE, CL_DEVICE_TYPE_CPU)) return Device::Maker::Other;
    if (facts.lists(CL_DEVICE_VERSION, "PoCL")) return Device::Maker::PoclCpu;
    return facts.has("cl_intel_vec_len_hint") ? Device::Maker::IntelCpu : Device::Maker::Other;
}

/// NVIDIA's driver takes no SPIR-V, but it takes PTX as a binary.
void describe_for_ptx(const Facts& facts, Device& device) {
    const uint32_t chip = 10 * facts.number<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) +
                          facts.number<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV);
    if (chip < oldest_chip)
        device.lack = abi::concatenate("is sm_", chip, ", and krn needs sm_", oldest_chip, " or later");
    else if (!facts.has_bits(CL_DEVICE_SVM_CAPABILITIES, CL_DEVICE_SVM_COARSE_GRAIN_BUFFER))
        device.lack = "lacks shared virtual memory; update its driver";
    abi::Capabilities& target = device.description.capabilities;
    target.family = abi::Family::Nvptx;
    target.name = abi::concatenate("sm_", chip);
    target.version = chip;
    target.subgroup_size = facts.number<cl_uint>(CL_DEVICE_WARP_SIZE_NV);
    target = abi::nvptx::under_opencl(target);
    device.description.subgroup_sizes = {target.subgroup_size};
    device.description.has_alarms = true;
    device.has_host_atomics = true;
}

std::vector<std::string> missing_for_spirv(const Facts& facts, Device::Maker maker) {
    // Intel's runtime for CPUs rounds rightly when it is asked to, though it does not say so.
    const bool rounds = maker == Device::Maker::IntelCpu ||
                        facts.has_bits(CL_DEVICE_SINGLE_FP_CONFIG, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT);
    const std::pair<bool, const char*> needs[] = {
        {facts.lists(CL_DEVICE_IL_VERSION, "SPIR-V_1.2"), "SPIR-V 1.2"},
        {facts.number<cl_uint>(CL_DEVICE_ADDRESS_BITS) == 64, "64-bit addresses"},
        {facts.has_bits(CL_DEVICE_SVM_CAPABILITIES, CL_DEVICE_SVM_FINE_GRAIN_BUFFER),
         "fine-grained shared virtual memory"},
        {facts.has_atomics(CL_DEVICE_ATOMIC_ORDER_ACQ_REL | CL_DEVICE_ATOMIC_SCOPE_DEVICE), "ordered atomics"},
        {facts.has("cl_khr_int64_base_atomics") && facts.has("cl_khr_int64_extended_atomics"), "64-bit atomics"},
        {facts.has_bits(CL_DEVICE_SINGLE_FP_CONFIG, CL_FP_DENORM), "subnormal floats"},
        {rounds, "correctly rounded division"}};
    std::vector<std::string> missing;
    for (const auto& [holds, name] : needs)
        if (!holds) missing.emplace_back(name);
    return missing;
}

/// The sizes at which the driver's own sub-groups serve krn.
std::vector<uint32_t> native_subgroup_sizes(const Facts& facts, const Device& device) {
    // PoCL makes a whole group wait wherever a sub-group does, which goes wrong when sub-groups take different paths.
    const bool are_sound = device.maker == Device::Maker::IntelCpu ? vectoriser_is_tamed() : device.is_gpu;
    if (!are_sound || !facts.lists(CL_DEVICE_IL_VERSION, "SPIR-V_1.3") || !facts.has("cl_khr_subgroup_shuffle") ||
        !facts.has("cl_intel_required_subgroup_size"))
        return {};
    const auto offered = items_of<size_t>(api().clGetDeviceInfo, facts.handle, CL_DEVICE_SUB_GROUP_SIZES_INTEL);
    if (std::ranges::count(offered, usual_subgroup_size) == 0) return {};
    std::vector<uint32_t> sizes = {8, 16, 32};
    std::erase_if(sizes, [&](uint32_t size) { return std::ranges::count(offered, size) == 0; });
    return sizes;
}

void describe_for_spirv(const Facts& facts, Device& device) {
    if (const auto missing = missing_for_spirv(facts, device.maker); !missing.empty())
        device.lack = "lacks " + abi::listed(missing);
    Description& description = device.description;
    abi::Capabilities& target = description.capabilities;
    description.subgroup_sizes = native_subgroup_sizes(facts, device);
    target.family = abi::Family::Spirv;
    target.version = description.subgroup_sizes.empty() ? abi::spirv::Core : abi::spirv::Subgroups;
    target.name = abi::spirv::target_names[target.version];
    target.subgroup_size = usual_subgroup_size;
    target.has_f64 = facts.has("cl_khr_fp64");
    if (target.version == abi::spirv::Core) {
        description.subgroup_sizes = {8, 16, 32, 64};
        target.max_shared_bytes -= std::min(target.max_shared_bytes, abi::spirv::exchange_bytes(target.max_group_size));
    }
    device.has_host_atomics = facts.has_bits(CL_DEVICE_SVM_CAPABILITIES, CL_DEVICE_SVM_ATOMICS);
    description.has_unified_memory = true;
    description.has_host_calls = device.has_host_atomics && facts.has_atomics(CL_DEVICE_ATOMIC_SCOPE_ALL_DEVICES);
    description.needs_inner_pointers = true;
}

Device describe(cl_device_id handle) {
    const Facts facts{handle};
    const auto threads = std::min<size_t>(facts.number<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE), largest_group);
    Device device{.handle = handle,
                  .maker = maker_of(facts),
                  .is_gpu = facts.has_bits(CL_DEVICE_TYPE, CL_DEVICE_TYPE_GPU),
                  .description = {.product = facts.text(CL_DEVICE_NAME),
                                  .capabilities = {.max_group_size = static_cast<uint32_t>(threads),
                                                   .max_shared_bytes = facts.number(CL_DEVICE_LOCAL_MEM_SIZE)},
                                  .memory_bytes = facts.number(CL_DEVICE_GLOBAL_MEM_SIZE),
                                  .processors = std::max(facts.number<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS), 1U),
                                  // OpenCL states no limits. Every GPU's own hardware keeps these.
                                  .max_groups = {INT32_MAX, UINT16_MAX, UINT16_MAX},
                                  .max_work_items = UINT32_MAX}};
    (device.maker == Device::Maker::Nvidia ? describe_for_ptx : describe_for_spirv)(facts, device);
    return device;
}

/// Runs a call that takes a count, an array and a place for the count. Finding none is a failure to OpenCL.
template <typename Handle, typename Call, typename... Leading>
std::vector<Handle> enumerate(cl_int none, Call call, Leading... leading) {
    constexpr std::string_view action = "list its devices";
    cl_uint count = 0;
    if (const cl_int result = call(leading..., 0, nullptr, &count); result != none) check(result, action);
    std::vector<Handle> handles(count);
    if (count > 0) check(call(leading..., count, handles.data(), nullptr), action);
    return handles;
}

} // namespace

std::vector<Device> find_devices() {
    const auto platforms = enumerate<cl_platform_id>(CL_PLATFORM_NOT_FOUND_KHR, api().clGetPlatformIDs);
    if (platforms.empty())
        abi::fail("the OpenCL loader finds no driver: an .icd file in /etc/OpenCL/vendors must name one");
    std::vector<Device> devices;
    for (cl_platform_id platform : platforms)
        for (cl_device_id handle :
             enumerate<cl_device_id>(CL_DEVICE_NOT_FOUND, api().clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
            const auto rank = [](const Device& device) { return std::pair(!device.lack.empty(), !device.is_gpu); };
            Device device = describe(handle);
            const auto place = std::ranges::upper_bound(devices, rank(device), {}, rank);
            devices.insert(place, std::move(device));
        }
    if (devices.empty()) abi::fail("no OpenCL driver has a device");
    return devices;
}

} // namespace krn::driver::opencl
