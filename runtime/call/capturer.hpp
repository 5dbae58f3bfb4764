#pragma once

#include "runtime/call/executor.hpp"

namespace krn::detail {

/// Queues one call on a stream that its owner is capturing. The code and the temporaries last as long as that graph.
class Capturer final : public Executor {
public:
    Capturer(StreamState& stream, std::shared_ptr<ModuleState> module);

    Address status() override { return stream.device.captures.reports().status(); }
    bool numbers_calls() const override { return false; }
    void launch(driver::Function& function, driver::Grid groups, std::span<const uint64_t> arguments,
                bool may_report) override;
    std::unique_ptr<Block> allocate(uint64_t bytes) override;
    void release(std::unique_ptr<Block> block) noexcept override { returned.push_back(std::move(block)); }
    void flush() override;
    StreamState& caught_up() override;

private:
    struct Kept;

    std::shared_ptr<Kept> kept;
    std::vector<std::unique_ptr<Block>> returned; ///< They stand for blocks in `kept`.
    bool reports = false;
};

} // namespace krn::detail
