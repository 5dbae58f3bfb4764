// A launch whose atomics would not work where their array lies: in pinned memory on some Intel GPUs, and on an AMD GPU
// with no PCIe atomics. It works on a copy in device memory, and the caller waits for it.
#pragma once

#include "runtime/call/executor.hpp"
#include "runtime/call/frame.hpp"
#include "runtime/call/program.hpp"

namespace krn::detail {

/// For a function with restricted arguments. If they all take atomics, it only calls `launch`.
/// That gives the step to an executor, with the arguments that the frame holds then.
void launch_staged(const Program& program, const abi::Step& step, const driver::Function& function, Frame& frame,
                   Executor& executor, const std::function<void(Executor&)>& launch);

} // namespace krn::detail
