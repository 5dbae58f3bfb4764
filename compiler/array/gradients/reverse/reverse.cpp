#include "compiler/array/gradients/reverse/reverse.hpp"

#include "compiler/array/gradients/reverse/exits.hpp"
#include "compiler/array/gradients/reverse/gather.hpp"
#include "compiler/array/gradients/reverse/loops.hpp"
#include "compiler/array/gradients/steps/subscripts.hpp"
#include "compiler/array/products/factors.hpp"
#include "runtime/abi/gradient_name.hpp"

#include <fmt/format.h>

namespace krn::array {
namespace {

using Role = Stage::Role;
using Body = Builder::Body;

class Reverser {
public:
    Reverser(Kernel& kernel, Builder& b, Instr* region, bool is_outermost)
        : kernel(kernel), b(b), shadows(kernel, b, region), region(region) {
        shadows.is_outermost = is_outermost;
    }

    /// Both halves write the way back, to see what it needs. The last parameter holds that.
    Leftovers run_half() {
        Block& steps = region->blocks[0];
        const Touches touches(kernel, region);
        for (Value root : touches.writes)
            if (!has(touches.reads, root)) unread.insert(root);
        abi::Parameter& parameter = kernel.signature.parameters.back();
        Value memory = kernel.host.parameters[parameter.first];
        if (!parameter.layout.dense || !parameter.layout.aligned)
            kernel.fail(region->where, "the memory for what a gradient keeps must be dense, and aligned to 16 bytes");
        Block again;
        Copies copies;
        b.inside(again, [&] { sweep(shadows.repeat(steps, copies), {}); });
        Builder first(kernel.host);
        first.inside(shadows.leftovers.first_steps, [&] {
            const auto is_known = [&](Value value) {
                return value->kind == Kind::Constant || value->kind == Kind::Parameter ||
                       kernel.shape_instrs.contains(value);
            };
            const bool may_differ = !shadows.leftovers.unrepeatable.empty();
            Kept kept(shadows, may_differ ? Block() : steps, {}, foreseeing(first, is_known));
            Value bytes = kept.lay_out(first);
            kept.recall(again, copies, memory, nullptr);
            if (parameter.access == abi::Access::Out) kept.record(steps, {}, memory, nullptr);
            // So that a call fails if the two halves have chosen differently.
            bytes = first.add(bytes, first.i64(kept.fingerprint()));
            kernel.sizes.insert(kernel.dimensions.back()[0] = kernel.roots.at(memory).span = bytes);
            parameter.dimensions[0].text = "what the other half keeps";
        });
        for (Instr* step : parameter.access == abi::Access::Out ? steps : again) b.append(step);
        return std::move(shadows.leftovers);
    }

    /// The way back leaves memory as the region found it, so what the region leaves is kept, and put back at the end.
    Leftovers run() {
        const Block& steps = region->blocks[0];
        const Touches touches(kernel, region);
        const auto has_blocks = [](const Instr* step) { return step->kind != Kind::Stage && !step->blocks.empty(); };
        Values results;
        for (Value root : touches.writes) {
            const auto repeats = [&](Instr* step) {
                return has_blocks(step) && step->kind != Kind::KernelRule && has(Touches(kernel, step).writes, root);
            };
            if (has(touches.reads, root) || std::ranges::any_of(steps, repeats)) results.push_back(root);
            if (!has(touches.reads, root)) unread.insert(root);
        }
        std::vector<Saved> values;
        std::vector<Memory> copies;
        if (ends_in_branch(steps))
            for (Value root : results)
                copies.push_back(shadows.memory_of(root).similar(kernel, b, "final " + kernel.roots.at(root).name));
        sweep(steps, [&] {
            b.where = region->where;
            for (size_t k = 0; k < results.size(); ++k)
                if (copies.empty())
                    values.emplace_back(shadows, results[k]);
                else
                    shadows.memory_of(results[k]).copy_to(kernel, b, copies[k]);
        });
        b.where = region->where;
        for (const Saved& value : values) value.restore(shadows);
        for (size_t k = 0; k < copies.size(); ++k) copies[k].copy_to(kernel, b, shadows.memory_of(results[k]));
        return std::move(shadows.leftovers);
    }

private:
    Kernel& kernel;
    Builder& b;
    Shadows shadows;
    Instr* const region;
    std::unordered_set<Value> unread; ///< The region only writes these, so it does not matter what they hold.

