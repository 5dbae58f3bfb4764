// A stream on an AQL queue, which it may share. Packets are kept in order by their barrier bit. Copies run on ROCR's
// own queues, so each waits for the signal of the operation before it, and the next packet waits for the copy's.
#include "runtime/drivers/hsa/queue.hpp"

#include "runtime/drivers/hsa/loop.hpp"
#include "runtime/drivers/hsa/signal.hpp"
#include "runtime/drivers/wave_graph.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::driver::hsa {
namespace {

constexpr uint32_t max_in_flight = 256;
constexpr uint64_t argument_ring_bytes = uint64_t{256} << 10;

class OrderedQueue final : public Queue {
public:
    OrderedQueue(Gpu& gpu, std::shared_ptr<AqlQueue> shared, std::span<const std::byte> zeros)
        : gpu(gpu), zeros(zeros), argument_ring(gpu.allocate(argument_ring_bytes, Gpu::Pool::Arguments)),
          queue(std::move(shared)) {}
    OrderedQueue(const OrderedQueue&) = delete;
    OrderedQueue& operator=(const OrderedQueue&) = delete;

    ~OrderedQueue() override {
        try {
            OrderedQueue::finish();
        } catch (const Error&) { // NOLINT(bugprone-empty-catch): every other use of the GPU reports it.
        }
    }

    void launch(Function& function, Grid groups, std::span<const uint64_t> arguments) override {
        dispatch(function, groups, arguments, true);
    }

    void replay(Graph& graph) override {
        if (auto* loop = dynamic_cast<LoopGraph*>(&graph)) return run_loop(*loop);
        static_cast<WaveGraph&>(graph).replay(*this, [&](const Command& command) {
            dispatch(*command.function, command.groups, command.arguments, false);
        });
    }

    void copy(Address to, Address from, uint64_t bytes) override {
        if (bytes == 0) return;
        hsa_agent_t to_agent = owner_of(to);
        const hsa_agent_t from_agent = owner_of(from);
        // Between two blocks of host memory ROCR would start a thread, unless a GPU is named.
        if (from_agent.handle != gpu.agent().handle) to_agent = gpu.agent();

        const hsa_signal_t before = end_of_work();
        const hsa_signal_t completion = begin_operation();
        const bool waits = before.handle != 0;
        const hsa_status_t status =
            api().hsa_amd_memory_async_copy(reinterpret_cast<void*>(to), to_agent, reinterpret_cast<void*>(from),
                                            from_agent, bytes, waits ? 1 : 0, waits ? &before : nullptr, completion);
        if (status != HSA_STATUS_SUCCESS) in_flight.pop_back();
        check(status, "copy memory");
        last = Last::Copy;
    }

    /// ROCR's own fill blocks the host and needs whole words, so zeros are copied in, and then doubled in place.
    void zero(Address to, uint64_t bytes) override {
        uint64_t cleared = std::min<uint64_t>(bytes, zeros.size());
        copy(to, reinterpret_cast<Address>(zeros.data()), cleared);
        for (; cleared < bytes; cleared *= 2) copy(to + cleared, to, std::min(cleared, bytes - cleared));
    }

    void record(Event& event) override {
        auto& signal = static_cast<Signal&>(event);
        signal.arm();
        submit_barrier(pending_copy(), signal.handle());
    }

    void wait(Event& event) override { submit_barrier(pending_copy(), {}, static_cast<Signal&>(event).handle()); }

    void finish() override {
        gpu.throw_if_failed();
        end_of_work();
        if (!in_flight.empty()) in_flight.back().signal->wait();
        while (!in_flight.empty()) retire_oldest();
        last = Last::Operation;
    }

private:
    /// A launch, a copy or a marker, with a signal of this queue's own.
    struct Operation {
        std::unique_ptr<Signal> signal;
        uint64_t arguments_end; ///< How far the argument ring had been filled.
    };

    enum class Last : uint8_t {
        Operation, ///< A packet whose signal is the newest in flight, or nothing.
        Copy,      ///< The newest in flight, which the AQL queue knows nothing of.
        Open,      ///< A packet with no signal of this queue's own, or one that may end before earlier ones.
    };

    void dispatch(Function& function, Grid groups, std::span<const uint64_t> arguments, bool in_order) {
        const Kernel& kernel = static_cast<const Kernel&>(function).for_arguments(gpu, arguments);
        const uint64_t work_items = uint64_t{groups[0]} * kernel.threads;
        if (work_items == 0 || groups[1] == 0 || groups[2] == 0) return;
        if (work_items > gpu.description().max_work_items)
            throw Error(fmt::format("error: {} work-items are too many for one HSA dispatch", work_items));

        if (last == Last::Copy) submit_barrier(pending_copy(), {});
        hsa_kernel_dispatch_packet_t packet = kernel.packet(groups, store_arguments(kernel, arguments));
        packet.header = header_of(HSA_PACKET_TYPE_KERNEL_DISPATCH, in_order);
        packet.completion_signal = begin_operation();
        queue->submit({&packet});
        last = in_order ? Last::Operation : Last::Open;
    }

