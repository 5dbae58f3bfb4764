#include "compiler/array/gradients/reverse/kept.hpp"

#include "compiler/array/gradients/prepare/prepare.hpp"
#include "compiler/array/gradients/tidy/tidy.hpp"
#include "compiler/array/products/factors.hpp"

namespace krn::array {
namespace {

using Role = Stage::Role;

/// As a temporary's own memory is.
constexpr int64_t alignment = 256;
/// No memory is this large, and smaller sizes are exact in f64.
constexpr double most_bytes = 0x1p53;

Instr* copy_of(const Copies& copies, Instr* instr) { return copies.empty() ? instr : copies.at(instr); }

Values outer_extents(const Stage& stage) {
    return {stage.extents().begin(), stage.extents().begin() + static_cast<ptrdiff_t>(stage.outer)};
}

void replace_operands(const Block& steps, const std::unordered_map<Value, Value>& replaced) {
    ir::walk(steps, [&](Instr* instr) {
        for (Value& operand : instr->operands)
            if (const auto found = replaced.find(operand); found != replaced.end()) operand = found->second;
    });
}

/// Appends a `let` that loads what the stage has kept in `array`.
Stage& load_value(Kernel& kernel, Builder& b, const Stage& stage, Value array) {
    Stage& value = emit_value(kernel, b, outer_extents(stage), stage.name, [&](const Values& at) {
        return Values{b.load(stage.instr->results[0], array->operands[0], subscript(b, array, at))};
    });
    value.order = stage.order;
    return value;
}

/// Appends an assignment that stores where `stage` does, but what that has kept in `array`.
void load_assignment(Kernel& kernel, Builder& b, const Stage& stage, Value array) {
    const Instr* store = stage.body().back();
    emit_update(kernel, b, stage.extents(), [&](const Values& at) {
        Value value = b.load(store->operands[2]->type, array->operands[0], subscript(b, array, at));
        b.store(store->operands[0], Arithmetic(b, stage, at).copy(store->operands[1]), value);
    }).order = stage.order;
}

} // namespace

Foresee foreseeing(Builder& b, std::function<bool(Value)> is_known) {
    return [&b, is_known = std::move(is_known), found = Copies()](Value wanted) mutable {
        const Foresee find = [&](Value value) -> Value {
            if (is_known(value)) return value;
            if (found.contains(value) || value->kind != Kind::Compute) return found[value];
            Values operands;
            for (Value operand : value->operands) operands.push_back(find(operand));
            return found[value] = has(operands, nullptr) ? nullptr : Cloner(b).copy_onto(value, operands);
        };
        return find(wanted);
    };
}

/// Takes reductions, what follows a product point by point, and the temporaries that products and calls use.
class Kept::Chooser {
public:
    Chooser(Shadows& shadows, const Block& steps, const Values& varying)
        : shadows(shadows), kernel(shadows.kernel), steps(steps), varying(varying) {
        for (Instr* step : steps) {
            const Touches& own = touches.try_emplace(step, kernel, step).first->second;
            for (Value source : own.stages) readers[source].push_back(step);
            for (const Values* roots : {&own.reads, &own.writes})
                for (Value root : *roots)
                    if (Block& list = users[root]; list.empty() || list.back() != step) list.push_back(step);
        }
    }

    std::vector<Item> run() {
        for (Instr* step : steps)
            if (step->kind == Kind::Stage) classify(kernel.stage(step));
        std::vector<Item> found;
        for (Instr* step : steps) {
            const auto item = step->kind == Kind::Allocate ? temporary(step)
                              : step->kind == Kind::Stage  ? result(kernel.stage(step))
                                                           : std::nullopt;
            if (item) found.push_back(*item);
        }
        return found;
    }

private:
    enum class Class : uint8_t {
        Other,
        Product,
        Follower, ///< It reads a Product of its own rank, or is a factor and reads a Follower.
        Scores,   ///< A product or a `let` that a chain would never store, such as those of attention.
        Row,      ///< A reduction of Scores, or what follows from such reductions alone.
    };

    Shadows& shadows;
    Kernel& kernel;
    const Block& steps;
    const Values& varying;
    std::unordered_map<const Instr*, Touches> touches;
    std::unordered_map<const Instr*, Block> readers; ///< Of each stage.
    std::unordered_map<const Instr*, Block> users;   ///< Of each root.
    std::unordered_map<const Instr*, Class> classes;
    std::unordered_set<const Instr*> kept_roots;

