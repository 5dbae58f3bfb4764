#include "compiler/array/gradients/reverse/gather.hpp"

#include "compiler/array/gradients/reverse/solve.hpp"

#include <map>
#include <utility>

namespace krn::array {
namespace {

using Form = Axis::Form;

/// Each gather copies the body, so past this many instructions in all the rest use atomics.
constexpr size_t most_copied = 400'000;
/// A gather of this many instructions takes longer than loading its terms, which one stage can make for all the reads.
constexpr size_t dear_gather = 300;
/// Each is an array with an element for each point.
constexpr size_t most_stored_terms = 32;
/// Later passes keep a set of a stage's indices in 32 bits.
constexpr size_t most_indices = 30;

/// One scalar of the element that is read.
struct Channel {
    const Memory* gradient;
    Value array; ///< Over the gradient.
    int64_t scale;
    int64_t lane;

    bool operator==(const Channel&) const = default;
    Scalar type() const { return gradient->packing.leaves[0].type; }
};

/// The reads of one element of one array.
struct Reads {
    const Instr* owner; ///< The root or the stage.
    Value array;        ///< As the body names it. Null for a stage, and for a constant index.
    Values subscripts;
    Values shape;
    std::vector<Linear> linears;
    std::vector<Channel> channels;
    std::unordered_map<const Instr*, size_t> channel_of;
    bool in_loop = false;

    std::optional<Solution> solution;
    std::optional<size_t> stored; ///< The first of its results among the stored terms.
    const Stage* shares = nullptr;
};

/// Whether two of its elements may be one, as after `broadcast_to`.
bool may_repeat(Value array) {
    const std::function<bool(Value, int)> may_vanish = [&](Value stride, int room) {
        if (stride->is(Op::Select) || stride->integer() == 0) return true;
        return stride->is(Op::Mul) &&
               (room == 0 || may_vanish(stride->operands[0], room - 1) || may_vanish(stride->operands[1], room - 1));
    };
    return std::ranges::any_of(Layout::of(array).strides, [&](Value stride) { return may_vanish(stride, 12); });
}

class Gatherer {
public:
    Gatherer(Shadows& shadows, const Stage& stage, Seeds seeds, const OtherFactor* other_factor = nullptr)
        : shadows(shadows), kernel(shadows.kernel), b(shadows.b), stage(stage), seeds(std::move(seeds)),
          other_factor(other_factor), subscripts(b, stage) {
        b.where = stage.instr->where;
        survey(stage.body(), false);
    }

    /// Whether it is one read, and several points of the stage may make it for one element.
    bool is_one_window() {
        if (all.size() != 1 || !scattered.empty()) return false;
        const auto solution = solve(all[0], false, true);
        return solution && solution->has(Form::Solved);
    }

    void run() {
        size_t copied = 0;
        for (Reads& reads : all) {
            copied += size;
            if (copied <= most_copied) reads.solution = solve(reads, false, other_factor != nullptr);
            if (!reads.solution)
                for (const auto& [read, channel] : reads.channel_of) scattered.insert(read);
        }
        std::erase_if(all, [](const Reads& reads) { return !reads.solution; });
        store_terms();
        std::vector<Reads*> plain;
        for (Reads& reads : all) {
            if (reads.solution->assumes->integer() == 1) {
                make_shares(*plain.emplace_back(&reads));
                continue;
            }
            const auto gather_alone = [&](bool may_vanish) {
                reads.solution = solve(reads, may_vanish, other_factor != nullptr);
                make_shares(reads);
                accumulate({&reads});
            };
            b.branch(
                reads.solution->assumes, [&] { gather_alone(false); }, [&] { gather_alone(true); },
                "no stride of a subscript is 0");
        }
        accumulate(plain);
        if (!scattered.empty()) scatter();
    }

    /// The one seed is the same along the stage's indices from `outer` on.
    bool has_row_seed = false;

private:
    Shadows& shadows;
    Kernel& kernel;
    Builder& b;
    const Stage& stage;
    Seeds seeds;
    const OtherFactor* other_factor;
    Subscripts subscripts;
    std::vector<Reads> all;
    std::unordered_set<const Instr*> scattered;
    std::unordered_map<const Instr*, Value> arrays; ///< Over the gradient of each Extract that is scattered.
    size_t size = 0;
    const Stage* stored_terms = nullptr;

