// Plans written by hand, and a device to run them on, so that the runtime is tested apart from the compiler.
#pragma once

#include "runtime/abi/status.hpp"
#include "tests/runtime/error_of.hpp"
#include "tests/runtime/stub_driver.hpp"

#include <numeric>

namespace krn::test {

using abi::Op;
using abi::Register;
using abi::Scalar;
using Kind = abi::Step::Kind;
using Ints = std::vector<int32_t>;

/// Parameters are on line 1, each in a column ten times its number, and site `k` is on line `k + 2`.
class PlanBuilder {
public:
    explicit PlanBuilder(const std::string& kernel);

    Register constant(int64_t value);
    Register value(const std::string& name, const abi::DataType& type);
    Register value(const std::string& name, Scalar type) { return value(name, abi::DataType::of(type)); }
    /// An array of i32. A dimension that is no key of `sizes` yet is a new name.
    Register array(const std::string& name, abi::Access access, const std::vector<std::string>& dimensions);
    Register step(Kind kind, std::vector<Register> operands, uint32_t index = 0);
    Register compute(Op op, std::vector<Register> operands, Scalar type = Scalar::I64, Scalar from = Scalar::I64);
    uint32_t site(const std::string& message, std::vector<Scalar> values = {}, std::vector<std::string> indices = {});
    void launch(const std::string& symbol, std::vector<Register> arguments, bool reports = false,
                std::vector<Register> groups = {});
    /// Repeats the steps that `body` adds.
    void loop(Register count, const std::function<void()>& body);

    abi::Plan plan;
    std::map<std::string, Register> sizes;
};

/// `kernel axpy(a: i32, x: i32[n], y: mut i32[n])`, done in order with any strides.
abi::Plan axpy_plan();
/// `kernel get(x: i32[n], at: i64)` fails if `at` is out of range, and otherwise prints that element.
abi::Plan get_plan();
abi::Image image_of(const abi::Plan& plan);
abi::Outline outline_of(const abi::Plan& plan);

Ints iota(size_t count, int32_t first = 0);

class Runtime : public testing::Test {
protected:
    Runtime();
    /// Every test also checks that nothing leaked, and that no rule of the driver's was broken.
    void TearDown() override;

    /// Opened at first use, so that a test can set the machine up first.
    const Device& device();
    Module module_of(abi::Plan plan, bool sanitize = false);
    Kernel kernel_of(abi::Plan plan, bool sanitize = false);
    Array<int32_t> ints(const Ints& values) { return device().upload(values); }

    Machine machine;
    std::optional<Device> opened;
    std::vector<abi::Request> requests;
    std::vector<std::string> lines;
};

} // namespace krn::test