    bool is_product(const Instr* step) const {
        return step->kind == Kind::Stage && kernel.stage(step).multiplies_matrices;
    }

    /// Whether its rows are reduced, after `let`s of the same rank. Unless `any`, only as a softmax does.
    bool is_reduced(const Stage& stage, bool any, std::unordered_set<const Instr*>& seen) {
        const auto is_exponential = [](const Instr* instr) { return instr->is(Op::Exp) || instr->is(Op::Exp2); };
        return std::ranges::any_of(readers[stage.instr], [&](Instr* step) {
            if (step->kind != Kind::Stage || !seen.insert(step).second) return false;
            const Stage& reader = kernel.stage(step);
            if (reader.role == Role::Reduce && reader.multiplies_matrices) return any;
            const bool counts = any || ir::contains(reader.body(), is_exponential);
            if (reader.role == Role::Reduce) return reader.outer + 1 == stage.outer && (counts || is_extreme(reader));
            return reader.role == Role::Value && reader.outer == stage.outer &&
                   (is_reduced(reader, any, seen) || (counts && is_summed(reader)));
        });
    }

    bool is_summed(const Stage& stage) {
        return std::ranges::any_of(readers[stage.instr], [&](Instr* step) {
            return step->kind == Kind::Stage && !is_product(step) && kernel.stage(step).outer + 1 == stage.outer;
        });
    }

    /// A product with weights is as large as its other factor, give or take. One of two computed arrays need not be.
    bool has_weights(const Stage& product) const {
        return varying.empty() || std::ranges::any_of(touches.at(product.instr).reads, [&](Value root) {
                   return !has(varying, root) && !has(steps, root);
               });
    }

    void classify(const Stage& stage) {
        const auto reads = [&](Class wanted, bool has_same_rank) {
            return std::ranges::any_of(touches.at(stage.instr).stages, [&](Value source) {
                return classes[source] == wanted && (!has_same_rank || kernel.stage(source).outer == stage.outer);
            });
        };
        std::unordered_set<const Instr*> seen;
        const bool is_factor = std::ranges::any_of(readers[stage.instr], [&](Instr* step) { return is_product(step); });
        Class found = Class::Other;
        if (stage.role != Role::Reduce && reads(Class::Scores, true))
            found = Class::Scores;
        else if (stage.role == Role::Reduce ? reads(Class::Scores, false) : reads(Class::Row, true))
            found = Class::Row;
        else if (stage.multiplies_matrices)
            found = is_reduced(stage, !has_weights(stage), seen) ? Class::Scores : Class::Product;
        else if (stage.role == Role::Reduce && stage.outer > 1 && is_reduced(stage, true, seen))
            found = Class::Scores;
        else if (stage.role != Role::Reduce &&
                 (reads(Class::Product, true) || (is_factor && reads(Class::Follower, true))))
            found = Class::Follower;
        classes[stage.instr] = found;
    }

    std::optional<Item> result(const Stage& stage) {
        const Class own = classes[stage.instr];
        if (stage.has_effects || own == Class::Scores) return std::nullopt;
        Item item{stage.instr, Scalar::Void, outer_extents(stage), stage.multiplies_matrices,
                  own == Class::Product || own == Class::Follower};
        if (stage.role == Role::Update) {
            if (own != Class::Follower || !is_assignment(kernel, stage) || final_stores(stage).size() != 1 ||
                kept_roots.contains(stage.body().back()->operands[0]))
                return std::nullopt;
            item.type = stage.body().back()->operands[2]->type;
        } else {
            if (stage.instr->results.size() != 1) return std::nullopt;
            // Ties are found by comparing bits, which only one and the same computation is sure to repeat.
            if (!is_shift(stage) && own != Class::Follower && (stage.role != Role::Reduce || is_extreme(stage)))
                return std::nullopt;
            item.type = stage.instr->results[0];
        }
        return abi::is_float(item.type) ? std::optional(item) : std::nullopt;
    }