    void survey(const Block& block, bool in_loop) {
        for (const Instr* instr : block) {
            ++size;
            const auto carrier = instr->kind == Kind::Store ? std::nullopt : Shadows::carrier_of(instr);
            if (const Memory* gradient = carrier ? shadows.find(*carrier) : nullptr)
                note(instr, *carrier, *gradient, in_loop);
            const bool repeats = instr->kind == Kind::For || instr->kind == Kind::Loop;
            // What a rule reads to compute a gradient is not what the stage's value comes from.
            for (const Block& inner :
                 std::span(instr->blocks).first(instr->kind == Kind::Rule ? 1 : instr->blocks.size()))
                survey(inner, in_loop || repeats);
        }
    }

    /// For `bodies[i].at[d]`: the same, with the rest of each element as a further dimension.
    std::optional<Position> within_element(Value index, const Memory& gradient) {
        if (!index->is(Op::Add)) return std::nullopt;
        const auto scalars =
            static_cast<int64_t>(gradient.packing.bytes / abi::size_of(gradient.packing.leaves[0].type));
        for (const size_t side : {0, 1}) {
            const auto element = Position::of(index->operands[side]);
            if (!element || !element->subscript || element->subscript->operands.size() == 1) continue;
            Layout layout = Layout::of(element->array());
            for (Value& stride : layout.strides) stride = b.mul(stride, b.i64(element->scale));
            if (layout.offset->integer() != 0 || layout.strides.back()->integer() != scalars) continue;
            layout.offset = b.i64(element->lane);
            layout.shape.push_back(b.i64(scalars - element->lane));
            layout.strides.push_back(b.i64(1));
            Values operands = element->subscript->operands;
            operands[0] = layout.array(b);
            operands.push_back(index->operands[1 - side]);
            return Position{kernel.host.create(Kind::Subscript, Scalar::I64, operands)};
        }
        return std::nullopt;
    }

    void note(const Instr* read, Carrier carrier, const Memory& gradient, bool in_loop) {
        Reads own{.owner = carrier.instr};
        Channel channel{&gradient, nullptr, 1, 0};
        if (read->kind == Kind::Extract) {
            const Values& operands = read->operands[0]->operands;
            own.subscripts.assign(operands.begin() + 1, operands.end());
            arrays[read] = channel.array = gradient.array(b);
        } else {
            auto position = Position::of(read->operands[1]);
            if (!position) position = within_element(read->operands[1], gradient);
            if (read->kind != Kind::Load || !position || (position->subscript && may_repeat(position->array()))) {
                scattered.insert(read);
                return;
            }
            own.array = position->subscript ? position->array() : nullptr;
            own.subscripts = position->subscripts();
            channel = {&gradient,
                       own.array ? array_over(b, own.array, gradient.pointer)
                                 : Layout{gradient.pointer, b.i64(0)}.array(b),
                       position->scale, position->lane};
        }
        own.shape = Layout::of(channel.array).shape;
        for (Value subscript : own.subscripts) own.linears.push_back(subscripts.linear(subscript));
        auto found = std::ranges::find_if(all, [&](const Reads& other) {
            return other.owner == own.owner && other.array == own.array && other.linears == own.linears;
        });
        if (found == all.end()) found = all.insert(found, std::move(own));
        if (std::ranges::count(found->channels, channel) == 0) found->channels.push_back(channel);
        found->channel_of[read] = std::ranges::find(found->channels, channel) - found->channels.begin();
        found->in_loop |= in_loop;
    }

    /// In a loop of the host's, a trip may not go through all of an array for the sake of a small part.
    bool outlives_trip(const Reads& reads) const {
        return reads.channels[0].gradient->pointer->id < shadows.trip_start;
    }

    std::optional<Solution> solve(const Reads& reads, bool may_vanish, bool keeps_windows) {
        const Solution::Limits limits{!reads.in_loop && !outlives_trip(reads), keeps_windows, may_vanish};
        // Its memory of the host's code must not outlast the branch that this may stand in.
        Subscripts own(b, stage);
        auto solution = Solution::find(b, own, stage, reads.subscripts, reads.shape, limits);
        return solution && solution->extents.size() + reads.shape.size() <= most_indices ? solution : std::nullopt;
    }

    void pull_back_at(const Values& point, const std::function<bool(const Instr*)>& is_active,
                      const decltype(Border::add)& add) {
        const auto outside = [&](Value value) {
            return value->kind == Kind::Argument && value->target == stage.instr ? point[value->number] : value;
        };
        const std::vector<Derivative> gradients = seeds(point);
        Block block;
        b.inside(block, [&] {
            pull_back(kernel, b, stage.body(), {.outside = outside, .is_active = is_active, .add = add}, gradients);
        });
        trim(kernel, block);
        for (Instr* instr : block) b.append(instr);
    }

