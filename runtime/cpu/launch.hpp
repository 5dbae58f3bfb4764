// Running work on the machine's threads. Every function here returns when its work is done.
#pragma once

#include "runtime/cpu/module.hpp"

#include <mutex>

namespace krn::driver::cpu {
class Sanitizer;
}

struct krn::abi::cpu::Launch {
    Launch() = default;
    Launch(const Launch&) = delete;
    ~Launch();

    driver::cpu::Sanitizer* sanitizer = nullptr;

    void* allocate(int64_t bytes) noexcept;

private:
    std::mutex mutex;
    std::vector<void*> heap;
};

namespace krn::driver::cpu {

unsigned thread_count();
void run_groups(Function& function, Grid groups, const uint64_t* arguments);
/// Runs the groups in order, on this thread.
void run_observed(Function& function, Grid groups, const uint64_t* arguments, Sanitizer& sanitizer);
void copy_bytes(std::byte* to, const std::byte* from, uint64_t bytes);
void zero_bytes(std::byte* to, uint64_t bytes);

} // namespace krn::driver::cpu
