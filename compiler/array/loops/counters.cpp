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

} // namespace

Counters::Counters(Instr* loop, const Instr* test, const Block& leaving) : loop(loop) {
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
    const std::function<void(const Block&)> follow = [&](const Block& block) {
        for (Instr* instr : block) {
            const auto uses_one = [&](const Instr* user) {
                return std::ranges::any_of(user->operands, [&](Value operand) { return following.contains(operand); });
            };
            if (instr->kind == Kind::Get && has(instr->operands[0])) {
                following.insert(instr);
                if (grown.contains(instr->operands[0])) late_gets.insert(instr);
            } else if (instr->kind == Kind::Set && &block == &body && has(instr->operands[0])) {
                grown.insert(instr->operands[0]);
            } else if (instr->kind == Kind::Compute && uses_one(instr)) {
                following.insert(instr);
                are_private &= !abi::is_approximate(instr->op) && instr->type != Scalar::Pointer;
            } else if (instr->kind == Kind::Stage) {
                are_private &= instr == test || !ir::contains({instr}, uses_one);
            } else {
                are_private &= &block == &leaving || !uses_one(instr);
                std::ranges::for_each(instr->blocks, follow);
            }
        }
    };
    follow(body);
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
