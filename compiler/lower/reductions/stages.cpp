// Reductions: a stage of their own where the host knows their extents, and otherwise a loop.
#include "compiler/lower/stages.hpp"

#include "compiler/array/products/factors.hpp"
#include "compiler/lower/expressions/arithmetic.hpp"
#include "compiler/lower/expressions/expressions.hpp"
#include "compiler/lower/expressions/handlers.hpp"
#include "compiler/lower/expressions/views.hpp"
#include "compiler/lower/gradients/surrogates.hpp"
#include "compiler/lower/reductions/loops.hpp"
#include "compiler/lower/reductions/ragged.hpp"
#include "compiler/lower/statements.hpp"
#include "compiler/lower/values/operands.hpp"
#include "compiler/lower/values/order.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::lower {

using namespace dsl;

namespace {

class Stager {
public:
    Stager(Context& cx, const Expr* expr, const expr::Reduce& node)
        : cx(cx), b(cx.b), expr(expr), node(node), reduction(cx, expr, node), loops(cx, reduction),
          type(reduction.type) {}

    Operand lower() {
        if (const Point* point = cx.point) {
            // Were a guard's reductions made again for each one under it, a chain of `?:` would double at each link.
            if (!point->repeats_guard) cx.hoisted_reductions[expr] = in_own_stage();
            if (const Hoisted hoisted = cx.hoisted_reductions[expr]; hoisted.stage) {
                Values arguments;
                for (const Variable* index : hoisted.indices)
                    arguments.push_back(std::ranges::find(point->indices, index, &Point::Index::variable)->argument);
                reduction.searched = hoisted.searched;
                return reduction.finish(element_of(cx, *hoisted.stage, arguments));
            }
        }
        reduction.arrays.clear();
        if (node.binders.empty()) reduction.prepare_arrays();
        const Values results = loops.serial(0, {});
        return reduction.finish(reduction.shares_ties() ? loops.with_shared_ties(results) : results);
    }

private:
    using Which = Reduction::Which;
    /// Later passes keep a set of a stage's indices in 32 bits, and an array's dimensions may follow these.
    static constexpr size_t most_indices = 24;
    /// Threads join each scalar of a result through shared memory, so a wider one is left to a single thread.
    static constexpr int64_t widest_result = 64;

    Context& cx;
    Builder& b;
    const Expr* expr;
    const expr::Reduce& node;
    Reduction reduction;
    Loops loops;
    const Type* type;
    Value reached = b.boolean(true); ///< As much as the host knows of whether the reduction's guards hold.

    Variables names_in(const Binder& binder) {
        Variables names;
        if (!binder.range) return names;
        for (const Expr* part : {binder.range->begin, binder.range->end, binder.range->step})
            if (part) cx.placement.collect_names(part, names);
        return names;
    }

    /// Where the first range differs from row to row, the stage gets an index over threads that take turns along it.
    std::optional<Values> shared_among_lanes(Stage& stage, const Point& point) {
        const abi::Settings& settings = cx.kernel.settings;
        if (node.kind == Which::Custom || stage.indices.size() >= most_indices || !settings.fuse ||
            !settings.optimise || settings.sanitize || cx.placement.has_effects(expr) || reduction.shares_ties() ||
            reduction.has_fixed_order())
            return std::nullopt;
        const Variables names = node.binders.empty() ? Variables() : names_in(node.binders[0]);
        Values extents;
        for (const Point::Index& index : point.indices)
            if (node.binders.empty() || names.contains(index.variable)) extents.push_back(index.span.count);
        if (extents.empty()) return std::nullopt;
        ir::Block alone;
        b.inside(alone, [&] { loops.serial(0, {}); });
        const Span span = node.binders.empty() ? loops.level(0) : *reduction.searched;
        const Span known{hoist(cx, span.begin), hoist(cx, span.step), nullptr};
        if (reduction.finds_index() && (!known.begin || !known.step)) return std::nullopt;
        Value ranges = nullptr;
        run_on_host(cx, [&] { ranges = b.product(extents); });
        Value lanes = lanes_for(cx, {stage, alone, span, ranges});
        loops.is_scalar_sum = !lanes && settings.target.traits().machine(settings.target).has_cores() &&
                              reduction.sums_floats() && node.binders.size() == 1 && span.step->integer() == 1 &&
                              !is_half(type->scalar) && leaves_of(cx, expr->type).size() == 1 && cx.differentiated == 0;
        if (!lanes) return std::nullopt;
        stage.ragged = true;
        Values leaves = loops.serial(0, {}, cx.kernel.add_index(stage, lanes), lanes);
        reduction.searched = known;
        return leaves;
    }

