#pragma once

#include "runtime/drivers/hsa/aql_queue.hpp"

namespace krn::driver::hsa {

/// `zeros` is device memory that holds only zeros, and outlives the queue.
std::unique_ptr<Queue> create_ordered_queue(Gpu& gpu, std::shared_ptr<AqlQueue> shared,
                                            std::span<const std::byte> zeros);

} // namespace krn::driver::hsa
