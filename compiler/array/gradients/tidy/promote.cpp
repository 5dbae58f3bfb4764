#include "compiler/array/gradients/steps/subscripts.hpp"
#include "compiler/array/gradients/tidy/tidy.hpp"

#include <utility>

namespace krn::array {
namespace {

/// Each adds a test to every element, so a longer run of assignments to parts of one array stays in memory.
constexpr int most_parts = 8;

/// The block of an array that an assignment writes.
struct Box {
    struct Side {
        Value origin;
        std::optional<size_t> index; ///< None if the block is one element thick.
    };
    std::vector<Side> sides;
    std::vector<size_t> leaves; ///< One for each store.
};

/// What one scalar of a root's elements holds now. With neither member, it is in memory.
struct Content {
    const Stage* stage = nullptr;
    size_t result = 0;
    Value constant = nullptr;
};

class Promoter {
public:
    Promoter(Kernel& kernel, const LiveRoots& liveness, Expendable& expendable)
        : kernel(kernel), b(kernel.host), memories(kernel, kernel.host.body), liveness(liveness),
          expendable(expendable) {}

    bool run() {
        promote(kernel.host.body, false);
        return changed;
    }

private:
    using Versions = std::unordered_map<Value, std::vector<Content>>;

    Kernel& kernel;
    Builder b;
    Memories memories;
    const LiveRoots& liveness;
    Expendable& expendable;
    std::unordered_map<Value, Value> replaced;
    std::unordered_set<Value> gradients; ///< Loads of them.
    bool changed = false;

    bool is_compilers(Value root) const {
        return kernel.roots.contains(root) && kernel.roots.at(root).made_by_compiler;
    }

    /// The same, or what it only passes on.
    Content source_of(const Stage& stage, size_t result) const {
        Value part = stage.body().back()->operands[result];
        if (part->kind == Kind::Constant) return {.constant = part};
        if (part->kind != Kind::Extract || part->operands[0]->kind != Kind::Element) return {&stage, result};
        const Values& element = part->operands[0]->operands;
        const bool is_same = std::ranges::equal(std::span(element).subspan(1), stage.indices);
        return is_same ? Content{&kernel.stage(element[0]), part->number} : Content{&stage, result};
    }

    std::optional<Box> box_of(const Stage& stage) {
        if (stage.has_effects || !is_assignment(kernel, stage)) return std::nullopt;
        Box box;
        Values first;
        for (const Instr* store : final_stores(stage)) {
            const auto cell = memories.cell_of(store);
            if (!cell || (!box.leaves.empty() && cell->subscripts != first)) return std::nullopt;
            first = cell->subscripts;
            box.leaves.push_back(cell->leaf);
        }
        Subscripts subscripts(b, stage);
        std::vector<bool> is_used(stage.indices.size());
        for (Value subscript : first) {
            const Linear linear = subscripts.linear(subscript);
            const std::vector<size_t> moving = linear.moving();
            if (!linear.others.empty() || moving.size() > 1) return std::nullopt;
            box.sides.push_back({linear.offset, std::nullopt});
            if (moving.empty()) continue;
            if (linear.slopes[moving[0]]->integer() != 1 || is_used[moving[0]]) return std::nullopt;
            is_used[moving[0]] = true;
            box.sides.back().index = moving[0];
        }
        return std::ranges::count(is_used, false) == 0 ? std::optional(box) : std::nullopt;
    }

    bool is_box(const Stage& stage) {
        Block scratch;
        bool found = false;
        b.inside(scratch, [&] { found = box_of(stage).has_value(); });
        return found;
    }

