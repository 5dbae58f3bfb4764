#pragma once

#include <string>
#include <vector>

namespace krn::driver::hsa {

/// The GPUs that HIP sees, in its order, as positions among ROCR's, whose UUIDs are given. ROCR ignores the variables
/// through which HIP's users choose.
std::vector<unsigned> hip_order(const std::vector<std::string>& uuids);

} // namespace krn::driver::hsa
