// The gradient of each term of a Value or a Reduce, from that of its result.
#include "compiler/array/gradients/reverse/gather.hpp"

namespace krn::array {
namespace {

class Terms {
public:
    Terms(Shadows& shadows, const Stage& stage) : shadows(shadows), kernel(shadows.kernel), b(shadows.b), stage(stage) {
        for (size_t k = 0; k < stage.instr->results.size(); ++k) {
            const Memory* gradient = gradients.emplace_back(shadows.find({stage.instr, k}));
            arrays.push_back(gradient ? gradient->array(b) : nullptr);
        }
    }

    void pull_back() {
        if (std::ranges::count(gradients, nullptr) == std::ssize(gradients)) return;
        b.where = stage.instr->where;
        if (stage.role == Stage::Role::Value) return of_value();
        switch (stage.operation) {
        case Operation::Sum:
            if (stage.multiplies_matrices && std::ranges::count(gradients, nullptr) == 0 &&
                gather_product(shadows, stage))
                return;
            return of_sum(stage.sums_products ? multiplied() : stage);
        case Operation::Min:
        case Operation::Max: return of_extreme();
        case Operation::Prod: return of_product();
        default: refuse_derivative(kernel, stage.instr->where, "this reduction");
        }
    }

private:
    Shadows& shadows;
    Kernel& kernel;
    Builder& b;
    const Stage& stage;
    std::vector<const Memory*> gradients;
    Values arrays;

    Values row_of(const Values& point) const {
        return {point.begin(), point.begin() + static_cast<ptrdiff_t>(stage.outer)};
    }

    /// `slope` makes the gradient of term `k` from that of its result.
    void gather_terms(const Stage& terms, const std::function<Value(const Values& point, size_t k, Value)>& slope,
                      bool has_row_seed = false) {
        const Seeds all = [&](const Values& point) {
            std::vector<Derivative> seeds(gradients.size());
            // An element that nothing reads has a gradient of 0, whatever its slope is.
            for (size_t k = 0; k < seeds.size(); ++k)
                if (gradients[k])
                    seeds[k] = {slope(point, k, gradients[k]->load(b, arrays[k], row_of(point))[0]), true};
            return seeds;
        };
        gather(shadows, terms, all, has_row_seed);
    }

    void of_value() {
        const Scalar primal = stage.instr->results[0];
        const Scalar wide = derivative_type(primal);
        if (gradients.size() != 1 || shadows.type_when_taken({stage.instr, 0}, primal) == wide) return of_sum(stage);
        const std::string& name = kernel.roots.at(gradients[0]->pointer).name;
        const Stage& rounded = emit_value(kernel, b, stage.extents(), name, [&](const Values& point) {
            return Values{b.cast(gradients[0]->load(b, arrays[0], point)[0], primal)};
        });
        gather_terms(
            stage, [&](const Values& point, size_t, Value) { return b.cast(elements_of(b, rounded, point)[0], wide); });
    }

    void of_sum(const Stage& terms) {
        gather_terms(
            terms, [](const Values&, size_t, Value gradient) { return gradient; },
            stage.role == Stage::Role::Reduce && gradients.size() == 1);
    }

    /// The terms of a sum of products, as a stage that stands in no block.
    const Stage& multiplied() {
        Block nowhere;
        Stage* terms = nullptr;
        b.inside(nowhere, [&] {
            terms = &emit_value(kernel, b, stage.extents(), stage.name, [&](const Values& point) {
                Values factors = body_at(kernel, b, stage, point);
                for (size_t k = 0; k < gradients.size(); ++k)
                    factors[k] = b.mul(factors[k], factors[gradients.size() + k]);
                factors.resize(gradients.size());
                return factors;
            });
        });
        terms->outer = stage.outer;
        return *terms;
    }

    /// Reduces something of each term, in the type of its gradient.
    const Stage& over_terms(Operation operation, const std::string& name,
                            const std::function<Values(const Values& point, size_t k, Value term)>& parts) {
        return emit_reduction(kernel, b, operation, stage.extents(), stage.outer, name, [&](const Values& point) {
            Values all;
            const Values terms = body_at(kernel, b, stage, point);
            for (size_t k = 0; k < terms.size(); ++k)
                std::ranges::copy(parts(point, k, terms[k]), std::back_inserter(all));
            return all;
        });
    }

    Value wide(Value term) { return b.cast(term, derivative_type(term->type)); }
    Value number(Value like, double value) { return b.real(derivative_type(like->type), value); }

    void of_extreme() {
        // Each term is computed again, and must have the same bits.
        ir::walk(stage.body(), [](Instr* instr) { instr->fast = false; });
        const auto is_tied = [&](const Values& point, size_t k, Value term) {
            return b.either(b.eq(term, elements_of(b, stage, row_of(point))[k]), b.compute(Op::IsNan, {term}));
        };
        const Stage& ties = over_terms(Operation::Sum, "ties", [&](const Values& point, size_t k, Value term) {
            return Values{b.select(is_tied(point, k, term), number(term, 1), number(term, 0))};
        });
        const Stage& share = emit_value(kernel, b, row_of(stage.extents()), "share", [&](const Values& row) {
            Values shares = elements_of(b, ties, row);
            for (size_t k = 0; k < shares.size(); ++k)
                if (gradients[k])
                    shares[k] = b.div(gradients[k]->load(b, arrays[k], row)[0],
                                      b.compute(Op::Max, {shares[k], number(shares[k], 1)}));
            return shares;
        });
        gather_terms(stage, [&](const Values& point, size_t k, Value gradient) {
            return b.select(is_tied(point, k, body_at(kernel, b, stage, point)[k]),
                            elements_of(b, share, row_of(point))[k], number(gradient, 0));
        });
    }

    /// The product of the other terms, from that of those that are not 0. The zeros enter as symmetric sums of
    /// themselves, which are 0 too, but have the derivatives that second and third derivatives need.
    void of_product() {
        const auto is_zero = [&](Value term) { return b.eq(wide(term), number(term, 0)); };
        const Stage& others = over_terms(Operation::Prod, "others", [&](const Values&, size_t, Value term) {
            return Values{b.select(is_zero(term), number(term, 1), wide(term))};
        });
        const Stage& zeros = over_terms(Operation::Sum, "zeros", [&](const Values&, size_t, Value term) {
            Value own = b.select(is_zero(term), wide(term), number(term, 0));
            return Values{b.select(is_zero(term), number(term, 1), number(term, 0)), own, b.mul(own, own)};
        });
        gather_terms(stage, [&](const Values& point, size_t k, Value gradient) {
            Value term = wide(body_at(kernel, b, stage, point)[k]);
            const Values sums = elements_of(b, zeros, row_of(point));
            Value zero = number(term, 0);
            Value one = number(term, 1);
            Value own = b.select(is_zero(term), term, zero);
            Value count = b.sub(sums[3 * k], b.select(is_zero(term), one, zero));
            Value single = b.sub(sums[3 * k + 1], own);
            Value pair =
                b.mul(b.sub(b.mul(single, single), b.sub(sums[3 * k + 2], b.mul(own, own))), number(term, 0.5));
            Value of_zeros =
                b.select(b.eq(count, zero), one,
                         b.select(b.eq(count, one), single, b.select(b.eq(count, number(term, 2)), pair, zero)));
            Value of_others = b.div(elements_of(b, others, row_of(point))[k], b.select(is_zero(term), one, term));
            return b.mul(gradient, b.mul(of_others, of_zeros));
        });
    }
};

} // namespace

void pull_back_stage(Shadows& shadows, const Stage& stage) { Terms(shadows, stage).pull_back(); }

} // namespace krn::array