    bool is_active(Instr* step, const Touches& touches) const {
        const auto has_gradient = [&](Value owner) { return !shadows.active_in(owner).empty(); };
        return std::ranges::any_of(touches.writes, has_gradient) || (step->kind == Kind::Stage && has_gradient(step));
    }

    /// Then the sweep turns within the branch, which so need not run twice.
    bool ends_in_branch(const Block& steps) const {
        return !steps.empty() && steps.back()->kind == Kind::If &&
               is_active(steps.back(), Touches(kernel, steps.back()));
    }

    void prepare(const Touches& touches) {
        for (const Values* owners : {&touches.reads, &touches.writes, &touches.stages})
            for (Value owner : *owners) shadows.prepare(owner);
    }

    /// Appends the steps, what `at_turn` makes, and the steps' gradients. Memory is then as it was before.
    void sweep(const Block& steps, const Body& at_turn) {
        const bool turns_inside = ends_in_branch(steps);
        std::vector<Body> way_back;
        for (Instr* step : std::span(steps).first(steps.size() - (turns_inside ? 1 : 0))) {
            b.where = step->where;
            if (Body back = forward(step))
                way_back.emplace_back([this, step, back = std::move(back)] {
                    b.where = step->where;
                    back();
                });
        }
        if (turns_inside) {
            Instr* branch = steps.back();
            b.where = branch->where;
            prepare(Touches(kernel, branch));
            b.branch(
                branch->operands[0], [&] { sweep(branch->blocks[0], at_turn); },
                [&] { sweep(branch->blocks[1], at_turn); }, branch->text);
        } else if (at_turn) {
            at_turn();
        }
        for (size_t k = way_back.size(); k-- > 0;) way_back[k]();
    }

    /// Appends one step, and gives what makes the way back over it.
    Body forward(Instr* step) {
        if (step->blocks.empty() && step->kind != Kind::Zero && step->kind != Kind::Call) {
            b.append(step);
            return {};
        }
        const Touches touches(kernel, step);
        const bool active = is_active(step, touches);
        if (step->kind == Kind::Stage && is_assignment(kernel, kernel.stage(step)))
            return assignment(kernel.stage(step), touches, active);
        const bool is_loop = step->kind == Kind::For || step->kind == Kind::Loop;
        std::vector<Saved> saved;
        for (Value root : touches.writes)
            if (!unread.contains(root))
                saved.emplace_back(shadows, root, is_loop ? std::nullopt : Slab::of(shadows, step, root));
        Body restore = [this, saved, step] {
            b.where = step->where;
            for (const Saved& each : saved) each.restore(shadows);
        };
        if (active && is_loop) {
            return [=, this, loop = std::make_shared<ReversedLoop>(shadows, step, saved)] {
                prepare(touches);
                loop->emit_reverse([&](const Block& trip) { sweep(trip, {}); });
                restore();
            };
        }
        const SavedVariables variables(b, active ? touches.variables : Values());
        b.append(step);
        if (!active) return restore;
        return [=, this] {
            if (step->kind == Kind::Stage && touches.writes.empty()) return value(kernel.stage(step), touches);
            prepare(touches);
            if (step->kind == Kind::KernelRule) apply_rule(step);
            restore();
            if (step->kind == Kind::If) branch(step, variables);
            if (step->kind == Kind::Zero)
                for (const Carrier part : shadows.active_in(step->operands[0]))
                    b.emit(Kind::Zero, Scalar::Void, {shadows.find(part)->pointer});
            if (step->kind == Kind::Call)
                refuse_derivative(kernel, step->where,
                                  fmt::format("`{}`, which calls itself", kernel.calls[step->number].callee.name));
            if (step->kind != Kind::Stage) return;
            launch(kernel.stage(step));
            restore();
        };
    }

