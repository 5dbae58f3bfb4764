// Dimensions of a few elements, such as the coordinates of a point, are kept within one thread. A stage over such a
// dimension then gives all its components at once, and does only once the work that they share.
#include "compiler/array/accesses.hpp"
#include "compiler/array/passes.hpp"
#include "compiler/array/portable/order.hpp"
#include "compiler/ir/cloner.hpp"
#include "runtime/abi/layout.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>
#include <utility>

namespace krn::array {
namespace {

using Role = Stage::Role;
using InstrSet = std::unordered_set<const Instr*>;

constexpr int64_t most_components = 16;
/// Of a stage once it is unrolled.
constexpr int64_t most_results = 32;
constexpr int64_t most_instructions = 2000;
/// Growing the set of stages takes time for each pair.
constexpr size_t most_stages = 256;

bool has(IndexSet set, size_t d) { return (set >> d & 1) != 0; }
bool is_exit(const Instr* instr) { return instr->kind == Kind::Exit; }
bool uses(const Instr* instr, const InstrSet& set) {
    return std::ranges::any_of(instr->operands, [&](Value operand) { return set.contains(operand); });
}

int64_t size_of(const Block& block) {
    int64_t size = 0;
    ir::walk(block, [&](Instr*) { ++size; });
    return size;
}

/// Whether the index picks components, as opposed to moving a window.
bool picks_components(const Block& block, const Instr* index) {
    bool picks = false;
    const bool computes = ir::contains(block, [&](const Instr* instr) {
        if (std::ranges::count(instr->operands, index) == 0) return false;
        const bool is_subscript = instr->kind == Kind::Subscript || instr->kind == Kind::Element;
        picks |= is_subscript;
        return !is_subscript && instr->kind != Kind::Check &&
               (instr->kind != Kind::Compute || !abi::is_comparison(instr->op));
    });
    return picks && !computes;
}

bool loops_over_components(const Instr* instr) {
    const Values& range = instr->operands;
    return instr->kind == Kind::For && range[0]->integer() == 0 &&
           abi::is_short(range[1]->integer().value_or(0), false) && range[2]->integer() == 1 &&
           picks_components(instr->blocks[0], instr) && !ir::contains(instr->blocks[0], is_exit);
}

int64_t unrolled_size(const Block& block) {
    int64_t size = 0;
    for (Instr* instr : block) {
        const int64_t copies = loops_over_components(instr) ? *instr->operands[1]->integer() : 1;
        size += 1;
        for (const Block& inner : instr->blocks) size += copies * unrolled_size(inner);
    }
    return std::min(size, most_instructions + 1);
}

/// All that may differ when one of `indices` does. A region is in it if it cannot run once for all.
InstrSet dependents(const Block& body, InstrSet indices) {
    InstrSet found = std::move(indices);
    const std::function<void(const Block&, bool)> visit = [&](const Block& block, bool is_inside) {
        for (Instr* instr : block) {
            const auto is_found = [&](const Instr* inner) { return found.contains(inner); };
            const bool may_part = ir::contains({instr}, is_exit) && ir::contains({instr}, is_found);
            if (is_inside || may_part || uses(instr, found)) found.insert(instr);
            if (instr->kind == Kind::Set && found.contains(instr)) found.insert(instr->operands[0]);
            for (const Block& inner : instr->blocks) visit(inner, found.contains(instr));
        }
    };
    for (size_t before = 0; before != found.size();) {
        before = found.size();
        visit(body, false);
    }
    return found;
}

class Unroller {
public:
    explicit Unroller(Kernel& kernel)
        : kernel(kernel), b(kernel.host),
          has_cores(kernel.settings.target.traits().machine(kernel.settings.target).has_cores()) {}

