#include "runtime/drivers/cuda/graph.hpp"

#include "runtime/abi/status.hpp"

namespace krn::driver::cuda {

static_assert(offsetof(abi::Status, failed) == 0 && interrupted == 2);

// The driver supplies `cudaGraphSetConditional`.
const char* const relay_code = R"(.version 7.8
.target sm_75
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 condition, .param .b32 value);
.visible .entry relay(.param .u64 stop, .param .u64 status, .param .u64 word, .param .u64 seen, .param .u64 condition) {
    .reg .pred goes_on, is_interrupted;
    .reg .b32 failed, now, before, again;
    .reg .b64 place, report, last, handle;
    ld.param.u64 place, [word];
    ld.volatile.global.u32 now, [place];
    ld.param.u64 place, [stop];
    ld.volatile.global.u64 last, [place];
    red.global.add.u64 [place + 8], 1;
    ld.param.u64 report, [status];
    ld.volatile.global.u32 failed, [report];
    ld.param.u32 before, [seen];
    setp.eq.u64 goes_on, last, 0;
    setp.eq.and.u32 goes_on, failed, 0, goes_on;
    setp.ne.and.u32 is_interrupted, now, before, goes_on;
    @is_interrupted st.global.u32 [report], 2;
    setp.eq.and.u32 goes_on, now, before, goes_on;
    selp.u32 again, 1, 0, goes_on;
    ld.param.u64 handle, [condition];
    {
        .param .b64 first;
        .param .b32 second;
        st.param.b64 [first], handle;
        st.param.b32 [second], again;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}
)";

CudaGraph::~CudaGraph() {
    const BesideCaptures relaxed(context);
    if (executable != nullptr) context.attempt(&Api::executable_destroy, executable);
    if (graph != nullptr) context.attempt(&Api::graph_destroy, graph);
}

void CudaGraph::build(std::span<const Command> wanted) {
    commands.assign(wanted.begin(), wanted.end());
    context.call("create a graph", &Api::graph_create, &graph, 0);
    body = graph;
    const auto* last = commands.empty() ? nullptr : static_cast<const LoadedFunction*>(commands.back().function);
    if (last != nullptr && last->is_relay) add_loop();
    for (const Command& command : commands) nodes.push_back(add(command));
    context.call("prepare a graph", &Api::graph_instantiate, &executable, graph, 0);
}

void CudaGraph::add_loop() {
    context.call("create a graph", &Api::condition_create, &condition, graph, context.handle, 1,
                 condition_assign_default);
    ConditionalNode loop{.type = node_conditional,
                         .condition = condition,
                         .kind = condition_while,
                         .body_count = 1,
                         .context = context.handle};
    NodeHandle node = nullptr;
    context.call("create a graph", &Api::graph_add_conditional, &node, graph, nullptr, nullptr, 0, &loop);
    body = loop.bodies[0];
}

KernelNode CudaGraph::kernel_node(const Command& command) {
    const auto& function = static_cast<const LoadedFunction&>(*command.function);
    if (function.is_relay) {
        pointers.resize(command.arguments.size() + 1);
        pointers.back() = &condition;
    }
    return {function.handle,
            {command.groups[0], command.groups[1], command.groups[2]},
            {function.threads, 1, 1},
            function.shared_bytes,
            point_to(command.arguments, pointers)};
}

NodeHandle CudaGraph::add(const Command& command) {
    std::vector<NodeHandle> after;
    for (const uint32_t earlier : command.after) after.push_back(nodes[earlier]);
    NodeHandle node = nullptr;
    switch (command.kind) {
    case Command::Kind::Launch: {
        const KernelNode kernel = kernel_node(command);
        const bool starts_early = static_cast<const LoadedFunction*>(command.function)->starts_early &&
                                  context.api.graph_add_edges != nullptr && after.size() == 1 &&
                                  commands[command.after[0]].kind == Command::Kind::Launch;
        context.call("record a launch", &Api::graph_add_kernel, &node, body, after.data(),
                     starts_early ? 0 : after.size(), &kernel);
        const Edge early{.from_port = port_programmatic, .type = edge_programmatic};
        if (starts_early) context.call("record a launch", &Api::graph_add_edges, body, after.data(), &node, &early, 1);
        break;
    }
    case Command::Kind::Copy: {
        const CopyNode copy{.from = {.memory_type = memory_type_unified, .device = command.from},
                            .to = {.memory_type = memory_type_unified, .device = command.to},
                            .width = command.bytes,
                            .height = 1,
                            .depth = 1};
        context.call("record a copy", &Api::graph_add_copy, &node, body, after.data(), after.size(), &copy,
                     context.handle);
        break;
    }
    case Command::Kind::Zero: {
        const MemsetNode fill{.to = command.to, .element_bytes = 1, .width = command.bytes, .height = 1};
        context.call("record a fill", &Api::graph_add_memset, &node, body, after.data(), after.size(), &fill,
                     context.handle);
        break;
    }
    }
    return node;
}

bool CudaGraph::update(std::span<const Command> wanted) {
    for (size_t k = 0; k < commands.size(); ++k) {
        if (commands[k] == wanted[k]) continue;
        const KernelNode kernel = kernel_node(wanted[k]);
        if (context.attempt(&Api::graph_set_kernel, executable, nodes[k], &kernel) != success) return false;
        commands[k] = wanted[k];
    }
    return true;
}

} // namespace krn::driver::cuda
