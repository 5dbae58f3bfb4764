#include "compiler/array/gradients/tangent/linearity.hpp"

#include "compiler/array/gradients/prepare/prepare.hpp"
#include "compiler/array/gradients/steps/building.hpp"
#include "compiler/array/gradients/steps/copies.hpp"

#include <utility>

namespace krn::array {
namespace {

/// How a value depends on the gradients.
struct Degree {
    enum Form : uint8_t { Zero, Constant, Linear, Unsure, Bent };
    Form form = Constant;
    const Instr* cause = nullptr; ///< What bends it.

    bool depends() const { return form >= Linear; }
};

Degree worst(const Degree& x, const Degree& y) { return y.form > x.form ? y : x; }

/// Of a sum, or of a value that is either. An array may hold constants and gradients side by side.
Degree mixed(const Degree& x, const Degree& y, const Instr* at, bool in_array = false) {
    if (std::min(x.form, y.form) != Degree::Constant || std::max(x.form, y.form) != Degree::Linear) return worst(x, y);
    return in_array ? Degree{Degree::Unsure} : Degree{Degree::Bent, at};
}

Degree bent(const Degree& x, const Instr* at) {
    return x.form == Degree::Linear ? Degree{Degree::Bent, at} : worst(x, {Degree::Constant});
}

Degree product(const Degree& x, const Degree& y, const Instr* at) {
    if (x.form == Degree::Zero || y.form == Degree::Zero) return {Degree::Zero};
    return x.form == Degree::Linear && y.form == Degree::Linear ? Degree{Degree::Bent, at} : worst(x, y);
}

class Degrees {
public:
    /// What the Variables and the roots hold.
    using Cells = std::unordered_map<const Instr*, Degree>;

    Degrees(const Kernel& kernel, const Block& block) : kernel(kernel), memories(kernel, block) {}

    Cells cells;

    Degree of(const Instr* value, size_t part = 0) const {
        if (const auto found = values.find(value); found != values.end()) return found->second.at(part);
        return {value->kind == Kind::Constant && value->number == 0 ? Degree::Zero : Degree::Constant};
    }

    Degree held(const Instr* cell) const { return cells.contains(cell) ? cells.at(cell) : Degree(); }

    void follow(const Block& block) {
        for (const Instr* instr : block) follow(instr);
    }

private:
    const Kernel& kernel;
    Memories memories;
    std::unordered_map<const Instr*, std::vector<Degree>> values;
    /// Of what decides whether the present instruction runs. It is Constant, Unsure or Bent.
    Degree control;
    std::unordered_map<const Instr*, std::pair<Cells, Degree>> exits; ///< By their targets.
    const Instr* filled = nullptr;                                    ///< The root that the present stage overwrites.

    bool in_loop = false;

    void join(const Cells& other, const Instr* at) {
        for (const auto& [cell, degree] : other)
            cells[cell] = cells.contains(cell) ? mixed(held(cell), degree, at, !is_scalar(cell)) : degree;
    }

    static bool is_scalar(const Instr* cell) { return cell->kind == Kind::Variable && cell->number == 1; }

    static Degree steered(const Degree& degree, const Degree& by) { return by.depends() ? worst(degree, by) : degree; }

    void write(const Instr* instr, const Degree& degree) {
        const Instr* cell = instr->operands[0];
        const Degree value = steered(steered(degree, control), bent(of(instr->operands[1]), instr));
        cells[cell] = is_scalar(cell) || cell == filled ? value : mixed(held(cell), value, instr, true);
    }

    Degree any_of(const Values& operands) const {
        Degree all{Degree::Zero};
        for (Value operand : operands) all = worst(all, operand->type == Scalar::Pointer ? held(operand) : of(operand));
        return all;
    }

    void follow(const Instr* instr) {
        const Values& operands = instr->operands;
        const auto gives = [&](const Degree& degree) {
            values[instr].assign(std::max<size_t>(instr->results.size(), 1), degree);
        };
        switch (instr->kind) {
        case Kind::Input: return gives(operands.empty() ? Degree{Degree::Linear} : of(operands[0]));
        case Kind::Compute: return gives(compute(instr));
        case Kind::Detach: return gives(operands.size() == 2 ? of(operands[1]) : bent(of(operands[0]), instr));
        case Kind::Extract: return gives(of(operands[0], values.contains(operands[0]) ? instr->number : 0));
        case Kind::Shuffle: return gives(steered(of(operands[0]), of(operands[1])));
        case Kind::Element:
            gives({});
            for (size_t k = 0; k < instr->results.size(); ++k)
                values[instr][k] = steered(of(operands[0], k), any_of({operands.begin() + 1, operands.end()}));
            return;
        case Kind::Variable:
        case Kind::Allocate:
        case Kind::Shared:
        case Kind::Alloc: cells[instr] = {Degree::Zero}; return;
        case Kind::Zero: cells[operands[0]] = {Degree::Zero}; return;
        case Kind::Snapshot: cells[instr] = held(operands[1]); return;
        case Kind::Get:
        case Kind::Load: return gives(steered(held(operands[0]), of(operands[1])));
        case Kind::Set:
            // What a long sum has lost to rounding is 0 in exact arithmetic.
            return write(instr, instr->text == banks_sum && operands[2]->kind == Kind::Detach ? Degree{Degree::Zero}
                                                                                              : of(operands[2]));
        case Kind::Store: return write(instr, of(operands[2]));
        case Kind::Atomic:
            gives(held(operands[0]));
            if (instr->atomic != AtomicOp::Load) write(instr, of(operands.back()));
            return;
        case Kind::Array: return;
        case Kind::If: return branch(instr);
        case Kind::Exit: {
            auto& [left, steering] = exits[instr->target];
            steering = worst(steering, control);
            join(left, instr);
            left = std::exchange(cells, {});
            return;
        }
        case Kind::Scope:
        case Kind::For:
        case Kind::Loop: return region(instr);
        case Kind::Stage: return stage(kernel.stage(instr));
        case Kind::Rule:
            follow(instr->blocks[0]);
            return gives(any_of(instr->blocks[0].back()->operands).depends() ? Degree{Degree::Unsure} : Degree());
        case Kind::KernelRule:
            if (instr->number != rule_of_library) return follow(instr->blocks[0]);
            [[fallthrough]];
        case Kind::Call: {
            const Touches touches(kernel, const_cast<Instr*>(instr));
            const Degree all = worst(any_of(touches.reads), {Degree::Unsure});
            for (Value root : touches.writes) cells[root] = all;
            return;
        }
        default: return gives(bent(any_of(operands), instr));
        }
    }

