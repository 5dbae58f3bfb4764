// Forward mode at kernel level. A launch or a `let` carries its tangents along. An assignment and a reduction stay as
// they are, so that they fuse and reach the matrix units as before, and get *twins* that give the tangents.
#include "compiler/array/gradients/tangent/tangent.hpp"

#include "compiler/array/gradients/device/places.hpp"
#include "compiler/array/gradients/steps/memory.hpp"
#include "compiler/array/gradients/tangent/duals.hpp"
#include "compiler/array/gradients/tangent/linearity.hpp"
#include "compiler/ir/cloner.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

namespace krn::array {
namespace {

using Role = Stage::Role;

class TangentWriter {
public:
    TangentWriter(Kernel& kernel, Builder& b, Instr* region, const std::function<void(Instr*)>& append_region)
        : kernel(kernel), b(b), duals(kernel, b, region), append_region(append_region) {
        duals.host_step = [this](Instr* instr) { return step(instr); };
        duals.append(region->blocks[0]);
    }

private:
    using Results = std::vector<size_t>;

    Kernel& kernel;
    Builder& b;
    Duals duals;
    const std::function<void(Instr*)>& append_region;

    Value derivative_of(const Instr* pointer, Scalar type) const {
        return duals.of(Carrier::in_memory(pointer, type)).value;
    }

    bool step(Instr* instr) {
        switch (instr->kind) {
        case Kind::Stage: stage(kernel.stage(instr)); return true;
        case Kind::KernelRule: kernel_rule(instr); return true;
        case Kind::Allocate:
            for (const Scalar type : float_types)
                if (duals.flow.is_active(Carrier::in_memory(instr, type))) allocate(instr, type);
            return false;
        case Kind::Zero:
            for (const Scalar type : float_types)
                if (Value pointer = derivative_of(instr->operands[0], type))
                    b.emit(Kind::Zero, Scalar::Void, {pointer});
            return false;
        case Kind::Call:
            for (Value root : kernel.calls[instr->number].written)
                if (std::ranges::any_of(float_types, [&](Scalar type) { return derivative_of(root, type); }))
                    refuse_derivative(kernel, instr->where,
                                      fmt::format("`{}`, which calls itself", kernel.calls[instr->number].callee.name));
            return false;
        default: return false;
        }
    }

    Value allocate(Instr* primal, Scalar type) {
        const Scalar wide = derivative_type(type);
        const uint64_t scale = abi::size_of(wide) / abi::size_of(type);
        Values factors = primal->operands;
        factors.back() = b.mul(factors.back(), b.i64(static_cast<int64_t>(scale)));
        Value pointer = Cloner(b).copy_onto(primal, factors);
        const Root& root = kernel.roots.at(primal);
        Packing packing{{}, root.packing.bytes * scale, root.packing.alignment * scale};
        for (const abi::Leaf& leaf : root.packing.leaves)
            if (leaf.type == type) packing.leaves.push_back({wide, leaf.offset * scale});
        pointer->text = root.name.empty() ? "" : "d" + root.name;
        kernel.roots[pointer] = {
            .name = pointer->text, .span = root.span, .made_by_compiler = true, .packing = packing};
        duals.tangents[Carrier::in_memory(primal, type)] = {pointer};
        return pointer;
    }

    // The rule of a kernel that calls itself has a third block, which does to the derivatives what a Tangent would.
    void call_with_tangents(const Instr* rule) {
        StepCopier copier(kernel, b, true);
        for (size_t k = 0; k < rule->results.size(); ++k) {
            Value own = rule->operands[2 * k + 1];
            Value tangent = tangent_for(rule, k);
            copier.cloner.copies[own->operands[0]] = tangent;
            copier.cloner.copies[own] = array_over(b, b.level(), own, tangent);
        }
        for (Instr* step : copier.copy(rule->blocks[2])) b.append(step);
    }