    /// It must be complete before anything reads it.
    std::optional<Item> temporary(Instr* root) {
        const Memory* memory = shadows.memories.find(root);
        if (!memory || memory->packing.leaves.size() != 1) return std::nullopt;
        Item item{root, memory->packing.leaves[0].type, memory->shape};
        if (abi::size_of(item.type) != memory->packing.bytes) return std::nullopt;
        bool is_read = false;
        bool meets_product = false;
        for (Instr* step : users[root]) {
            const bool is_call = step->kind == Kind::Call || step->kind == Kind::KernelRule;
            const bool reads = has(touches.at(step).reads, root);
            if (has(touches.at(step).writes, root)) {
                const bool has_control = !is_call && step->kind != Kind::Stage && step->kind != Kind::Zero;
                if (is_read || (reads && !is_call) || has_control) return std::nullopt;
                if (!item.last_writer || item.last_writer->kind == Kind::Zero)
                    item.is_plain = step->kind == Kind::Stage &&
                                    filled_root(kernel, shadows.memories, kernel.stage(step)) == root && !reads;
                item.last_writer = step;
                item.is_dear |= is_call;
            }
            is_read |= reads;
            meets_product |= is_product(step) || classes[step] == Class::Follower || classes[step] == Class::Row;
        }
        const auto is_tied = [&](const Instr* instr) {
            const bool clears_within = instr->kind == Kind::Zero && !has(steps, const_cast<Instr*>(instr));
            return (clears_within || instr->kind == Kind::Snapshot || instr->kind == Kind::Address) &&
                   has(instr->operands, root);
        };
        if (!item.last_writer || !(item.is_dear || meets_product) || ir::contains(users[root], is_tied))
            return std::nullopt;
        kept_roots.insert(root);
        return item;
    }
};

Kept::Kept(Shadows& shadows, const Block& steps, const Values& varying, const Foresee& foresee)
    : shadows(shadows), kernel(shadows.kernel) {
    if (!kernel.settings.fuse || kernel.settings.sanitize) return;
    for (Item& item : Chooser(shadows, steps, varying).run()) {
        for (Value& extent : item.shape) extent = foresee(extent);
        if (!has(item.shape, nullptr)) items.push_back(std::move(item));
    }
}

Value Kept::lay_out(Builder& b) {
    Value total = b.i64(0);
    for (Item& item : items) {
        Value bytes = b.real(Scalar::F64, abi::size_of(item.type));
        for (Value extent : item.shape) bytes = b.mul(bytes, b.cast(b.max(extent, b.i64(0)), Scalar::F64));
        bytes = b.cast(b.min(bytes, b.real(Scalar::F64, most_bytes)), Scalar::I64);
        item.count = b.product(item.shape);
        item.offset = total;
        // `recall` may yet leave it out.
        total = item.bytes =
            b.emit(Kind::Compute, Scalar::I64, {total, b.mul(b.cdiv(bytes, b.i64(alignment)), b.i64(alignment))});
        total = b.min(total, b.i64(static_cast<int64_t>(most_bytes)));
    }
    return total;
}

Value Kept::pointer_for(Builder& b, const Item& item, Value memory, Value start) const {
    Instr* pointer = b.emit(Kind::Compute, Scalar::Pointer, {memory, start ? b.add(start, item.offset) : item.offset});
    pointer->text = item.owner->kind == Kind::Stage ? kernel.stage(item.owner).name : item.owner->text;
    kernel.roots[pointer] = {.name = pointer->text, .span = item.count, .packing = Packing::of(item.type)};
    return pointer;
}

void Kept::drop_needless(const Block& sweep, const Copies& copies) {
    std::unordered_multimap<const Instr*, Item*> ending;
    for (Item& item : items) ending.emplace(copies.at(item.last_writer ? item.last_writer : item.owner), &item);
    follow_needs(kernel, sweep, shadows.memories, shadows.gradient_roots(),
                 [&](Instr* step, std::unordered_set<Value>& live) {
                     bool is_kept = false;
                     for (auto [each, end] = ending.equal_range(step); each != end; ++each) {
                         Item& item = *each->second;
                         const bool assigns = !item.last_writer && step->results.empty();
                         item.is_needed = assigns ? live.contains(step->blocks[Stage::Body].back()->operands[0])
                                                  : live.erase(copies.at(item.owner)) != 0;
                         is_kept |= assigns;
                     }
                     return is_kept;
                 });
    for (const Item& item : items)
        if (!item.is_needed) item.bytes->operands[1] = kernel.host.constant(Scalar::I64, 0);
}

void Kept::recall(Block& sweep, const Copies& copies, Value memory, Value start) {
    if (items.empty()) return;
    drop_needless(sweep, copies);
    Builder b(kernel.host);
    std::unordered_map<Value, Value> pointers;
    std::unordered_map<Value, Value> replaced;
    std::unordered_multimap<Value, Value> completed; // The temporaries, by their last writers.
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (const Item& item : items) {
            if (!item.is_needed) continue;
            pointers[copies.at(item.owner)] = pointer_for(b, item, memory, start);
            if (item.last_writer) completed.emplace(copies.at(item.last_writer), copies.at(item.owner));
        }
        for (Instr* step : sweep) {
            b.where = step->where;
            // A temporary that was kept is still written, but no longer read, so those steps are dead.
            ir::walk({step}, [&](Instr* instr) {
                if (instr->kind == Kind::Store || instr->kind == Kind::Zero) return;
                const auto& from = instr->kind == Kind::Array ? pointers : replaced;
                for (Value& operand : instr->operands)
                    if (const auto found = from.find(operand); found != from.end()) operand = found->second;
            });
            for (auto [each, end] = completed.equal_range(step); each != end; ++each)
                replaced[each->second] = pointers.at(each->second);
            if (step->kind != Kind::Stage || !pointers.contains(step)) {
                b.append(step);
                continue;
            }
            const Stage& stage = kernel.stage(step);
            Value array = Layout::dense(b, pointers.at(step), outer_extents(stage)).array(b);
            if (stage.role == Role::Update)
                load_assignment(kernel, b, stage, array);
            else
                replaced[step] = load_value(kernel, b, stage, array).instr;
        }
    });
    sweep = std::move(rebuilt);
}