    void run() {
        survey();
        if (stages.size() > most_stages) return;
        for (Stage* stage : stages) mark_near_product(*stage);
        for (Stage* stage : stages) choose_dimensions(*stage);
        for (Stage* stage : stages) {
            Facts& own = facts[stage];
            if (!may_rebuild(*stage)) continue;
            own.has_loops =
                ir::contains(stage->body(), loops_over_components) && unrolled_size(stage->body()) <= most_instructions;
            if (shares_work(*stage) || reduces_points(*stage) ||
                (has_cores ? breaks_vectors(*stage) : stores_reduced_vectors(*stage)))
                choose(*stage);
            if ((own.has_loops || is_short_reduction(*stage)) && (has_cores || own.dimensions == 0))
                for (Stage* other : own.sources) choose(*other);
        }
        for (Stage* stage : stages) rebuild(*stage);
    }

private:
    struct Facts {
        std::vector<Stage*> sources; ///< Those whose elements it takes.
        std::vector<Stage*> readers;
        bool near_product = false;      ///< The library's product wants it as it is.
        bool is_read_elsewhere = false; ///< Than in the body of a stage.
        bool has_loops = false;         ///< Over components.
        bool is_chosen = false;
        IndexSet dimensions = 0; ///< That could be unrolled.
        Values shape;            ///< Their extents.
        int64_t components = 1;
        size_t leaves = 0; ///< Of one component.
    };

    Kernel& kernel;
    Builder b;
    /// On a GPU, stores that are not neighbours cost more than a few loads that are made again.
    const bool has_cores;
    std::vector<Stage*> stages;
    std::unordered_map<const Stage*, Facts> facts;

    bool is_tiny(Value extent) const { return abi::is_short(extent->integer().value_or(0), has_cores); }

    void survey() {
        InstrSet in_bodies;
        ir::walk(kernel.host.body, [&](Instr* instr) {
            if (instr->kind == Kind::Element && !in_bodies.contains(instr))
                facts[&kernel.stage(instr->operands[0])].is_read_elsewhere = true;
            if (instr->kind != Kind::Stage) return;
            Stage* stage = stages.emplace_back(&kernel.stage(instr));
            facts[stage].near_product = stage->multiplies_matrices;
            facts[stage].leaves = instr->results.size();
            for (const Block& part : instr->blocks) {
                ir::walk(part, [&](Instr* inner) {
                    if (inner->kind != Kind::Element) return;
                    Stage* source = &kernel.stage(inner->operands[0]);
                    if (&part == &stage->body()) in_bodies.insert(inner);
                    facts[stage].sources.push_back(source);
                    facts[source].readers.push_back(stage);
                });
            }
        });
    }

    void mark_near_product(const Stage& stage) {
        const Facts& own = facts[&stage];
        for (const auto* linked : {&own.sources, &own.readers})
            for (const Stage* other : *linked)
                if (own.near_product && !std::exchange(facts[other].near_product, true)) mark_near_product(*other);
    }

    bool may_rebuild(const Stage& stage) {
        const bool is_array_work =
            stage.role == Role::Value || stage.role == Role::Update || stage.role == Role::Reduce;
        return is_array_work && !stage.has_effects && !facts[&stage].near_product;
    }

    void choose_dimensions(const Stage& stage) {
        Facts& own = facts[&stage];
        if (!may_rebuild(stage) || own.is_read_elsewhere ||
            !std::ranges::all_of(own.readers, [&](const Stage* reader) { return may_rebuild(*reader); }) ||
            std::ranges::all_of(stage.extents(), [&](Value extent) { return is_tiny(extent); }))
            return;
        const int64_t room =
            std::min({most_components, most_results / std::max<int64_t>(std::ssize(stage.instr->results), 1),
                      most_instructions / std::max<int64_t>(unrolled_size(stage.body()), 1)});
        for (size_t d = stage.outer; d-- > 0;) {
            Value extent = stage.extents()[d];
            if (!is_tiny(extent) || own.components * *extent->integer() > room) continue;
            own.dimensions |= IndexSet{1} << d;
            own.shape.insert(own.shape.begin(), extent);
            own.components *= *extent->integer();
        }
    }

