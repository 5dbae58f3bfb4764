// Loops with no host. A loop runs on a queue of its own, to which only relay.cl's kernels write.
#pragma once

#include "runtime/drivers/hsa/aql_queue.hpp"
#include "runtime/drivers/hsa/module.hpp"

namespace krn::driver::hsa {

/// relay.cl as a code object, or nothing for a chip that is newer than this build.
std::string_view relay_code(std::string_view chip);

struct RelayKernels {
    RelayKernels(const Gpu& gpu, std::string_view code);

    std::unique_ptr<Module> module;
    std::unique_ptr<Function> start;
    std::unique_ptr<Function> relay;
    std::unique_ptr<Function> clear;
};

/// The queue for the loops of the streams that share one AqlQueue. They take turns, since each holds that one up.
class LoopQueue {
public:
    /// Throws if the GPU cannot write to a queue's doorbell.
    explicit LoopQueue(Gpu& gpu);

    /// Of what the kernels know of it.
    Address address() const { return reinterpret_cast<Address>(described.get()); }

private:
    AqlQueue queue;
    Block described;
};

/// One round of a loop, as packets and their arguments.
class LoopGraph final : public Graph {
public:
    /// Whether it can hold these commands, of which the last launches the relay.
    static bool takes(std::span<const Command> commands);
    LoopGraph(const Gpu& gpu, const RelayKernels& kernels, std::span<const Command> commands)
        : gpu(gpu), kernels(kernels), commands(commands.begin(), commands.end()) {}

    Function& start() const { return *kernels.start; }
    /// The address of the round, in the form for that queue.
    Address round_on(const LoopQueue& queue);

private:
    Block write_round(const LoopQueue& queue) const;

    const Gpu& gpu;
    const RelayKernels& kernels;
    std::vector<Command> commands;
    std::mutex mutex;
    std::map<Address, Block> rounds;
};

} // namespace krn::driver::hsa
