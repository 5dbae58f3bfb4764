#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace krn::simulator {

/// The memory that the GPU has been given. Its addresses are the host's.
class AddressSpace {
public:
    enum class Atomics : uint8_t { All, OfPcie, None };

    struct Range {
        uint64_t begin = 0;
        uint64_t end = 0;
        bool executable = false;
        /// An atomic in fine-grained host memory is sent over the bus, and does nothing unless the bus has it.
        Atomics atomics = Atomics::All;

        bool holds(uint64_t address, uint64_t bytes) const {
            return address >= begin && address < end && bytes <= end - address;
        }
    };

    void map(const Range& range);
    void unmap(uint64_t begin, uint64_t end);

    /// Throws a memory fault unless one range holds all the bytes.
    const Range& find(uint64_t address, uint64_t bytes) {
        return recent.holds(address, bytes) ? recent : search(address, bytes);
    }

    template <class T = std::byte> T* at(uint64_t address, uint64_t bytes = sizeof(T)) {
        find(address, bytes);
        return reinterpret_cast<T*>(address);
    }

private:
    const Range& search(uint64_t address, uint64_t bytes);

    std::map<uint64_t, Range> ranges;
    Range recent;
};

} // namespace krn::simulator