void Kept::record(Block& steps, const Copies& copies, Value memory, Value start) const {
    Builder b(kernel.host);
    std::unordered_map<Value, std::pair<const Item*, Value>> places;
    std::unordered_map<Value, Value> replaced;
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (const Item& item : items)
            if (item.is_needed) places[copy_of(copies, item.owner)] = {&item, pointer_for(b, item, memory, start)};
        for (Instr* step : steps) {
            b.where = step->where;
            const auto place = places.find(step->kind == Kind::Zero ? step->operands[0] : step);
            replace_operands({step}, replaced);
            ir::walk({step}, [&](const Instr* instr) {
                if (instr->kind != Kind::Call) return;
                for (Value& root : kernel.calls[instr->number].written)
                    if (replaced.contains(root)) root = replaced.at(root);
            });
            if (place == places.end()) {
                b.append(step);
                continue;
            }
            const auto [item, pointer] = place->second;
            if (step->kind == Kind::Allocate) {
                replaced[step] = pointer;
                continue;
            }
            if (step->kind == Kind::Zero) {
                if (item->is_plain) continue;
                Value array = Layout::dense(b, pointer, {item->count}).array(b);
                emit_update(kernel, b, {item->count}, [&](const Values& at) {
                    b.store(pointer, subscript(b, array, at), b.constant(item->type, 0));
                });
                continue;
            }
            const Stage& stage = kernel.stage(step);
            Value array = Layout::dense(b, pointer, outer_extents(stage)).array(b);
            b.append(step);
            if (stage.role == Role::Update) {
                load_assignment(kernel, b, stage, array);
                Block& body = step->blocks[Stage::Body];
                Value value = body.back()->operands[2];
                body.pop_back();
                b.inside(body, [&] { b.store(pointer, subscript(b, array, stage.indices), value); });
                remove_dead_code(body);
                continue;
            }
            emit_update(kernel, b, outer_extents(stage), [&](const Values& at) {
                b.store(pointer, subscript(b, array, at), elements_of(b, stage, at)[0]);
            }).order = stage.order;
            // The store is then its only reader, and so the epilogue of its product.
            if (item->is_plain) replaced[step] = load_value(kernel, b, stage, array).instr;
        }
    });
    steps = std::move(rebuilt);
}

int64_t Kept::fingerprint() const {
    uint64_t hash = 0;
    for (const Item& item : items) hash = hash * 3 + (item.is_needed ? abi::size_of(item.type) : 0);
    return std::ranges::any_of(items, &Item::is_needed) ? static_cast<int64_t>(hash % (alignment - 5)) + 1 : 0;
}

} // namespace krn::array
