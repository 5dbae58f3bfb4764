#pragma once

#include "runtime/drivers/cuda/context.hpp"

namespace krn::driver::cuda {

class CudaGraph final : public Graph {
public:
    explicit CudaGraph(const Context& context) : context(context) {}
    ~CudaGraph() override;

    void build(std::span<const Command> wanted);
    bool update(std::span<const Command> wanted) override;
    void launch(StreamHandle stream) const { context.call("replay a graph", &Api::graph_launch, executable, stream); }

private:
    NodeHandle add(const Command& command);
    KernelNode kernel_node(const Command& command);

    const Context& context;
    GraphHandle graph = nullptr; ///< Kept because its nodes name those of the executable.
    ExecutableHandle executable = nullptr;
    std::vector<Command> commands;
    std::vector<NodeHandle> nodes;
    std::vector<void*> pointers;
};

} // namespace krn::driver::cuda
