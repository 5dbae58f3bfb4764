// The lengths of ragged ranges are data, and a few may hold most of the terms. Those would keep their small teams busy
// long after all others had ended.
#include "compiler/schedule/kinds/ranges.hpp"

#include "compiler/ir/marks.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::schedule {
namespace {

/// A group is through a shorter range about as soon as a second launch would be.
constexpr int64_t long_range = 1 << 15;
/// With so many terms in all, a second launch that finds nothing to do costs little beside the first.
constexpr int64_t many_terms = 1 << 23;

bool follows(const Instr* value, const Instr* origin, unsigned room = 8) {
    return value == origin || (value->kind == Kind::Compute && std::ranges::any_of(value->operands, [&](Value operand) {
                                   return room == 0 || follows(operand, origin, room - 1);
                               }));
}

/// Whether any number of threads can take its range, for any row.
bool suits(const Stage& stage) {
    Value lanes = stage.extents().back();
    if (stage.role != Stage::Role::Reduce || !stage.ragged || stage.sums_products || stage.total_of ||
        lanes->integer() || !LaneLoop(stage).count)
        return false;
    std::unordered_set<const Instr*> own{lanes};
    return !ir::contains(stage.body(), [&](const Instr* instr) {
        own.insert(instr);
        // What the host has made of the count of lanes would be wrong for another count.
        return std::ranges::any_of(instr->operands,
                                   [&](Value operand) { return !own.contains(operand) && follows(operand, lanes); });
    });
}

std::vector<const Fusion::Member*> sweeping(const Task& task) {
    std::vector<const Fusion::Member*> found;
    for (const Fusion::Member& member : task.members)
        if (task.sweeps(*member.stage)) found.push_back(&member);
    return found;
}

/// The arrays that the ranges run along bound their lengths.
Value pays_to_spread(Job& job) {
    Builder& b = job.b;
    const Stage& stage = *sweeping(job.task)[0]->stage;
    std::unordered_set<const Instr*> by_row(stage.indices.begin(), stage.indices.end() - 1);
    std::unordered_set<const Instr*> moving{stage.indices.back()};
    Value pays = nullptr;
    ir::walk(stage.body(), [&](const Instr* instr) {
        for (auto* set : {&by_row, &moving})
            if (std::ranges::any_of(instr->operands, [&](Value operand) { return set->contains(operand); }) &&
                (instr->kind == Kind::Compute || (instr->kind == Kind::For && set == &moving)))
                set->insert(instr);
        if (instr->kind != Kind::Load || !moving.contains(instr->operands[1])) return;
        const auto root = job.kernel.roots.find(instr->operands[0]);
        if (root == job.kernel.roots.end()) return;
        Value terms = root->second.span;
        Value own = b.le(b.i64(long_range), b.div(terms, b.max(job.rows, b.i64(1))));
        if (!by_row.contains(instr->operands[1])) own = b.either(own, b.le(b.i64(many_terms), terms));
        pays = pays ? b.both(pays, own) : own;
    });
    return pays ? pays : b.boolean(false);
}

Backlog allocate_backlog(Job& job) {
    Builder& b = job.b;
    const auto allocate = [&](const std::string& name, const Values& shape, Scalar type) {
        return job.kernel.allocate(b, name, shape, abi::size_of(type), abi::size_of(type));
    };
    Value room = b.i64(Backlog::room);
    Backlog backlog{allocate("counts of long ranges", {b.i64(2)}, Scalar::I64)};
    b.emit(Kind::Zero, Scalar::Void, {backlog.counts});
    backlog.items = allocate("long ranges", {b.add(job.rows, room), b.i64(2)}, Scalar::I32);
    backlog.arrivals = allocate("finished pieces", {room}, Scalar::I32);
    for (const Fusion::Member* member : sweeping(job.task))
        for (const Scalar type : member->stage->instr->results)
            backlog.totals.push_back(allocate("partial results", {room}, type));
    return backlog;
}

} // namespace

