// Structs' fields, read-only arrays and DLPack 1, with compiled kernels.
#include "runtime/api/dlpack.hpp"
#include "tests/runtime/error_of.hpp"

#include <krn/chunks.hpp>
#include <krn/interop.hpp>
#include <krn/krn.h>

namespace krn::test {
namespace {

constexpr const char* source = R"(
struct Pair { a: f32, b: i32 }
struct Outer { tag: u8, pairs: Pair[2], z: c64 }
struct Wave { x: f32, z: c64, t: f64 }
host fn swap(p: Pair) -> Pair;
kernel value(p: Pair, y: out f32) { y = p.a + f32(p.b); }
kernel nested(o: Outer[n], y: out f32[n]) { forall i in 0..n { y[i] = o[i].pairs[1].a + o[i].z.im; } }
kernel wave(w: Wave, y: out f32) { y = w.z.re; }
kernel ask(p: mut Pair[n]) { forall i in 0..n { p[i] = swap(p[i]); } }
kernel copy[T](x: T[n], y: out T[n]) { y = x; }
kernel pick[T, U](x: T[n], y: U[n]) {}
)";

// clang-format off
struct Pair { float a; int32_t b; };
struct Swapped { int32_t b; float a; };
template <class P> struct Outer { uint8_t tag; P pairs[2]; alignas(8) std::complex<float> z; };
struct Spelt { uint8_t tag, pad[3]; std::array<Pair, 2> pairs; int32_t gap; float re, im; };
struct Wave { float x; std::complex<float> z; double t; };
struct Base { float a; };
struct Derived : Base { enum class Kind : int32_t { One = 1 } b; };
struct Either { float a; union { float f; int32_t b; }; };
struct Bits { float a; uint32_t low : 4, high : 28; };
struct Built { Built(float a, int32_t b) : a(a), b(b) {} float a; int32_t b; };
struct Large { int32_t first; float rest[5000]; };
struct OtherLarge { float all[5001]; };
// clang-format on

class Arguments : public testing::Test {
protected:
    Device device = Device::open("cpu");
    Module module = jit(device, source);
    Array<float> y = device.zeros<float>({});
};

TEST_F(Arguments, AStructIsCheckedByItsFields) {
    const auto sum = [&](const auto& pair) { return module["value"](pair, y), y.to_host()[0]; };
    EXPECT_EQ(sum(Pair{1, 2}), 3);
    EXPECT_ERROR(sum(Swapped{1, 2}), "<source>:6:14: error: argument `p` does not match Pair: field `a` is f32, where "
                                     "the struct given has i32, at byte 0");
    EXPECT_EQ(sum(Derived{{1}, Derived::Kind::One}), 2);
    EXPECT_EQ(sum(Either{1, {.b = 4}}), 5);
    EXPECT_EQ(sum(Bits{1, 5, 0}), 6);
    EXPECT_EQ(sum(Built(1, 6)), 7);
    EXPECT_ERROR(module["wave"](Wave{}, y), "field `z` is c64, where the struct given has padding, at byte 12");
}

TEST_F(Arguments, SoAreNestedOnesAndFixedArrays) {
    const auto one = y.reshape({1});
    module["nested"](device.upload(std::vector<Outer<Pair>>{{0, {{}, {2, 0}}, {0, 3}}}), one);
    EXPECT_EQ(y.to_host()[0], 5);
    module["nested"](device.upload(std::vector<Spelt>{{.im = 4}}), one);
    EXPECT_EQ(y.to_host()[0], 4);
    EXPECT_ERROR(module["nested"](device.zeros<Outer<Swapped>>({1}), one), "field `pairs.a` is f32");
}

TEST_F(Arguments, SoAreReadsCopiesGenericsAndHostFunctions) {
    const auto pairs = device.zeros<Pair>({1});
    const auto swapped = device.zeros<Swapped>({1});
    EXPECT_ERROR(pairs.as<Swapped>(),
                 "this array holds another struct: one struct has f32 where the other has i32, at byte 0");
    EXPECT_ERROR(device.zeros<Large>({1}).as<OtherLarge>(), "this array holds another struct");
    EXPECT_ERROR(device.default_stream().copy(pairs, swapped), "cannot copy between different structs: ");
    EXPECT_ERROR(module["copy"](pairs, swapped), "arguments `x` and `y` must have one type, but one struct has");
    module["pick"](pairs, swapped);
    module["copy"](device.upload(std::vector<Pair>{{1, 2}}), pairs);
    EXPECT_EQ(pairs.to_host()[0].b, 2);
    const AnyArray plain = device.zeros(Type::structure(8, 4), {1});
    module["copy"](plain, pairs);
    EXPECT_ERROR(module["ask"](plain.as<Swapped>()), "does not match Pair");
    module.bind("swap", [](Swapped) { return Pair{}; });
    EXPECT_ERROR(module["ask"](pairs), "what is bound to `swap` does not match Pair: field `a`");
    module.bind("swap", [](Pair) { return Swapped{}; });
    EXPECT_ERROR(module["ask"](pairs), "what is bound to `swap` does not match Pair: field `a`");
}

TEST_F(Arguments, CDescribesFieldsAndAsksForShapes) {
    const krn_type f32{KRN_F32}, i32{KRN_I32};
    const auto describe = [](std::vector<krn_field> fields) {
        krn_type type{};
        if (krn_type_struct(8, 4, fields.size(), fields.data(), &type) != KRN_OK) throw Error(krn_last_error());
        return type;
    };
    EXPECT_ERROR(describe({{f32, 4, 2}}), "the field at byte 4 does not fit in a struct of 8 bytes");
    EXPECT_ERROR(describe({{f32, 0, 2}, {i32, 4, 1}}), "the field at byte 4 overlaps the one before it");

    krn_device* cpu = krn_device_open("cpu");
    krn_module* compiled = krn_jit(cpu, source, nullptr);
    krn_kernel* value = krn_module_kernel(compiled, "value");
    const Pair pair{};
    krn_array_info shapes[2];
    const auto ask = [&](krn_type type) {
        const krn_argument arguments[] = {{nullptr, &pair, type}, {}};
        return krn_kernel_shapes(value, 2, arguments, 0, nullptr, shapes);
    };
    EXPECT_EQ(ask({KRN_STRUCT, 8, 4}), KRN_OK);
    EXPECT_EQ(ask(describe({{i32, 4, 1}, {f32, 0, 1}})), KRN_OK);
    EXPECT_EQ(shapes[1].type.code, uint32_t{KRN_F32});
    EXPECT_EQ(ask(describe({{f32, 0, 2}})), KRN_FAILED);
    EXPECT_TRUE(contains(krn_last_error(), "field `b` is i32"));
    const krn_argument lacking[] = {{nullptr, &pair, {KRN_STRUCT, 8, 4}}, {}};
    EXPECT_EQ(krn_kernel_call(value, nullptr, 2, lacking), KRN_FAILED);
    EXPECT_TRUE(contains(krn_last_error(), "argument `y` of `value` is missing"));
    krn_kernel_free(value);
    krn_module_free(compiled);
    krn_device_free(cpu);
}

TEST_F(Arguments, AReadOnlyTensorIsNeverWritten) {
    static int deleted = 0;
    float values[] = {1, 2};
    int64_t shape[] = {2};
    DLManagedTensorVersioned theirs{{2, 0},
                                    nullptr,
                                    [](DLManagedTensorVersioned*) { ++deleted; },
                                    DLPACK_FLAG_BITMASK_READ_ONLY,
                                    {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, nullptr, 0}};
    EXPECT_ERROR(from_dlpack_versioned(&theirs), "the tensor is of DLPack 2, and krn takes those of DLPack 1");
    theirs.version = {1, 3};
    {
        const auto x = from_dlpack_versioned(&theirs).as<float>().slice(0, 1, -1, -1);
        const auto other = device.zeros<float>({2});
        const Stream stream = device.stream();
        module["copy"](x, other);
        EXPECT_EQ(other.to_host(), (std::vector<float>{2, 1}));
        EXPECT_ERROR(module["copy"](other, x),
                     "<source>:10:25: error: argument `y` is written, but the array is read-only");
        EXPECT_ERROR(x.assign(values), "cannot write a read-only array");
        EXPECT_ERROR(stream.copy(x, other), "cannot write a read-only array");
        EXPECT_ERROR(stream.zero(x), "cannot write a read-only array");
        EXPECT_ERROR(for_each_chunk(stream, {{x, Access::Mut}}, {}), "cannot write a read-only array");
        EXPECT_ERROR(to_dlpack(x), "only DLPack's versioned tensors can share a read-only array");
        for (const bool read_only : {true, false}) {
            DLManagedTensorVersioned* ours = to_dlpack_versioned(read_only ? x : other, stream);
            EXPECT_EQ(ours->version.major, 1U);
            EXPECT_EQ(ours->flags, read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0);
            EXPECT_EQ(from_dlpack_versioned(ours).is_read_only(), read_only);
        }
        EXPECT_TRUE(wrap(device, std::as_const(values), {2}).is_read_only());
    }
    EXPECT_EQ(deleted, 1);
    EXPECT_EQ(values[0], 1);
}

} // namespace
} // namespace krn::test