    /// Whether some components make the same loads on each trip of a loop, or at each step of the reduction.
    bool shares_work(const Stage& stage) {
        const Facts& own = facts[&stage];
        const bool reduces = stage.role == Role::Reduce;
        // With more indices, a schedule has better ones to share loads along.
        if (own.dimensions == 0 || (reduces && stage.outer - own.shape.size() > 2)) return false;
        InstrSet others;
        for (size_t d = reduces ? stage.outer : 0; d < stage.indices.size(); ++d)
            if (!has(own.dimensions, d)) others.insert(stage.indices[d]);
        const InstrSet moving = dependents(stage.body(), others);
        for (size_t d = 0; d < stage.outer; ++d) {
            if (!has(own.dimensions, d)) continue;
            const InstrSet apart = dependents(stage.body(), {stage.indices[d]});
            const auto is_shared = [&](const Instr* instr) {
                return (instr->kind == Kind::Load || instr->kind == Kind::Element) && uses(instr, moving) &&
                       !apart.contains(instr);
            };
            const auto repeats_shared = [&](const Instr* instr) {
                return instr->kind == Kind::For && (has_cores || !loops_over_components(instr)) &&
                       ir::contains(instr->blocks[0], is_shared);
            };
            if (reduces ? ir::contains(stage.body(), is_shared) : ir::contains(stage.body(), repeats_shared))
                return true;
        }
        return false;
    }

    /// Whether it runs down an array of points, as a centre of mass does. Each component would otherwise read them all.
    bool reduces_points(const Stage& stage) {
        if (stage.role != Role::Reduce || stage.outer == 0 || !has(facts[&stage].dimensions, stage.outer - 1))
            return false;
        return ir::contains(stage.body(), [&](const Instr* instr) {
            const Values& subscripts = instr->operands;
            return instr->kind == Kind::Subscript && subscripts.size() > 2 &&
                   subscripts.back() == stage.indices[stage.outer - 1] && subscripts.end()[-2] == stage.indices.back();
        });
    }

    /// Whether a GPU's thread could store a whole point at once, and so reduce over its components only once.
    bool stores_reduced_vectors(const Stage& stage) {
        const Facts& own = facts[&stage];
        return stage.role == Role::Update && stage.outer > 1 && own.dimensions == IndexSet{1} << (stage.outer - 1) &&
               own.components != 3 && follows_short_reduction(stage);
    }

    bool follows_short_reduction(const Stage& stage, unsigned room = 3) {
        return room > 0 && std::ranges::any_of(facts[&stage].sources, [&](const Stage* source) {
                   return facts[source].has_loops || is_short_reduction(*source) ||
                          follows_short_reduction(*source, room - 1);
               });
    }

    /// Whether a core's vector would hold only a point's components, or else one component of each point, since the
    /// last dimensions are tiny and do not merge with the others. Unrolled, it takes whole points, and parts them by
    /// shuffles.
    bool breaks_vectors(const Stage& stage) {
        if (stage.role != Role::Update || stage.outer < 2 || !has(facts[&stage].dimensions, stage.outer - 1))
            return false;
        int64_t run = 1;
        for (size_t count = 1; count <= stage.outer && (count == 1 || merges_last(stage, count)); ++count) {
            run *= std::min(stage.extents()[stage.outer - count]->integer().value_or(INT64_MAX), most_components + 1);
            if (run > most_components) return false;
        }
        return true;
    }

    /// Whether all that moves with the last `count` indices goes through them as one run.
    bool merges_last(const Stage& stage, size_t count) {
        if (stage.role == Role::Reduce) return false;
        const auto last = std::span(stage.indices).last(count);
        const InstrSet moving = dependents(stage.body(), {last.begin(), last.end()});
        return !ir::contains(stage.body(), [&](const Instr* instr) {
            if ((instr->kind != Kind::Subscript && instr->kind != Kind::Element) || !uses(instr, moving)) return false;
            if (instr->operands.size() <= count || !std::ranges::equal(std::span(instr->operands).last(count), last))
                return true;
            Value from = instr->operands[0];
            return instr->kind == Kind::Element ? !merges_last(kernel.stage(from), count) : has_gap(from, count);
        });
    }

    /// Before the last `count - 1` dimensions, which have constant sizes.
    static bool has_gap(Value array, size_t count) {
        const Layout layout = Layout::of(array);
        const size_t d = layout.shape.size() - count;
        const auto [apart, step] = std::pair(layout.strides[d]->integer(), layout.strides[d + 1]->integer());
        return !apart || !step || *apart != *step * layout.shape[d + 1]->integer().value_or(0);
    }

    /// Those that it could fuse with must keep in step.
    void choose(const Stage& stage) {
        Facts& own = facts[&stage];
        if (own.dimensions == 0 || std::exchange(own.is_chosen, true)) return;
        const auto row = [](const Stage& each) { return std::span(each.extents()).first(each.outer); };
        for (const auto* linked : {&own.sources, &own.readers})
            for (const Stage* other : *linked) choose(*other);
        for (const Stage* other : stages)
            if (std::ranges::equal(row(*other), row(stage))) choose(*other);
    }