    /// The writes of the block that memory never needs to see.
    std::unordered_set<const Instr*> choose(const Block& block, bool in_loop) {
        const auto after = liveness.after.find(&block);
        if (after == liveness.after.end()) return {};
        const std::unordered_set<Value> own(block.begin(), block.end());
        // For each root, how many parts have been chosen since it was last known to be unneeded, or -1 if it is needed.
        std::unordered_map<Value, int> parts;
        bool may_leave = false;
        const auto parts_of = [&](Value root) -> int& {
            const bool is_needed = after->second.contains(root) || (may_leave && !own.contains(root));
            return parts.try_emplace(root, is_needed ? -1 : 0).first->second;
        };
        std::unordered_set<const Instr*> chosen;
        for (size_t k = block.size(); k-- > 0;) {
            Instr* step = block[k];
            const Stage* stage = step->kind == Kind::Stage ? &kernel.stage(step) : nullptr;
            Value written = step->kind == Kind::Zero  ? step->operands[0]
                            : stage && is_box(*stage) ? stage->body().back()->operands[0]
                                                      : nullptr;
            if (written && memories.find(written) && !liveness.pinned.contains(written)) {
                const bool is_whole = !stage || filled_root(kernel, memories, *stage);
                // The program's own loops are better off with arrays that take turns in one another's memory.
                const bool is_programs =
                    in_loop && !expendable.contains(step) && !own.contains(written) && !is_compilers(written);
                int& count = parts_of(written);
                const bool is_chosen = count >= 0 && !is_programs && (is_whole || count < most_parts);
                if (is_chosen) chosen.insert(step);
                count = is_whole ? 0 : is_chosen ? count + 1 : -1;
            } else {
                written = nullptr;
            }
            if (leaves_block(step)) {
                may_leave = true;
                std::erase_if(parts, [&](const auto& each) { return !own.contains(each.first); });
            }
            ir::walk({step}, [&](const Instr* instr) {
                if (instr->kind == Kind::Array || (instr->kind == Kind::Load && memories.cell_of(instr))) return;
                const bool is_own_write = instr->kind == Kind::Store || instr->kind == Kind::Zero;
                for (Value operand : instr->operands)
                    if (operand->type == Scalar::Pointer && (operand != written || !is_own_write)) parts[operand] = -1;
            });
        }
        return chosen;
    }

    /// Has the instructions take from `versions` what they loaded.
    void forward(Block& block, const Versions& versions) {
        Block rebuilt;
        for (Instr* instr : block) {
            const Values before = instr->operands;
            for (Value& operand : instr->operands)
                if (const auto found = replaced.find(operand); found != replaced.end()) operand = found->second;
            if (instr->kind == Kind::Load && is_compilers(instr->operands[0])) gradients.insert(instr);
            if (instr->is(Op::Cast) && instr->operands[0]->kind == Kind::Constant) {
                replaced[instr] = b.cast(instr->operands[0], instr->type);
                continue;
            }
            // Adding a gradient to 0 could only change the sign of a zero.
            if (instr->is(Op::Add) && (gradients.contains(before[0]) || gradients.contains(before[1]))) {
                const auto zero = std::ranges::find_if(
                    instr->operands, [](Value each) { return each->kind == Kind::Constant && each->number == 0; });
                if (zero != instr->operands.end()) {
                    replaced[instr] = instr->operands[zero == instr->operands.begin() ? 1 : 0];
                    continue;
                }
            }
            const auto version = instr->kind == Kind::Load ? versions.find(instr->operands[0]) : versions.end();
            if (version != versions.end()) {
                Memories::Cell cell = *memories.cell_of(instr);
                const Content& content = version->second[cell.leaf];
                if (content.constant) {
                    replaced[instr] = content.constant;
                    continue;
                }
                if (content.stage) {
                    cell.subscripts.insert(cell.subscripts.begin(), content.stage->instr);
                    Instr* element = kernel.host.create(Kind::Element, Scalar::Void, cell.subscripts, instr->where);
                    element->results = content.stage->instr->results;
                    rebuilt.push_back(element);
                    instr->kind = Kind::Extract;
                    instr->operands = {element};
                    instr->number = content.result;
                    instr->alignment = 0;
                }
            }
            for (Block& inner : instr->blocks) forward(inner, versions);
            rebuilt.push_back(instr);
        }
        block = std::move(rebuilt);
    }