    /// The tangents of a rule's argument, or else memory that holds zeros.
    Value tangent_for(const Instr* rule, size_t pair) {
        if (Value known = derivative_of(rule->operands[2 * pair]->operands[0], rule->results[pair])) return known;
        Value zeros = allocate(rule->operands[2 * pair + 1]->operands[0], derivative_type(rule->results[pair]));
        b.emit(Kind::Zero, Scalar::Void, {zeros});
        return zeros;
    }

    // The rule is linear in its gradients, and reversing it along those transposes it.
    void kernel_rule(Instr* rule) {
        const size_t pairs = rule->results.size();
        bool is_needed = false;
        for (size_t k = 0; k < pairs; ++k)
            is_needed |= derivative_of(rule->operands[2 * k]->operands[0], rule->results[k]) != nullptr;
        b.append(rule);
        if (!is_needed) return;
        if (rule->blocks.size() == 3) return call_with_tangents(rule);
        require_linear(kernel, rule);
        Instr* region = kernel.host.create(Kind::Backward, Scalar::Void, {}, rule->where);
        for (size_t k = 0; k < pairs; ++k) {
            Value gradient = rule->operands[2 * k + 1];
            const Scalar type = derivative_type(rule->results[k]);
            Value tangent = tangent_for(rule, k);
            // Any point would do, but a rule may leave out its work for gradients that are 0.
            const Memory point{gradient->operands[0], Layout::of(gradient).shape,
                               kernel.roots.at(gradient->operands[0]).packing};
            const Values ones(point.packing.leaves.size(), b.real(type, 1));
            emit_update(kernel, b, point.shape, [&](const Values& at) { point.store(b, gradient, at, ones); });
            region->operands.insert(region->operands.end(), {gradient, array_over(b, b.level(), gradient, tangent)});
            region->results.push_back(type);
        }
        region->blocks = {StepCopier(kernel, b, true).copy(rule->blocks[1])};
        append_region(region);
    }

    Results active_results(const Stage& stage) const {
        Results active;
        for (size_t k = 0; k < stage.instr->results.size(); ++k)
            if (abi::is_float(stage.instr->results[k]) && duals.flow.is_active(stage.instr, k)) active.push_back(k);
        return active;
    }

    void stage(Stage& stage) {
        if (stage.role == Role::Update) return update(stage);
        if (stage.role == Role::Reduce) return reduce(stage);
        carry_along(stage, active_results(stage));
    }

    void yield_with_tangents(Values values, const Results& active) {
        for (const size_t k : active) values.push_back(duals.or_zero(values[k]));
        b.emit(Kind::Yield, Scalar::Void, values);
    }

    /// The stage gains a result for each that is active.
    void carry_along(Stage& stage, const Results& active) {
        duals.rewrite(stage, Stage::Body, [&](const Values& yielded) {
            if (stage.role == Role::Value) yield_with_tangents(yielded, active);
        });
        std::vector<Scalar>& results = stage.instr->results;
        for (const size_t k : active) {
            duals.results[{stage.instr, k}] = {stage.instr, results.size()};
            results.push_back(derivative_type(results[k]));
        }
        b.append(stage.instr);
    }

    /// A copy that is in no block yet.
    Stage& twin_of(const Stage& stage) {
        Stage& twin = kernel.derive_stage(stage.role, stage.extents(), stage);
        twin.outer = stage.outer;
        twin.name = stage.name.empty() ? "" : "d" + stage.name;
        twin.ragged = stage.ragged;
        twin.of_library = stage.of_library;
        twin.instr->results = stage.instr->results;
        Builder own(kernel.host);
        Cloner cloner(own);
        for (size_t d = 0; d < stage.indices.size(); ++d) cloner.copies[stage.indices[d]] = twin.indices[d];
        for (size_t k = 0; k < stage.left.size(); ++k) {
            twin.left.push_back(cloner.copies[stage.left[k]] = kernel.argument(stage.left[k]->type));
            twin.right.push_back(cloner.copies[stage.right[k]] = kernel.argument(stage.right[k]->type));
        }
        for (size_t part = 0; part < stage.instr->blocks.size(); ++part)
            own.inside(twin.instr->blocks[part], [&] {
                cloner.copy(stage.instr->blocks[part]);
                if (!cloner.yielded.empty()) own.emit(Kind::Yield, Scalar::Void, std::exchange(cloner.yielded, {}));
            });
        // Copying makes one instruction of two that are equal, and that is active if either was.
        for (const auto& [original, copy] : cloner.copies) {
            const Instr* known = duals.originals.contains(original) ? duals.originals.at(original) : original;
            if (copy && copy->id > twin.instr->id && (duals.flow.is_active(known) || !duals.originals.contains(copy)))
                duals.originals[copy] = known;
        }
        return twin;
    }

