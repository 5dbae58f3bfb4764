#include "runtime/abi/validate.hpp"

#include "runtime/abi/text.hpp"

#include <algorithm>
#include <bit>

namespace krn::abi {
namespace {

constexpr size_t least_view_operands = 4;
constexpr uint64_t largest_element = UINT32_MAX;
constexpr uint64_t largest_alignment = 256;

bool is_value(Scalar type) { return type <= Scalar::Pointer; }

class Validator {
public:
    explicit Validator(const Plan& plan) : plan(plan) {}

    void run() {
        require(plan.registers.size() >= reserved_registers, "it has too few registers");
        require(plan.shape_steps <= plan.steps.size(), "it has too few steps");
        for (const Parameter& parameter : plan.signature.parameters) check(parameter);
        place = "a size: ";
        for (const Size& size : plan.signature.solved) require_registers(size.value);
        place = "a site: ";
        for (const Site& site : plan.sites) require(std::ranges::all_of(site.values, is_value), "a type is unknown");
        place = "an entry: ";
        for (const Entry& entry : plan.entries) {
            require(entry.threads > 0, "its groups are empty");
            require(std::ranges::all_of(entry.parameters, is_value), "a type is unknown");
            for (const uint32_t k : entry.written) require(k < entry.parameters.size(), "a parameter does not exist");
            require(!entry.calls_host || !plan.host_calls.empty(), "it has no host function to call");
        }
        place = "a host call: ";
        for (const HostCall& call : plan.host_calls) {
            require(call.site < plan.sites.size(), "its site does not exist");
            for (const DataType& type : call.parameters) check(type);
            if (call.result) check(*call.result);
        }
        place = "a kernel call: ";
        for (const KernelCall& call : plan.kernel_calls)
            require(call.site < plan.sites.size(), "its site does not exist");
        for (size_t at = 0; at < plan.steps.size(); ++at) {
            place = concatenate("step ", at, ": ");
            check(plan.steps[at], at < plan.shape_steps);
        }
    }

    void check(const Outline& outline) {
        if (outline.parameters.size() != plan.signature.parameters.size())
            fail("the plans of `", plan.signature.kernel, "` disagree on its parameters");
        for (const Outline::Parameter& parameter : outline.parameters) {
            place = concatenate("parameter `", parameter.name, "`: ");
            require(parameter.access <= Access::Out, "its access is unknown");
            require(parameter.rank <= max_rank, "it has too many dimensions");
            if (parameter.element) check(*parameter.element);
        }
    }

private:
    void require(bool condition, std::string_view fault) const {
        if (!condition) fail("the launch plan of `", plan.signature.kernel, "` is not valid: ", place, fault);
    }

    void require_registers(uint64_t first, uint64_t count = 1) const {
        require(first + count <= plan.registers.size(), "a register does not exist");
    }

    /// Gives the number of leaves.
    uint64_t check(const DataType& type) const {
        require(type.size <= largest_element && std::has_single_bit(type.alignment) &&
                    type.alignment <= largest_alignment,
                "a type has no valid layout");
        if (type.kind == DataType::Kind::Scalar || type.kind == DataType::Kind::Complex) {
            const unsigned parts = type.kind == DataType::Kind::Scalar ? 1 : 2;
            const bool known = parts == 1 ? type.scalar < Scalar::Pointer || is_float8(type.scalar)
                                          : type.scalar == Scalar::F32 || type.scalar == Scalar::F64;
            require(known && type.size == parts * size_of(type.scalar), "a type is unknown");
            return parts;
        }
        require(type.kind == DataType::Kind::Struct, "a type is unknown");
        uint64_t leaves = 0;
        uint64_t end = 0;
        for (const Field& field : type.fields) {
            require(field.shape.size() <= max_rank, "a field is too large");
            uint64_t count = 1;
            for (const int64_t size : field.shape) {
                require(static_cast<uint64_t>(size) <= largest_element && count * size <= largest_element,
                        "a field is too large");
                count *= size;
            }
            leaves += count * check(field.type);
            require(field.offset <= type.size && count * field.type.size <= type.size - field.offset,
                    "a field lies outside its struct");
            require(field.offset >= end, "two fields overlap");
            end = field.offset + count * field.type.size;
        }
        return leaves;
    }