    /// A range within a row of a product's elements becomes a mask over the whole row, so that a chain can take it.
    std::optional<Values> as_mask(Stage& stage, const Point& point) {
        const abi::Settings& settings = cx.kernel.settings;
        if (node.binders.size() != 1 || node.kind == Which::Custom || stage.indices.size() >= most_indices ||
            cx.plain || !settings.fuse || !settings.optimise || settings.sanitize || cx.placement.has_effects(expr) ||
            reduction.has_fixed_order() || std::ranges::none_of(cx.kernel.stages, &Stage::sums_products))
            return std::nullopt;
        const Variables names = names_in(node.binders[0]);
        Values row;
        for (const Point::Index& index : point.indices)
            if (names.contains(index.variable)) row.push_back(index.argument);
        const Saved saved(cx);
        cx.point = nullptr;
        const auto element_at = [&](ir::Block& block, Value index) {
            Values leaves;
            bind(cx, node.binders[0].index, index);
            b.inside(block, [&] { leaves = reduction.element({index}); });
            return leaves;
        };
        ir::Block tried;
        Value unknown = cx.kernel.argument(Scalar::I64);
        element_at(tried, unknown);
        Value length = row_of_scores(cx.kernel, tried, unknown, row);
        const Span span = length ? loops.level(0) : Span();
        if (!length || span.step->integer() != 1) return std::nullopt;
        const bool is_difference = span.count->is(Op::Sub) && span.count->operands[1] == span.begin;
        Value end = is_difference ? span.count->operands[0] : b.add(span.begin, span.count);
        // A range that leaves the row fails as it would have, even if the row is empty.
        Value is_early = b.lt(span.begin, b.i64(0));
        Value strays = b.both(b.lt(span.begin, end), b.either(is_early, b.lt(length, end)));
        ir::Block failing;
        element_at(failing, b.select(is_early, span.begin, b.min(b.max(span.begin, length), end)));
        b.branch(strays, [&] { std::ranges::for_each(failing, [&](Instr* instr) { b.append(instr); }); });
        Value extent = nullptr;
        run_on_host(cx, [&] { extent = b.max(length, b.i64(1)); });
        Value index = cx.kernel.add_index(stage, extent);
        Value holds = b.lt(index, end);
        if (span.begin->integer() != 0) holds = b.both(b.le(span.begin, index), holds);
        ir::Block block;
        const Values leaves = element_at(block, index);
        const Values neutral = reduction.identity();
        stage.sums_products = node.factor != nullptr;
        reduction.searched = Span{b.i64(0), b.i64(1), extent};
        return only_if(holds, std::move(block), leaves, [&](size_t k) { return neutral[k % neutral.size()]; }, 0);
    }

