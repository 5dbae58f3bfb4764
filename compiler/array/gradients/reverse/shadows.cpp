#include "compiler/array/gradients/reverse/shadows.hpp"

#include "compiler/array/gradients/rules/slopes.hpp"

namespace krn::array {
namespace {

/// A kernel that has its own derivative counts as a function of its arguments, whatever atomics it uses.
void find_unrepeatable(const Kernel& kernel, const Block& block, Values& found) {
    for (const Instr* instr : block) {
        for (Value used : instr->operands)
            if (used->kind == Kind::Atomic && used->atomic != AtomicOp::Load && !is_taking(used) &&
                kernel.roots.contains(used->operands[0]))
                found.push_back(used);
        if (instr->kind == Kind::KernelRule) continue;
        for (const Block& inner : instr->blocks) find_unrepeatable(kernel, inner, found);
    }
}

} // namespace

Shadows::Shadows(Kernel& kernel, Builder& b, const Instr* region)
    : kernel(kernel), b(b), memories(kernel, region->blocks[0]), flow(kernel, region), arguments(region->operands) {
    for (Value array : arguments) memories.narrow_to(array);
    for (size_t k = 0; k < region->results.size(); ++k) {
        Value derivatives = region->operands[2 * k + 1];
        const Layout layout = Layout::of(derivatives);
        Packing packing = kernel.roots.at(layout.pointer).packing;
        if (packing.leaves.empty())
            packing = Packing::of(region->results[k] == Scalar::F64 ? Scalar::F64 : Scalar::F32);
        gradients[Carrier::in_memory(region->operands[2 * k]->operands[0], region->results[k])] = {
            layout.pointer, layout.shape, packing, derivatives};
    }
    // A stage takes the host's floats as constants.
    ir::walk(region->blocks[0], [&](const Instr* stage) {
        if (stage->kind != Kind::Stage) return;
        std::unordered_set<const Instr*> own;
        for (const Block& block : stage->blocks)
            ir::walk(block, [&](const Instr* instr) {
                own.insert(instr);
                for (const Instr* operand : instr->operands)
                    if (abi::is_float(operand->type) && operand->kind != Kind::Argument && !own.contains(operand) &&
                        flow.is_active(operand))
                        refuse_derivative(kernel, operand->where,
                                          "a loop or a branch that the host runs for a function whose result has no "
                                          "constant size");
            });
    });
}

bool Shadows::is_active(Carrier carrier) const {
    if (const auto found = originals.find(carrier.instr); found != originals.end()) carrier.instr = found->second;
    return flow.is_active(carrier);
}

std::vector<Carrier> Shadows::active_in(const Instr* owner) const {
    std::vector<Carrier> parts;
    for (size_t k = 0; k < owner->results.size(); ++k)
        if (abi::is_float(owner->results[k])) parts.push_back({owner, k});
    if (owner->type == Scalar::Pointer)
        for (const Scalar type : float_types) parts.push_back(Carrier::in_memory(owner, type));
    std::erase_if(parts, [&](Carrier part) { return !is_active(part); });
    return parts;
}

const Memory* Shadows::find(Carrier carrier) const {
    const auto found = gradients.find(carrier);
    return found == gradients.end() ? nullptr : &found->second;
}

Scalar Shadows::type_when_taken(Carrier carrier, Scalar primal, bool goes_to_product) const {
    const Memory& gradient = *find(carrier);
    // What the program is given, and what a loop carries, may be a sum of many parts.
    const bool is_passing = !gradient.declared && gradient.pointer->id >= trip_start;
    // An f16 has too little range for a rounding that was not due.
    const bool rounds = goes_to_product || (primal == Scalar::BF16 && from_products.contains(gradient.pointer));
    return is_outermost && is_passing && rounds ? primal : derivative_type(primal);
}

void Shadows::prepare(Value owner) {
    for (const Carrier part : active_in(owner)) {
        if (gradients.contains(part)) continue;
        Memory layout;
        std::string name;
        if (owner->kind == Kind::Stage) {
            const Stage& stage = kernel.stage(owner);
            const Scalar type = owner->results[part.part];
            const Values shape(stage.extents().begin(), stage.extents().begin() + static_cast<ptrdiff_t>(stage.outer));
            layout = Memory{.shape = shape, .packing = Packing::of(type)}.derivatives(type);
            name = stage.name;
        } else {
            layout = memory_of(owner).derivatives(static_cast<Scalar>(part.part));
            name = kernel.roots.at(owner).name;
        }
        const Memory& made = gradients[part] = layout.similar(kernel, b, name.empty() ? name : "d" + name);
        b.emit(Kind::Zero, Scalar::Void, {made.pointer});
    }
}

std::optional<Carrier> Shadows::carrier_of(const Instr* access) {
    if (access->kind == Kind::Load || access->kind == Kind::Store || access->kind == Kind::Atomic)
        return array::memory_of(access);
    if (access->kind == Kind::Extract && access->operands[0]->kind == Kind::Element)
        return Carrier{access->operands[0]->operands[0], access->number};
    return std::nullopt;
}

const Memory& Shadows::memory_of(Value root) {
    const Memory* memory = memories.find(root);
    if (!memory || (root->kind != Kind::Allocate && !has(arguments, memory->declared)))
        refuse_derivative(kernel, b.where, "an array that is written by a function that captures it");
    return *memory;
}

Block Shadows::repeat(std::span<Instr* const> steps, Copies& copies) {
    StepCopier copier(kernel, b, false);
    copier.cloner.copies = std::move(copies);
    Block again = copier.copy(steps);
    find_unrepeatable(kernel, again, leftovers.unrepeatable);
    copies = std::move(copier.cloner.copies);
    for (const auto& [original, copy] : copies) {
        if (original->kind != Kind::Stage && original->kind != Kind::Allocate) continue;
        const auto older = originals.find(original);
        const Instr* first = older == originals.end() ? original : older->second;
        originals[copy] = first;
    }
    return again;
}

std::unordered_set<Value> Shadows::gradient_roots() const {
    std::unordered_set<Value> roots;
    for (const auto& [carrier, memory] : gradients) roots.insert(memory.pointer);
    return roots;
}

} // namespace krn::array
