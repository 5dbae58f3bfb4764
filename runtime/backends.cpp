#include "runtime/backends.hpp"

namespace krn::detail {

std::vector<driver::Backend> all_backends() {
    std::vector<driver::Backend> list;
#ifdef KRN_HAS_DRIVER_cuda
    list.push_back(driver::cuda_backend());
#endif
#ifdef KRN_HAS_DRIVER_hsa
    list.push_back(driver::hsa_backend());
#endif
#ifdef KRN_HAS_DRIVER_level_zero
    list.push_back(driver::level_zero_backend());
#endif
#ifdef KRN_HAS_DRIVER_cpu
    list.push_back(driver::cpu_backend());
#endif
    return list;
}

} // namespace krn::detail