    bool is_short_reduction(const Stage& stage) {
        if (needs_fixed_order(kernel, stage)) return false;
        return stage.role == Role::Reduce && may_rebuild(stage) && stage.outer > 0 &&
               stage.indices.size() == stage.outer + 1 && is_tiny(stage.extents().back()) &&
               picks_components(stage.body(), stage.indices.back()) &&
               size_of(stage.body()) * std::max<int64_t>(*stage.extents().back()->integer(), 4) *
                       facts[&stage].components <=
                   most_instructions;
    }

    void replace_body(Stage& stage, const std::function<Values()>& build) {
        Block body;
        b.inside(body, [&] {
            const Values results = build();
            if (stage.role != Role::Update) b.emit(Kind::Yield, Scalar::Void, results);
        });
        stage.instr->blocks[Stage::Body] = std::move(body);
    }

    void unroll_loops(Stage& stage) {
        Cloner cloner(b);
        cloner.intercept = [&](Cloner& self, const Instr* instr) {
            if (!loops_over_components(instr)) return false;
            for (int64_t k = 0; k < *instr->operands[1]->integer(); ++k) {
                self.copies[instr] = b.i64(k);
                self.copy(instr->blocks[0]);
            }
            return true;
        };
        replace_body(stage, [&] {
            cloner.copy(stage.body());
            return cloner.yielded;
        });
    }

    Values run_part(const Stage& stage, Stage::Part part, const Values& left = {}, const Values& right = {}) {
        Cloner cloner(b);
        for (size_t k = 0; k < left.size(); ++k) {
            cloner.copies[stage.left[k]] = left[k];
            cloner.copies[stage.right[k]] = right[k];
        }
        cloner.copy(stage.instr->blocks[part]);
        return cloner.yielded;
    }

    /// As a value, it can be computed where it is read.
    void turn_into_value(Stage& stage) {
        replace_body(stage, [&] {
            Values total = run_part(stage, Stage::Identity);
            for (int64_t k = 0; k < *stage.extents().back()->integer(); ++k) {
                Cloner cloner(b);
                cloner.copies[stage.indices.back()] = b.i64(k);
                cloner.copy(stage.body());
                const Values& term = cloner.yielded;
                if (!stage.sums_products) total = run_part(stage, Stage::Combine, total, term);
                for (size_t leaf = 0; leaf < total.size() && stage.sums_products; ++leaf)
                    total[leaf] = b.compute(Op::Fma, {term[leaf], term[total.size() + leaf], total[leaf]});
            }
            return total;
        });
        stage.role = Role::Value;
        stage.sums_products = false;
        stage.left = stage.right = {};
        stage.note.clear();
        stage.instr->blocks.resize(1);
        stage.instr->operands.pop_back();
        stage.indices.pop_back();
    }

    /// Takes an element of an unrolled stage from among its results.
    bool pick_component(Cloner& cloner, const Instr* instr) {
        const Instr* element = instr->kind == Kind::Extract ? instr->operands[0] : instr;
        if (element->kind != Kind::Element) return false;
        const Stage& source = kernel.stage(element->operands[0]);
        const Facts& theirs = facts[&source];
        if (!theirs.is_chosen || instr == element) return theirs.is_chosen;
        Values kept{source.instr};
        Values unrolled;
        for (size_t d = 0; d + 1 < element->operands.size(); ++d)
            (has(theirs.dimensions, d) ? unrolled : kept).push_back(cloner(element->operands[d + 1]));
        Value all = b.pure(Kind::Element, Scalar::Void, kept);
        all->results = source.instr->results;
        Value wanted = dense_index(b, theirs.shape, unrolled);
        Value picked = nullptr;
        for (int64_t k = 0; k < theirs.components; ++k) {
            Value leaf = b.extract(all, k * theirs.leaves + instr->number);
            picked = picked ? b.select(b.eq(wanted, b.i64(k)), leaf, picked) : leaf;
        }
        cloner.copies[instr] = picked;
        return true;
    }

