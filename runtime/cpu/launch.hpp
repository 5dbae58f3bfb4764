// Running work on the machine's threads. Every function here returns when its work is done.
#pragma once

#include "runtime/cpu/module.hpp"

#include <mutex>

struct krn::abi::cpu::Launch {
    Launch() = default;
    Launch(const Launch&) = delete;
    ~Launch();

    void* allocate(int64_t bytes) noexcept;

private:
    std::mutex mutex;
    std::vector<void*> heap;
};

namespace krn::driver::cpu {

unsigned thread_count();
void run_groups(Function& function, Grid groups, const uint64_t* arguments);
void copy_bytes(std::byte* to, const std::byte* from, uint64_t bytes);
void zero_bytes(std::byte* to, uint64_t bytes);

} // namespace krn::driver::cpu