    void value(const Stage& stage, const Touches& touches) {
        const std::vector<Carrier> results = shadows.active_in(stage.instr);
        if (std::ranges::none_of(results, [&](Carrier result) { return shadows.find(result); })) return;
        prepare(touches);
        pull_back_stage(shadows, stage);
    }

    /// The indices of an assignment's stores at a point, which suit the gradient too if there is one.
    Values store_indices(const Stage& stage, const Values& point, Value gradient = nullptr) {
        Arithmetic arithmetic(b, stage, point);
        Values indices;
        for (const Instr* store : final_stores(stage)) {
            const auto position = Position::of(store->operands[1]);
            if (gradient && position && position->subscript)
                b.outside(b.level() - 1, [&] {
                    arithmetic.copy.copies[position->array()] = array_over(b, position->array(), gradient);
                });
            indices.push_back(arithmetic.copy(store->operands[1]));
        }
        return indices;
    }

    Body assignment(const Stage& stage, const Touches& touches, bool active) {
        const auto stores = final_stores(stage);
        Value root = stores[0]->operands[0];
        const Stage* old = nullptr;
        if (!unread.contains(root))
            old =
                &emit_value(kernel, b, stage.extents(), "old " + kernel.roots.at(root).name, [&](const Values& point) {
                    Values values = store_indices(stage, point);
                    for (size_t k = 0; k < values.size(); ++k)
                        values[k] = b.load(accessed_type(stores[k]), root, values[k]);
                    return values;
                });
        b.append(stage.instr);
        return [=, this, &stage] {
            if (old)
                emit_update(kernel, b, stage.extents(), [&](const Values& point) {
                    const Values values = elements_of(b, *old, point);
                    const Values indices = store_indices(stage, point);
                    for (size_t k = 0; k < values.size(); ++k) b.store(root, indices[k], values[k]);
                });
            if (!active) return;
            prepare(touches);
            pull_back_assignment(stage);
        };
    }

    /// Whether it stores a product of 16-bit matrices as it is, whose way back rounds its gradient anyway.
    bool only_rounds_product(const Stage& stage) const {
        Value value = stage.body().back()->operands[2];
        while (value->is(Op::Cast) || value->kind == Kind::Extract) value = value->operands[0];
        if (value->kind != Kind::Element || !kernel.stage(value->operands[0]).multiplies_matrices) return false;
        const Factors factors(kernel, kernel.stage(value->operands[0]));
        const Scalar type = accessed_type(stage.body().back());
        return factors.imaginary.empty() && factors.narrow(factors.left).second == type &&
               factors.narrow(factors.right).second == type;
    }