    /// Whether the read, as it was made again with these operands, is of the element that the shares are at.
    Value is_same_element(const Reads& reads, const Instr* read, const Values& operands, const Values& point,
                          const Values& at) {
        Value same = b.boolean(true);
        if (!reads.solution->has(Form::Compared)) return same;
        Values wanted;
        for (const Axis& axis : reads.solution->axes) {
            wanted.push_back(axis.form == Form::Compared ? at[axis.first]
                                                         : Arithmetic(b, stage, point).copy(axis.subscript));
        }
        Values made(operands.begin() + 1, operands.end());
        if (read->kind == Kind::Load) {
            const Channel& channel = reads.channels[reads.channel_of.at(read)];
            const auto position = Position::of(operands[1]);
            if (!position || !position->subscript)
                return b.eq(operands[1],
                            b.add(b.mul(subscript(b, reads.array, wanted), b.i64(channel.scale)), b.i64(channel.lane)));
            made = position->subscripts();
        }
        for (size_t d = 0; d < wanted.size(); ++d)
            if (reads.solution->axes[d].form == Form::Compared) same = b.both(same, b.eq(made[d], wanted[d]));
        return same;
    }

    /// Where each gather would go back through a long body, one stage does that for all the reads.
    void store_terms() {
        if (other_factor || stage.outer != stage.indices.size()) return;
        std::unordered_map<const Instr*, size_t> result_of;
        std::vector<std::pair<Reads*, size_t>> chosen;
        std::vector<Scalar> types;
        for (Reads& reads : all) {
            if (reads.solution->has(Form::Compared) || reads.solution->assumes->integer() != 1 ||
                types.size() + reads.channels.size() > most_stored_terms)
                continue;
            chosen.emplace_back(&reads, types.size());
            for (const auto& [read, channel] : reads.channel_of) result_of[read] = types.size() + channel;
            for (const Channel& channel : reads.channels) types.push_back(channel.type());
        }
        const auto terms_for = [&](const std::function<bool(const Instr*)>& is_active) -> const Stage& {
            return emit_value(kernel, b, stage.extents(), "slopes", [&](const Values& point) {
                Values sums;
                for (const Scalar type : types) b.set(sums.emplace_back(b.variable(type)), b.constant(type, 0));
                pull_back_at(point, is_active, [&](const Instr* read, const Values&, Derivative gradient) {
                    Value sum = sums[result_of.at(read)];
                    b.set(sum, b.add(b.get(sum), gradient.value));
                });
                for (Value& sum : sums) sum = b.get(sum);
                return sums;
            });
        };
        if (chosen.size() < 2 || size * 8 < dear_gather) return;
        Block trial;
        const Reads& typical = *chosen[chosen.size() / 2].first;
        b.inside(trial, [&] { terms_for([&](const Instr* read) { return typical.channel_of.contains(read); }); });
        size_t length = 0;
        ir::walk(trial, [&](const Instr*) { ++length; });
        if (length < dear_gather + 3 * types.size()) return;
        stored_terms = &terms_for([&](const Instr* read) { return result_of.contains(read); });
        for (const auto& [reads, first] : chosen) reads->stored = first;
    }

    Values terms_at(const Reads& reads, const Values& at) {
        Values sums;
        for (const Channel& channel : reads.channels)
            b.set(sums.emplace_back(b.variable(channel.type())), b.constant(channel.type(), 0));
        const size_t level = b.level();
        Value factor = nullptr;
        reads.solution->points(b, at, [&](const Values& point, Value holds) {
            std::vector<bool> is_first(sums.size(), !reads.in_loop && b.level() == level);
            const auto add = [&](const Instr* read, const Values& operands, Derivative gradient) {
                const size_t k = reads.channel_of.at(read);
                Value term = b.select(is_same_element(reads, read, operands, point, at), gradient.value,
                                      b.constant(sums[k]->type, 0));
                b.set(sums[k], is_first[k] ? term : b.add(b.get(sums[k]), term));
                is_first[k] = false;
            };
            const auto is_active = [&](const Instr* read) { return reads.channel_of.contains(read); };
            b.branch(holds, [&] {
                if (!reads.stored) return pull_back_at(point, is_active, add);
                const Values terms = elements_of(b, *stored_terms, point);
                for (size_t k = 0; k < sums.size(); ++k)
                    b.set(sums[k], b.add(b.get(sums[k]), terms[*reads.stored + k]));
            });
            if (other_factor) factor = other_factor->at(point, holds, reads.solution->worked_out);
        });
        for (Value& sum : sums) sum = b.get(sum);
        for (size_t k = 0; factor && k < reads.channels.size(); ++k) {
            sums[k] = b.cast(sums[k], factor->type);
            sums.push_back(factor);
        }
        return sums;
    }

