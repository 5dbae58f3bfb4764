// A launch that allocates or calls the host. The caller waits for it, serves it, and runs it again if it must.
#pragma once

#include "runtime/call/frame.hpp"
#include "runtime/call/host_calls.hpp"
#include "runtime/call/program.hpp"

namespace krn::detail {

class AttendedLaunch {
public:
    /// Gives the launch to an executor, with the arguments that the registers hold then.
    using Dispatch = std::function<void(Executor&)>;

    /// `calls` is null if the plan has none.
    AttendedLaunch(Program& program, const abi::Step& step, Frame& frame, StreamState& stream, Errand& errand,
                   HostCalls* calls);

    void run(const Dispatch& dispatch);

private:
    struct GiveBack {
        StreamState* stream;
        void operator()(Block* block) const;
    };
    using Lease = std::unique_ptr<Block, GiveBack>;
    /// A copy of all the bytes that a written view spans.
    struct Backup {
        View view;
        Lease copy;
    };

    Lease take(uint64_t bytes, driver::Memory kind = driver::Memory::Device);
    std::vector<View> written_views() const;
    void prepare_heap();
    void take_heap(uint64_t least, uint64_t best, const abi::Excerpt& where);
    bool attempt(driver::Queue& queue, const Dispatch& dispatch);
    void launch(driver::Queue& queue, const Dispatch& dispatch);
    void restore(driver::Queue& queue) const;
    abi::Heap& header() const { return *reinterpret_cast<abi::Heap*>(heap_header->address); }

    Program& program;
    const abi::Step& step;
    const abi::Entry& entry;
    Frame& frame;
    StreamState& stream;
    Errand& errand;
    HostCalls* const calls;
    HandlerScope scope;

    Lease locks;
    Lease mailbox;
    Lease heap;
    Lease heap_header; ///< Pinned.
    uint64_t capacity = 0;
    std::vector<Backup> backups;
};

} // namespace krn::detail
