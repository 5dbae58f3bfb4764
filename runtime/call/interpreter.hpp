#pragma once

#include "runtime/call/executor.hpp"
#include "runtime/call/frame.hpp"
#include "runtime/call/host_calls.hpp"
#include "runtime/call/program.hpp"

namespace krn::detail {

/// Runs the steps of one call, on registers that hold its arguments.
class Interpreter {
public:
    Interpreter(Program& program, Frame& frame, Executor& executor)
        : program(program), frame(frame), executor(executor) {}
    Interpreter(const Interpreter&) = delete;
    /// Gives back the temporaries.
    ~Interpreter();

    void run_shape_steps() { run(0, program.plan.shape_steps); }
    void run_remaining_steps() { run(program.plan.shape_steps, program.code.size()); }

    /// Copies what the view spans to a temporary, and gives where its first element lies there, less `offset`.
    Address snapshot(const View& view, uint64_t offset, abi::Register holder, const abi::Excerpt& where);

    /// Must be set before the remaining steps of a plan that has host calls.
    std::unique_ptr<HostCalls> host_calls;

private:
    void run(size_t at, size_t end);
    abi::Bits evaluate(const abi::Step& step) const;
    void perform(const abi::Step& step);
    void launch(const abi::Step& step);
    void dispatch(const abi::Step& step, driver::Function& function, Executor& receiver);
    Frame::Temporary& allocate(uint64_t bytes, abi::Register holder, const abi::Excerpt& where);
    std::span<const uint64_t> gather(std::span<const abi::Register> operands);
    View take_view(std::span<const uint64_t>& values) const;
    abi::Register element_of(abi::Register first, abi::Bits index, uint32_t count) const;
    void require_sound() const;
    [[noreturn]] void fail_check(const abi::Step& step);

    Program& program;
    Frame& frame;
    Executor& executor;
};

} // namespace krn::detail
