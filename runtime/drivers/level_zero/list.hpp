#pragma once

#include "runtime/drivers/level_zero/device.hpp"
#include "runtime/drivers/wave_graph.hpp"

namespace krn::driver::level_zero {

/// A command list. Its commands only start in order, so a barrier stands between each and the next.
class OrderedList {
public:
    /// One whose commands start as they are appended.
    static OrderedList immediate(const Device& device);
    /// One that runs when a command queue is given it.
    static OrderedList recorded(const Device& device);

    void launch(Function& function, Grid groups, std::span<const uint64_t> arguments);
    void copy(Address to, Address from, uint64_t bytes);
    void zero(Address to, uint64_t bytes);
    /// Launches that do not depend on each other get no barrier between them.
    void append(const WaveGraph& waves);

    /// The list, ready for one command that follows all earlier ones.
    ze_command_list_handle_t in_order();
    ze_command_list_handle_t handle() const { return list.get(); }

    bool idle = true; ///< The next command has nothing to follow.

private:
    explicit OrderedList(ze_command_list_handle_t created) : list(created) {}

    Owned<ze_command_list_handle_t, &Api::zeCommandListDestroy> list;
};

} // namespace krn::driver::level_zero
