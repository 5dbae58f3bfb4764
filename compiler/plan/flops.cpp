#include "compiler/plan/flops.hpp"

#include <cmath>

namespace krn::plan {
namespace {

using namespace array;

/// Infinite where it is not known.
struct Count {
    double narrow = 0;
    double wide = 0; ///< In f64.

    double total() const { return narrow + wide; }
    void add(Count more, double times = 1) {
        narrow += more.narrow == 0 || times == 0 ? 0 : more.narrow * times;
        wide += more.wide == 0 || times == 0 ? 0 : more.wide * times;
    }
};

Count in_type(Scalar type, double count) {
    return !abi::is_float(type) ? Count{} : type == Scalar::F64 ? Count{0, count} : Count{count, 0};
}

double weight_of(Op op) {
    if (op == Op::Fma) return 2;
    const bool only_moves_bits =
        op == Op::Select || op == Op::Cast || op == Op::Bitcast || op == Op::Neg || op == Op::Abs || op == Op::Copysign;
    return only_moves_bits ? 0 : 1;
}

struct Counter {
    const Knowledge& known;
    const Stage& stage;

    double number(Value value) const {
        const Known bits = known.of(value);
        return bits ? static_cast<double>(static_cast<int64_t>(*bits)) : NAN;
    }

    double points(size_t indices) const {
        double count = std::max(stage.threads, 1U);
        for (size_t d = 0; d < indices; ++d) count *= number(stage.extents()[d]);
        return std::isnan(count) ? INFINITY : std::max(count, 0.0);
    }

    double trips(const Instr* loop) const {
        const double count =
            std::ceil((number(loop->operands[1]) - number(loop->operands[0])) / number(loop->operands[2]));
        return std::isnan(count) ? INFINITY : std::max(count, 0.0);
    }

    // A branch in a group mostly picks a few threads, and one elsewhere mostly leaves out a few points.
    Count of_branch(const Instr* branch) const {
        const Count yes = of(branch->blocks[0]), no = of(branch->blocks[1]);
        return (yes.total() < no.total()) == (stage.role == Stage::Role::Groups) ? yes : no;
    }

    Count of(const Block& block) const {
        Count count;
        for (const Instr* instr : block) {
            switch (instr->kind) {
            case Kind::Compute: count.add(in_type(instr->type, weight_of(instr->op))); break;
            case Kind::If: count.add(of_branch(instr)); break;
            case Kind::Scope: count.add(of(instr->blocks[0])); break;
            case Kind::For: count.add(of(instr->blocks[0]), trips(instr)); break;
            case Kind::Loop: count.add(of(instr->blocks[0]), INFINITY); break;
            case Kind::Intrinsic:
            case Kind::Assembly:
            case Kind::Extern: count.add({INFINITY}); break;
            default: break;
            }
        }
        return count;
    }
};

} // namespace

abi::Cost flops(const schedule::Entry& entry, const Knowledge& known) {
    if (entry.is_sequel) return {};
    Count count;
    for (const Fusion::Member& member : entry.task->members) {
        const Stage& stage = *member.stage;
        const Counter counter{known, stage};
        const double all = counter.points(stage.indices.size());
        count.add(counter.of(stage.body()), all);
        if (stage.role != Stage::Role::Reduce) continue;
        if (stage.sums_products) count.add(in_type(stage.left[0]->type, static_cast<double>(stage.left.size())), all);
        count.add(counter.of(stage.instr->blocks[Stage::Combine]), all);
        count.add(counter.of(stage.instr->blocks[Stage::Finish]), counter.points(stage.outer));
    }
    if (!std::isfinite(count.total())) return {};
    return {.flops = count.total(), .arithmetic = count.wide > count.narrow ? Scalar::F64 : Scalar::F32};
}

} // namespace krn::plan