    /// Gives the stage an index for each leading binder whose range the host knows, and returns the body's values.
    std::optional<Values> stage_body(Stage& stage, Point& point, bool host_may_run) {
        keep_in_order(cx, expr);
        Values trips;
        const auto add_index = [&](Value count) {
            Value extent = hoist(cx, count);
            if (!extent) return false;
            // A guard may be all that keeps a range from being huge.
            if (!extent->integer() && !cx.kernel.sizes.contains(extent))
                run_on_host(cx, [&] { extent = b.select(reached, extent, b.i64(0)); });
            trips.push_back(cx.kernel.add_index(stage, extent));
            return true;
        };
        if (node.binders.empty()) {
            const auto is_known = [&](Value size) { return hoist(cx, size) != nullptr; };
            const bool is_whole = host_may_run && stage.outer == 0;
            // The host would check subscripts even if the statement has no points, but only it can wait for a size.
            if (!is_whole || !point.ignored.empty()) reduction.prepare_arrays();
            if (is_whole && (point.ignored.empty() || !std::ranges::all_of(reduction.shape, is_known)))
                run_on_host(cx, [&] { reduction.prepare_arrays(); });
            if (!reduction.shape.empty() && !is_known(reduction.shape[0])) return shared_among_lanes(stage, point);
            if (reduction.shape.empty() || !std::ranges::all_of(reduction.shape, add_index)) return std::nullopt;
        }
        for (const Binder& binder : node.binders) {
            const Variables names = names_in(binder);
            if (stage.indices.size() >= most_indices) break;
            if (std::ranges::any_of(point.indices, [&](const auto& index) { return names.contains(index.variable); }))
                break;
            Span span{};
            if (host_may_run && binder.range)
                run_on_host(cx, [&] { span = span_of(cx, binder); });
            else
                span = span_of(cx, binder);
            span = {hoist(cx, span.begin), hoist(cx, span.step), hoist(cx, span.count)};
            if (!span.begin || !span.step || !span.count || !add_index(span.count)) break;
            if (trips.size() == 1) reduction.searched = span;
            bind_index(cx, point, binder.index, span, trips.back());
        }
        if (trips.empty()) {
            if (std::optional<Values> leaves = as_mask(stage, point)) return leaves;
            return shared_among_lanes(stage, point);
        }
        if (trips.size() < node.binders.size() && reduction.shares_ties()) return std::nullopt;
        if (trips.size() < node.binders.size()) return loops.serial(trips.size(), trips);
        stage.sums_products = node.factor != nullptr;
        return reduction.element(trips);
    }

    /// Runs `body` under the conditions that the reduction stands under; elsewhere each element is the identity.
    std::optional<Values> guarded(Stage& stage, Point& point, const Point& outer, size_t depth) {
        if (depth == outer.guards.size()) return stage_body(stage, point, depth == 0);
        const auto [condition, wanted] = outer.guards[depth];
        point.repeats_guard = true;
        Value holds = scalar(cx, condition);
        point.repeats_guard = false;
        if (!wanted) holds = b.negate(holds);
        if (Value known = hoist(cx, holds)) run_on_host(cx, [&] { reached = b.both(reached, known); });
        ir::Block block;
        std::optional<Values> leaves;
        point.guards.push_back(outer.guards[depth]);
        b.inside(block, [&] { leaves = guarded(stage, point, outer, depth + 1); });
        point.guards.pop_back();
        if (!leaves) return leaves;
        const Values neutral = identity_if_reached();
        return only_if(holds, std::move(block), *leaves, [&](size_t k) { return neutral[k < neutral.size() ? k : 0]; });
    }

    /// Runs `block`, which computes `leaves`, only if the condition holds.
    Values only_if(Value holds, ir::Block block, Values leaves, const std::function<Value(size_t)>& otherwise,
                   uint64_t mark = repeats_guard) {
        Values variables;
        for (size_t k = 0; k < leaves.size(); ++k) {
            variables.push_back(b.variable(leaves[k]->type));
            b.set(variables[k], otherwise(k));
        }
        b.inside(block, [&] {
            for (size_t k = 0; k < leaves.size(); ++k) b.set(variables[k], leaves[k]);
        });
        Instr* branch = b.function.create(Kind::If, Scalar::Void, {holds}, b.where);
        branch->blocks = {std::move(block), {}};
        branch->number = mark;
        b.append(branch);
        for (size_t k = 0; k < leaves.size(); ++k) leaves[k] = b.get(variables[k]);
        return leaves;
    }

