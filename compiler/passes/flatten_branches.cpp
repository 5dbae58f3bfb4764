#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace krn::passes {
namespace {

/// A core does about this much in the time that a wrong guess costs it.
constexpr int64_t most_work = 64;
constexpr int64_t work_of_a_division = 12;

/// Tests of indices are guessed well.
bool compares_floats(Value condition) {
    if (condition->kind != Kind::Compute) return false;
    if (abi::is_comparison(condition->op)) return abi::is_float(condition->operands[0]->type);
    const auto is_direct = [](Value part) {
        return part->kind == Kind::Compute && abi::is_comparison(part->op) && compares_floats(part);
    };
    return std::ranges::any_of(condition->operands, is_direct);
}

/// What it costs to run the instruction where it is not wanted, which is too much if that could do harm.
int64_t work_of(const Instr* instr) {
    switch (instr->kind) {
    case Kind::Variable: return 0;
    case Kind::Get:
    case Kind::Set: {
        const auto index = instr->operands[1]->integer();
        const bool is_safe = index && static_cast<uint64_t>(*index) < instr->operands[0]->number;
        return !is_safe ? most_work + 1 : instr->kind == Kind::Set;
    }
    case Kind::Compute:
        if ((instr->op == Op::Div && abi::is_float(instr->type)) || instr->op == Op::Sqrt || instr->op == Op::Rsqrt)
            return work_of_a_division;
        return abi::is_division(instr->op) || abi::is_approximate(instr->op) ? most_work + 1 : 1;
    default: return most_work + 1;
    }
}

bool is_cheap(std::span<Instr* const> first, std::span<Instr* const> second = {}) {
    int64_t work = 0;
    for (const auto side : {first, second})
        for (const Instr* instr : side) work += work_of(instr);
    return work <= most_work;
}

class Flattener {
public:
    explicit Flattener(ir::Function& function) : function(function) {}

    void rebuild(Block& block, bool in_loop) {
        Block rebuilt;
        for (Instr* instr : block) {
            for (Block& inner : instr->blocks) rebuild(inner, in_loop || instr->kind == Kind::For);
            if (in_loop && instr->kind == Kind::If && compares_floats(instr->operands[0]) &&
                is_cheap(instr->blocks[0], instr->blocks[1])) {
                for (const size_t side : {0, 1}) run_always(instr->blocks[side], instr->operands[0], side, rebuilt);
            } else if (in_loop && instr->kind == Kind::Scope && drop_exits(instr)) {
                rebuilt.insert(rebuilt.end(), instr->blocks[0].begin(), instr->blocks[0].end());
            } else {
                rebuilt.push_back(instr);
            }
        }
        block = std::move(rebuilt);
    }

private:
    ir::Function& function;

    /// Appends what stood on that side of the condition. Variables from outside it change only there.
    void run_always(const Block& block, Value condition, size_t side, Block& into) {
        std::unordered_set<Value> own;
        for (Instr* instr : block) {
            instr->plain = false;
            if (instr->kind == Kind::Variable) own.insert(instr);
            if (Values& parts = instr->operands; instr->kind == Kind::Set && !own.contains(parts[0])) {
                into.push_back(function.create(Kind::Get, parts[2]->type, {parts[0], parts[1]}, instr->where));
                Values choices{condition, into.back(), into.back()};
                choices[1 + side] = parts[2];
                parts[2] = into.emplace_back(function.create(Kind::Compute, parts[2]->type, choices, instr->where));
                parts[2]->op = Op::Select;
            }
            into.push_back(instr);
        }
    }

    /// Flattens each `if … { continue; }` that only cheap work follows, and tells whether no other exit is left.
    bool drop_exits(Instr* scope) {
        Block& body = scope->blocks[0];
        const auto leaves = [&](const Instr* instr) { return instr->kind == Kind::Exit && instr->target == scope; };
        bool has_dropped = false;
        for (auto k = std::ssize(body); k-- > 0;) {
            const Instr* test = body[k];
            if (test->kind != Kind::If) continue;
            const Block rest(body.begin() + k + 1, body.end());
            const bool only_leaves =
                test->blocks[0].size() == 1 && leaves(test->blocks[0][0]) && test->blocks[1].empty();
            if (!only_leaves || !compares_floats(test->operands[0]) || !is_cheap(rest)) break;
            body.resize(k);
            run_always(rest, test->operands[0], 1, body);
            has_dropped = true;
        }
        const bool ends_early = !body.empty() && body.back()->kind == Kind::Exit;
        return has_dropped && !ends_early && !ir::contains(body, leaves);
    }
};

} // namespace

void flatten_branches(ir::Function& function) { Flattener(function).rebuild(function.body, false); }

} // namespace krn::passes
