#include "compiler/ir/ir.hpp"

#include <algorithm>

namespace krn::ir {

std::optional<int64_t> Instr::integer() const {
    if (kind != Kind::Constant || abi::is_float(type)) return std::nullopt;
    return static_cast<int64_t>(number);
}

Instr* Function::create(Kind kind, Scalar type, Values operands, Location where) {
    Instr& instr = arena.emplace_back();
    instr.kind = kind;
    instr.type = type;
    instr.id = static_cast<uint32_t>(arena.size() - 1);
    instr.operands = std::move(operands);
    instr.where = where;
    return &instr;
}

Value Function::constant(Scalar type, abi::Bits bits) {
    bits = abi::normalise(type, bits);
    Value& known = constants[{type, bits}];
    if (!known) {
        known = create(Kind::Constant, type);
        known->number = bits;
    }
    return known;
}

Value Function::add_parameter(Scalar type, std::string name, ParameterFacts known) {
    Value parameter = create(Kind::Parameter, type);
    parameter->number = parameters.size();
    parameter->text = std::move(name);
    parameters.push_back(parameter);
    facts.push_back(known);
    return parameter;
}

std::string_view name_of(Kind kind) {
    static constexpr std::string_view names[] = {
#define KRN_KIND(id, name, effect) name,
#include "compiler/ir/kinds.def"
    };
    return names[static_cast<unsigned>(kind)];
}

Effect effect_of(Kind kind) {
    static constexpr Effect effects[] = {
#define KRN_KIND(id, name, effect) Effect::effect,
#include "compiler/ir/kinds.def" // NOLINT(readability-duplicate-include)
    };
    return effects[static_cast<unsigned>(kind)];
}

void walk(const Block& block, const std::function<void(Instr*)>& visit) {
    for (Instr* instr : block) {
        visit(instr);
        for (const Block& inner : instr->blocks) walk(inner, visit);
    }
}

bool contains(const Block& block, const std::function<bool(const Instr*)>& test) {
    return std::ranges::any_of(block, [&](const Instr* instr) {
        return test(instr) || std::ranges::any_of(instr->blocks, [&](const Block& b) { return contains(b, test); });
    });
}

} // namespace krn::ir
