#include "tests/runtime/fixture.hpp"

namespace {
thread_local uint64_t heap_allocations = 0;
}

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define KRN_SANITIZER_OWNS_THE_HEAP
#endif
#endif

#ifndef KRN_SANITIZER_OWNS_THE_HEAP
void* operator new(size_t bytes) {
    ++heap_allocations;
    if (void* memory = std::malloc(std::max<size_t>(bytes, 1))) return memory;
    throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
#endif

namespace krn::test {
namespace {

TEST_F(Runtime, ACallAllocatesNothing) {
    machine.eager = true;
    machine.code["nothing"] = [](driver::Grid, auto) {};
    PlanBuilder b("k");
    b.value("a", Scalar::F32);
    b.array("x", abi::Access::Read, {"n"});
    b.array("y", abi::Access::Mut, {"n"});
    Register size = b.sizes["n"];
    for (int k = 0; k < 60; ++k) size = b.compute(k % 2 == 0 ? Op::Add : Op::CeilDiv, {size, b.constant(2)});
    b.launch("nothing", {abi::status_register, b.step(Kind::Allocate, {size}, b.site(""))}, true);
    const Kernel kernel = kernel_of(b.plan);
    const Stream stream = device().stream();
    const auto x = ints(iota(8)), even = x.slice(0, 0, 8, 2), odd = x.slice(0, 1, 8, 2), y = ints(iota(8));
    const auto calls = [&] {
        kernel(2.0F, x, y);
        kernel.on(stream)(2.0, even, odd);
    };
    const uint64_t cold = heap_allocations;
    calls();
    if (heap_allocations == cold) GTEST_SKIP() << "a sanitizer has replaced the allocator";
    device().synchronize();
    calls();
    const uint64_t warm = heap_allocations;
    const int events = machine.events, launches = machine.launches;
    for (int k = 0; k < 100; ++k) calls();
    EXPECT_EQ(heap_allocations, warm);
    EXPECT_EQ(machine.events, events);
    EXPECT_EQ(machine.launches, launches + 200);
}

} // namespace
} // namespace krn::test
