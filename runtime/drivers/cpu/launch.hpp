// Running work on the machine's threads. Every function here returns when its work is done.
#pragma once

#include "runtime/abi/services.hpp"
#include "runtime/drivers/cpu/module.hpp"

namespace krn::driver::cpu {
class Sanitizer;
}

struct krn::abi::cpu::Launch {
    const std::atomic<bool>* stop = nullptr; ///< It must be first: long loops read it.
    driver::cpu::Sanitizer* sanitizer = nullptr;
};

namespace krn::driver::cpu {

unsigned thread_count();
/// Once `stop` is set it starts no more groups, and those in a long loop end.
void run_groups(Function& function, Grid groups, const uint64_t* arguments, const std::atomic<bool>& stop);
/// Runs the groups in order, on this thread.
void run_observed(Function& function, Grid groups, const uint64_t* arguments, Sanitizer& sanitizer,
                  const std::atomic<bool>& stop);
void serve(abi::Mailbox* mailbox, uint32_t slot);
void copy_bytes(std::byte* to, const std::byte* from, uint64_t bytes);
void zero_bytes(std::byte* to, uint64_t bytes);

} // namespace krn::driver::cpu
