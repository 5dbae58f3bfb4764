#include "tests/simulators/hsa/address_space.hpp"

#include "tests/simulators/hsa/fault.hpp"

#include <fmt/format.h>

namespace krn::simulator {

void AddressSpace::map(const Range& range) {
    unmap(range.begin, range.end);
    ranges[range.begin] = range;
}

void AddressSpace::unmap(uint64_t begin, uint64_t end) {
    ranges.erase(ranges.lower_bound(begin), ranges.lower_bound(end));
    recent = {};
}

const AddressSpace::Range& AddressSpace::search(uint64_t address, uint64_t bytes) {
    const auto next = ranges.upper_bound(address);
    if (next != ranges.begin() && std::prev(next)->second.holds(address, bytes))
        return recent = std::prev(next)->second;
    throw Fault(Fault::Code::Memory, fmt::format("the GPU was not given the {} bytes at {:#x}", bytes, address),
                address);
}

} // namespace krn::simulator
