// The runtime's costs beside the bare CUDA driver's, on `cuda:0`. Each pair is timed in alternate rounds.
#include "runtime/drivers/cuda/api.hpp"

#include <krn/chunks.hpp>
#include <krn/graph.hpp>

#include <chrono>
#include <cstdio>

namespace {

namespace cuda = krn::driver::cuda;
using Action = std::function<void()>;

constexpr const char* source = R"(
kernel saxpy(a: f32, x: f32[n], y: mut f32[n]) { y = a * x + y; }
kernel repeat(count: i64, x: f32[n], y: mut f32[n]) {
    for k in 0..count { forall i in 0..n { y[i] = x[i] + y[i]; } }
}
)";

constexpr const char* peer_ptx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry saxpy(.param .f32 a, .param .u64 x, .param .u64 y, .param .u32 n) {
    .reg .pred %p;
    .reg .u32 %r<2>;
    .reg .u64 %d<3>;
    .reg .f32 %f<3>;
    mov.u32 %r0, %tid.x;
    ld.param.u32 %r1, [n];
    setp.ge.u32 %p, %r0, %r1;
    @%p ret;
    ld.param.f32 %f0, [a];
    ld.param.u64 %d0, [x];
    ld.param.u64 %d1, [y];
    mul.wide.u32 %d2, %r0, 4;
    add.u64 %d0, %d0, %d2;
    add.u64 %d1, %d1, %d2;
    ld.global.f32 %f1, [%d0];
    ld.global.f32 %f2, [%d1];
    fma.rn.f32 %f2, %f0, %f1, %f2;
    st.global.f32 [%d1], %f2;
    ret;
}
)";

constexpr unsigned small_size = 256;
constexpr int graph_launches = 100;

void check(cuda::Result result) {
    if (result != cuda::success) throw krn::Error("error: the peer got CUDA error " + std::to_string(result));
}

cuda::Pointer address_of(const krn::AnyArray& array) { return reinterpret_cast<cuda::Pointer>(array.data()); }

class Benchmarks {
public:
    Benchmarks() {
        check(api.device_get(&ordinal, 0));
        check(api.context_retain(&context, ordinal));
        check(api.context_push(context));
        check(api.stream_create(&peer_stream, cuda::stream_non_blocking));
        check(api.module_load(&peer_module, peer_ptx, 0, nullptr, nullptr));
        check(api.module_function(&peer_saxpy, peer_module, "saxpy"));
        std::printf("%s\n%-44s %10s %10s %10s %9s\n", device.product().c_str(), "microseconds, medians", "krn", "peer",
                    "krn - peer", "peer/krn");
    }

    void launches() {
        const Action ours = [&] { saxpy(a, x, y); };
        const Action theirs = [&] { peer_launch(); };
        const Action with_no_context = [&] {
            check(api.context_pop(&context));
            for (int k = 0; k < 400; ++k) ours();
            check(api.context_push(context));
        };
        compare("launch, host time; cuLaunchKernel", 400, repeated(400, ours), repeated(400, theirs), false);
        compare("the same, with no context current", 400, with_no_context, repeated(400, theirs), false);
        compare("launch, sustained; cuLaunchKernel", 5000, repeated(5000, ours), repeated(5000, theirs));
    }

    void allocation() {
        const auto allocate =
            api.library.require<cuda::Result (*)(cuda::Pointer*, size_t, cuda::StreamHandle)>("cuMemAllocAsync");
        const auto release = api.library.require<cuda::Result (*)(cuda::Pointer, cuda::StreamHandle)>("cuMemFreeAsync");
        constexpr int count = 1 << 18;
        const Action theirs = [&] {
            cuda::Pointer address = 0;
            check(allocate(&address, count * sizeof(float), peer_stream));
            check(release(address, peer_stream));
        };
        // While this block lives, CUDA's pool keeps its memory across waits.
        cuda::Pointer anchor = 0;
        check(allocate(&anchor, 256, peer_stream));
        compare("allocate and free 1 MiB; cuMemAllocAsync", 10000,
                repeated(10000, [&] { device.empty<float>({count}); }), repeated(10000, theirs), false);
        check(release(anchor, peer_stream));
    }

