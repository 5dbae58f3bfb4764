// The gradient of each factor of a product of matrices is the product of the result's gradient and the other factor.
#include "compiler/array/gradients/reverse/gather.hpp"
#include "compiler/array/gradients/steps/subscripts.hpp"
#include "compiler/array/products/factors.hpp"

#include <numeric>

namespace krn::array {
namespace {

bool only_moves_floats(const Stage& stage) {
    return !ir::contains(stage.body(), [](const Instr* instr) {
        return instr->kind == Kind::Compute && abi::is_float(instr->type) && instr->op != Op::Cast &&
               instr->op != Op::Select;
    });
}

/// The 16-bit float that a factor is widened from, or else its own type.
Scalar narrow_type(const Factors& factors, Value factor) {
    const Scalar type = factors.narrow(factors.resolved(factor)).second;
    return type == Scalar::F16 || type == Scalar::BF16 ? type : factor->type;
}

class Product {
public:
    Product(Shadows& shadows, const Stage& sum)
        : shadows(shadows), kernel(shadows.kernel), b(shadows.b), sum(sum), factors(kernel, sum),
          type(sum.instr->results[0]) {
        const Values& yielded = sum.body().back()->operands;
        if (sum.sums_products)
            sides = {Values{yielded[0]}, Values{yielded[1]}};
        else
            sides = {Values{factors.left, factors.imaginary[0]}, Values{factors.right, factors.imaginary[1]}};
        // A matrix unit takes 16 bits, so the gradient is rounded as any factor is.
        const Scalar narrow = narrow_type(factors, sides[0][0]);
        stored = sum.sums_products && narrow == narrow_type(factors, sides[1][0]) ? narrow : type;
    }

    /// Without a guard that uses the other factor's indices, a factor's checks could fail where it is never read.
    bool is_separable() const {
        const auto is_shared = [&](const Instr* instr) {
            return is_foreign_guard(instr, 0) || is_foreign_guard(instr, 1);
        };
        return !ir::contains(sum.body(), is_shared) ||
               !ir::contains(sum.body(), [](const Instr* instr) { return instr->kind == Kind::Check; });
    }

    void pull_back() {
        std::vector<std::pair<const Memory*, Value>> gradients;
        for (size_t k = 0; k < sum.instr->results.size(); ++k)
            gradients.emplace_back(shadows.find({sum.instr, k}), shadows.find({sum.instr, k})->array(b));
        const Memory& first = *gradients[0].first;
        seed = &emit_value(kernel, b, first.shape, kernel.roots.at(first.pointer).name, [&](const Values& at) {
            Values parts;
            for (const auto& [memory, array] : gradients)
                parts.push_back(b.cast(memory->load(b, array, at)[0], stored));
            return parts;
        });
        for (const size_t side : {0, 1}) {
            Positions all(sum.indices.size());
            std::iota(all.begin(), all.end(), 0);
            Stage& whole = factor(side, all, type, false);
            whole.outer = sum.outer;
            if (is_active(whole) && !through_window(side, whole)) through_whole_factor(side);
            ir::walk(stored != type && only_moves_floats(whole) ? whole.body() : Block(), [&](const Instr* instr) {
                const auto carrier = Shadows::carrier_of(instr);
                if (const Memory* gradient = carrier ? shadows.find(*carrier) : nullptr)
                    shadows.from_products.insert(gradient->pointer);
            });
        }
    }

private:
    Shadows& shadows;
    Kernel& kernel;
    Builder& b;
    const Stage& sum;
    const Factors factors;
    const Scalar type;
    Scalar stored;
    std::array<Values, 2> sides; ///< Each factor, or its two parts.
    const Stage* seed = nullptr;

    bool is_active(const Stage& stage) const {
        return ir::contains(stage.body(), [&](const Instr* instr) {
            const auto carrier = Shadows::carrier_of(instr);
            return carrier && shadows.find(*carrier);
        });
    }

    bool is_foreign_guard(const Instr* instr, size_t side) const {
        return instr->kind == Kind::If && instr->number == repeats_guard &&
               (factors.depends(instr->operands[0]) & ~factors.depends(sides[side][0])) != 0;
    }

    /// A factor alone, at a point whose other indices mean nothing. The guards that use those count as holding.
    Values factor_at(size_t side, const Values& point) {
        Block block;
        Values values;
        b.inside(block, [&] {
            Cloner cloner(b);
            for (size_t d = 0; d < point.size(); ++d) cloner.copies[sum.indices[d]] = point[d];
            cloner.intercept = [&](Cloner& self, const Instr* instr) {
                if (is_foreign_guard(instr, side)) self.copy(instr->blocks[0]);
                return is_foreign_guard(instr, side);
            };
            cloner.copy(sum.body());
            values = cloner(sides[side]);
        });
        trim(kernel, block, values);
        for (Instr* instr : block) b.append(instr);
        return values;
    }

    Values cast(Values values, Scalar to) {
        for (Value& value : values) value = b.cast(value, to);
        return values;
    }

    Values seed_at(const Values& point) {
        return cast(elements_of(b, *seed, {point.begin(), point.begin() + static_cast<ptrdiff_t>(sum.outer)}), type);
    }

