#include "runtime/drivers/opencl/context.hpp"

#include <bit>

namespace krn::driver::opencl {
namespace {

/// OpenCL promises only 128. NVIDIA's driver gives whole pages.
constexpr uint64_t alignment = 256;
/// The least that NVIDIA's driver sets aside.
constexpr uint64_t slab_bytes = 2 << 20;

bool is_out_of_room(cl_int result) {
    return result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY ||
           result == CL_INVALID_BUFFER_SIZE;
}

} // namespace

Context::Context(Device chosen)
    : device(std::move(chosen)),
      handle(create("open the device", api().clCreateContext, nullptr, 1, &device.handle, nullptr, nullptr)),
      mapping(device.maker == Device::Maker::Nvidia ? create_queue() : nullptr) {
    // PoCL's usual way to run a group's threads by turns miscompiles barriers in loops. Nothing else picks its other.
    if (device.maker == Device::Maker::PoclCpu) setenv("POCL_WORK_GROUP_METHOD", "cbs", 1);
}

QueueHandle Context::create_queue() const {
    const cl_queue_properties timed[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    return QueueHandle(
        create("create a queue", api().clCreateCommandQueueWithProperties, handle.get(), device.handle, timed));
}

// NVIDIA's driver has no fine-grained memory. It maps such a buffer to pinned memory, which kernels reach as in CUDA.
Context::Allocation Context::map_buffer(uint64_t bytes) {
    Allocation made{.bytes = bytes, .kind = Memory::Pinned};
    cl_int result = CL_SUCCESS;
    made.buffer.reset(
        api().clCreateBuffer(handle.get(), CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, nullptr, &result));
    if (result == CL_SUCCESS)
        made.start = api().clEnqueueMapBuffer(mapping.get(), made.buffer.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                              bytes, 0, nullptr, nullptr, &result);
    if (!is_out_of_room(result)) check(result, "allocate memory");
    return made;
}

Context::Allocation Context::from_driver(uint64_t bytes, Memory kind) {
    if (device.maker != Device::Maker::Nvidia) bytes += alignment;
    if (mapping && kind != Memory::Device) return map_buffer(bytes);
    cl_svm_mem_flags flags = CL_MEM_READ_WRITE;
    if (kind != Memory::Device)
        flags |= CL_MEM_SVM_FINE_GRAIN_BUFFER | (device.has_host_atomics ? CL_MEM_SVM_ATOMICS : 0);
    return {api().clSVMAlloc(handle.get(), flags, bytes, 0), bytes, kind};
}

Address Context::take_piece(uint64_t bytes, Memory kind) {
    std::set<Address>& spare = spare_pieces[{kind, bytes}];
    if (spare.empty()) return 0;
    const Address piece = spare.extract(spare.begin()).value();
    ++std::prev(allocations.upper_bound(piece))->second.pieces_in_use;
    return piece;
}

Address Context::allocate(uint64_t bytes, Memory kind) {
    if (bytes > UINT64_MAX - alignment) return 0;
    const uint64_t piece_bytes = bytes <= slab_bytes / 2 ? std::bit_ceil(std::max(bytes, alignment)) : 0;
    std::unique_lock lock(mutex);
    if (const Address piece = take_piece(piece_bytes, kind)) return piece;
    lock.unlock();
    Allocation made = from_driver(piece_bytes != 0 ? slab_bytes : bytes, kind);
    if (made.start == nullptr) return 0;
    made.piece_bytes = piece_bytes;
    const Address first = (reinterpret_cast<Address>(made.start) + alignment - 1) / alignment * alignment;
    lock.lock();
    allocations.emplace(first, std::move(made));
    if (piece_bytes == 0) return first;
    std::set<Address>& spare = spare_pieces[{kind, piece_bytes}];
    for (Address piece = first; piece < first + slab_bytes; piece += piece_bytes) spare.insert(spare.end(), piece);
    return take_piece(piece_bytes, kind);
}

void Context::release(Address address) noexcept {
    std::unique_lock lock(mutex);
    const auto found = std::prev(allocations.upper_bound(address));
    auto& [first, allocation] = *found;
    if (allocation.piece_bytes != 0) {
        std::set<Address>& spare = spare_pieces[{allocation.kind, allocation.piece_bytes}];
        spare.insert(address);
        if (--allocation.pieces_in_use > 0) return;
        spare.erase(spare.lower_bound(first), spare.lower_bound(first + slab_bytes));
    }
    const auto taken = allocations.extract(found);
    lock.unlock();
    const Allocation& unused = taken.mapped();
    if (!unused.buffer) return api().clSVMFree(handle.get(), unused.start);
    api().clEnqueueUnmapMemObject(mapping.get(), unused.buffer.get(), unused.start, 0, nullptr, nullptr);
    api().clFinish(mapping.get());
}

bool Context::is_shared(Address address) const {
    const std::lock_guard lock(mutex);
    const auto later = allocations.upper_bound(address);
    if (later == allocations.begin()) return false;
    const Allocation& allocation = std::prev(later)->second;
    return allocation.kind != Memory::Device &&
           address - reinterpret_cast<Address>(allocation.start) < allocation.bytes;
}

} // namespace krn::driver::opencl
