#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>

namespace krn::driver::cpu {

/// A Cell for every 64-bit position, which takes memory only near the positions that have been set.
template <class Cell> class Shadow {
public:
    /// Null stands for an empty Cell.
    Cell* find(uint64_t position) {
        if (position / page_cells != latest_number) {
            latest_number = position / page_cells;
            const auto found = pages.find(latest_number);
            latest = found == pages.end() ? nullptr : found->second.get();
        }
        return latest ? &(*latest)[position % page_cells] : nullptr;
    }

    Cell& operator[](uint64_t position) {
        if (!find(position)) latest = (pages[latest_number] = std::make_unique<Page>()).get();
        return (*latest)[position % page_cells];
    }

    void fill(uint64_t first, uint64_t count, const Cell& value) {
        each_page(first, count, [&](uint64_t at, uint64_t part) { std::fill_n(&(*this)[at], part, value); });
    }

    void clear(uint64_t first, uint64_t count) {
        if (pages.empty()) return;
        each_page(first, count, [&](uint64_t at, uint64_t part) {
            if (part == page_cells) {
                pages.erase(at / page_cells);
                latest_number = nowhere;
            } else if (Cell* cells = find(at)) {
                std::fill_n(cells, part, Cell{});
            }
        });
    }

private:
    static constexpr uint64_t page_cells = 1024;
    static constexpr uint64_t nowhere = ~uint64_t{0};
    using Page = std::array<Cell, page_cells>;

    std::unordered_map<uint64_t, std::unique_ptr<Page>> pages;
    uint64_t latest_number = nowhere;
    Page* latest = nullptr;

    template <class Visit> static void each_page(uint64_t first, uint64_t count, const Visit& visit) {
        for (const uint64_t end = first + count; first < end;) {
            const uint64_t part = std::min(end - first, page_cells - first % page_cells);
            visit(first, part);
            first += part;
        }
    }
};

} // namespace krn::driver::cpu