    /// A stage runs even where an index that it ignores has no values. If it could fail there, it gets no elements.
    void skip_with_statement(Stage& stage, const Point& point, bool is_unchecked) {
        const auto may_go_wrong = [](const Instr* instr) {
            return instr->kind == Kind::Check || instr->kind == Kind::For || instr->kind == Kind::Loop;
        };
        Value has_points = b.boolean(true);
        for (Value extent : point.ignored)
            if (std::ranges::count(stage.extents(), extent) == 0)
                has_points = b.both(has_points, b.lt(b.i64(0), extent));
        Value& last = stage.instr->operands.back();
        if (is_unchecked || ir::contains(stage.body(), may_go_wrong)) last = b.select(has_points, last, b.i64(0));
        for (Value extent : point.ignored) reached = b.both(reached, b.lt(b.i64(0), extent));
    }

    /// The identity, unless nothing will read the result: a program's own may fail a check.
    Values identity_if_reached() {
        if (node.kind != Which::Custom || node.identity->as<expr::Constant>() || reached->integer())
            return reduction.identity();
        ir::Block block;
        Values leaves;
        b.inside(block, [&] { leaves = reduction.identity(); });
        return only_if(reached, std::move(block), leaves, [&](size_t k) { return b.constant(leaves[k]->type, 0); });
    }

    void describe_operation(Stage& stage) {
        stage.operation = static_cast<Operation>(node.kind);
        in_stage(cx, stage, Stage::Identity, nullptr, [&] {
            for (Value leaf : b.emit(Kind::Yield, Scalar::Void, identity_if_reached())->operands) {
                stage.instr->results.push_back(leaf->type);
                stage.left.push_back(cx.kernel.argument(leaf->type));
                stage.right.push_back(cx.kernel.argument(leaf->type));
            }
        });
        in_stage(cx, stage, Stage::Combine, nullptr,
                 [&] { b.emit(Kind::Yield, Scalar::Void, reduction.combine(stage.left, stage.right)); });
    }

    /// The 16-bit type that both factors were widened from, if there is one.
    std::optional<Scalar> narrow_type() const {
        const auto before_widening = [](const Expr* factor) {
            const auto* cast = factor->as<expr::Operation>();
            return cast && cast->op == Op::Cast ? cast->operands[0]->type : factor->type;
        };
        const Type* narrow = before_widening(node.element);
        const bool is_narrow = type->scalar == Scalar::F32 && narrow->kind == Type::Kind::Scalar &&
                               is_half(narrow->scalar) && narrow == before_widening(node.factor);
        return is_narrow ? std::optional(narrow->scalar) : std::nullopt;
    }

    /// A matrix unit takes 16 bits, so such factors are rounded however the product comes to be computed.
    void look_for_matrices(Stage& stage) {
        if (node.kind != Which::Sum || node.binders.empty() || expr->type->is_array() || stage.ragged) return;
        const abi::Settings& settings = cx.kernel.settings;
        if (settings.floats == abi::FloatMode::Strict && !abi::is_integer(type->scalar)) return;
        const Factors factors(cx.kernel, stage);
        if (!factors.are_matrices && !cx.plain && !reduction.has_fixed_order() &&
            factors.hides_matrices(cx.kernel.host))
            stage.note = explain_plain_product(
                type->kind == Type::Kind::Complex && factors.is_guarded()
                    ? "it is complex, and stands under a condition; a `let` for it allows that"
                    : "its term is not one product of two factors; put a condition or a third factor inside one of "
                      "them, in brackets");
        if (!factors.are_matrices) return;
        if (stage.sums_products) reduction.rounds_to = narrow_type();
        if (reduction.rounds_to) {
            ir::Block& body = stage.instr->blocks[Stage::Body];
            Values leaves = body.back()->operands;
            body.pop_back();
            in_stage(cx, stage, Stage::Body, nullptr, [&] {
                for (Value& leaf : leaves) leaf = reduction.rounded_factor(factors.resolved(leaf), leaf);
                b.emit(Kind::Yield, Scalar::Void, leaves);
            });
        }
        if (cx.plain || !settings.optimise || settings.sanitize || reduction.has_fixed_order()) return;
        const std::string_view obstacle = factors.obstacle();
        stage.multiplies_matrices = obstacle.empty();
        stage.of_library = cx.in_library;
        if (!obstacle.empty()) stage.note = explain_plain_product(obstacle);
    }