    /// A kernel queues the first round elsewhere, and a barrier holds back this queue until the last has ended.
    void run_loop(LoopGraph& loop) {
        const LoopQueue& loops = queue->for_loops();
        const Address round = loop.round_on(loops);
        if (last == Last::Copy) submit_barrier(pending_copy(), {});
        const auto& kernel = static_cast<const Kernel&>(loop.start());
        std::array<uint64_t, 4> arguments{loops.address(), round};
        hsa_kernel_dispatch_packet_t start = kernel.packet({1, 1, 1}, store_arguments(kernel, arguments));
        // With these at hand, nothing fails between the two operations.
        while (spare.size() < 2) spare.push_back(std::make_unique<Signal>(gpu));
        start.completion_signal = begin_operation();
        const hsa_signal_t done = begin_operation();
        arguments[2] = start.completion_signal.handle;
        arguments[3] = done.handle;
        std::ranges::copy(arguments, static_cast<uint64_t*>(start.kernarg_address));
        const hsa_barrier_and_packet_t hold{.header = header_of(HSA_PACKET_TYPE_BARRIER_AND), .dep_signal = {done}};
        queue->submit({&start, &hold});
        last = Last::Open;
    }

    hsa_signal_t pending_copy() const {
        return last == Last::Copy ? in_flight.back().signal->handle() : hsa_signal_t{};
    }

    /// A signal that completes after all work so far, or none if there is no such work.
    hsa_signal_t end_of_work() {
        if (last == Last::Open) {
            submit_barrier({}, begin_operation());
            last = Last::Operation;
        }
        return in_flight.empty() ? hsa_signal_t{} : in_flight.back().signal->handle();
    }

    hsa_signal_t begin_operation() {
        gpu.throw_if_failed();
        // Reusing what is done keeps few signals alive: each takes one of the process's 4096 interrupt events.
        const bool oldest_done = in_flight.size() > 1 && in_flight[1].signal->done() && in_flight[0].signal->done();
        if (in_flight.size() == max_in_flight || oldest_done) retire_oldest();
        if (spare.empty()) spare.push_back(std::make_unique<Signal>(gpu));
        in_flight.push_back({std::move(spare.back()), arguments_written});
        spare.pop_back();
        in_flight.back().signal->arm();
        return in_flight.back().signal->handle();
    }

    /// The next operation may be polling the oldest one's signal, so both must be done before it is armed again.
    void retire_oldest() {
        if (in_flight.size() > 1) in_flight[1].signal->wait();
        in_flight[0].signal->wait();
        arguments_retired = in_flight[0].arguments_end;
        spare.push_back(std::move(in_flight[0].signal));
        in_flight.pop_front();
    }

    void* store_arguments(const Kernel& kernel, std::span<const uint64_t> arguments) {
        const uint64_t bytes = kernel.room_for(arguments);
        // With this bound, making room never retires the newest operation, whose signal a barrier may be polling.
        if (bytes > argument_ring_bytes / 4)
            throw Error(fmt::format("error: {} bytes of arguments are too many for one HSA dispatch", bytes));
        uint64_t start = arguments_written;
        if (start % argument_ring_bytes + bytes > argument_ring_bytes) start = round_up(start, argument_ring_bytes);
        while (!in_flight.empty() && start + bytes - arguments_retired > argument_ring_bytes) retire_oldest();
        arguments_written = start + bytes;

        std::byte* place = argument_ring.get() + start % argument_ring_bytes;
        std::fill(std::ranges::copy(std::as_bytes(arguments), place).out, place + bytes, std::byte{});
        return place;
    }

    void submit_barrier(hsa_signal_t after, hsa_signal_t completion, hsa_signal_t also_after = {}) {
        hsa_barrier_and_packet_t packet{};
        packet.header = header_of(HSA_PACKET_TYPE_BARRIER_AND);
        packet.dep_signal[0] = after;
        packet.dep_signal[1] = also_after;
        packet.completion_signal = completion;
        queue->submit({&packet});
        last = Last::Open;
    }

    /// ROCR picks a copy engine by the agents that own the two ends.
    static hsa_agent_t owner_of(Address address) {
        if (const auto info = look_up(address)) return info->agentOwner;
        throw Error(fmt::format("error: address {:#x} is not in memory that the AMD GPU can reach", address));
    }

    Gpu& gpu;
    std::span<const std::byte> zeros;
    Block argument_ring;
    uint64_t arguments_written = 0; ///< These two only grow, and wrap when they index the ring.
    uint64_t arguments_retired = 0;
    std::deque<Operation> in_flight;
    std::vector<std::unique_ptr<Signal>> spare;
    Last last = Last::Operation;
    std::shared_ptr<AqlQueue> queue; ///< Dropped first, since its packets name the signals and arguments above.
};

} // namespace

std::unique_ptr<Queue> create_ordered_queue(Gpu& gpu, std::shared_ptr<AqlQueue> shared,
                                            std::span<const std::byte> zeros) {
    return std::make_unique<OrderedQueue>(gpu, std::move(shared), zeros);
}

} // namespace krn::driver::hsa
