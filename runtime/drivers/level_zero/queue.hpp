#pragma once

#include "runtime/drivers/level_zero/graph.hpp"

namespace krn::driver::level_zero {

/// A stream on an immediate command list.
class OrderedQueue final : public Queue {
public:
    explicit OrderedQueue(EventPool& events) : end(events), list(OrderedList::immediate(events.device)) {}
    ~OrderedQueue() override;

    void launch(Function& function, Grid groups, std::span<const uint64_t> arguments) override {
        list.launch(function, groups, arguments);
    }
    void copy(Address to, Address from, uint64_t bytes) override { list.copy(to, from, bytes); }
    void zero(Address to, uint64_t bytes) override { list.zero(to, bytes); }
    void record(Event& event) override { static_cast<TimedEvent&>(event).append_signal(list.in_order()); }
    void wait(Event& event) override { static_cast<TimedEvent&>(event).append_wait(list.in_order()); }
    void replay(Graph& graph) override { static_cast<RecordedGraph&>(graph).run(list, for_graphs); }
    void finish() override;

private:
    TimedEvent end;
    OrderedList list;
    CommandQueue for_graphs;
};

} // namespace krn::driver::level_zero
