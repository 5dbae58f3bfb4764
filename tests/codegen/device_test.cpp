// Runs the generated code on the GPU that $KRN_DEVICE names, real or simulated, and compares it with abi::evaluate.
#include "runtime/abi/status.hpp"
#include "runtime/abi/targets/families.hpp"
#include "runtime/abi/targets/wgsl.hpp"
#include "runtime/drivers/backends.hpp"
#include "runtime/drivers/driver.hpp"
#include "tests/codegen/kernels.hpp"

#include <cmath>
#include <cstring>
#include <gtest/gtest.h>

namespace krn::test {
namespace {

using Words = std::vector<Bits>;

constexpr uint32_t tag = 42;

class OnDevice : public testing::Test {
protected:
    static inline std::unique_ptr<driver::Driver> device;

    static void SetUpTestSuite() {
        const char* name = std::getenv("KRN_DEVICE");
        for (const driver::Backend& backend :
             {driver::cuda_backend(), driver::hsa_backend(), driver::level_zero_backend(), driver::opencl_backend(),
              driver::webgpu_backend()})
            if (name && backend.name == name) device = backend.open(0);
    }
    static void TearDownTestSuite() { device.reset(); }

    void SetUp() override {
        if (!device) GTEST_SKIP() << "KRN_DEVICE is not cuda, hsa, ze, cl or wgpu";
    }

    static const abi::Capabilities& capabilities() { return device->description().capabilities; }

    /// Runs these operations, of every type, on awkward values.
    static void compare(const abi::Capabilities& target, bool (*is_wanted)(Op));

