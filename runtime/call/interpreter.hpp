#pragma once

#include "runtime/call/call_tree.hpp"
#include "runtime/call/frame.hpp"
#include "runtime/call/host_calls.hpp"
#include "runtime/call/rehearsal.hpp"

namespace krn::detail {

class Compiling;

/// Runs the steps of one call, on registers that hold its arguments.
class Interpreter {
public:
    /// For each of a tree's `host_callers`.
    using Hosts = std::map<const abi::Plan*, HostCalls>;

    Interpreter(CallTree& tree, Frame& frame, Executor& executor) : Interpreter(tree, tree.root, frame, executor) {}
    Interpreter(const Interpreter&) = delete;
    /// Gives back the temporaries.
    ~Interpreter();

    void run_shape_steps() { run(0, program.plan.shape_steps); }
    void run_remaining_steps() { run(program.plan.shape_steps, program.code.size()); }
    /// Lowers the callees and compiles the entries that the remaining steps will reach, as far as the host can tell.
    void rehearse_remaining_steps() { rehearse(program.plan.shape_steps); }

    /// Copies what the view spans to a temporary, and gives where its first element lies there, less `offset`.
    Address snapshot(const View& view, uint64_t offset, abi::Register holder, const abi::Excerpt& where,
                     const abi::Step* step = nullptr);

    /// Must be set before the remaining steps of a tree that has host calls.
    Hosts* hosts = nullptr;

private:
    Interpreter(CallTree& tree, Visit& visit, Frame& frame, Executor& executor)
        : tree(tree), visit(visit), program(visit.program), frame(frame), executor(executor) {}

    void run(size_t at, size_t end);
    void rehearse(size_t at);
    void take_turn();
    /// Null in a rehearsal too.
    Tracker* tracker() const { return rehearsal == nullptr ? executor.errand.tracker : nullptr; }
    std::optional<Compiling> begin_compiling() const;
    void wait(const abi::Step& step, const auto& action);
    void call(const abi::Step& step);
    Visit& resolve(const abi::Step& step, std::span<const abi::Bits> keys);
    driver::Function& load(const abi::Step& step);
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

    CallTree& tree;
    Visit& visit;
    Program& program;
    Frame& frame;
    Executor& executor;
    Rehearsal* rehearsal = nullptr; ///< The executor, if it is one.
    unsigned depth = 0;
};

} // namespace krn::detail
