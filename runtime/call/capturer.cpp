#include "runtime/call/capturer.hpp"

#include "runtime/abi/text.hpp"

namespace krn::detail {

struct Capturer::Kept {
    Kept(std::shared_ptr<ModuleState> module, Pool& pool) : module(std::move(module)), pool(pool) {}
    Kept(const Kept&) = delete;
    ~Kept() {
        for (std::unique_ptr<Block>& block : blocks) pool.give(std::move(block));
    }

    std::shared_ptr<ModuleState> module;
    Pool& pool;
    std::vector<std::unique_ptr<Block>> blocks;
};

Capturer::Capturer(StreamState& stream, std::shared_ptr<ModuleState> module)
    : Executor(stream, Timing::Captured), kept(std::make_shared<Kept>(std::move(module), stream.device.pool)) {
    const std::shared_ptr<void> token = std::make_shared<char>();
    stream.submit([&](driver::Queue& queue) { queue.keep(token); });
    stream.device.captures.keep(kept, token);
}

void Capturer::launch(driver::Function& function, driver::Grid groups, std::span<const uint64_t> arguments,
                      bool may_report) {
    reports |= may_report;
    Executor::launch(function, groups, arguments, false);
}

std::unique_ptr<Block> Capturer::allocate(uint64_t bytes) {
    const auto found = std::ranges::find_if(returned, [&](const auto& block) { return block->suits(bytes); });
    if (found != returned.end()) {
        std::unique_ptr<Block> block = std::move(*found);
        returned.erase(found);
        return block;
    }
    // A replay may run on any stream, so the block must have no work left on any.
    StreamState& idle = stream.device.captures.reports();
    const Block& block = *kept->blocks.emplace_back(kept->pool.take(bytes, driver::Memory::Device, &idle));
    return std::make_unique<Block>(Block{block.address, block.bytes});
}

void Capturer::flush() {
    if (!std::exchange(reports, false)) return;
    const Address from = status();
    stream.copy(stream.device.captures.alarm(), from, Captures::alarm_bytes);
}

StreamState& Capturer::caught_up() {
    abi::fail_at(*errand.where, "this call cannot be captured in a graph, since the host takes part in it: it reads "
                                "device data or prints at kernel level, calls a host function or uses `alloc`");
}

} // namespace krn::detail
