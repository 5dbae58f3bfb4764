// `for t { u[box] = f(u) }` moves all of `u` through memory at each step. This makes a loop whose body takes several
// steps at once, `u[box] = f(f(f(u)))`, and leaves the loop as it was written for the steps that remain.
#include "compiler/array/passes.hpp"
#include "compiler/array/steps.hpp"
#include "compiler/ir/cloner.hpp"
#include "compiler/ir/polynomial.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::array {
namespace {

/// Instructions of one point of the joined steps. Each step multiplies them by the number of neighbours.
constexpr int64_t largest_point = 2000;
/// The furthest that joined steps may read. Beyond this a block of points is mostly halo.
constexpr int64_t longest_reach = 4;
/// A smaller box stays in the caches, and a narrower one is mostly edge, where joined steps share nothing.
constexpr int64_t points_for_a_processor = 1 << 16;
constexpr int64_t least_rows = 128;
constexpr int64_t least_columns = 256;

/// An Update that reads its destination only at constant distances from where it writes.
struct Stencil {
    const Stage* stage = nullptr;
    const Instr* store = nullptr;
    std::unordered_map<const Instr*, std::vector<int64_t>> distances; ///< By each load of the destination.
    int64_t reach = 0;
    int64_t instructions = 0;
};

/// The constants by which two elements of one array are apart, if the stage's indices can go that way.
std::optional<std::vector<int64_t>> distance(const Stage& stage, Value from, Value to) {
    const size_t rank = stage.indices.size();
    if (from->kind != Kind::Subscript || to->kind != Kind::Subscript || from->operands[0] != to->operands[0] ||
        from->operands.size() != rank + 1)
        return std::nullopt;
    Polynomials polynomials;
    std::vector<int64_t> apart;
    for (size_t d = 0; d < rank; ++d) {
        const Polynomial& own = polynomials.of(from->operands[d + 1]);
        const auto steps = (polynomials.of(to->operands[d + 1]) - own).constant();
        if (!(own - Polynomial::of(stage.indices[d])).constant() || steps < -longest_reach || steps > longest_reach)
            return std::nullopt;
        apart.push_back(*steps);
    }
    return apart;
}

std::optional<Stencil> stencil_of(const Kernel& kernel, const Stage& stage) {
    if (stage.role != Stage::Role::Update || stage.has_effects || stage.body().empty() ||
        stage.body().back()->kind != Kind::Store)
        return std::nullopt;
    Stencil stencil{&stage, stage.body().back()};
    for (const Instr* instr : stage.body()) {
        if (instr == stencil.store || instr->kind == Kind::Check) continue;
        const bool is_costly = abi::is_approximate(instr->op) || instr->op == Op::Sqrt;
        if (instr->kind != Kind::Load && instr->kind != Kind::Subscript && (instr->kind != Kind::Compute || is_costly))
            return std::nullopt;
        ++stencil.instructions;
        if (instr->kind != Kind::Load || instr->operands[0] != stencil.store->operands[0]) continue;
        const auto apart = distance(stage, stencil.store->operands[1], instr->operands[1]);
        if (!apart || instr->type != stencil.store->operands[2]->type) return std::nullopt;
        for (const int64_t steps : *apart) stencil.reach = std::max(stencil.reach, std::abs(steps));
        stencil.distances[instr] = *apart;
    }
    return stencil.reach > 0 && !may_fail(kernel, stage) ? std::optional(stencil) : std::nullopt;
}

/// The loop's one stage, if all else in it is the same at each trip.
std::optional<Stencil> repeated_stencil(const Kernel& kernel, Instr* loop) {
    const Block& body = loop->blocks[0];
    const auto is_other = [](const Instr* instr) {
        return instr->kind != Kind::Compute && instr->kind != Kind::Check && instr->kind != Kind::Array;
    };
    const auto counts = [&](const Instr* instr) { return std::ranges::count(instr->operands, loop) != 0; };
    if (loop->type != Scalar::I64 || loop->operands[2]->integer() != 1 || std::ranges::count_if(body, is_other) != 1 ||
        ir::contains(body, counts))
        return std::nullopt;
    const auto stage = std::ranges::find_if(body, is_other);
    const auto is_check = [](const Instr* instr) { return instr->kind == Kind::Check; };
    if ((*stage)->kind != Kind::Stage || std::any_of(stage, body.end(), is_check)) return std::nullopt;
    return stencil_of(kernel, kernel.stage(*stage));
}

const abi::MachineModel& machine_of(const Kernel& kernel) {
    return kernel.settings.target.traits().machine(kernel.settings.target);
}

Value is_large(const Kernel& kernel, Builder& b, const Values& extents) {
    Value points = b.product(extents);
    Value large = b.both(b.le(b.i64(machine_of(kernel).processors * points_for_a_processor), points),
                         b.le(points, b.i64(narrow_limit / 2)));
    for (size_t d = 0; d < extents.size(); ++d)
        large = b.both(large, b.le(b.i64(d + 1 < extents.size() ? least_rows : least_columns), extents[d]));
    return large;
}

int64_t steps_to_join(const Kernel& kernel, const Stencil& stencil) {
    const size_t rank = stencil.stage->indices.size();
    const int64_t most = machine_of(kernel).has_cores() || rank > 2 ? 2 : 3;
    // Each neighbour brings the test of whether it is in the box.
    const int64_t own = stencil.instructions + std::ssize(stencil.distances) * static_cast<int64_t>(4 + 4 * rank);
    int64_t steps = 1;
    for (int64_t size = stencil.instructions; steps < most && (steps + 1) * stencil.reach <= longest_reach; ++steps) {
        size = own + std::ssize(stencil.distances) * size;
        if (size > largest_point) break;
    }
    return steps;
}

class Joiner {
public:
    Joiner(Builder& b, Cloner& host, const Stencil& stencil, const Stage& joined)
        : b(b), host(host), stencil(stencil), joined(joined) {}