    void check(const Parameter& parameter) {
        place = concatenate("parameter `", parameter.name, "`: ");
        const size_t rank = parameter.dimensions.size();
        const uint64_t leaves = check(parameter.element);
        require(parameter.access <= Access::Out, "its access is unknown");
        require(rank <= (parameter.is_array ? max_rank : 0), "it has too many dimensions");
        require(parameter.is_array || parameter.access == Access::Read, "a value is written");
        require_registers(parameter.first, parameter.is_array ? 1 + rank : leaves);
        require(parameter.preset.empty() || (!parameter.is_array && parameter.preset.size() == leaves),
                "a type has no valid layout");
        require(!parameter.has_default || parameter.access == Access::Read, "a value is written");
        for (const Dimension& dimension : parameter.dimensions) {
            require_registers(dimension.size);
            for (const Term& term : dimension.terms)
                for (const Register factor : term.factors) require_registers(factor);
        }
    }

    void require_site(const Step& step, size_t values) const {
        require(step.index < plan.sites.size(), "its site does not exist");
        require(plan.sites[step.index].values.size() == values, "its operands are not its site's values");
    }

    void check(const Step& step, bool computes_shapes) const {
        const size_t count = step.operands.size();
        const auto require_count = [&](bool right) { require(right, "it has the wrong number of operands"); };
        for (const Register operand : step.operands) require_registers(operand);
        require_registers(step.result);
        require(!computes_shapes || step.kind <= Step::Kind::Check, "it uses the device before shapes are checked");
        switch (step.kind) {
        case Step::Kind::Compute:
            require(step.op <= last_op && is_value(step.type) && is_value(step.from), "its operation is unknown");
            return require_count(count == arity_of(step.op));
        case Step::Kind::Move:
        case Step::Kind::Zero:
        case Step::Kind::Release: return require_count(count == 1);
        case Step::Kind::Get: require_count(count == 2); return require_registers(step.operands[0], step.index);
        case Step::Kind::Set: require_count(count == 2); return require_registers(step.result, step.index);
        case Step::Kind::Jump:
        case Step::Kind::JumpUnless:
            require_count(count == (step.kind == Step::Kind::Jump ? 0 : 1));
            return require(computes_shapes ? step.index <= plan.shape_steps
                                           : step.index >= plan.shape_steps && step.index <= plan.steps.size(),
                           "it jumps outside its part of the plan");
        case Step::Kind::Check: require_count(count >= 1); return require_site(step, count - 1);
        case Step::Kind::Print: return require_site(step, count);
        case Step::Kind::Allocate: return require(step.index < plan.sites.size(), "its site does not exist");
        case Step::Kind::Read: require(is_value(step.type), "a type is unknown"); return require_count(count == 2);
        case Step::Kind::Launch:
            require(step.index < plan.entries.size(), "its entry does not exist");
            return require_count(count == 3 + plan.entries[step.index].parameters.size());
        case Step::Kind::Room: return require_count(count == 0);
        case Step::Kind::Overlaps: return require_count(count >= 2 * least_view_operands);
        case Step::Kind::Snapshot: return require_count(count >= 1 + least_view_operands);
        case Step::Kind::Call: return require(step.index < plan.kernel_calls.size(), "its callee does not exist");
        case Step::Kind::Repeat: return require_count(count <= 1);
        }
        require(false, "its kind is unknown");
    }

    const Plan& plan;
    std::string place;
};

} // namespace

void validate(const Plan& plan) { Validator(plan).run(); }

void validate(const Outline& outline, const Plan& plan) { Validator(plan).check(outline); }

} // namespace krn::abi