    /// Moves all that the body does before `rest` into a `let`, so that what is left can be copied. `rest` is its Yield
    /// or its Stores.
    void take_out_values(Stage& stage, const Block& rest) {
        Stage& values = kernel.derive_stage(Role::Value, stage.extents(), stage);
        values.has_effects = std::exchange(stage.has_effects, false);
        values.item = std::exchange(stage.item, {});
        std::swap(values.indices, stage.indices);
        for (Stage* each : {&values, &stage})
            for (Value index : each->indices) index->target = each->instr;
        Block& body = values.instr->blocks[Stage::Body];
        std::swap(body, stage.instr->blocks[Stage::Body]);
        body.resize(body.size() - rest.size());
        Values moved;
        for (const Instr* instr : rest)
            moved.insert(moved.end(), instr->operands.begin() + (instr->kind == Kind::Store ? 2 : 0),
                         instr->operands.end());
        Results active;
        for (size_t k = 0; k < moved.size(); ++k) {
            values.instr->results.push_back(moved[k]->type);
            if (abi::is_float(moved[k]->type) && duals.flow.is_active(moved[k])) active.push_back(k);
        }
        body.push_back(kernel.host.create(Kind::Yield, Scalar::Void, moved, b.where));
        const std::unordered_set<Value> on_device(body.begin(), body.end());
        carry_along(values, active);

        Cloner cloner(b);
        for (size_t d = 0; d < stage.indices.size(); ++d) cloner.copies[values.indices[d]] = stage.indices[d];
        cloner.outside = [&](Value value) {
            return on_device.contains(value) ? cloner.copy_onto(value, cloner(value->operands)) : value;
        };
        b.inside(stage.instr->blocks[Stage::Body], [&] {
            Values taken;
            for (size_t k = 0; k < moved.size(); ++k)
                duals.originals[taken.emplace_back(result_at(b, values.instr, stage.indices, k))] = moved[k];
            if (rest[0]->kind == Kind::Yield) b.emit(Kind::Yield, Scalar::Void, taken);
            if (rest[0]->kind == Kind::Yield) return;
            Values positions;
            for (const Instr* store : rest) positions.push_back(cloner(store->operands[1]));
            for (size_t k = 0; k < rest.size(); ++k) b.store(rest[k]->operands[0], positions[k], taken[k]);
        });
    }

    /// The Stores with which an assignment ends. They are at places that follow from its indices alone.
    static Block stores_of(const Stage& stage) {
        const Block& body = stage.body();
        std::unordered_set<Value> loaded;
        for (Instr* instr : body)
            if (effect_of(instr->kind) != Effect::None || instr->kind == Kind::Element ||
                std::ranges::any_of(instr->operands, [&](Value operand) { return loaded.contains(operand); }))
                loaded.insert(instr);
        auto first = body.end();
        while (first != body.begin() && first[-1]->kind == Kind::Store && !loaded.contains(first[-1]->operands[1]))
            --first;
        return {first, body.end()};
    }