    /// One factor, as a Value over some of the indices.
    Stage& factor(size_t side, const Positions& indices, Scalar as, bool is_appended) {
        Block steps;
        Stage* made = nullptr;
        b.where = sum.instr->where;
        b.inside(steps, [&] {
            made = &emit_value(kernel, b, picked(sum.extents(), indices), "factor", [&](const Values& at) {
                Values point(sum.indices.size(), b.i64(0));
                for (size_t k = 0; k < indices.size(); ++k) point[indices[k]] = at[k];
                const bool is_whole = indices.size() == point.size();
                return cast(is_whole ? body_at(kernel, b, sum, point, sides[side]) : factor_at(side, point), as);
            });
        });
        if (is_appended) b.append(made->instr);
        return *made;
    }

    /// A factor's indices, in the order of the subscripts of what it reads.
    Positions indices_of(size_t side) {
        const IndexSet own = factors.depends(sides[side][0]);
        Subscripts subscripts(b, sum);
        Positions best;
        ir::walk(sum.body(), [&](const Instr* instr) {
            if (instr->kind != Kind::Subscript && instr->kind != Kind::Element) return;
            Positions order;
            for (Value subscript : std::span(instr->operands).subspan(1))
                for (const size_t index : subscripts.linear(subscript).moving())
                    if (std::ranges::count(order, index) == 0) order.push_back(index);
            const auto is_own = [&](size_t index) { return (own >> index & 1) != 0; };
            if (order.size() > best.size() && std::ranges::all_of(order, is_own)) best = order;
        });
        for (const size_t index : positions_in(own))
            if (std::ranges::count(best, index) == 0) best.push_back(index);
        return best;
    }

    void offer_to_library(Stage& product) {
        const Factors own(kernel, product);
        if (!own.are_matrices) return;
        product.multiplies_matrices = own.obstacle().empty();
        product.of_library = sum.of_library;
        if (!product.multiplies_matrices) product.note = explain_plain_product(own.obstacle());
        Block& body = product.instr->blocks[Stage::Body];
        const Values terms = body.back()->operands;
        if (stored == type) return;
        body.pop_back();
        b.inside(body, [&] { b.emit(Kind::Yield, Scalar::Void, cast(cast(terms, stored), type)); });
    }

    /// Where the factor is a window, its gradient as a whole would be much larger than the array's.
    bool through_window(size_t side, const Stage& whole) {
        if (!sum.sums_products || !only_moves_floats(whole)) return false;
        const auto other_at = [&](const Values& point, Value reads, uint32_t worked_out) {
            const bool is_safe = !factors.is_guarded() && (factors.depends(sides[1 - side][0]) & worked_out) == 0;
            return only_if(b, is_safe ? b.boolean(true) : reads,
                           [&] { return body_at(kernel, b, sum, point, sides[1 - side]); })[0];
        };
        return gather_window(shadows, whole,
                             [&](const Values& point) { return std::vector<Derivative>{{seed_at(point)[0]}}; },
                             {other_at, [&](Stage& product) { offer_to_library(product); }});
    }

    /// The gradients of what the factor is made from follow from its own, as those of a `let` do.
    void through_whole_factor(size_t side) {
        const Positions own = indices_of(side);
        Positions order = own;
        for (size_t index = 0; index < sum.indices.size(); ++index)
            if (std::ranges::count(own, index) == 0) order.push_back(index);
        // If the other is worth storing, that is best done once it is rounded.
        const Positions others = indices_of(1 - side);
        const Stage* other = stored != type && !factors.is_guarded() && factors.is_storable(sides[1 - side][0])
                                 ? &factor(1 - side, others, stored, true)
                                 : nullptr;
        const AtPoint terms = [&](const Values& indices) {
            Values point(order.size());
            for (size_t k = 0; k < order.size(); ++k) point[order[k]] = indices[k];
            const Values g = seed_at(point);
            const Values by = other ? cast(elements_of(b, *other, picked(point, others)), type)
                                    : body_at(kernel, b, sum, point, sides[1 - side]);
            if (sum.sums_products) return Values{g[0], by[0]};
            Value conjugate = b.compute(Op::Neg, {by[1]});
            return Values{b.sub(b.mul(g[0], by[0]), b.mul(g[1], conjugate)),
                          b.add(b.mul(g[0], conjugate), b.mul(g[1], by[0]))};
        };
        b.where = sum.instr->where;
        Stage& product = emit_reduction(kernel, b, Operation::Sum, picked(sum.extents(), order), own.size(), {}, terms,
                                        sum.sums_products);
        offer_to_library(product);
        gather(shadows, factor(side, own, type, false), [&](const Values& point) {
            std::vector<Derivative> gradients;
            for (Value part : elements_of(b, product, point)) gradients.push_back({part, true});
            return gradients;
        });
    }
};

} // namespace

bool gather_product(Shadows& shadows, const Stage& sum) {
    Product product(shadows, sum);
    if (product.is_separable()) product.pull_back();
    return product.is_separable();
}

} // namespace krn::array