    /// Launches the kernel with these as `x` and `y`, and gives `y` afterwards. The status lies at the start of `y`.
    static Words run(const Kernel& kernel, uint32_t groups, const Words& x, const Words& y) {
        const abi::Image image = codegen::compile(kernel.job());
        const auto module = device->load(image);
        const abi::Entry entry = {kernel.function.name,
                                  {Scalar::Pointer, Scalar::Pointer, Scalar::Pointer, Scalar::U32},
                                  kernel.function.threads};
        const auto function = module->function(entry, image.symbols[0]);
        const uint64_t bytes = 8 * (x.size() + y.size());
        const driver::Address host = device->allocate(bytes, driver::Memory::Pinned);
        const driver::Address memory = device->allocate(bytes, driver::Memory::Device);
        Bits* staged_y = std::ranges::copy(x, reinterpret_cast<Bits*>(host)).out;
        std::ranges::copy(y, staged_y);
        const auto queue = device->create_queue();
        queue->copy(memory, host, bytes);
        queue->launch(*function, {groups, 1, 1}, Words{memory, memory + 8 * x.size(), memory + 8 * x.size(), tag});
        queue->copy(host, memory, bytes);
        queue->finish();
        Words result(staged_y, staged_y + y.size());
        device->release(memory, driver::Memory::Device);
        device->release(host, driver::Memory::Pinned);
        return result;
    }
};

/// The index of the scalar that begins word `word`.
ir::Value in_word(ir::Builder& b, Scalar type, ir::Value word) {
    return b.mul(word, b.constant(Scalar::I32, 8 / size_of(type)));
}

/// OpenCL's bounds, which are the loosest of the libraries'. It sets none for lgamma.
bool is_close(const Operation& operation, Bits got, Bits expected) {
    if (!abi::is_approximate(operation.op)) return false;
    if (to_double(operation.result, got) == to_double(operation.result, expected)) return true;
    const Bits ulps = size_of(operation.result) == 2 ? 1 : operation.op == Op::Lgamma ? 2048 : 16;
    return got - expected + ulps <= 2 * ulps;
}

/// WebGPU may take these for zeros.
bool meets_subnormals(const Operation& operation, std::array<Bits, 3> given) {
    const auto is_subnormal = [](Scalar type, Bits value) {
        const double size = abi::is_float(type) ? std::abs(to_double(type, value)) : 0;
        return size > 0 && size < (type == Scalar::F64 ? 0x1p-1022 : 0x1p-126);
    };
    if (operation.op == Op::Cast || abi::is_comparison(operation.op)) return false;
    return is_subnormal(operation.result, operation.reference(given)) ||
           std::any_of(given.begin(), given.begin() + arity_of(operation.op),
                       [&](Bits value) { return is_subnormal(operation.from, value); });
}

void OnDevice::compare(const abi::Capabilities& target, bool (*is_wanted)(Op)) {
    for (const Scalar type : all_scalars()) {
        if (type == Scalar::F64 && !capabilities().has_f64) continue;
        Kernel kernel(target);
        ir::Builder& b = kernel.b;
        const Words values = awkward_values(type);
        Words inputs;
        for (const Bits first : values)
            for (const Bits second : values)
                inputs.insert(inputs.end(), {first, second, values[inputs.size() * 7 / 3 % values.size()]});
        const auto groups = static_cast<uint32_t>(inputs.size() / 3 / 64 + 1);
        const size_t items = size_t{groups} * 64;
        inputs.resize(3 * items);

        const auto number = [&](size_t value) { return b.constant(Scalar::I32, static_cast<int64_t>(value)); };
        const ir::Value group = b.cast(b.pure(Kind::GroupId, Scalar::U32, {}), Scalar::I32);
        const ir::Value item = b.add(b.mul(group, number(64)), kernel.thread);
        ir::Values operands;
        for (size_t k = 0; k < 3; ++k)
            operands.push_back(b.load(type, kernel.x, in_word(b, type, b.add(b.mul(item, number(3)), number(k)))));
        std::vector<Operation> operations;
        for (const Operation& operation : all_operations()) {
            if (operation.from != type || operation.op == Op::Select || !is_wanted(operation.op)) continue;
            if (operation.result == Scalar::F64 && !capabilities().has_f64) continue;
            ir::Instr* result =
                b.emit(Kind::Compute, operation.result, {operands.begin(), operands.begin() + arity_of(operation.op)});
            result->op = operation.op;
            b.store(kernel.y, in_word(b, result->type, b.add(item, number(operations.size() * items))), result);
            operations.push_back(operation);
        }

        if (operations.empty()) continue;
        const Words results = run(kernel, groups, inputs, Words(operations.size() * items));
        for (size_t k = 0; k < operations.size(); ++k)
            for (size_t n = 0; n < items; ++n) {
                const Operation& operation = operations[k];
                const std::array<Bits, 3> given = {inputs[3 * n], inputs[3 * n + 1], inputs[3 * n + 2]};
                const Bits got = abi::normalise(operation.result, results[k * items + n]);
                if (operation.allows(given, got) || is_close(operation, got, operation.reference(given))) continue;
                if (capabilities().family == abi::Family::Wgsl && meets_subnormals(operation, given)) continue;
                ADD_FAILURE() << operation.describe(given, got);
                break;
            }
    }
}

TEST_F(OnDevice, EveryOperationAgreesWithTheReference) {
    compare(capabilities(), [](Op) { return true; });
}

TEST_F(OnDevice, EveryFmaIsExactWhereWgslHasNone) {
    abi::Capabilities target = capabilities();
    if (target.family != abi::Family::Wgsl) GTEST_SKIP() << "it is for WebGPU";
    target.version |= abi::wgsl::UnfusedFma;
    compare(target, [](Op op) { return op == Op::Fma || op == Op::Div || op == Op::Sqrt; });
}

TEST_F(OnDevice, ProductsAreNotFused) {
    for (const auto [type, step] :
         {std::pair(Scalar::F16, 0x1p-7), {Scalar::BF16, 0x1p-5}, {Scalar::F32, 0x1p-14}, {Scalar::F64, 0x1p-30}}) {
        if (type == Scalar::F64 && !capabilities().has_f64) continue;
        Kernel kernel(capabilities());
        ir::Builder& b = kernel.b;
        const auto input = [&](int64_t word) {
            return b.load(type, kernel.x, in_word(b, type, b.constant(Scalar::I32, word)));
        };
        b.store(kernel.y, b.i64(0), b.sub(b.mul(input(0), input(1)), input(2)));
        // The product rounds to 1. Fused, the result would be minus the square of the step.
        const Words x = {abi::round_to(type, 1 + step), abi::round_to(type, 1 - step), abi::round_to(type, 1)};
        EXPECT_EQ(run(kernel, 1, x, {1}), Words{0}) << name_of(type);
    }
}

TEST_F(OnDevice, AFailureIsRecordedAndEndsThoseWhoWait) {
    for (const Kind waiting : {Kind::Fence, Kind::Barrier, Kind::Poll}) {
        // There, another pass first makes checks safe for threads that wait.
        if (waiting != Kind::Fence && capabilities().family == abi::Family::Spirv) continue;
        Kernel kernel(capabilities());
        ir::Builder& b = kernel.b;
        b.emit(Kind::Check, Scalar::Void, {b.ne(b.load(Scalar::I64, kernel.x, b.i64(0)), b.i64(0)), b.i64(5)}, 8);
        const ir::Value passes = b.ne(kernel.thread, b.constant(Scalar::I32, 3));
        b.emit(Kind::Check, Scalar::Void, {passes, b.compute(Op::Neg, {kernel.thread}), b.real(Scalar::F32, -2)}, 9);
        b.region(waiting == Kind::Poll ? Kind::Loop : Kind::Scope,
                 [&](ir::Instr* /*region*/) { b.emit(waiting, Scalar::Void); });
        abi::Status status{};
        std::memcpy(&status, run(kernel, 2, {1}, Words(sizeof status / 8)).data(), sizeof status);
        EXPECT_EQ((Words{status.failed, status.tag, status.site, status.values[0], status.values[1]}),
                  (Words{1, tag, 9, static_cast<Bits>(-3), abi::round_to(Scalar::F32, -2)}));
    }
}

TEST_F(OnDevice, ShufflesAndBallotsSeeTheRightLanes) {
    Kernel kernel(capabilities());
    ir::Builder& b = kernel.b;
    const int64_t size = kernel.function.subgroup_size;
    const ir::Value thread = b.cast(kernel.thread, Scalar::I64);
    const ir::Value lane = b.rem(thread, b.i64(size));
    const std::pair<Op, int64_t> moves[] = {{Op::Xor, 5}, {Op::Xor, 64}, {Op::Add, 3}, {Op::Sub, 2}, {Op::Mul, 3}};
    const ir::Value own = b.load(Scalar::U64, kernel.x, thread);
    int64_t row = 0;
    for (const auto [op, amount] : moves)
        b.store(kernel.y, b.add(thread, b.i64(64 * row++)),
                b.emit(Kind::Shuffle, Scalar::U64, {own, b.compute(op, {lane, b.i64(amount)})}));
    b.store(kernel.y, b.add(thread, b.i64(64 * row)), b.emit(Kind::Ballot, Scalar::U64, {b.ne(lane, b.i64(1))}));

    Words x(64);
    for (size_t k = 0; k < x.size(); ++k) x[k] = k * 0x300000001;
    const Words y = run(kernel, 1, x, Words(64 * (row + 1)));
    for (int64_t k = 0; k < 64; ++k) {
        for (int64_t n = 0; n < row; ++n) {
            const Bits from = abi::evaluate(moves[n].first, Scalar::I64, Scalar::I64, k % size, moves[n].second);
            EXPECT_EQ(y[64 * n + k], x[from < static_cast<Bits>(size) ? k - k % size + from : k]) << n << " " << k;
        }
        EXPECT_EQ(y[64 * row + k], (~Bits{0} >> (64 - size)) - 2);
    }
}

TEST_F(OnDevice, AtomicsLoseNoUpdateAndSpareTheirNeighbours) {
    const std::pair<ir::AtomicOp, double> outcomes[] = {
        {ir::AtomicOp::Add, 200}, {ir::AtomicOp::Sub, 8}, {ir::AtomicOp::Min, 0}, {ir::AtomicOp::Max, 104}};
    Kernel kernel(capabilities());
    ir::Builder& b = kernel.b;
    Words before;
    Words after;
    for (const Scalar type : {Scalar::I32, Scalar::U64, Scalar::F16, Scalar::BF16, Scalar::F32, Scalar::F64})
        for (const auto [op, outcome] : outcomes) {
            if (type == Scalar::F64 && !capabilities().has_f64) continue;
            // The place is the last scalar of its word. The threads give 0 to 3 in turn, which sum to 96.
            const unsigned below = 64 - 8 * size_of(type);
            const auto word = [&](double value) {
                return abi::evaluate(Op::Cast, type, Scalar::F64, abi::round_to(Scalar::F64, value)) << below |
                       (below ? 77 : 0);
            };
            const ir::Value value = b.cast(b.rem(kernel.thread, b.constant(Scalar::I32, 4)), type);
            const auto place = static_cast<int64_t>((before.size() + 1) * 8 / size_of(type) - 1);
            ir::Instr* atomic = b.emit(Kind::Atomic, type, {kernel.y, b.i64(place), value});
            atomic->atomic = op;
            atomic->order = static_cast<ir::Order>(before.size() % 3);
            before.push_back(word(104));
            after.push_back(word(outcome));
        }
    EXPECT_EQ(run(kernel, 1, {}, before), after);
}

} // namespace
} // namespace krn::test