    void graphs() {
        const krn::Graph graph(stream);
        cuda::GraphHandle peer_graph = nullptr;
        cuda::NodeHandle last = nullptr;
        check(api.graph_create(&peer_graph, 0));
        for (int k = 0; k < graph_launches; ++k) {
            graph.add(saxpy, a, x, y);
            const cuda::KernelNode node{peer_saxpy, {1, 1, 1}, {small_size, 1, 1}, 0, peer_arguments.data()};
            const cuda::NodeHandle previous = last;
            check(api.graph_add_kernel(&last, peer_graph, k == 0 ? nullptr : &previous, k == 0 ? 0 : 1, &node));
        }
        cuda::ExecutableHandle executable = nullptr;
        check(api.graph_instantiate(&executable, peer_graph, 0));
        const Action replay = repeated(20, [&] { graph.run(); });
        const Action singly = repeated(20 * graph_launches, [&] { peer_launch(); });
        const krn::Kernel repeat = module["repeat"].on(stream);
        compare("graph of 100; single launches", 20, replay, singly);
        compare("graph of 100; hand-built CUDA graph", 20, replay,
                repeated(20, [&] { check(api.graph_launch(executable, peer_stream)); }));
        compare("kernel-level loop of 100; single launches", 20, repeated(20, [&] { repeat(graph_launches, x, y); }),
                singly);
        check(api.executable_destroy(executable));
        check(api.graph_destroy(peer_graph));
    }

    void streaming() {
        constexpr int64_t count = 1 << 28;
        const auto host = device.zeros<float>({count}, krn::Memory::Pinned);
        const auto whole = device.zeros<float>({count});
        const Action theirs = [&] {
            check(api.copy(address_of(whole), address_of(host), count * sizeof(float), peer_stream));
        };
        const auto accumulate = [&](const krn::Chunk& chunk) {
            saxpy(a, chunk.arrays[0], whole.slice(0, 0, chunk.arrays[0].size()));
        };
        const auto update = [&](const krn::Chunk& chunk) { saxpy(a, chunk.arrays[0], chunk.arrays[0]); };
        rounds = 7;
        compare("stream 1 GiB in; one copy in", 1, [&] { krn::for_each_chunk(stream, {{host}}, accumulate); }, theirs);
        compare(
            "stream 1 GiB in and out; one copy in", 1,
            [&] { krn::for_each_chunk(stream, {{host, krn::Access::Mut}}, update); }, theirs);
    }

private:
    static Action repeated(int count, const Action& action) {
        return [=] {
            for (int k = 0; k < count; ++k) action();
        };
    }

    void peer_launch() {
        check(api.launch(peer_saxpy, 1, 1, 1, small_size, 1, 1, 0, peer_stream, peer_arguments.data(), nullptr));
    }

    void finish() {
        stream.synchronize();
        check(api.stream_synchronize(peer_stream));
    }

    /// Each action does `count` units of work.
    void compare(const char* label, int count, const Action& ours, const Action& theirs, bool until_done = true) {
        constexpr int warm_up = 2;
        std::vector<double> times[2];
        for (int round = 0; round < 2 * (warm_up + rounds); ++round) {
            finish();
            const auto start = std::chrono::steady_clock::now();
            round % 2 == 0 ? ours() : theirs();
            if (until_done) finish();
            const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
            if (round >= 2 * warm_up) times[round % 2].push_back(time.count() / count);
        }
        finish();
        for (std::vector<double>& list : times) std::ranges::sort(list);
        const double krn = times[0][rounds / 2];
        const double peer = times[1][rounds / 2];
        std::printf("%-44s %10.3f %10.3f %+10.3f %9.2f\n", label, krn, peer, krn - peer, peer / krn);
    }

    const krn::Device device = krn::Device::open("cuda:0");
    const krn::Stream stream = device.stream();
    const krn::Module module = krn::jit(device, source);
    const krn::Kernel saxpy = module["saxpy"].on(stream);
    const krn::Array<float> x = device.zeros<float>({small_size});
    const krn::Array<float> y = device.zeros<float>({small_size});
    float a = 2;
    int rounds = 21;

    const cuda::Api api;
    int ordinal = 0;
    cuda::ContextHandle context = nullptr;
    cuda::StreamHandle peer_stream = nullptr;
    cuda::ModuleHandle peer_module = nullptr;
    cuda::FunctionHandle peer_saxpy = nullptr;
    cuda::Pointer peer_x = address_of(x);
    cuda::Pointer peer_y = address_of(y);
    unsigned peer_size = small_size;
    std::array<void*, 4> peer_arguments{&a, &peer_x, &peer_y, &peer_size};
};

} // namespace

int main() {
    try {
        Benchmarks benchmarks;
        benchmarks.launches();
        benchmarks.allocation();
        benchmarks.graphs();
        benchmarks.streaming();
    } catch (const krn::Error& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