    void run(int64_t steps) {
        Cloner last = step(std::vector<int64_t>(joined.indices.size()), steps);
        last.copy(stencil.store);
    }

private:
    Builder& b;
    Cloner& host;
    const Stencil& stencil;
    const Stage& joined;

    /// Computes the point at `shift` after so many steps. It must lie in the box.
    Cloner step(const std::vector<int64_t>& shift, int64_t steps) {
        Cloner cloner(b);
        cloner.outside = [this](Value value) { return host(value); };
        for (size_t d = 0; d < shift.size(); ++d)
            cloner.copies[stencil.stage->indices[d]] = b.add(joined.indices[d], b.i64(shift[d]));
        for (const Instr* instr : stencil.stage->body()) {
            if (instr == stencil.store || instr->kind == Kind::Check) continue;
            if (steps > 1 && stencil.distances.contains(instr))
                cloner.copies[instr] = neighbour(cloner, instr, shift, steps - 1);
            else
                cloner.copy(instr);
        }
        return cloner;
    }

    /// What lies outside the box never changes.
    Value neighbour(Cloner& reader, const Instr* load, std::vector<int64_t> shift, int64_t steps) {
        Value inside = b.boolean(true);
        for (size_t d = 0; d < shift.size(); ++d) {
            const int64_t apart = stencil.distances.at(load)[d];
            shift[d] += apart;
            Value index = b.add(joined.indices[d], b.i64(shift[d]));
            if (apart < 0 && shift[d] < 0) inside = b.both(inside, b.le(b.i64(0), index));
            if (apart > 0 && shift[d] > 0) inside = b.both(inside, b.lt(index, joined.extents()[d]));
        }
        const auto updated = [&] { return step(shift, steps)(stencil.store->operands[2]); };
        if (inside->integer()) return updated();
        Value result = b.variable(load->type);
        b.branch(
            inside, [&] { b.set(result, updated()); },
            [&] { b.set(result, reader.copy_onto(load, reader(load->operands))); });
        return b.get(result);
    }
};

void join(Kernel& kernel, Builder& b, Instr* loop, const Stencil& stencil, int64_t steps) {
    b.where = loop->where;
    Value begin = loop->operands[0];
    Value end = loop->operands[1];
    // A count that wraps round leaves all the steps to the loop as written.
    Value count = b.select(b.lt(begin, end), b.max(b.sub(end, begin), b.i64(0)), b.i64(0));
    Cloner ahead(b);
    for (const Instr* instr : loop->blocks[0])
        if (instr->kind == Kind::Compute) ahead.copy(instr);
    Value pays = is_large(kernel, b, ahead(stencil.stage->extents()));
    Value sweeps = b.select(pays, b.div(count, b.i64(steps)), b.i64(0));
    b.loop(b.i64(0), sweeps, b.i64(1), [&](Value) {
        Cloner host(b);
        for (Instr* instr : loop->blocks[0]) {
            if (instr->kind != Kind::Stage) {
                host.copy(instr);
                if (kernel.sizes.contains(instr)) kernel.sizes.insert(host.copies[instr]);
                continue;
            }
            Stage& joined = kernel.derive_stage(Stage::Role::Update, host(instr->operands), *stencil.stage);
            joined.note = std::to_string(steps) + " steps of the loop in one sweep";
            b.inside(joined.instr->blocks[Stage::Body], [&] { Joiner(b, host, stencil, joined).run(steps); });
            remove_dead_code(joined.instr->blocks[Stage::Body]);
            b.append(joined.instr);
        }
    });
    loop->operands[0] = b.add(begin, b.mul(sweeps, b.i64(steps)));
}

} // namespace

void join_steps(Kernel& kernel) {
    if (!kernel.settings.fuse || !kernel.settings.optimise || kernel.settings.sanitize) return;
    Builder b(kernel.host);
    rebuild_steps(b, kernel.host.body, [&](Instr* step, const Block&) {
        if (const auto stencil = step->kind == Kind::For ? repeated_stencil(kernel, step) : std::nullopt)
            if (const int64_t steps = steps_to_join(kernel, *stencil); steps > 1)
                join(kernel, b, step, *stencil, steps);
        b.append(step);
    });
}

} // namespace krn::array
