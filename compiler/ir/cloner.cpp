#include "compiler/ir/cloner.hpp"

#include <algorithm>
#include <memory_resource>
#include <utility>

namespace krn::ir {

using namespace ir;

Value Cloner::operator()(Value original) {
    if (original->kind == Kind::Constant) return b.function.constant(original->type, original->number);
    if (const auto found = copies.find(original); found != copies.end()) return found->second;
    return outside ? outside(original) : original;
}

Values Cloner::operator()(const Values& originals) {
    Values values;
    for (Value original : originals) values.push_back((*this)(original));
    return values;
}

void Cloner::copy(const Block& block) {
    for (const Instr* instr : block) copy(instr);
}

void Cloner::copy(const Instr* instr) {
    if (b.ended()) return;
    b.where = instr->where;
    if (intercept && intercept(*this, instr)) return;
    if (instr->kind == Kind::Yield)
        yielded = (*this)(instr->operands);
    else
        copies[instr] = copy_onto(instr, (*this)(instr->operands));
}

Value Cloner::copy_onto(const Instr* instr, Values operands) {
    // The host's answer may differ from the device's in the last place.
    if (instr->kind == Kind::Compute && instr->plain && abi::is_approximate(instr->op) &&
        std::ranges::all_of(operands, [](Value operand) { return operand->kind == Kind::Constant; })) {
        Instr* kept = b.function.create(Kind::Compute, instr->type, std::move(operands), b.where);
        kept->op = instr->op;
        kept->plain = true;
        b.append(kept);
        return kept;
    }
    if (instr->kind == Kind::Compute) {
        const size_t first_new = b.function.size();
        b.fast = instr->fast;
        const bool converts = instr->op == Op::Cast || instr->op == Op::Bitcast;
        Value value = converts ? b.convert(instr->op, operands[0], instr->type) : b.compute(instr->op, operands);
        b.fast = false;
        if (value->id >= first_new && value->op == instr->op && std::ranges::is_permutation(value->operands, operands))
            value->plain = instr->plain;
        return value;
    }
    if (effect_of(instr->kind) == Effect::None) {
        Value value = b.pure(instr->kind, instr->type, std::move(operands), instr->number);
        value->results = instr->results;
        return value;
    }
    if (instr->kind == Kind::Check && operands[0]->integer() == 1) return nullptr;
    if (instr->kind == Kind::If && operands[0]->integer()) {
        copy(instr->blocks[operands[0]->number != 0 ? 0 : 1]);
        return nullptr;
    }
    Instr* made = b.function.create(instr->kind, instr->kind == Kind::For ? operands[0]->type : instr->type);
    *made = {.kind = instr->kind,
             .type = made->type,
             .atomic = instr->atomic,
             .order = instr->order,
             .reach = instr->reach,
             .plain = instr->plain,
             .id = made->id,
             .alignment = instr->alignment,
             .number = instr->number,
             .where = instr->where,
             .operands = std::move(operands),
             .blocks = std::vector<Block>(instr->blocks.size()),
             .target = instr->target ? (*this)(instr->target) : nullptr,
             .text = instr->text,
             .callee = instr->callee,
             .results = instr->results};
    copies[instr] = made;
    for (size_t k = 0; k < instr->blocks.size(); ++k)
        b.inside(made->blocks[k], [&] {
            copy(instr->blocks[k]);
            if (instr->kind == Kind::Rule || instr->kind == Kind::Gradient)
                b.emit(Kind::Yield, Scalar::Void, std::exchange(yielded, {}));
        });
    b.append(made);
    return made;
}

bool must_run(const Instr* instr) {
    const Effect effect = effect_of(instr->kind);
    return effect == Effect::Writes || effect == Effect::Together || instr->kind == Kind::Loop ||
           instr->kind == Kind::Stage;
}

void remove_dead_code(Block& block, const Values& also_used) {
    struct Place {
        Instr* parent;
        Values writers; // Of a Variable.
        bool live = false;
    };
    // Hashed by id and allocated in order, the places of a long block are visited in order too.
    const auto by_id = [](const Instr* instr) noexcept { return instr ? instr->id : 0; };
    std::pmr::monotonic_buffer_resource memory;
    std::pmr::unordered_map<const Instr*, Place, decltype(by_id)> places(&memory);
    Values work = also_used;
    const std::function<void(const Block&, Instr*)> survey = [&](const Block& instrs, Instr* parent) {
        for (Instr* instr : instrs) {
            places[instr].parent = parent;
            if (instr->kind == Kind::Set && places.contains(instr->operands[0]))
                places[instr->operands[0]].writers.push_back(instr);
            else if (must_run(instr))
                work.push_back(instr);
            for (const Block& inner : instr->blocks) survey(inner, instr);
        }
    };
    survey(block, nullptr);
    while (!work.empty()) {
        const auto found = places.find(work.back());
        work.pop_back();
        if (found == places.end() || std::exchange(found->second.live, true)) continue;
        work.insert(work.end(), found->first->operands.begin(), found->first->operands.end());
        work.insert(work.end(), found->second.writers.begin(), found->second.writers.end());
        work.push_back(found->second.parent);
    }
    const std::function<void(Block&)> sweep = [&](Block& instrs) {
        std::erase_if(instrs, [&](const Instr* instr) { return !places[instr].live; });
        for (Instr* instr : instrs) std::ranges::for_each(instr->blocks, sweep);
    };
    sweep(block);
}

} // namespace krn::ir