LaneLoop::LaneLoop(const Stage& stage) {
    std::unordered_set<const Instr*> inside;
    for (Instr* outer : stage.body()) {
        ir::walk({outer}, [&](Instr* instr) {
            if (!holder && instr->kind == Kind::For && follows(instr->operands[0], stage.indices.back())) {
                loop = instr;
                holder = outer;
                count = inside.contains(instr->operands[1]) ? nullptr : instr->operands[1];
            }
            if (instr != outer) inside.insert(instr);
        });
    }
}

bool parts_lengths(const Instr* instr) {
    return instr->kind == Kind::If && instr->blocks[0].size() == 1 && instr->blocks[0][0]->text == ir::lanes_share;
}

std::string Ranges::summary(const Job& job) const {
    return fmt::format("{}{} threads for each range, and {} for a long one",
                       team <= job.target.subgroup_size ? "up to " : "", team, spread != 0 ? "many groups" : "more");
}

void Ranges::list(Job& job, Candidates& candidates) {
    const uint32_t threads = job.group_of(block_threads);
    const uint32_t lanes = job.target.subgroup_size;
    const auto has_few_lanes = [=](Job& own) { return own.b.le(own.length, own.b.i64(lanes)); };
    candidates.push_back(
        {Ranges{threads, lanes, 1}, [=](Job& own) { return own.b.both(has_few_lanes(own), pays_to_spread(own)); }});
    candidates.push_back({Ranges{threads, lanes}, has_few_lanes});
    candidates.push_back({Ranges{threads, threads, 1}, pays_to_spread});
}

std::string_view Ranges::refusal(Job& job) const {
    const Task& task = job.task;
    const uint32_t lanes = job.target.subgroup_size;
    // Elsewhere a barrier may not stand under a condition that comes from memory.
    if (job.machine.has_cores() || lanes < 32 || !job.target.traits().promises_progress(job.target))
        return "it is for GPUs whose groups may wait under any condition";
    const auto members = sweeping(task);
    if (!task.reduces() || !task.has_one_line() || task.keeps_order() || job.in_pieces ||
        !std::ranges::all_of(members, [](const Fusion::Member* member) { return suits(*member->stage); }))
        return "it is for reductions over ranges that differ from row to row";
    if (threads <= lanes || threads > block_threads || (team != lanes && team != threads))
        return "`threads` must be over a sub-group and at most 256, and `team` one of those two";
    if (team == threads && spread == 0) return "a group can only leave a range to a second launch";
    if (spread != 0 && (!job.narrow || members.front()->phase != members.back()->phase))
        return "`spread` needs a single sweep";
    return job.refusal(threads);
}

Value Ranges::fits(Job& job) const { return always(job); }

Launch Ranges::launch(Job& job) const {
    Builder& b = job.b;
    RangeCode code{*this, job.across};
    Launch launch{.threads = threads, .groups = {job.rows}};
    for (const Fusion::Member* member : sweeping(job.task)) {
        const LaneLoop own(*member->stage);
        const bool is_plain =
            own.loop->text == ir::lanes_share && (own.holder == own.loop || parts_lengths(own.holder));
        if (const auto runs = is_plain ? LaneRuns::of(job, own.loop) : std::nullopt)
            code.runs.emplace(member->stage, *runs);
    }
    if (team < threads) {
        code.team_bits = job.bits_for(job.length, b.i64(std::countr_zero(team)));
        launch.bits = {code.team_bits};
        launch.groups = {b.cdiv(job.rows, b.compute(Op::Shr, {b.i64(threads), code.team_bits}))};
    }
    if (spread != 0) {
        code.backlog = allocate_backlog(job);
        code.takers = job.processors(job.machine.resident_threads / threads);
        launch.knobs = {code.backlog.counts, code.backlog.items, code.backlog.arrivals};
        Launch second{.threads = threads, .groups = {code.takers}, .knobs = launch.knobs};
        second.knobs.insert(second.knobs.end(), code.backlog.totals.begin(), code.backlog.totals.end());
        second.knobs.push_back(code.takers);
        second.emit = [code](Emitter& e) { code.second(e); };
        launch.sequels = {second};
    }
    launch.emit = [code](Emitter& e) { code.first(e); };
    return launch;
}

} // namespace krn::schedule
