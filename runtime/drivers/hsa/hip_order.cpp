#include "runtime/drivers/hsa/hip_order.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <sstream>

namespace krn::driver::hsa {

std::vector<unsigned> hip_order(const std::vector<std::string>& uuids) {
    std::string chosen;
    for (const char* name : {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"})
        if (const char* value = std::getenv(name); value != nullptr && chosen.empty()) chosen = value;
    std::vector<unsigned> all(uuids.size());
    std::iota(all.begin(), all.end(), 0);
    if (chosen.empty()) return all;

    // An item is a position, or the start of a UUID. The list ends before the first that names no GPU.
    std::vector<unsigned> order;
    std::istringstream items(chosen);
    for (std::string item; std::getline(items, item, ',');) {
        const auto named = std::ranges::find_if(all, [&](unsigned k) {
            return item == std::to_string(k) || (item.starts_with("GPU-") && uuids[k].starts_with(item));
        });
        if (named == all.end()) break;
        if (std::ranges::count(order, *named) == 0) order.push_back(*named);
    }
    return order;
}

} // namespace krn::driver::hsa
