#include "compiler/array/gradients/steps/memory.hpp"

#include "compiler/array/gradients/rules/flow.hpp"
#include "compiler/array/gradients/rules/slopes.hpp"
#include "compiler/array/gradients/steps/subscripts.hpp"

namespace krn::array {
namespace {

int64_t unit_of(const Packing& packing) { return static_cast<int64_t>(packing.bytes / packing.alignment); }

Value leaf_index(Builder& b, const Packing& packing, Value position, const abi::Leaf& leaf) {
    const unsigned size = abi::size_of(leaf.type);
    return b.add(b.mul(position, b.i64(static_cast<int64_t>(packing.alignment / size))),
                 b.i64(static_cast<int64_t>(leaf.offset / size)));
}

} // namespace

Value Memory::array(Builder& b) const {
    if (declared) return declared;
    Values strides(shape.size(), b.i64(unit_of(packing)));
    for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = b.mul(strides[d], shape[d]);
    return Layout{pointer, b.i64(0), shape, strides}.array(b);
}

Values Memory::load(Builder& b, Value array, const Values& subscripts) const {
    Value position = subscript(b, array, subscripts);
    Values leaves;
    for (const abi::Leaf& leaf : packing.leaves)
        leaves.push_back(b.load(leaf.type, pointer, leaf_index(b, packing, position, leaf)));
    return leaves;
}

void Memory::store(Builder& b, Value array, const Values& subscripts, const Values& leaves) const {
    Value position = subscript(b, array, subscripts);
    Values indices;
    for (const abi::Leaf& leaf : packing.leaves) indices.push_back(leaf_index(b, packing, position, leaf));
    for (size_t k = 0; k < leaves.size(); ++k) b.store(pointer, indices[k], leaves[k]);
}

bool Memory::is_like(const Memory& other) const {
    const auto key = [](const abi::Leaf& leaf) { return std::pair(leaf.type, leaf.offset); };
    return shape == other.shape && packing.bytes == other.packing.bytes &&
           packing.alignment == other.packing.alignment &&
           std::ranges::equal(packing.leaves, other.packing.leaves, {}, key, key);
}

Memory Memory::similar(Kernel& kernel, Builder& b, const std::string& name, const Values& leading) const {
    Memory made{.shape = leading, .packing = packing};
    made.shape.insert(made.shape.end(), shape.begin(), shape.end());
    uint64_t smallest = packing.alignment;
    for (const abi::Leaf& leaf : packing.leaves) smallest = std::min<uint64_t>(smallest, abi::size_of(leaf.type));
    made.pointer = kernel.allocate(b, name, made.shape, packing.bytes, smallest);
    kernel.roots.at(made.pointer).made_by_compiler = true;
    kernel.roots.at(made.pointer).packing = packing;
    return made;
}

Memory Memory::derivatives(Scalar type) const {
    const Scalar wide = derivative_type(type);
    const uint64_t scale = abi::size_of(wide) / abi::size_of(type);
    Memory made{.shape = shape, .packing = {{}, packing.bytes * scale, packing.alignment * scale}};
    for (const abi::Leaf& leaf : packing.leaves)
        if (leaf.type == type) made.packing.leaves.push_back({wide, leaf.offset * scale});
    return made;
}

void Memory::copy_to(Kernel& kernel, Builder& b, const Memory& to) const {
    Value source = array(b);
    Value destination = to.array(b);
    emit_update(kernel, b, shape, [&](const Values& at) { to.store(b, destination, at, load(b, source, at)); });
}

Value array_over(Builder& b, Value array, Value pointer) {
    Layout layout = Layout::of(array);
    layout.pointer = pointer;
    return layout.array(b);
}

Memories::Memories(const Kernel& kernel, const Block& body) : kernel(kernel) {
    ir::walk(body, [&](Instr* instr) {
        if (instr->kind == Kind::Array) first_arrays.try_emplace(instr->operands[0], instr);
        if (instr->kind != Kind::Load && instr->kind != Kind::Store && instr->kind != Kind::Atomic) return;
        Scalar& type = types.try_emplace(instr->operands[0], accessed_type(instr)).first->second;
        if (type != accessed_type(instr)) type = Scalar::Void;
    });
    find_covering(body, {});
}

/// `equal` has the counts of elements that a `reshape` has checked before the block.
void Memories::find_covering(const Block& block, std::vector<std::pair<Polynomial, Polynomial>> equal) {
    for (Instr* instr : block) {
        if (instr->kind == Kind::Check && kernel.sites[instr->number].message.starts_with("cannot reshape")) {
            std::pair counts(polynomials.of(instr->operands[1]), polynomials.of(instr->operands[2]));
            if (std::ranges::count(equal, counts) == 0) equal.push_back(std::move(counts));
        }
        if (instr->kind != Kind::Stage)
            for (const Block& inner : instr->blocks) find_covering(inner, equal);
        if (instr->kind != Kind::Array || equal.empty()) continue;
        const Layout layout = Layout::of(instr);
        const Memory* memory = layout.pointer->kind == Kind::Allocate ? find(layout.pointer) : nullptr;
        if (!memory || memory->packing.leaves.size() != 1 || unit_of(memory->packing) != 1) continue;
        bool is_dense = layout.offset->integer() == 0;
        std::pair counts(Polynomial::of(1), Polynomial::of(1));
        for (Value size : memory->shape) counts.first = counts.first * polynomials.of(size);
        for (size_t d = layout.shape.size(); d-- > 0; counts.second = counts.second * polynomials.of(layout.shape[d]))
            is_dense &= polynomials.of(layout.strides[d]) == counts.second;
        if (is_dense && std::ranges::count(equal, counts) != 0) covering.insert(instr);
    }
}

Packing Memories::packing_of(Value root) const {
    const auto found = kernel.roots.find(root);
    if (found == kernel.roots.end() || !found->second.packing.leaves.empty())
        return found == kernel.roots.end() ? Packing() : found->second.packing;
    const auto type = types.find(root);
    return type == types.end() || type->second == Scalar::Void ? Packing() : Packing::of(type->second);
}

const Memory* Memories::find(Value root) {
    const auto [entry, is_new] = known.try_emplace(root);
    if (is_new) {
        Memory memory{.pointer = root, .packing = packing_of(root)};
        std::optional<int64_t> bytes;
        if (root->kind == Kind::Allocate) {
            memory.shape.assign(root->operands.begin(), root->operands.end() - 1);
            bytes = root->operands.back()->integer();
        }
        for (size_t k = 0; root->kind == Kind::Parameter && k < kernel.signature.parameters.size(); ++k) {
            const abi::Parameter& parameter = kernel.signature.parameters[k];
            if (!parameter.is_array || parameter.first != root->number || !first_arrays.contains(root)) continue;
            memory.shape = kernel.dimensions[k];
            memory.declared = first_arrays.at(root);
            if (Layout::of(memory.declared).shape == memory.shape) bytes = parameter.element.size;
        }
        if (bytes > 0 && static_cast<uint64_t>(*bytes) == memory.packing.bytes) entry->second = std::move(memory);
    }
    return entry->second ? &*entry->second : nullptr;
}

void Memories::narrow_to(Value array) {
    const Layout layout = Layout::of(array);
    Memory memory{layout.pointer, layout.shape, packing_of(layout.pointer), array};
    if (!memory.packing.leaves.empty()) known[layout.pointer] = std::move(memory);
}

bool Memories::is_whole(const Memory& memory, Value array) {
    if (const auto found = wholes.find(array); found != wholes.end()) return found->second;
    const Layout layout = Layout::of(array);
    bool is_same = layout.pointer == memory.pointer && layout.offset->integer() == 0 && layout.shape == memory.shape;
    Polynomial stride = Polynomial::of(unit_of(memory.packing));
    for (size_t d = layout.shape.size(); is_same && d-- > 0; stride = stride * polynomials.of(layout.shape[d]))
        is_same = polynomials.of(layout.strides[d]) ==
                  (memory.declared ? polynomials.of(Layout::of(memory.declared).strides[d]) : stride);
    return wholes[array] = is_same;
}

std::optional<Memories::Cell> Memories::cell_of(const Instr* access) {
    const Memory* memory = find(access->operands[0]);
    if (!memory) return std::nullopt;
    const Scalar type = accessed_type(access);
    const int64_t size = abi::size_of(type);
    std::optional<Position> position = Position::of(access->operands[1]);
    if (memory->shape.empty()) {
        const auto index = polynomials.of(access->operands[1]).constant();
        position = index ? std::optional(Position{.lane = *index}) : std::nullopt;
    } else if (position && (!position->subscript || !is_whole(*memory, position->array()) ||
                            position->scale * size != static_cast<int64_t>(memory->packing.alignment))) {
        position.reset();
    }
    if (!position) return std::nullopt;
    const std::vector<abi::Leaf>& leaves = memory->packing.leaves;
    const auto offset = static_cast<uint64_t>(position->lane * size);
    const auto leaf = std::ranges::lower_bound(leaves, offset, {}, &abi::Leaf::offset);
    if (leaf == leaves.end() || leaf->offset != offset || leaf->type != type) return std::nullopt;
    return Cell{position->subscripts(), static_cast<size_t>(leaf - leaves.begin())};
}

} // namespace krn::array