    /// If each share has just one seed, the dimension of the shares for each index that the seed follows.
    std::optional<std::vector<size_t>> row_of_shares(const Solution& solution) const {
        if (!has_row_seed || solution.has(Form::Solved) || solution.has(Form::Compared)) return std::nullopt;
        std::vector<size_t> row(stage.outer, SIZE_MAX);
        for (const Axis& axis : solution.axes)
            for (size_t k = 0; axis.form == Form::Direct && k < axis.indices.size(); ++k)
                if (axis.indices[k] < row.size()) row[axis.indices[k]] = axis.first + k;
        return std::ranges::count(row, SIZE_MAX) == 0 ? std::optional(row) : std::nullopt;
    }

    /// The sum then need not wait for the seed, and so joins an earlier sweep, as that for a variance's mean does.
    void make_scaled_shares(Reads& reads, const std::string& name, const std::vector<size_t>& row) {
        const Solution& solution = *reads.solution;
        const Seeds given = std::exchange(seeds, [&](const Values&) {
            return std::vector<Derivative>{{b.real(derivative_type(stage.instr->results[0]), 1)}};
        });
        const Stage& sum = emit_reduction(kernel, b, Operation::Sum, solution.extents, solution.outer, name,
                                          [&](const Values& at) { return terms_at(reads, at); });
        seeds = given;
        const Values shape(solution.extents.begin(), solution.extents.begin() + static_cast<ptrdiff_t>(solution.outer));
        reads.shares = &emit_value(kernel, b, shape, name, [&](const Values& at) {
            Values point;
            for (const size_t d : row) point.push_back(at[d]);
            const Derivative seed = seeds(point)[0];
            Values shares = elements_of(b, sum, at);
            for (Value& share : shares) share = times(b, seed, share);
            return shares;
        });
    }

    void make_shares(Reads& reads) {
        b.where = stage.instr->where;
        const Solution& solution = *reads.solution;
        const std::string& name = kernel.roots.at(reads.channels[0].gradient->pointer).name;
        const AtPoint terms = [&](const Values& at) { return terms_at(reads, at); };
        if (solution.outer == solution.extents.size() && !other_factor) {
            reads.shares = &emit_value(kernel, b, solution.extents, name, terms);
            return;
        }
        if (const auto row = row_of_shares(solution)) return make_scaled_shares(reads, name, *row);
        Values extents = solution.extents;
        if (solution.outer == extents.size()) extents.push_back(b.i64(1));
        Stage& sum =
            emit_reduction(kernel, b, Operation::Sum, extents, solution.outer, name, terms, other_factor != nullptr);
        if (other_factor) other_factor->finish(sum);
        reads.shares = &sum;
    }

    /// Where in one dimension an update of a gradient runs: from `first`, for `count` elements. With no count, at it.
    struct Window {
        Value first = nullptr;
        Value count = nullptr;
        auto operator<=>(const Window&) const = default;
    };

    Window window_for(const Reads& reads, const Axis& axis) {
        if (outlives_trip(reads) && axis.form == Form::Fixed) return {axis.offset};
        if (!outlives_trip(reads) || axis.form != Form::Direct || axis.step != 1 || axis.offset->integer())
            return {b.i64(0), axis.size};
        Value count = b.i64(1);
        for (const size_t index : axis.indices) count = b.mul(count, stage.extents()[index]);
        const auto clamped = [&](Value value) { return b.min(b.max(value, b.i64(0)), axis.size); };
        return {clamped(axis.offset), b.sub(clamped(b.add(axis.offset, count)), clamped(axis.offset))};
    }

