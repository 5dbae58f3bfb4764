#pragma once

#include "runtime/drivers/cuda/context.hpp"

namespace krn::driver::cuda {

/// The code of `Driver::relay`, whose entry has that name.
extern const char* const relay_code;

class CudaGraph final : public Graph {
public:
    explicit CudaGraph(const Context& context) : context(context) {}
    ~CudaGraph() override;

    void build(std::span<const Command> wanted);
    bool update(std::span<const Command> wanted) override;
    void launch(StreamHandle stream) const { context.call("replay a graph", &Api::graph_launch, executable, stream); }

private:
    void add_loop();
    NodeHandle add(const Command& command);
    KernelNode kernel_node(const Command& command);

    const Context& context;
    GraphHandle graph = nullptr; ///< Kept because its nodes name those of the executable.
    GraphHandle body = nullptr;  ///< What holds the commands: `graph`, or the loop in it.
    uint64_t condition = 0;
    ExecutableHandle executable = nullptr;
    std::vector<Command> commands;
    std::vector<NodeHandle> nodes;
    std::vector<void*> pointers;
};

} // namespace krn::driver::cuda