    /// Copies the body for every component in step, and once only what does not depend on the component.
    Values jam(const Stage& stage) {
        const Facts& own = facts[&stage];
        Cloner shared(b);
        const auto pick = [this](Cloner& cloner, const Instr* instr) { return pick_component(cloner, instr); };
        std::vector<Cloner> cloners(own.is_chosen ? own.components : 1, shared);
        InstrSet indices;
        for (size_t k = 0; k < cloners.size(); ++k) {
            cloners[k].outside = [&](Value value) { return shared(value); };
            cloners[k].intercept = pick;
            const Values place = split_index(b, own.shape, b.i64(static_cast<int64_t>(k)));
            for (size_t d = 0, next = 0; d < stage.outer && own.is_chosen; ++d)
                if (has(own.dimensions, d)) cloners[k].copies[*indices.insert(stage.indices[d]).first] = place[next++];
        }
        const InstrSet apart = dependents(stage.body(), indices);
        shared.intercept = [&](Cloner& self, const Instr* instr) {
            if (!apart.contains(instr) && instr->kind != Kind::Yield) return pick(self, instr);
            for (Cloner& cloner : cloners) cloner.copy(instr);
            return true;
        };
        shared.copy(stage.body());
        // All the left factors come before the right ones.
        Values results;
        for (size_t first = 0; first < cloners[0].yielded.size(); first += own.leaves)
            for (const Cloner& cloner : cloners)
                for (size_t leaf = 0; leaf < own.leaves; ++leaf) results.push_back(cloner.yielded[first + leaf]);
        return results;
    }

    void repeat_operation(Stage& stage, int64_t components) {
        Values left, right, combined, identity;
        Block combine, start;
        for (int64_t k = 0; k < components; ++k) {
            Values x, y;
            for (Value leaf : stage.left) {
                left.push_back(x.emplace_back(kernel.argument(leaf->type)));
                right.push_back(y.emplace_back(kernel.argument(leaf->type)));
            }
            const auto into = [](Values& all, const Values& more) { all.insert(all.end(), more.begin(), more.end()); };
            b.inside(combine, [&] { into(combined, run_part(stage, Stage::Combine, x, y)); });
            b.inside(start, [&] { into(identity, run_part(stage, Stage::Identity)); });
        }
        b.inside(combine, [&] { b.emit(Kind::Yield, Scalar::Void, combined); });
        b.inside(start, [&] { b.emit(Kind::Yield, Scalar::Void, identity); });
        stage.instr->blocks[Stage::Combine] = std::move(combine);
        stage.instr->blocks[Stage::Identity] = std::move(start);
        stage.left = left;
        stage.right = right;
    }

    void drop_dimensions(Stage& stage) {
        const Facts& own = facts[&stage];
        for (size_t d = stage.outer; d-- > 0;) {
            if (!has(own.dimensions, d)) continue;
            stage.indices.erase(stage.indices.begin() + static_cast<ptrdiff_t>(d));
            stage.instr->operands.erase(stage.instr->operands.begin() + static_cast<ptrdiff_t>(d));
            --stage.outer;
        }
        for (size_t d = 0; d < stage.indices.size(); ++d) stage.indices[d]->number = d;
        const std::vector<Scalar> one = stage.instr->results;
        for (int64_t k = 1; k < own.components; ++k)
            stage.instr->results.insert(stage.instr->results.end(), one.begin(), one.end());
        if (stage.role == Role::Reduce) repeat_operation(stage, own.components);
    }

    void rebuild(Stage& stage) {
        const Facts& own = facts[&stage];
        if (own.has_loops) unroll_loops(stage);
        if (is_short_reduction(stage)) turn_into_value(stage);
        const auto is_chosen = [&](const Stage* other) { return facts[other].is_chosen; };
        if (!own.is_chosen && std::ranges::none_of(own.sources, is_chosen)) return;
        replace_body(stage, [&] { return jam(stage); });
        remove_dead_code(stage.instr->blocks[Stage::Body]);
        if (own.is_chosen) drop_dimensions(stage);
    }
};

} // namespace

void unroll_components(Kernel& kernel) {
    if (kernel.settings.fuse && kernel.settings.optimise && !kernel.settings.sanitize) Unroller(kernel).run();
}

} // namespace krn::array