    // The twins come first, since they may read what the assignment replaces.
    void update(Stage& stage) {
        const Block stores = stores_of(stage);
        if (stores.empty()) return carry_along(stage, {});
        Values derivatives;
        for (const Instr* store : stores)
            if (Value pointer = duals.of(memory_of(store)).value;
                pointer && std::ranges::count(derivatives, pointer) == 0)
                derivatives.push_back(pointer);
        if (stage.has_effects || derivatives.size() > 1) take_out_values(stage, stores);
        for (Value pointer : derivatives) {
            Stage& twin = twin_of(stage);
            duals.rewrite(twin, Stage::Body);
            Block& body = twin.instr->blocks[Stage::Body];
            Block own;
            for (Instr* instr : body)
                if (instr->kind == Kind::Store && instr->operands[0] == pointer) own.push_back(instr);
            std::erase_if(body, [](const Instr* instr) { return instr->kind == Kind::Store; });
            body.insert(body.end(), own.begin(), own.end());
            remove_dead_code(body);
            b.append(twin.instr);
        }
        append_as_it_is(stage);
    }

    void append_as_it_is(Stage& stage) {
        for (const Block& block : stage.instr->blocks)
            ir::walk(block, [](Instr* instr) {
                if (instr->kind == Kind::Element) instr->results = instr->operands[0]->results;
            });
        b.append(stage.instr);
    }

    void reduce(Stage& stage) {
        const Results active = active_results(stage);
        if (stage.has_effects) take_out_values(stage, {stage.body().back()});
        append_as_it_is(stage);
        if (active.empty()) return;
        if (stage.operation == Operation::Sum && stage.sums_products) return sum_of_products(stage, active);
        if (stage.operation == Operation::Min || stage.operation == Operation::Max) return extreme(stage, active);
        if (stage.operation != Operation::Sum) return any_operation(stage, active);
        Stage& twin = sum(stage, [&](Stage&, const Values& terms) {
            Values tangents;
            for (const size_t k : active) tangents.push_back(duals.or_zero(terms[k]));
            return tangents;
        });
        for (size_t k = 0; k < active.size(); ++k) duals.results[{stage.instr, active[k]}] = {twin.instr, k};
    }

    /// Appends a twin that sums what `terms` makes of the body's values.
    Stage& sum(const Stage& stage, const std::function<Values(Stage&, const Values&)>& terms) {
        Stage& twin = twin_of(stage);
        std::vector<Scalar>& types = twin.instr->results = {};
        duals.rewrite(twin, Stage::Body, [&](const Values& yielded) {
            for (Value term : b.emit(Kind::Yield, Scalar::Void, terms(twin, yielded))->operands)
                types.push_back(term->type);
        });
        remove_dead_code(twin.instr->blocks[Stage::Body]);
        if (twin.sums_products) types.resize(types.size() / 2);
        twin.left = twin.right = {};
        for (const Scalar type : types) {
            twin.left.push_back(kernel.argument(type));
            twin.right.push_back(kernel.argument(type));
        }
        for (const Stage::Part part : {Stage::Combine, Stage::Identity})
            b.inside(twin.instr->blocks[part] = {}, [&] {
                Values sums;
                for (size_t k = 0; k < types.size(); ++k)
                    sums.push_back(part == Stage::Combine ? b.add(twin.left[k], twin.right[k])
                                                          : b.constant(types[k], 0));
                b.emit(Kind::Yield, Scalar::Void, sums);
            });
        b.append(twin.instr);
        return twin;
    }

    /// Appends a `let` that holds the tangents of a reduction. `tangent` takes a point, and a position among `active`.
    void define_tangents(const Stage& stage, const Results& active,
                         const std::function<Value(const Values&, size_t)>& tangent) {
        const Values& extents = stage.extents();
        Stage& value = kernel.derive_stage(Role::Value, {extents.begin(), extents.begin() + stage.outer}, stage);
        b.inside(value.instr->blocks[Stage::Body], [&] {
            Values tangents;
            for (size_t k = 0; k < active.size(); ++k) {
                duals.results[{stage.instr, active[k]}] = {value.instr, k};
                value.instr->results.push_back(tangents.emplace_back(tangent(value.indices, k))->type);
            }
            b.emit(Kind::Yield, Scalar::Void, tangents);
        });
        b.append(value.instr);
    }

