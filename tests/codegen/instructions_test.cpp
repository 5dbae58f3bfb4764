// The instructions that speed and the arithmetic rules depend on, and the errors for what a target lacks.
#include "tests/codegen/kernels.hpp"

#include <krn/error.hpp>

#include <gtest/gtest.h>

namespace krn::test {
namespace {

using namespace std::string_literals;

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)
#define EXPECT_LACKS(text, part) EXPECT_PRED_FORMAT2(testing::IsNotSubstring, part, text)

void add_saxpy(Kernel& kernel) {
    ir::Builder& b = kernel.b;
    const ir::Value a = kernel.function.add_parameter(Scalar::F32, "a");
    const ir::Value index = b.mul(kernel.thread, b.constant(Scalar::I32, 4));
    const auto load = [&](ir::Value pointer) {
        ir::Instr* four = b.load(Scalar::F32, pointer, index);
        four->results.assign(4, Scalar::F32);
        four->alignment = 16;
        return b.extract_all(four);
    };
    const ir::Values x = load(kernel.x);
    const ir::Values y = load(kernel.y);
    ir::Values stored = {kernel.y, index};
    for (int k = 0; k < 4; ++k) stored.push_back(b.compute(Op::Fma, {a, x[k], y[k]}));
    b.emit(Kind::Store, Scalar::Void, stored)->alignment = 16;
}

ir::Instr* add_atomic(Kernel& kernel, Scalar type, ir::AtomicOp op = ir::AtomicOp::Add) {
    ir::Instr* atomic = kernel.b.emit(Kind::Atomic, type, {kernel.y, kernel.new_index(), kernel.input(type)});
    atomic->atomic = op;
    return atomic;
}

std::string refusal_of_target(const std::string& name, uint32_t subgroup_size = 0) {
    try {
        return codegen::find_target(name, subgroup_size).name;
    } catch (const Error& error) {
        return error.what();
    }
}

TEST(Targets, AreFoundByName) {
    EXPECT_EQ(codegen::find_target("sm_90").max_shared_bytes, 227U * 1024);
    EXPECT_EQ(codegen::find_target("gfx90a").version, 0x90aU);
    EXPECT_EQ(codegen::find_target("gfx942").subgroup_size, 64U);
    EXPECT_EQ(codegen::find_target("gfx1100").subgroup_size, 32U);
    EXPECT_HAS(refusal_of_target("sm_70"), "unknown target `sm_70`; the NVIDIA targets are sm_75, ");
    EXPECT_HAS(refusal_of_target("sm_90a"), "write the target as sm_90; sm_90a is chosen when the code needs it");
    EXPECT_HAS(refusal_of_target("gfx9999"),
               "the AMD targets are gfx900 and later, such as gfx90a, gfx942, gfx950, gfx1030, gfx1100 and gfx1201");
    EXPECT_HAS(refusal_of_target(""), "unknown target");
    EXPECT_EQ(refusal_of_target("gfx90a", 32), "error: gfx90a has sub-groups of 64 threads, not 32");
}

TEST(Targets, OtherChipsCompile) {
    for (const auto& [target, lanes] : {std::pair("sm_80", 32),
                                        {"sm_120", 32},
                                        {"gfx950", 64},
                                        {"gfx1030", 32},
                                        {"gfx1100", 64},
                                        {"gfx1201", 64},
                                        {"spirv", 8},
                                        {"spirv", 32}}) {
        Kernel kernel(target, lanes);
        const ir::Value value = kernel.input(Scalar::BF16);
        const ir::Value other = kernel.b.emit(Kind::Shuffle, Scalar::BF16, {value, kernel.input(Scalar::I32)});
        kernel.output(kernel.b.compute(Op::Fma, {value, kernel.b.div(value, other), kernel.b.min(value, other)}));
        kernel.output(add_atomic(kernel, Scalar::BF16));
        EXPECT_EQ(complaints(kernel), "") << target;
    }
}

TEST(Targets, LimitsAreLocatedErrors) {
    Kernel greedy("sm_75");
    greedy.function.shared_bytes = 70000;
    EXPECT_HAS(greedy.failure(),
               "sample.krn:1:1: error: this launch needs 70000 bytes of shared memory, but sm_75 has 65536");
    for (const auto [length, message] :
         {std::pair(50000, "bytes of stack, and the limit is"),
          {200000, "this array is too large for one thread of a GPU; declare it at kernel level"}}) {
        Kernel hoarder("gfx90a");
        const ir::Value array = hoarder.b.variable(Scalar::I32, length);
        hoarder.b.set(array, hoarder.thread, hoarder.input(Scalar::I32));
        hoarder.output(hoarder.b.get(array, hoarder.input(Scalar::I32)));
        EXPECT_HAS(hoarder.failure(), "sample.krn:1:1: error: ");
        EXPECT_HAS(hoarder.failure(), message);
    }
    Kernel crowded("spirv");
    crowded.settings.target.max_group_size = 32;
    EXPECT_HAS(crowded.failure(), "sample.krn:1:1: error: a group of 64 threads is too large: spirv allows 32");
    Kernel precise("spirv");
    precise.settings.target.has_f64 = false;
    precise.b.where.line = 4;
    precise.output(precise.input(Scalar::F64));
    EXPECT_HAS(precise.failure(), "sample.krn:4:1: error: this device has no f64 arithmetic; use f32");
}

TEST(Nvptx, KeepsVectorsWholeAndCachesOnlyReadOnlyData) {
    Kernel kernel("sm_90");
    add_saxpy(kernel);
    const std::string ptx = kernel.assembly();
    for (const char* part :
         {".version 7.8", ".target sm_90\n", ".reqntid 64", "ld.global.nc.v4", "ld.global.v4", "st.global.v4"})
        EXPECT_EQ(count(ptx, part), 1U) << part << " in " << ptx;
}

TEST(Nvptx, LeavesPtxasNothingToContract) {
    Kernel kernel("sm_90");
    for (const Scalar type : {Scalar::F16, Scalar::BF16, Scalar::F32, Scalar::F64})
        kernel.output(kernel.b.add(kernel.b.mul(kernel.input(type), kernel.input(type)), kernel.input(type)));
    kernel.output(kernel.b.compute(Op::Sqrt, {kernel.b.div(kernel.input(Scalar::F32), kernel.input(Scalar::F32))}));
    kernel.output(kernel.b.cast(kernel.b.min(kernel.input(Scalar::F32), kernel.input(Scalar::F32)), Scalar::I32));
    const std::string ptx = kernel.assembly();
    EXPECT_EQ(count(ptx, "mul.rn."), 4U) << ptx;
    EXPECT_EQ(count(ptx, "add.rn."), 4U) << ptx;
    for (const char* part : {"div.rn.f32", "sqrt.rn.f32", "min.NaN.f32", "cvt.rzi.s32.f32"}) EXPECT_HAS(ptx, part);
    EXPECT_LACKS(ptx, "ftz");
}

TEST(Nvptx, AtomicsAreNativeAndKeepTheirOrderAndScope) {
    Kernel kernel("sm_90");
    for (const Scalar type : {Scalar::F16, Scalar::BF16, Scalar::F32, Scalar::F64}) add_atomic(kernel, type);
    ir::Instr* publish = add_atomic(kernel, Scalar::U32, ir::AtomicOp::Max);
    publish->order = ir::Order::AcquireRelease;
    publish->reach = ir::Reach::System;
    kernel.output(publish);
    const std::string ptx = kernel.assembly();
    EXPECT_LACKS(ptx, ".cas.");
    EXPECT_HAS(ptx, "atom.acq_rel.sys.global.max.u32");
    EXPECT_EQ(complaints(kernel), "");
}

TEST(Nvptx, ShufflesByAMoveNeedNoLane) {
    Kernel kernel("sm_90");
    ir::Builder& b = kernel.b;
    const ir::Value lane = b.rem(b.cast(kernel.thread, Scalar::I64), b.i64(32));
    for (const ir::Value from : {b.compute(Op::Xor, {lane, b.i64(4)}), b.sub(lane, b.i64(1)), b.add(lane, b.i64(2))})
        kernel.output(b.emit(Kind::Shuffle, Scalar::F32, {kernel.input(Scalar::F32), from}));
    const std::string ptx = kernel.assembly();
    for (const char* part : {"shfl.sync.bfly", "shfl.sync.up", "shfl.sync.down"}) EXPECT_HAS(ptx, part);
    EXPECT_LACKS(ptx, "selp");
}

TEST(Nvptx, ChecksCopyAndWidenNothingOnTheUsualPath) {
    Kernel kernel("sm_90");
    ir::Builder& b = kernel.b;
    b.loop(b.constant(Scalar::I32, 0), b.constant(Scalar::I32, 4), b.constant(Scalar::I32, 1), [&](ir::Value trip) {
        const ir::Value index = b.load(Scalar::I32, kernel.x, trip);
        b.emit(Kind::Check, Scalar::Void, {b.lt(index, kernel.thread), b.cast(index, Scalar::I64), trip}, 7);
        b.store(kernel.y, index, trip);
    });
    const std::string code = codegen::list(kernel.job(), codegen::Listing::OptimisedLlvm);
    EXPECT_EQ(count(code, "atomicrmw"), 4U) << code;
    EXPECT_LACKS(code, " phi ");
    EXPECT_LACKS(code, "lshr i64");
}

TEST(Nvptx, ArraysIndexedByCountedLoopsStayInRegisters) {
    Kernel kernel("sm_90");
    ir::Builder& b = kernel.b;
    const ir::Value tile = b.variable(Scalar::F32, 64);
    const auto each = [&](const std::function<void(ir::Value)>& body) {
        b.loop(b.i64(0), b.i64(8), b.i64(1), [&](ir::Value row) {
            b.loop(b.i64(0), b.i64(8), b.i64(1), [&](ir::Value column) { body(b.add(b.mul(row, b.i64(8)), column)); });
        });
    };
    each([&](ir::Value at) { b.set(tile, b.real(Scalar::F32, 0), at); });
    b.loop(b.i64(0), kernel.input(Scalar::I64), b.i64(1), [&](ir::Value trip) {
        each([&](ir::Value at) {
            const ir::Value term = b.compute(Op::Exp, {b.load(Scalar::F32, kernel.x, b.mul(trip, at))});
            b.set(tile, b.add(b.get(tile, at), term), at);
        });
    });
    each([&](ir::Value at) { b.store(kernel.y, at, b.get(tile, at)); });
    EXPECT_EQ(count(kernel.assembly(), ".local"), 0U);
}

TEST(Nvptx, SharedMemoryPast48KiBIsDynamic) {
    for (const uint64_t bytes : {48 * 1024, 48 * 1024 + 1}) {
        Kernel kernel("sm_90");
        kernel.function.shared_bytes = bytes;
        const ir::Value tile = kernel.b.emit(Kind::Shared, Scalar::Pointer, {kernel.b.i64(bytes)});
        kernel.b.store(tile, kernel.thread, kernel.thread);
        kernel.output(kernel.b.load(Scalar::I32, tile, kernel.input(Scalar::I32)));
        const abi::Image image = codegen::compile(kernel.job());
        EXPECT_EQ(image.symbols.at(0).dynamic_shared_bytes, bytes % 2 == 1 ? bytes : 0);
        EXPECT_EQ(count(image.bytes, ".extern .shared .align 1024"), bytes % 2);
    }
}

TEST(Amdgpu, KeepsVectorsWholeAndTakesNoHiddenArguments) {
    Kernel kernel("gfx942");
    add_saxpy(kernel);
    add_atomic(kernel, Scalar::F32);
    const std::string code = kernel.assembly();
    EXPECT_EQ(count(code, "global_load_dwordx4"), 2U) << code;
    for (const char* part : {"global_store_dwordx4", "global_atomic_add_f32", ".amdhsa_code_object_version 5",
                             ".amdhsa_float_denorm_mode_32 3"})
        EXPECT_HAS(code, part);
    EXPECT_LACKS(code, "hidden_");
    const codegen::Resources used = codegen::measure(kernel.job()).at(0);
    EXPECT_HAS(code, "TotalNumVgprs: " + std::to_string(used.registers.value()) + "\n");
    EXPECT_EQ(used.spilled_bytes, 0U);
    EXPECT_GT(used.instructions, 8U);
}

// HIP refuses a kernel that declares the buffer for host calls, unless the machine has PCIe atomics.
TEST(Amdgpu, ACheckedKernelTakesNoHiddenArguments) {
    Kernel kernel("gfx90a");
    kernel.b.emit(Kind::Check, Scalar::Void, {kernel.b.lt(kernel.input(Scalar::I32), kernel.thread)}, 7);
    const std::string code = kernel.assembly();
    EXPECT_HAS(code, "global_atomic_swap");
    EXPECT_LACKS(code, "hidden_");
}

TEST(Amdgpu, AtomicsThatPcieLacksGetATwinThatSwaps) {
    using enum ir::AtomicOp;
    for (const std::string chip : {"gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"}) {
        Kernel kernel(chip);
        for (const ir::AtomicOp op : {Sub, Min, Max, And, Or, Xor}) add_atomic(kernel, Scalar::I32, op);
        const std::string code = kernel.assembly();
        const size_t twin = code.find(".fine_grained:");
        EXPECT_HAS(code.substr(0, twin), "global_atomic_xor") << chip;
        EXPECT_LACKS(code.substr(0, twin), "cmpswap") << chip;
        ASSERT_EQ(twin == std::string::npos, chip == "gfx942" || chip == "gfx1201") << chip;
        if (twin == std::string::npos) continue;
        EXPECT_EQ(count(code.substr(twin), "global_atomic_"), 6U) << chip;
        EXPECT_EQ(count(code.substr(twin), "global_atomic_cmpswap"), 6U) << chip;
    }
    Kernel counter("gfx90a");
    add_atomic(counter, Scalar::I64);
    EXPECT_LACKS(counter.assembly(), "fine_grained");
}

TEST(Spirv, ForbidsContractionAndAsksForNoNeedlessCapability) {
    Kernel kernel("spirv");
    add_saxpy(kernel);
    for (const Operation& operation : all_operations())
        if (operation.op == Op::Cast && operation.from != Scalar::F64 && operation.result == Scalar::BF16)
            kernel.output(kernel.b.cast(kernel.input(operation.from), Scalar::BF16));
    const std::string text = kernel.assembly();
    for (const char* part : {"ContractionOff", "SubgroupSize 16", "LocalSize 64 1 1"}) EXPECT_HAS(text, part);
    EXPECT_LACKS(text, "Float64");
}

TEST(Foreign, ScalarsFillVectorsRegistersAndPointers) {
    Kernel nvidia("sm_90");
    ir::Values operands;
    for (int k = 0; k < 16; ++k) operands.push_back(nvidia.input(k < 12 ? Scalar::BF16 : Scalar::F32));
    const std::vector four_floats(4, Scalar::F32);
    nvidia.output(nvidia.foreign(Kind::Intrinsic, "llvm.nvvm.mma.m16n8k16.row.col.bf16", four_floats, operands)[3]);
    nvidia.output(nvidia.foreign(Kind::Intrinsic, "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.b16.p3",
                                 std::vector(4, Scalar::F16), {nvidia.input(Scalar::U64)})[1]);
    nvidia.output(nvidia.foreign(Kind::Intrinsic, "llvm.nvvm.ex2.approx", {Scalar::F32}, {operands[15]})[0]);
    nvidia.output(nvidia.foreign(Kind::Assembly, "add.s32 $0, $1, $2;\0=r, r, n"s, {Scalar::I32},
                                 {nvidia.input(Scalar::I64), nvidia.b.i64(3)})[0]);
    nvidia.output(nvidia.foreign(Kind::Assembly, "ld.global.L1::no_allocate.v${2}.f32 {$0}, [$1];\0+f,l,n"s,
                                 {Scalar::F32, Scalar::F32},
                                 {operands[12], operands[13], nvidia.input(Scalar::U64), nvidia.b.i64(2)})[1]);
    EXPECT_HAS(nvidia.assembly(), "no_allocate.v2.f32 {%r");
    EXPECT_HAS(nvidia.assembly(), ".target sm_90\n");
    nvidia.foreign(Kind::Assembly, "wgmma.fence.sync.aligned;\0"s, {}, {});
    EXPECT_HAS(nvidia.assembly(), ".target sm_90a\n");
    EXPECT_EQ(complaints(nvidia), "");

    Kernel amd("gfx942");
    operands.clear();
    for (int k = 0; k < 12; ++k) operands.push_back(amd.input(k < 8 ? Scalar::F16 : Scalar::F32));
    operands.insert(operands.end(), 3, amd.b.i64(0));
    amd.output(amd.foreign(Kind::Intrinsic, "llvm.amdgcn.mfma.f32.16x16x16f16", four_floats, operands)[2]);
    amd.output(amd.foreign(Kind::Assembly, "v_mov_b32 $0, $1\0=v,v"s, {Scalar::I32}, {amd.thread})[0]);
    EXPECT_HAS(amd.assembly(), "v_mfma_f32_16x16x16_f16");
    EXPECT_EQ(complaints(amd), "");
}

TEST(Foreign, MistakesAreLocatedErrors) {
    const struct {
        const char* target;
        std::string text;
        std::vector<Scalar> results;
        std::vector<Scalar> operands;
        const char* message;
    } mistakes[] = {
        {"sm_90", "llvm.nvvm.nonsense", {}, {}, "is not an intrinsic of LLVM "},
        {"sm_90", "llvm.amdgcn.s.barrier", {}, {}, "does not exist on sm_90; put it under `const if` on the target"},
        {"sm_90", "llvm.coro.id", {}, {}, "cannot be called from a kernel"},
        {"sm_90", "llvm.nvvm.rsqrt.approx.f", {Scalar::F32}, {}, "too few operands"},
        {"sm_90", "llvm.nvvm.rsqrt.approx.f", {Scalar::F32}, {Scalar::F64}, "f64 cannot stand for `float`"},
        {"sm_90", "llvm.nvvm.rsqrt.approx.f", {Scalar::F32, Scalar::F32}, {Scalar::F32}, "too many values"},
        {"sm_90",
         "llvm.fabs.v0f32",
         {},
         {},
         "is overloaded: end its name with 1 of LLVM's types, such as `.f32`, `.v4i32` or `.p3`"},
        {"sm_90", "llvm.fabs.i32", {Scalar::I32}, {Scalar::I32}, "incorrect"},
        {"sm_90", "llvm.nvvm.cp.async.wait.group", {}, {Scalar::I32}, "operand 1 must be a constant"},
        {"sm_75", "llvm.nvvm.redux.sync.add", {Scalar::I32}, {Scalar::I32, Scalar::I32}, "is not available on sm_75"},
        {"sm_90", "mov.b32 $0, $1;\0=r"s, {Scalar::I32}, {Scalar::I32}, "1 operands for 1 outputs and 0 inputs"},
        {"sm_90", "nop;\0=,{"s, {}, {}, "the constraints are malformed, in `asm` with the constraints \"=,{\""},
        {"sm_90", "x $0;\0f"s, {}, {Scalar::F64}, "`f` cannot hold a value of type f64"},
        {"sm_90", "x $5;\0r"s, {}, {Scalar::I32}, "Invalid $ operand number"},
        {"sm_90", "x $0;\0n"s, {}, {Scalar::I32}, "this `asm` is not valid for sm_90"},
        {"gfx90a", "v_nonsense\0"s, {}, {}, "this `asm` is not valid for gfx90a: invalid instruction"},
        {"gfx90a", "llvm.amdgcn.permlane64", {Scalar::I32}, {Scalar::I32}, "gfx90a"},
        {"spirv", "nop\0"s, {}, {}, "spirv has no inline assembly; put this under `const if` on the target"},
    };
    for (const auto& mistake : mistakes) {
        Kernel kernel(mistake.target);
        ir::Values operands;
        for (const Scalar type : mistake.operands) operands.push_back(kernel.input(type));
        kernel.b.where.line = 3;
        const Kind kind = mistake.text.starts_with("llvm.") ? Kind::Intrinsic : Kind::Assembly;
        for (const ir::Value result : kernel.foreign(kind, mistake.text, mistake.results, operands))
            kernel.output(result);
        const std::string failure = kernel.failure();
        EXPECT_HAS(failure, "sample.krn:3:1: error: ") << mistake.text;
        EXPECT_HAS(failure, mistake.message);
    }
}

} // namespace
} // namespace krn::test