    Hoisted in_own_stage() {
        if (*fixed_count(fixed_shape(cx, expr->type)) * std::ssize(leaves_of(cx, type)) > widest_result) return {};
        const Point& outer = *cx.point;
        Variables names;
        cx.placement.collect_names(expr, names);
        for (const auto& guard : outer.guards) cx.placement.collect_names(guard.first, names);
        if (std::ranges::any_of(outer.locals, [&](const Variable* local) { return names.contains(local); })) return {};
        std::vector<Point::Index> used;
        std::ranges::copy_if(outer.indices, std::back_inserter(used),
                             [&](const auto& index) { return names.contains(index.variable); });
        if (used.size() >= most_indices || !operation_is_fixed(used)) return {};
        Values extents;
        Hoisted made;
        std::vector<Operand> bound;
        for (const Point::Index& index : used) {
            extents.push_back(index.span.count);
            made.indices.push_back(index.variable);
            bound.push_back(cx.bindings.at(index.variable));
        }
        run_on_host(cx, [&] {
            Stage& stage = cx.kernel.add_stage(Stage::Role::Reduce, extents, b.where);
            Point point{.ignored = outer.ignored};
            for (Value extent : outer.stage->extents())
                if (extent->integer() <= 0 && std::ranges::count(extents, extent) == 0) point.ignored.push_back(extent);
            const size_t unchecked_before = cx.unchecked_subscripts;
            std::optional<Values> leaves;
            in_stage(cx, stage, Stage::Body, &point, [&] {
                for (size_t k = 0; k < used.size(); ++k)
                    bind_index(cx, point, used[k].variable, used[k].span, stage.indices[k]);
                leaves = guarded(stage, point, outer, 0);
                if (leaves) b.emit(Kind::Yield, Scalar::Void, *leaves);
            });
            const auto count =
                fixed_count({stage.extents().begin() + static_cast<ptrdiff_t>(stage.outer), stage.extents().end()});
            const bool is_short = count && *count <= short_extent && used.size() == outer.stage->indices.size() &&
                                  stage.indices.size() - stage.outer >= node.binders.size();
            if (!leaves) return;
            // Within another reduction, a short product would be stored only to be reduced at once.
            if (!is_short || outer.stage->role != Stage::Role::Reduce) look_for_matrices(stage);
            if (is_short && !stage.multiplies_matrices && !stage.ragged) return;
            skip_with_statement(stage, point, cx.unchecked_subscripts != unchecked_before);
            describe_operation(stage);
            finish_stage(cx, stage);
            made.stage = &stage;
        });
        for (size_t k = 0; k < used.size(); ++k) cx.bindings[used[k].variable] = bound[k];
        made.searched = reduction.searched;
        return made;
    }

    /// Partial results meet away from any one point, so the operation and its identity may not depend on an index.
    bool operation_is_fixed(const std::vector<Point::Index>& used) {
        if (node.kind != Which::Custom) return true;
        Variables names;
        const Expr call{.type = type, .node = expr::Call{node.combine, {node.identity}}};
        cx.placement.collect_names(&call, names);
        return std::ranges::none_of(used, [&](const auto& index) { return names.contains(index.variable); });
    }
};

} // namespace

Operand lower(Context& cx, const Expr* expr, const expr::Reduce& node) { return Stager(cx, expr, node).lower(); }

} // namespace krn::lower
