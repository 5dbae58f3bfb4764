#pragma once

#include "runtime/level_zero/event.hpp"

namespace krn::driver::level_zero {

/// An immediate command list. Its commands only start in order, so a barrier stands between each and the next.
class OrderedQueue final : public Queue {
public:
    explicit OrderedQueue(EventPool& events);
    ~OrderedQueue() override;

    void launch(Function& function, Grid groups, std::span<const uint64_t> arguments) override;
    void copy(Address to, Address from, uint64_t bytes) override;
    void zero(Address to, uint64_t bytes) override;
    void record(Event& event) override;
    void wait(Event& event) override;
    void finish() override;
    void replay(Graph& graph) override;

private:
    TimedEvent end;
    Owned<ze_command_list_handle_t, &Api::zeCommandListDestroy> list;
    bool idle = true;

    /// The list, ready for one command that follows all earlier ones.
    ze_command_list_handle_t in_order();
};

} // namespace krn::driver::level_zero
