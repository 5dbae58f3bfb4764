// Each access is taken to reach another element for each value of the indices that its position depends on, up to the
// size of the whole array.
#include "compiler/plan/traffic.hpp"

#include <algorithm>
#include <cmath>

namespace krn::plan {
namespace {

using namespace array;

/// One bit for each index of a stage, of a loop or of a group's threads. The first stands for all that is not followed.
using Indices = uint64_t;
constexpr Indices anything = 1;
constexpr size_t most_indices = 64;

class Meter {
public:
    struct Flow {
        double bytes = 0;
        unsigned smallest = 8; ///< Of the scalars that it moves.
    };
    /// By the root, and whether it is written.
    std::map<std::pair<Value, bool>, Flow> flows;
    std::unordered_set<Value> addressed; ///< A vendor's instructions may move these.

    explicit Meter(const Knowledge& known) : known(known) {}

    void add(const Stage& stage) {
        counts = {INFINITY};
        depends.clear();
        for (size_t d = 0; d < stage.indices.size(); ++d) depends[stage.indices[d]] = index(number(stage.extents()[d]));
        const Indices thread = index(std::max(stage.threads, 1U));
        for (const Block& part : stage.instr->blocks)
            ir::walk(part,
                     [&](Instr* instr) { depends[instr] = instr->kind == Kind::ThreadId ? thread : visit(instr); });
    }

    /// Infinite if it is not known.
    double number(Value value) const {
        const Known bits = value ? known.of(value) : std::nullopt;
        return bits ? static_cast<double>(static_cast<int64_t>(*bits)) : INFINITY;
    }

private:
    const Knowledge& known;
    std::vector<double> counts;
    std::unordered_map<Value, Indices> depends;

    Indices index(double count) {
        if (counts.size() == most_indices) return anything;
        counts.push_back(std::max(count, 0.0));
        return Indices{1} << (counts.size() - 1);
    }

    double trips(const Instr* loop) const {
        const double begin = number(loop->operands[0]);
        const double step = number(loop->operands[2]);
        return std::isinf(begin + step) ? INFINITY : std::ceil((number(loop->operands[1]) - begin) / step);
    }

    void count(const Instr* access) {
        const Indices position = depends[access->operands[1]];
        const unsigned size = abi::size_of(access->type == Scalar::Void ? access->operands.back()->type : access->type);
        double bytes = size;
        for (size_t k = 0; k < counts.size(); ++k)
            if ((position >> k & 1) != 0) bytes = bytes == 0 || counts[k] == 0 ? 0 : bytes * counts[k];
        const bool is_atomic = access->kind == Kind::Atomic;
        for (const bool writes : {false, true}) {
            if (is_atomic ? access->atomic == (writes ? AtomicOp::Load : AtomicOp::Store)
                          : writes != (access->kind == Kind::Store))
                continue;
            Flow& flow = flows[{access->operands[0], writes}];
            flow = {flow.bytes + bytes, std::min(flow.smallest, size)};
        }
    }

    Indices visit(const Instr* instr) {
        if (instr->kind == Kind::Load || instr->kind == Kind::Store || instr->kind == Kind::Atomic) count(instr);
        if (instr->kind == Kind::Address) addressed.insert(instr->operands[0]);
        if (instr->kind == Kind::Get || instr->kind == Kind::Atomic || instr->kind == Kind::Shared) return anything;
        Indices own = instr->kind == Kind::For ? index(trips(instr)) : 0;
        for (Value operand : instr->operands) own |= depends[operand];
        return own;
    }
};

} // namespace

std::optional<double> traffic(const Kernel& kernel, const schedule::Entry& entry, const Knowledge& known) {
    if (entry.is_sequel) return std::nullopt;
    Meter meter(known);
    for (const Fusion::Member& member : entry.task->members) meter.add(*member.stage);
    for (Value root : meter.addressed)
        if (!meter.flows.contains({root, true}) && !meter.flows.contains({root, false})) return std::nullopt;
    double total = 0;
    for (const auto& [key, flow] : meter.flows) {
        // What stays in registers is no argument.
        const auto root = kernel.roots.find(key.first);
        if (root == kernel.roots.end() || std::ranges::count(entry.arguments, key.first) == 0) continue;
        total += std::min(flow.bytes, meter.number(root->second.span) * flow.smallest);
    }
    return std::isfinite(total) ? std::optional(total) : std::nullopt;
}

} // namespace krn::plan