    void sum_of_products(const Stage& stage, const Results& active) {
        const Values& factors = stage.body().back()->operands;
        const size_t half = factors.size() / 2;
        std::vector<const Instr*> sums;
        for (const size_t first : {size_t{0}, half}) {
            const auto is_active = [&](Value factor) {
                return duals.flow.is_active(duals.originals.contains(factor) ? duals.originals.at(factor) : factor);
            };
            if (std::ranges::none_of(std::span(factors).subspan(first, half), is_active)) continue;
            sums.push_back(sum(stage, [&](Stage& twin, Values terms) {
                               twin.sums_products = true;
                               twin.multiplies_matrices = stage.multiplies_matrices;
                               twin.note = stage.note;
                               for (Value& term : std::span(terms).subspan(first, half)) term = as_factor(twin, term);
                               return terms;
                           }).instr);
        }
        define_tangents(stage, active, [&](const Values& point, size_t k) {
            Derivative total;
            for (const Instr* each : sums) total = plus(b, total, {result_at(b, each, point, active[k])});
            return total.value;
        });
    }

    /// The tangent of a factor. A matrix unit takes it in the 16 bits that it takes the factor in.
    Value as_factor(const Stage& twin, Value factor) {
        Value tangent = duals.or_zero(factor);
        const bool is_narrow = twin.multiplies_matrices && factor->is(Op::Cast) &&
                               abi::is_float(factor->operands[0]->type) && abi::size_of(factor->operands[0]->type) == 2;
        return is_narrow ? b.cast(b.cast(tangent, factor->operands[0]->type), tangent->type) : tangent;
    }

    // The mean of the tangents of the terms that equal the result.
    void extreme(const Stage& stage, const Results& active) {
        const Stage& ties = sum(stage, [&](Stage& twin, const Values& terms) {
            Values sums;
            for (const size_t k : active) {
                Value result = result_at(b, stage.instr, {twin.indices.begin(), twin.indices.begin() + twin.outer}, k);
                Value is_tie = b.either(b.eq(terms[k], result), b.compute(Op::IsNan, {terms[k]}));
                Value tangent = duals.or_zero(terms[k]);
                sums.insert(sums.end(),
                            {b.select(is_tie, tangent, b.real(tangent->type, 0)), b.cast(is_tie, tangent->type)});
            }
            return sums;
        });
        define_tangents(stage, active, [&](const Values& point, size_t k) {
            Value count = result_at(b, ties.instr, point, 2 * k + 1);
            return b.div(result_at(b, ties.instr, point, 2 * k), b.max(count, b.real(count->type, 1)));
        });
    }

    // An operation that is associative on numbers is so on numbers with their tangents.
    void any_operation(const Stage& stage, const Results& active) {
        Stage& twin = twin_of(stage);
        twin.operation = Operation::Custom;
        for (const size_t k : active) {
            duals.results[{stage.instr, k}] = {twin.instr, twin.left.size()};
            const Scalar type = twin.instr->results.emplace_back(derivative_type(stage.instr->results[k]));
            for (Values* side : {&twin.left, &twin.right}) {
                side->push_back(kernel.argument(type));
                duals.tangents[{(*side)[k]}] = {side->back(), true};
            }
        }
        for (const Stage::Part part : {Stage::Body, Stage::Combine, Stage::Identity})
            duals.rewrite(twin, part, [&](const Values& yielded) { yield_with_tangents(yielded, active); });
        b.append(twin.instr);
    }
};

} // namespace

void expand_tangent(Kernel& kernel, Builder& b, Instr* region, const std::function<void(Instr*)>& append_region) {
    const TangentWriter writer(kernel, b, region, append_region);
}

} // namespace krn::array