    void branch(const Instr* instr) {
        const Degree outer = std::exchange(control, steered(control, of(instr->operands[0])));
        Cells other = cells;
        follow(instr->blocks[0]);
        std::swap(cells, other);
        follow(instr->blocks[1]);
        join(other, instr);
        // What follows an exit depends on whether that was taken.
        control = outer;
        for (const auto& [target, exit] : exits) control = steered(control, exit.second);
    }

    void region(const Instr* instr) {
        const Degree outer = std::exchange(control, steered(control, any_of(instr->operands)));
        // A value may take a trip or two to reach its reader.
        for (int trip = 0; trip < (instr->kind == Kind::Scope || in_loop ? 1 : 3); ++trip) {
            const Cells before = cells;
            const bool was_in_loop = std::exchange(in_loop, in_loop || instr->kind != Kind::Scope);
            follow(instr->blocks[0]);
            in_loop = was_in_loop;
            if (instr->kind != Kind::Scope) join(before, instr);
        }
        if (const auto exit = exits.extract(instr)) join(exit.mapped().first, instr);
        control = outer;
        for (const auto& [target, exit] : exits) control = steered(control, exit.second);
    }

    void stage(const Stage& stage) {
        const Degree outer = control;
        auto host_exits = std::exchange(exits, {});
        filled = filled_root(kernel, memories, stage);
        // The scalars of one element may differ.
        if (filled && final_stores(stage).size() != 1) filled = nullptr;
        follow(stage.body());
        for (const auto& [target, exit] : exits) join(exit.first, stage.instr);
        filled = nullptr;
        exits = std::move(host_exits);
        control = outer;
        const size_t count = stage.instr->results.size();
        std::vector<Degree> results;
        for (size_t k = 0; k < count; ++k) {
            const Values& terms = stage.body().back()->operands;
            const Degree term = stage.sums_products ? product(of(terms[k]), of(terms[count + k]), stage.instr)
                                                    : of(terms[std::min(k, terms.size() - 1)]);
            const bool is_linear = stage.role != Stage::Role::Reduce || stage.operation == Operation::Sum;
            const bool is_custom = !is_linear && stage.operation == Operation::Custom && term.form == Degree::Linear;
            results.push_back(is_linear ? term : is_custom ? Degree{Degree::Unsure} : bent(any_of(terms), stage.instr));
        }
        if (count != 0) values[stage.instr] = std::move(results);
    }

    Degree compute(const Instr* instr) const {
        const Values& operands = instr->operands;
        const Degree x = of(operands[0]);
        if (instr->op == Op::IsNan || instr->op == Op::IsInf) return {};
        if (instr->op == Op::And && (operands[0]->is(Op::IsNan) || operands[1]->is(Op::IsNan))) return {};
        // A rule may leave out its work for a gradient that is 0. It is transposed where each is 1.
        if ((instr->op == Op::Eq || instr->op == Op::Ne) && of(operands[1]).form == Degree::Zero &&
            x.form == Degree::Linear && (operands[0]->kind != Kind::Compute || operands[0]->op == Op::Cast))
            return {};
        if (!abi::is_float(instr->type)) return bent(any_of(operands), instr);
        switch (instr->op) {
        case Op::Cast:
        case Op::Neg: return x;
        case Op::Add:
        case Op::Sub: return mixed(x, of(operands[1]), instr);
        case Op::Mul: return product(x, of(operands[1]), instr);
        case Op::Div: return product(x, bent(of(operands[1]), instr), instr);
        case Op::Fma: return mixed(product(x, of(operands[1]), instr), of(operands[2]), instr);
        case Op::Select: return steered(mixed(of(operands[1]), of(operands[2]), instr), x);
        default: return bent(any_of(operands), instr);
        }
    }
};

} // namespace

void require_linear(const Kernel& kernel, const Instr* rule) {
    if (rule->number == rule_of_library) return;
    const Block& block = rule->blocks[1];
    Values roots;
    for (size_t k = 0; rule->kind == Kind::KernelRule && k < rule->results.size(); ++k)
        roots.push_back(rule->operands[2 * k + 1]->operands[0]);
    Degrees degrees(kernel, block);
    for (Value root : roots) degrees.cells[root] = {Degree::Linear};
    degrees.follow(block);
    const auto require = [&](const Degree& degree) {
        if (degree.form == Degree::Constant || degree.form == Degree::Bent)
            kernel.fail(degree.cause ? degree.cause->where : rule->where,
                        "`tangent` needs a `@backward` that is linear in the gradients that it reads, and this one "
                        "is not; call the function without its `@backward`, or make the value a constant with "
                        "`no_grad`");
    };
    for (Value root : roots) require(degrees.held(root));
    for (Value result : rule->kind == Kind::Rule ? block.back()->operands : Values())
        if (abi::is_float(result->type)) require(degrees.of(result));
}

} // namespace krn::array