    /// What was stored takes the gradient of its place, and what was there before has none.
    void pull_back_assignment(const Stage& stage) {
        const auto stores = final_stores(stage);
        std::vector<std::pair<const Stage*, size_t>> seeds(stores.size());
        for (const Carrier part : shadows.active_in(stores[0]->operands[0])) {
            const Memory& gradient = *shadows.find(part);
            const Scalar type = gradient.packing.leaves[0].type;
            std::vector<size_t> own;
            for (size_t k = 0; k < stores.size(); ++k)
                if (memory_of(stores[k]) == part) own.push_back(k);
            if (own.empty()) continue;
            const std::string& name = kernel.roots.at(gradient.pointer).name;
            const Scalar primal = accessed_type(stores[own[0]]);
            const Scalar taken_as = has(Touches(kernel, stage.instr).reads, stores[0]->operands[0])
                                        ? type
                                        : shadows.type_when_taken(part, primal, only_rounds_product(stage));
            const Stage& taken = emit_value(kernel, b, stage.extents(), name, [&](const Values& point) {
                const Values indices = store_indices(stage, point, gradient.pointer);
                Values values;
                for (const size_t k : own)
                    values.push_back(b.cast(b.load(type, gradient.pointer, indices[k]), taken_as));
                return values;
            });
            emit_update(kernel, b, stage.extents(), [&](const Values& point) {
                const Values indices = store_indices(stage, point, gradient.pointer);
                for (const size_t k : own) b.store(gradient.pointer, indices[k], b.constant(type, 0));
            });
            for (size_t k = 0; k < own.size(); ++k) seeds[own[k]] = {&taken, k};
        }
        Block nowhere;
        const Stage* values = nullptr;
        b.inside(nowhere, [&] {
            values = &emit_value(kernel, b, stage.extents(), {}, [&](const Values& point) {
                Cloner cloner(b);
                for (size_t d = 0; d < point.size(); ++d) cloner.copies[stage.indices[d]] = point[d];
                for (const Instr* instr : std::span(stage.body()).first(stage.body().size() - stores.size()))
                    cloner.copy(instr);
                Values stored;
                for (const Instr* store : stores) stored.push_back(cloner(store->operands[2]));
                return stored;
            });
        });
        gather(shadows, *values, [&](const Values& point) {
            std::vector<Derivative> gradients;
            for (const auto& [taken, k] : seeds) {
                Value gradient = taken ? elements_of(b, *taken, point)[k] : nullptr;
                gradients.push_back({gradient ? b.cast(gradient, derivative_type(gradient->type)) : nullptr, true});
            }
            return gradients;
        });
    }

    void launch(const Stage& stage) {
        if (stage.role == Role::Value || stage.role == Role::Reduce)
            refuse_derivative(kernel, stage.instr->where, "an expression that also writes to an array");
        // What it overwrites is put back once more afterwards, so it needs no copy.
        const LaunchBorder border{.outside = std::identity(),
                                  .gradient_of =
                                      [&](Value root, Scalar type) {
                                          const Memory* gradient = shadows.find(Carrier::in_memory(root, type));
                                          return gradient ? gradient->pointer : nullptr;
                                      },
                                  .gradient_of_result =
                                      [&, level = b.level()](const Instr* source, size_t result) {
                                          Value array = nullptr;
                                          if (const Memory* gradient = shadows.find({source, result}))
                                              b.outside(level, [&] { array = gradient->array(b); });
                                          return array;
                                      }};
        pull_back_launch(kernel, b, stage, border);
    }

    /// Runs the side that was taken again, now with the way back.
    void branch(Instr* step, const SavedVariables& variables) {
        const auto side = [&](size_t k) {
            Copies copies = variables.revive(b);
            sweep(shadows.repeat(step->blocks[k], copies), {});
        };
        b.branch(step->operands[0], [&] { side(0); }, [&] { side(1); }, step->text);
    }

    void apply_rule(const Instr* rule) {
        std::vector<std::pair<Memory, Memory>> pairs;
        for (size_t k = 0; k < rule->results.size(); ++k) {
            const Memory own = shadows.memory_of(rule->operands[2 * k + 1]->operands[0]);
            const Memory* gradient =
                shadows.find(Carrier::in_memory(rule->operands[2 * k]->operands[0], rule->results[k]));
            if (!gradient) {
                b.emit(Kind::Zero, Scalar::Void, {own.pointer});
                continue;
            }
            pairs.emplace_back(Memory{gradient->pointer, own.shape, own.packing}, own);
            pairs.back().first.copy_to(kernel, b, own);
        }
        for (Instr* step : StepCopier(kernel, b, true).copy(rule->blocks[1])) b.append(step);
        for (const auto& [gradient, own] : pairs) own.copy_to(kernel, b, gradient);
    }
};

} // namespace

Leftovers expand_backward(Kernel& kernel, Builder& b, Instr* region, bool is_outermost) {
    structure_exits(b, region->blocks[0]);
    b.where = region->where;
    const std::vector<abi::Parameter>& parameters = kernel.signature.parameters;
    Reverser reverser(kernel, b, region, is_outermost);
    const bool is_half = is_outermost && !parameters.empty() && parameters.back().name == abi::kept_parameter;
    return is_half ? reverser.run_half() : reverser.run();
}

} // namespace krn::array
