#include "compiler/schedule/selection.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::schedule {
namespace {

size_t count_loads(Accesses& accesses, std::span<const Fusion::Member> members, Value root) {
    size_t count = 0;
    for (const Fusion::Member& member : members)
        for (const Access& access : accesses.of(*member.stage).list) count += access.root == root && !access.writes;
    return count;
}

std::string_view refusal_of(const Schedule& schedule, Job& job) {
    if (Tree::is_required(job) && !std::holds_alternative<Tree>(schedule))
        return "under `--fp portable`, only `tree` keeps the order of this reduction";
    if (has(schedule, "online") && !job.online) return "none of its sums can share an earlier sweep";
    return std::visit([&](const auto& kind) { return kind.refusal(job); }, schedule);
}

} // namespace

bool has(Schedule schedule, std::string_view field) {
    return std::ranges::any_of(std::visit([](auto& kind) { return kind.fields(); }, schedule),
                               [&](const auto& each) { return each.first == field && *each.second != 0; });
}

Candidates candidates_for(Job& job) {
    Candidates all;
    if (Tree::is_required(job))
        Tree::list(job, all);
    else if (job.task.crosswise_leaves() > 0)
        Rows::list(job, all);
    else
        for_each_kind([&](auto kind) { kind.list(job, all); });
    const auto mark = [&](auto& kind) {
        if constexpr (requires { kind.online; }) kind.online = job.online;
    };
    for (Candidate& each : all) std::visit(mark, each.schedule);
    std::unordered_set<std::string> seen;
    std::erase_if(all, [&](const Candidate& each) {
        const bool is_repeated = !seen.insert(print(each.schedule)).second && !each.pays;
        return is_repeated || !refusal_of(each.schedule, job).empty();
    });
    return all;
}

Value is_picked(Job& job, const Candidate& candidate) {
    Value fits = std::visit([&](const auto& kind) { return kind.fits(job); }, candidate.schedule);
    return job.b.both(fits, candidate.pays(job));
}

Selection Selection::of(const Fusion& form) const {
    Selection other{kernel, b, accesses, entries, form, name, chosen, preferred};
    for (const Fusion::Member& member : form.members)
        for (const Access& access : accesses.of(*member.stage).list)
            if (kernel.roots.at(access.root).in_registers) other.unallocated.insert(access.root);
    return other;
}

Value Selection::decide(Job& job, std::string_view field, Value by_model) const {
    if (chosen) return b.boolean(has(*chosen, field));
    for (const Candidate& each : preferred)
        by_model = b.select(each.pays(job), b.boolean(has(each.schedule, field)), by_model);
    return by_model;
}

Job Selection::job_for(const Fusion& fusion, bool in_pieces) {
    const auto task = std::make_shared<Task>(b, accesses, fusion);
    std::unordered_set<Value> results;
    for (const Fusion::Member& member : fusion.members)
        if (in_pieces && member.stage->role == Stage::Role::Reduce)
            for (const Instr* instr : member.stage->instr->blocks[Stage::Finish])
                if (instr->kind == Kind::Store) results.insert(instr->operands[0]);
    for (Value root : task->inputs) {
        if (!task->written.contains(root)) continue;
        if (results.contains(root) || (unallocated.contains(root) && count_loads(accesses, task->members, root) ==
                                                                         count_loads(accesses, group.members, root)))
            task->in_registers.insert(root);
        else if (unallocated.erase(root) != 0)
            b.append(root);
    }
    std::erase_if(task->inputs, [&](Value value) { return task->in_registers.contains(value); });
    for (const Fusion::Member& member : task->members)
        if (kernel.settings.target.traits().merges_accesses && kernel.settings.optimise &&
            accesses.of(*member.stage).instructions <= largest_vector_body)
            std::ranges::move(find_guarded_loads(kernel, *member.stage, task->written),
                              std::back_inserter(task->guarded));
    Job job(kernel, b, accesses, task);
    job.in_pieces = in_pieces;
    job.online = online && (in_pieces || &fusion == &group);
    return job;
}

Candidates Selection::shortlist(Job& job, bool obeys) const {
    if (!obeys || !chosen) {
        Candidates all = candidates_for(job);
        std::erase_if(all, [](const Candidate& each) { return !each.pays; });
        for (const Candidate& each : preferred)
            if (obeys && has(each.schedule, "cut") == job.in_pieces &&
                has(each.schedule, "bands") == (job.task.crosswise_leaves() > 0) &&
                refusal_of(each.schedule, job).empty())
                all.insert(all.begin(), each);
        return all;
    }
    const std::string_view refusal = refusal_of(*chosen, job);
    const auto has_terms = [](Job& own) { return own.online ? own.b.lt(own.b.i64(0), own.length) : always(own); };
    if (refusal.empty()) return {{*chosen, has_terms}};
    if (!job.narrow) return {};
    throw abi::error_at("bad-schedule", kernel.locate(b.where),
                        fmt::format("`{}` cannot run as `{}`: {}", name, print(*chosen), refusal));
}

void Selection::launch(Job& job, std::span<const Candidate> candidates) {
    if (candidates.empty()) {
        const std::string message = chosen ? fmt::format("these sizes do not fit `{}={}`", name, print(*chosen))
                                           : "internal compiler error: no schedule fits these sizes";
        b.emit(Kind::Check, Scalar::Void, {b.boolean(false)}, kernel.add_site(b.where, message));
        return;
    }
    const auto start_with = [&](const auto& kind) {
        const auto add = [&](const Launch& launch, const std::string& summary) -> Entry& {
            Entry& entry = entries.emplace_back(start(job, launch, entries.size()));
            entry.name = name;
            entry.schedule = print(kind);
            entry.summary = fmt::format("{}{}, {}-bit offsets", summary,
                                        launch.vectors.width > 1 ? ", vector accesses" : "", job.narrow ? 32 : 64);
            return entry;
        };
        const Launch first = kind.launch(job);
        add(first, fmt::format("{}{}{}", job.task.first().joins_pieces ? "joins the pieces, " : "", kind.summary(job),
                               job.task.is_online() ? ", with dependent sums in one sweep" : ""));
        for (const Launch& sequel : first.sequels) add(sequel, "takes what the launch before left").is_sequel = true;
    };
    b.branch(
        is_picked(job, candidates[0]), [&] { std::visit(start_with, candidates[0].schedule); },
        [&] { launch(job, candidates.subspan(1)); });
}

void Selection::launch(Job& job, bool obeys, Value is_narrow) {
    const auto with = [&](bool narrow) {
        return [&, narrow] {
            job.narrow = narrow;
            launch(job, shortlist(job, obeys));
        };
    };
    // A core's scalars are as quick in 64 bits, and then need no widening.
    if (!is_narrow && !job.task.reduces() && !chosen && prefers_scalars(job)) is_narrow = b.boolean(false);
    b.branch(is_narrow ? is_narrow : fits_32_bits(job), with(true), with(false), "offsets fit 32 bits");
}

} // namespace krn::schedule
