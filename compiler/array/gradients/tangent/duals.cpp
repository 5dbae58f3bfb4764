#include "compiler/array/gradients/tangent/duals.hpp"

#include "compiler/array/gradients/device/places.hpp"
#include "compiler/array/gradients/device/pull_back.hpp"
#include "compiler/array/gradients/tangent/linearity.hpp"
#include "compiler/ir/cloner.hpp"

#include <algorithm>
#include <utility>

namespace krn::array {

Value result_at(Builder& b, const Instr* stage, const Values& indices, size_t result) {
    Values operands{const_cast<Instr*>(stage)};
    operands.insert(operands.end(), indices.begin(), indices.end());
    Value element = b.pure(Kind::Element, Scalar::Void, operands);
    element->results = stage->results;
    return b.extract(element, result);
}

Duals::Duals(Kernel& kernel, Builder& b, const Instr* region) : flow(kernel, region), kernel(kernel), b(b) {
    for (size_t k = 0; k < region->results.size(); ++k)
        tangents[Carrier::in_memory(region->operands[2 * k]->operands[0], region->results[k])] = {
            region->operands[2 * k + 1]->operands[0]};
}

Derivative Duals::of(Carrier carrier) const {
    const auto found = tangents.find(carrier);
    return found == tangents.end() ? Derivative{} : found->second;
}

bool Duals::is_active(const Instr* instr, uint64_t part) const {
    const auto found = originals.find(instr);
    return flow.is_active(found == originals.end() ? instr : found->second, part);
}

void Duals::append(const Block& block) {
    for (Instr* instr : block) append(instr);
}

void Duals::rewrite(Stage& rewritten, Stage::Part part, const std::function<void(const Values&)>& finish) {
    Block block = std::exchange(rewritten.instr->blocks[part], {});
    Values yielded;
    if (!block.empty() && block.back()->kind == Kind::Yield) {
        yielded = block.back()->operands;
        block.pop_back();
    }
    stage = &rewritten;
    host_level = b.level();
    b.inside(rewritten.instr->blocks[part], [&] {
        append(block);
        if (finish) finish(yielded);
    });
    stage = nullptr;
    b.where = rewritten.instr->where;
}

void Duals::append(Instr* instr) {
    b.where = instr->where;
    if (!stage && host_step(instr)) return;
    if (instr->kind != Kind::Rule)
        for (Block& block : instr->blocks) b.inside(block, [&, old = std::exchange(block, {})] { append(old); });
    if (instr->kind == Kind::Element) instr->results = instr->operands[0]->results;
    b.append(instr);
    if (const Derivative tangent = tangent_of(instr); tangent.value) tangents[{instr}] = tangent;
}

Derivative Duals::tangent_of(Instr* instr) {
    const Values& operands = instr->operands;
    if (is_access(instr)) return access(instr);
    if (instr->kind == Kind::Rule) rule(instr);
    if (instr->kind == Kind::Shared || instr->kind == Kind::Alloc)
        for (const Scalar type : float_types)
            if (is_active(instr, static_cast<uint64_t>(type)))
                tangents[Carrier::in_memory(instr, type)] = {declare_derivative(b, instr, operands[0], type)};
    if (instr->kind == Kind::Set)
        if (Value variable = of({operands[0]}).value) b.set(variable, or_zero(operands[2]), operands[1]);
    if (!abi::is_float(instr->type) || !is_active(instr)) return {};
    switch (instr->kind) {
    case Kind::Compute: {
        Derivative sum;
        for (size_t k = 0; k < operands.size(); ++k)
            if (has_slope(instr, k))
                sum = plus(b, sum, times_slope(b, instr, operands, k, of({operands[k]}), Mode::Forward));
        return sum;
    }
    case Kind::Detach: return {array::or_zero(b, of({operands[1]}), instr->type), of({operands[1]}).masked};
    case Kind::Variable: return {b.variable(derivative_type(instr->type), instr->number, instr->text)};
    case Kind::Get: return {b.get(of({operands[0]}).value, operands[1]), true};
    case Kind::Shuffle:
        return {b.emit(Kind::Shuffle, derivative_type(instr->type), {or_zero(operands[0]), operands[1]})};
    case Kind::Extract: {
        const Values& element = operands[0]->operands;
        if (operands[0]->kind != Kind::Element) return of({operands[0], instr->number});
        const Carrier tangent = results.at({element[0], instr->number});
        return {result_at(b, tangent.instr, {element.begin() + 1, element.end()}, tangent.part), true};
    }
    default: return {};
    }
}

Derivative Duals::access(const Instr* instr) {
    Value pointer = abi::is_float(accessed_type(instr)) ? of(memory_of(instr)).value : nullptr;
    if (!pointer || (instr->kind == Kind::Load && !is_active(instr))) return {};
    const bool adds_nothing = instr->atomic == AtomicOp::Load || !of({instr->operands.back()}).value;
    if (instr->kind == Kind::Atomic && !is_taking(instr) && adds_nothing) return {};
    Value index = index_into(b, host_level, instr->operands[1], pointer);
    if (instr->kind == Kind::Load) return {b.load(derivative_type(instr->type), pointer, index), true};
    Value amount = or_zero(instr->operands.back());
    Instr* write = Cloner(b).copy_onto(instr, {pointer, index, amount});
    if (instr->type != Scalar::Void) write->type = amount->type;
    return {is_taking(instr) ? write : nullptr, true};
}

// The rule is linear in the gradients that it is given, and reversing it along those transposes it.
void Duals::rule(const Instr* instr) {
    std::vector<Derivative> seeds;
    for (Value operand : instr->operands) seeds.push_back(of({operand}));
    if (std::ranges::none_of(seeds, [](const Derivative& seed) { return seed.value; })) return;
    require_linear(kernel, instr);
    const Values all = pull_back_to_inputs(kernel, b, instr->blocks[1], {.stage = stage}, seeds, instr->results.size());
    for (size_t k = 0; k < all.size(); ++k) tangents[{instr, k}] = {all[k], true};
}

} // namespace krn::array
