#pragma once

#include "tests/simulators/hsa/address_space.hpp"
#include "tests/simulators/hsa/gcn/instruction.hpp"

#include <memory>

namespace krn::simulator::gcn {

/// Decodes each instruction when it is first reached. Like the hardware's cache, it does not notice changed code.
class CodeCache {
public:
    explicit CodeCache(AddressSpace& memory) : memory(memory) {}

    const Instruction& at(uint64_t address) {
        if (recent != nullptr && address / page_bytes == recent_number)
            if (const auto& known = (*recent)[address % page_bytes / 4]) return *known;
        return find(address);
    }

    void forget(uint64_t begin, uint64_t end);
    void clear() { forget(0, UINT64_MAX); }

private:
    static constexpr uint64_t page_bytes = 4096;
    using Page = std::array<std::unique_ptr<Instruction>, page_bytes / 4>;

    const Instruction& find(uint64_t address);

    AddressSpace& memory;
    std::map<uint64_t, Page> pages;
    Page* recent = nullptr;
    uint64_t recent_number = 0;
};

} // namespace krn::simulator::gcn
