// A graph for back ends whose queues let a launch start before the ones ahead of it have ended.
#pragma once

#include "runtime/drivers/driver.hpp"

#include <algorithm>

namespace krn::driver {

/// The commands in waves. Each depends only on earlier waves, so only the first of a wave needs to wait.
class WaveGraph final : public Graph {
public:
    explicit WaveGraph(std::span<const Command> commands) {
        std::vector<size_t> wave_of;
        for (const Command& command : commands) {
            size_t wave = 0;
            for (const uint32_t earlier : command.after) wave = std::max(wave, wave_of[earlier] + 1);
            wave_of.push_back(wave);
            if (wave == waves.size()) waves.emplace_back();
            (command.kind == Command::Kind::Launch ? waves[wave].launches : waves[wave].transfers).push_back(command);
        }
    }

    /// `launch_beside` queues a launch that waits for no more than the launch just before it does.
    void replay(auto& queue, const auto& launch_beside) const {
        for (const Wave& wave : waves) {
            for (const Command& command : wave.launches) {
                if (&command == &wave.launches.front())
                    queue.launch(*command.function, command.groups, command.arguments);
                else
                    launch_beside(command);
            }
            for (const Command& command : wave.transfers) {
                if (command.kind == Command::Kind::Copy)
                    queue.copy(command.to, command.from, command.bytes);
                else
                    queue.zero(command.to, command.bytes);
            }
        }
    }

private:
    struct Wave {
        std::vector<Command> launches;
        std::vector<Command> transfers;
    };
    std::vector<Wave> waves;
};

} // namespace krn::driver
