#include "compiler/array/loops/counters.hpp"

#include "compiler/ir/cloner.hpp"

#include <algorithm>

namespace krn::array {
namespace {

/// The constant by which this Set makes its variable grow, or null.
Value growth(const Instr* set) {
    Value value = set->operands[2];
    if (!value->is(Op::Add) || !abi::is_integer(value->type) || value->operands[1]->kind != Kind::Constant)
        return nullptr;
    Value old = value->operands[0];
    return old->kind == Kind::Get && old->operands[0] == set->operands[0] ? value->operands[1] : nullptr;
}

/// Whether running the stage needlessly would do no harm: only the test reads what it writes, and no data can fail it.
bool only_feeds(const Kernel& kernel, Instr* stage, const Instr* test, const Block& body) {
    std::unordered_set<Value> from_data;
    std::unordered_set<Value> written;
    bool may_fail = false;
    ir::walk({stage}, [&](Instr* instr) {
        if (instr->kind == Kind::Load || instr->kind == Kind::Get ||
            std::ranges::any_of(instr->operands, [&](Value operand) { return from_data.contains(operand); }))
            from_data.insert(instr);
        const bool decides = instr->kind == Kind::Check || !instr->blocks.empty();
        may_fail |= decides && from_data.contains(instr) &&
                    ir::contains({instr}, [](const Instr* part) { return part->kind == Kind::Check; });
        if (instr->kind == Kind::Store) written.insert(instr->operands[0]);
    });
    const auto uses_it = [&](Instr* step) {
        return step != stage && step != test && ir::contains({step}, [&](const Instr* instr) {
                   return instr->kind != Kind::Array && std::ranges::any_of(instr->operands, [&](Value operand) {
                              return written.contains(operand);
                          });
               });
    };
    return !may_fail && !kernel.stage(stage).has_effects && std::ranges::none_of(body, uses_it) &&
           std::ranges::all_of(written, [&](Value root) {
               return root->kind == Kind::Allocate && std::ranges::count(body, root) != 0;
           });
}

} // namespace

Counters::Counters(const Kernel& kernel, Instr* loop, const Instr* test, const Block& leaving, const Values& limits)
    : loop(loop) {
    const Block& body = loop->blocks[0];
    std::unordered_set<Value> inside;
    std::unordered_map<Value, size_t> sets;
    bool is_past_test = false;
    ir::walk(body, [&](Instr* instr) {
        inside.insert(instr);
        is_past_test |= instr == test;
        if (instr->kind != Kind::Set || inside.contains(instr->operands[0]) || std::ranges::count(leaving, instr) != 0)
            return;
        if (sets[instr->operands[0]]++ == 0) others.push_back(instr->operands[0]);
        if (is_past_test) set_after_test.insert(instr->operands[0]);
    });
    for (const Instr* instr : body) {
        Value variable = instr->kind == Kind::Set ? instr->operands[0] : nullptr;
        if (!variable || sets[variable] != 1 || variable->number != 1 || !growth(instr) ||
            !inside.contains(instr->operands[2]->operands[0]))
            continue;
        counters.emplace(variable, Counter{variable, instr, growth(instr)});
        in_order.push_back(variable);
        std::erase(others, variable);
    }

    if (loop->kind == Kind::For) following.insert(loop);
    std::unordered_set<Value> grown;
    for (Instr* step : body) {
        ir::walk({step}, [&](Instr* instr) {
            if (instr->kind != Kind::Get || !has(instr->operands[0])) return;
            following.insert(instr);
            if (grown.contains(instr->operands[0])) late_gets.insert(instr);
        });
        if (step->kind == Kind::Set) grown.insert(step->operands[0]);
    }

    // These follow the counters only by way of a limit, and so are the same in all trips but the last.
    std::unordered_set<Value> steady;
    const auto uses_one = [&](const Instr* user) {
        return std::ranges::any_of(user->operands, [&](Value operand) { return following.contains(operand); });
    };
    const auto varies = [&](const Instr* user) {
        return std::ranges::any_of(
            user->operands, [&](Value operand) { return following.contains(operand) && !steady.contains(operand); });
    };
    const std::function<void(const Block&)> follow = [&](const Block& block) {
        for (Instr* instr : block) {
            if (instr->kind == Kind::Compute && uses_one(instr)) {
                if (!varies(instr) || std::ranges::any_of(limits, [&](Value limit) { return are_alike(instr, limit); }))
                    steady.insert(instr);
                following.insert(instr);
                are_private &= !abi::is_approximate(instr->op) && instr->type != Scalar::Pointer;
            } else if (instr->kind == Kind::Stage) {
                are_private &= instr == test || !ir::contains({instr}, uses_one) ||
                               (!ir::contains({instr}, varies) && only_feeds(kernel, instr, test, body));
            } else if (instr->kind != Kind::Set || &block != &body || !has(instr->operands[0])) {
                are_private &= &block == &leaving || !(instr->kind == Kind::Check ? varies(instr) : uses_one(instr));
                std::ranges::for_each(instr->blocks, follow);
            }
        }
    };
    follow(body);
}

bool Counters::are_alike(Value a, Value b) const {
    if (a == b) return true;
    if (a->kind != b->kind || a->type != b->type) return false;
    if (a->kind == Kind::Get)
        return has(a->operands[0]) && a->operands[0] == b->operands[0] &&
               late_gets.contains(a) == late_gets.contains(b);
    return a->kind == Kind::Compute && a->op == b->op &&
           std::ranges::equal(a->operands, b->operands, [&](Value x, Value y) { return are_alike(x, y); });
}

void Counters::begin(Builder& b) {
    for (Value variable : in_order) counters.at(variable).first = b.get(variable);
}

Value Counters::after(Builder& b, Value variable, Value trip, bool has_grown) const {
    const Counter& counter = counters.at(variable);
    return b.add(counter.first, b.mul(counter.step, b.cast(b.add(trip, b.i64(has_grown)), variable->type)));
}

Value Counters::at_test(Builder& b, Value variable, Value trip) const {
    return after(b, variable, trip, !set_after_test.contains(variable));
}

Value Counters::work_out(Builder& b, Value value, Value trip, const std::function<Value(Value)>& other) const {
    Cloner cloner(b);
    cloner.outside = [&](Value each) {
        if (!following.contains(each)) return other(each);
        if (each == loop) return b.add(loop->operands[0], b.mul(loop->operands[2], b.cast(trip, loop->type)));
        if (each->kind == Kind::Get) return after(b, each->operands[0], trip, late_gets.contains(each));
        return cloner.copies[each] = cloner.copy_onto(each, cloner(each->operands));
    };
    return cloner(value);
}

} // namespace krn::array