    Values shares_at(const Reads& reads, const Values& element) {
        Value holds = b.boolean(true);
        Values at;
        for (size_t d = 0; d < element.size(); ++d) {
            const Axis& axis = reads.solution->axes[d];
            if (axis.form == Form::Fixed)
                holds = b.both(holds, b.eq(element[d], axis.offset));
            else if (axis.form == Form::Direct)
                std::ranges::copy(reads.solution->share_along(b, axis, element[d], holds), std::back_inserter(at));
            else
                at.push_back(element[d]);
        }
        return only_if(b, holds, [&] { return elements_of(b, *reads.shares, at); });
    }

    /// Adds the shares to the gradients, with one update for all that lie in the same part of the same array.
    void accumulate(const std::vector<Reads*>& gathered) {
        struct Target {
            Value array;
            int64_t scale;
            std::vector<Window> windows;
            std::vector<const Reads*> parts;
        };
        std::vector<Target> targets;
        b.where = stage.instr->where;
        for (const Reads* reads : gathered) {
            std::vector<Window> windows;
            for (const Axis& axis : reads->solution->axes) windows.push_back(window_for(*reads, axis));
            for (const Channel& channel : reads->channels) {
                auto target = std::ranges::find_if(targets, [&](const Target& each) {
                    return each.array == channel.array && each.scale == channel.scale && each.windows == windows;
                });
                if (target == targets.end()) target = targets.insert(target, {channel.array, channel.scale, windows});
                if (target->parts.empty() || target->parts.back() != reads) target->parts.push_back(reads);
            }
        }
        for (const auto& [array, scale, windows, parts] : targets) {
            Values extents;
            Value exists = b.boolean(true);
            for (size_t d = 0; d < windows.size(); ++d)
                if (windows[d].count)
                    extents.push_back(windows[d].count);
                else
                    exists = b.both(exists, is_within(b, windows[d].first, parts[0]->shape[d]));
            const auto add = [&](const Values& indices) {
                Values element;
                for (auto index = indices.begin(); const Window& window : windows)
                    element.push_back(window.count ? b.add(window.first, *index++) : window.first);
                std::map<int64_t, Value> sums;
                for (const Reads* reads : parts) {
                    const Values shares = shares_at(*reads, element);
                    for (size_t k = 0; k < shares.size(); ++k) {
                        const Channel& channel = reads->channels[k];
                        if (channel.array != array || channel.scale != scale) continue;
                        Value& sum = sums[channel.lane];
                        Value share = b.cast(shares[k], channel.type());
                        sum = sum ? b.add(sum, share) : share;
                    }
                }
                Value first = b.mul(subscript(b, array, element), b.i64(scale));
                for (auto& [lane, sum] : sums)
                    sum = b.add(b.load(sum->type, array->operands[0], b.add(first, b.i64(lane))), sum);
                for (const auto& [lane, sum] : sums) b.store(array->operands[0], b.add(first, b.i64(lane)), sum);
            };
            shadows.from_products.erase(array->operands[0]);
            b.branch(exists, [&] { emit_update(kernel, b, extents, add); });
        }
    }

    void scatter() {
        b.where = stage.instr->where;
        Stage& launch = emit_update(kernel, b, stage.extents(), [&](const Values& point) {
            const auto add = [&](const Instr* read, const Values& operands, Derivative gradient) {
                Value index = read->kind == Kind::Extract
                                  ? subscript(b, arrays.at(read), {operands.begin() + 1, operands.end()})
                                  : operands[1];
                Value term = gradient.value;
                if (other_factor) term = b.mul(term, b.cast(other_factor->at(point, b.boolean(true), 0), term->type));
                b.emit(Kind::Atomic, term->type, {shadows.find(*Shadows::carrier_of(read))->pointer, index, term});
            };
            pull_back_at(point, [&](const Instr* read) { return scattered.contains(read); }, add);
        });
        launch.role = Stage::Role::Forall;
        launch.has_effects = true;
        launch.subgroup_size = kernel.settings.target.subgroup_size;
        launch.note = "a gradient that is added with atomics, since its subscripts cannot be solved";
    }
};

} // namespace

void gather(Shadows& shadows, const Stage& stage, const Seeds& seeds, bool has_row_seed) {
    Gatherer gatherer(shadows, stage, seeds);
    gatherer.has_row_seed = has_row_seed;
    gatherer.run();
}

bool gather_window(Shadows& shadows, const Stage& stage, const Seeds& seeds, const OtherFactor& other) {
    Gatherer gatherer(shadows, stage, seeds, &other);
    const bool is_window = gatherer.is_one_window();
    if (is_window) gatherer.run();
    return is_window;
}

} // namespace krn::array