    void make_value(Stage& stage, const Memory& memory, std::vector<Content>& contents) {
        const Box box = *box_of(stage);
        Block& body = stage.instr->blocks[Stage::Body];
        Values stored;
        for (const Instr* store : final_stores(stage)) stored.push_back(store->operands[2]);
        body.resize(body.size() - stored.size());
        body.push_back(kernel.host.create(Kind::Yield, Scalar::Void, stored, stage.instr->where));
        remove_dead_code(body);
        stage.role = Stage::Role::Value;
        stage.name = kernel.roots.at(memory.pointer).name;
        for (Value value : stored) stage.instr->results.push_back(value->type);
        b.append(stage.instr);

        const auto is_whole = [&](size_t d) {
            const auto& [origin, index] = box.sides[d];
            return index && origin->integer() == 0 && stage.extents()[*index] == memory.shape[d];
        };
        bool is_as_stored = true;
        for (size_t d = 0; d < box.sides.size(); ++d) is_as_stored &= is_whole(d) && box.sides[d].index == d;
        const Stage* whole = &stage;
        Value array = memory.array(b);
        const AtPoint merged = [&](const Values& at) {
            Value inside = b.boolean(true);
            Values point(stage.indices.size());
            for (size_t d = 0; d < at.size(); ++d) {
                const auto& [origin, index] = box.sides[d];
                if (index) point[*index] = b.sub(at[d], origin);
                if (!is_whole(d))
                    inside = b.both(inside,
                                    index ? is_within(b, point[*index], stage.extents()[*index]) : b.eq(at[d], origin));
            }
            const auto before = [&] {
                Values values;
                const Values loaded = memory.load(b, array, at);
                for (const size_t leaf : box.leaves) {
                    const auto& [source, result, constant] = contents[leaf];
                    values.push_back(constant ? constant : source ? elements_of(b, *source, at)[result] : loaded[leaf]);
                }
                return values;
            };
            return only_if(b, inside, [&] { return elements_of(b, stage, point); }, before);
        };
        if (!is_as_stored) expendable.insert((whole = &emit_value(kernel, b, memory.shape, stage.name, merged))->instr);
        for (size_t k = 0; k < box.leaves.size(); ++k) contents[box.leaves[k]] = source_of(*whole, k);
    }

    void promote(Block& block, bool in_loop) {
        const std::unordered_set<const Instr*> chosen = choose(block, in_loop);
        changed |= !chosen.empty();
        Versions versions;
        Block rebuilt;
        b.inside(rebuilt, [&] {
            for (Instr* original : block) {
                Block steps{original};
                if (!chosen.empty()) forward(steps, versions);
                for (Instr* step : steps) take(step, chosen.contains(step), versions, in_loop);
            }
        });
        block = std::move(rebuilt);
    }

    void take(Instr* step, bool is_chosen, Versions& versions, bool in_loop) {
        b.where = step->where;
        Stage* stage = step->kind == Kind::Stage ? &kernel.stage(step) : nullptr;
        Value written = step->kind == Kind::Zero                 ? step->operands[0]
                        : stage && is_assignment(kernel, *stage) ? stage->body().back()->operands[0]
                                                                 : nullptr;
        if (!is_chosen) {
            versions.erase(written);
            if (!stage)
                for (Block& inner : step->blocks)
                    promote(inner, in_loop || step->kind == Kind::For || step->kind == Kind::Loop);
            return b.append(step);
        }
        const Memory& memory = *memories.find(written);
        std::vector<Content>& contents = versions[written];
        contents.resize(memory.packing.leaves.size());
        if (stage) return make_value(*stage, memory, contents);
        for (size_t k = 0; k < contents.size(); ++k)
            contents[k] = {.constant = b.constant(memory.packing.leaves[k].type, 0)};
    }
};

} // namespace

bool promote_memory(Kernel& kernel, const LiveRoots& liveness, Expendable& expendable) {
    return Promoter(kernel, liveness, expendable).run();
}

} // namespace krn::array
