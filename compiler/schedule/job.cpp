#include "compiler/schedule/job.hpp"

#include <algorithm>

namespace krn::schedule {
namespace {

constexpr int64_t vector_bytes = 16;
constexpr int64_t largest_window = 64;

/// Whether a step of `index` moves each access to the next element, if it moves it at all.
bool reads_runs(Accesses& accesses, std::span<const Fusion::Member> members, size_t index) {
    return std::ranges::all_of(members, [&](const Fusion::Member& member) {
        return std::ranges::all_of(accesses.of(*member.stage).list, [&](const Access& access) {
            const auto slope = access.position.slope(accesses.index(index));
            return (access.depends >> index & 1) == 0 || (slope && slope->constant() == 1);
        });
    });
}

size_t best_axis(const Job& job, size_t begin, size_t end) {
    const auto rank = [&](size_t axis) { return locality(job.accesses, job.task.members, job.task.axes[axis].index); };
    size_t best = end - 1;
    for (size_t axis = end - 1; axis-- > begin;)
        if (rank(axis) < rank(best)) best = axis;
    return best;
}

void choose_direction(Job& job) {
    const Task& task = job.task;
    Builder& b = job.b;
    std::vector<Fusion::Member> sweeping;
    std::ranges::copy_if(task.members, std::back_inserter(sweeping),
                         [&](const auto& member) { return task.sweeps(*member.stage); });
    const auto strided = [&](size_t axis) { return locality(job.accesses, sweeping, task.axes[axis].index).strided; };
    job.down = task.outer_axes - 1;
    for (size_t axis = job.down; axis-- > 0;)
        if (strided(axis) < strided(job.down)) job.down = axis;
    if (strided(job.down) < strided(job.across))
        job.down_columns = b.le(b.i64(job.machine.has_cores() ? 8 : 2), job.extent(job.down));
    // Where either way reads whole vectors, as in a filter, a vector of rows needs no joining of its lanes.
    else if (job.machine.has_cores() && reads_runs(job.accesses, sweeping, task.axes[job.down].index))
        job.down_columns = b.le(b.max(b.min(job.extent(job.across), b.i64(256)), b.i64(8)), job.extent(job.down));
}

} // namespace

Job::Job(Kernel& kernel, Builder& b, Accesses& accesses, std::shared_ptr<const Task> owned)
    : kernel(kernel), b(b), accesses(accesses), owned(std::move(owned)), task(*this->owned),
      target(kernel.settings.target), machine(target.traits().machine(target)) {
    const size_t count = task.axes.size();
    if (count == 0 || task.first().role == Stage::Role::Groups) return;
    if (!task.reduces()) {
        across = best_axis(*this, 0, count);
        down = across + 1 == count && count > 1 ? count - 2 : count - 1;
        return;
    }
    across = task.keeps_order() ? count - 1 : best_axis(*this, task.outer_axes, count);
    rows = b.product(task.extents(0, task.outer_axes));
    length = b.product(task.extents(task.outer_axes, count));
    down_columns = b.boolean(false);
    if (task.outer_axes > 0) choose_direction(*this);
}

std::vector<const Access*> Job::in_memory() const {
    std::vector<const Access*> all;
    for (const Fusion::Member& member : task.members)
        for (const Access& access : accesses.of(*member.stage).list)
            if (!task.in_registers.contains(access.root)) all.push_back(&access);
    return all;
}

std::optional<int64_t> Job::step_of(const Access& access, size_t axis) const {
    const auto slope = access.position.slope(accesses.index(task.axes[axis].index));
    return slope ? slope->constant() : std::nullopt;
}

size_t Job::continuation(const Access& access, size_t axis) const {
    const auto slope = [&](size_t along) { return access.position.slope(accesses.index(task.axes[along].index)); };
    const std::optional<Polynomial> own = slope(axis);
    if (!own || own->terms.empty()) return axis;
    const Polynomial whole = *own * accesses.polynomial(extent(axis));
    for (size_t other = 0; other < task.axes.size(); ++other)
        if (slope(other) == whole) return other;
    return axis;
}

bool Job::is_dense(const Access& access) const {
    Polynomial stride = Polynomial::of(1);
    for (size_t axis = task.axes.size(); axis-- > 0;) {
        if (access.position.slope(accesses.index(task.axes[axis].index)) != stride) return false;
        stride = stride * accesses.polynomial(extent(axis));
    }
    const auto is_index = [](Value factor) { return factor->kind == Kind::Argument; };
    return std::ranges::all_of(access.position.terms,
                               [&](const auto& term) { return std::ranges::any_of(term.first, is_index); });
}

Value Job::processors(int64_t each) const {
    return b.mul(b.pure(Kind::Reserved, Scalar::I64, {}, abi::processors_register), b.i64(each));
}

uint32_t Job::group_of(uint32_t wanted) const {
    return machine.has_cores() ? target.subgroup_size : std::min(wanted, std::bit_floor(target.max_group_size));
}

Value Job::bits_for(Value count, Value most) const {
    return b.min(b.sub(b.i64(64), b.compute(Op::Clz, {b.sub(b.max(count, b.i64(1)), b.i64(1))})), most);
}

Vectors Job::vectors_along(size_t axis, uint32_t most) const {
    if (!target.traits().merges_accesses || !narrow || !kernel.settings.optimise || most == 1) return {};
    const size_t d = task.axes[axis].index;
    Value index = accesses.index(d);
    std::vector<const Access*> moving;
    int64_t widest = 0;
    for (const Fusion::Member& member : task.members) {
        const StageAccesses& stage = accesses.of(*member.stage);
        if (stage.has_loops || stage.instructions > largest_vector_body) return {};
        for (const Access& access : stage.list) {
            const bool is_result = member.stage->role == Stage::Role::Reduce && access.writes;
            if ((access.depends >> d & 1) == 0 || task.in_registers.contains(access.root) || is_result) continue;
            const auto slope = access.position.slope(index);
            const auto step = slope ? slope->constant() : std::nullopt;
            const bool is_gathered =
                step == 0 && std::ranges::any_of(stage.list, [&](const Access& source) {
                    return source.instr->id < access.instr->id && abi::is_integer(source.type) && !source.writes;
                });
            // As in `x[i ^ 1]`: it stays within the line that a neighbouring vector has fetched.
            const auto is_partner = [&](const auto& term) {
                return term.first.size() == 1 && term.first[0]->is(Op::Xor) && term.first[0]->operands[1]->integer();
            };
            if (step == 0 && !access.writes && std::ranges::any_of(access.position.terms, is_partner)) continue;
            if (is_gathered || (step == 0 && access.instr->kind == Kind::Atomic)) continue;
            const bool is_plain = access.instr->kind == Kind::Load || access.instr->kind == Kind::Store;
            const bool is_early = step == 1 && std::ranges::count(task.guarded, access.instr, &GuardedLoad::load) != 0;
            if (!is_plain || (!access.always && !is_early) || !step || *step <= 0 || *step > vector_bytes ||
                !kernel.roots.at(access.root).aligned)
                return {};
            const int64_t size = abi::size_of(access.type);
            // The first scalar of an element must start a vector.
            if (static_cast<uint64_t>(access.position.constant_term()) * size % vector_bytes >=
                static_cast<uint64_t>(*step * size))
                return {};
            widest = std::max(widest, *step * size);
            moving.push_back(&access);
        }
    }
    if (widest == 0 || widest >= vector_bytes) return {};
    Vectors vectors{.width = std::min(std::bit_floor(static_cast<uint32_t>(vector_bytes / widest)), most)};
    for (const Access* access : moving) {
        for (const auto& [factors, coefficient] : access->position.terms) {
            if (factors.empty() || factors == Values{index} || coefficient % vectors.width == 0) continue;
            Value chosen = nullptr;
            // A size is likelier to be a multiple than a subscript is.
            const auto merit = [&](Value factor) {
                return std::pair(factor == task.axes[axis].extent, kernel.sizes.contains(factor));
            };
            for (Value factor : factors)
                if (accesses.is_host(factor) && (!chosen || merit(chosen) <= merit(factor))) chosen = factor;
            if (!chosen) return {};
            if (std::ranges::count(vectors.multiples, chosen) == 0) vectors.multiples.push_back(chosen);
        }
    }
    return vectors;
}

Value Job::is_aligned(const Vectors& vectors) const {
    Value bits = b.i64(0);
    for (Value value : vectors.width > 1 ? vectors.multiples : Values()) bits = b.either(bits, value);
    return b.eq(b.both(bits, b.i64(vectors.width - 1)), b.i64(0));
}

std::string_view Job::refusal(uint32_t threads, uint32_t width, size_t axis) const {
    if (task.first().role == Stage::Role::Groups) return "a `groups` runs as it is written";
    if (!is_power_of_two(threads, 1, std::min(target.max_group_size, 1024U)))
        return "`threads` must be a power of two that fits in a group";
    if (width != 1 && (!is_power_of_two(width, 2, 8) || task.axes.empty() || vectors_along(axis, width).width != width))
        return "its accesses do not make vectors of that `width`";
    return {};
}

std::pair<uint32_t, int64_t> Job::window(int64_t thread_rows, bool leading) const {
    int64_t instructions = 0;
    for (const Fusion::Member& member : task.members) {
        if (task.sweeps(*member.stage) && member.stage->role != Stage::Role::Reduce) return {0, 1};
        instructions += static_cast<int64_t>(accesses.of(*member.stage).instructions);
    }
    const int64_t room = std::min(largest_window, largest_unrolled / std::max<int64_t>(instructions * thread_rows, 1));
    uint32_t axes = 0;
    int64_t points = 1;
    for (; axes < task.axes.size() - task.outer_axes && instructions <= largest_unrolled_body; ++axes) {
        const size_t axis = leading ? task.outer_axes + axes : task.axes.size() - 1 - axes;
        const int64_t size = extent(axis)->integer().value_or(0);
        if (size < 1 || size > room / points) break;
        points *= size;
    }
    return {axes, points};
}

} // namespace krn::schedule
