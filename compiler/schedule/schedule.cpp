#include "compiler/schedule/schedule.hpp"

#include "compiler/array/dependences.hpp"
#include "compiler/array/rewrites/follow_columns.hpp"
#include "compiler/array/rewrites/one_sweep.hpp"
#include "compiler/schedule/gates.hpp"
#include "compiler/schedule/selection.hpp"

#include <algorithm>
#include <charconv>
#include <fmt/format.h>

namespace krn::schedule {
namespace {

/// The host's test that a call is one for which the choice was tuned.
Value is_tuned_for(Job& job, const Choice& choice) {
    const Kernel& kernel = job.kernel;
    Builder& b = job.b;
    Value holds = b.boolean(choice.target == job.target.name || choice.target == job.target.traits().name);
    for (const auto& [name, text] : choice.where) {
        const auto is_named = [&](Value each) { return each->text == name && kernel.sizes.contains(each); };
        const auto size = std::ranges::find_if(kernel.host.parameters, is_named);
        const auto generic = kernel.signature.generics.find(name);
        int64_t tuned = 0;
        if (size != kernel.host.parameters.end() &&
            std::from_chars(text.data(), text.data() + text.size(), tuned).ec == std::errc())
            holds = b.both(holds, b.eq(b.compute(Op::Clz, {*size}), b.compute(Op::Clz, {b.i64(tuned)})));
        else if (generic == kernel.signature.generics.end() || generic->second != text)
            return b.boolean(false);
    }
    return holds;
}

void add_candidates(Menu& menu, Job job) {
    for (const bool in_pieces : {false, true}) {
        job.in_pieces = in_pieces;
        for (const Candidate& each : !in_pieces || job.task.reduces() ? candidates_for(job) : Candidates())
            menu.schedules.emplace_back(print(each.schedule),
                                        std::visit([&](const auto& kind) { return kind.summary(job); }, each.schedule));
    }
}

/// Whether a second sweep would have to read the row from memory again.
Value pays_online(Job& job) {
    Builder& b = job.b;
    // A shorter row stays in the cache.
    constexpr int64_t short_row = 256;
    constexpr int64_t short_for_a_core = 65536;
    if (job.machine.has_cores()) return b.lt(b.i64(short_for_a_core), job.length);
    // Down the columns, every thread has a row of its own to keep there.
    constexpr int64_t short_column = 8;
    return b.select(job.down_columns, b.lt(b.i64(short_column), job.length),
                    b.both(b.lt(b.i64(short_row), job.length), b.negate(Rows::are_held(job))));
}

void launch_group(Selection selection, Menu& menu) {
    Builder& b = selection.b;
    b.where = menu.where;
    Job job = selection.job_for(selection.group);
    add_candidates(menu, job);
    const std::optional<Fusion> form = in_fewer_sweeps(selection.kernel, b, selection.accesses, selection.group);
    b.where = menu.where;
    Selection online = selection.of(form ? *form : selection.group);
    online.online = form.has_value();
    Job online_job = form ? online.job_for(*form) : job;
    if (form) add_candidates(menu, online_job);
    job.has_online_form = form.has_value();

    if (!job.task.reduces()) return selection.launch(job, true);
    // The model picks neither for empty rows, but a tuning might.
    Value has_terms = form && !selection.preferred.empty() ? b.lt(b.i64(0), job.length) : b.boolean(true);
    const auto launch_whole = [&] {
        Value pays = selection.decide(job, "online", form ? pays_online(job) : b.boolean(false));
        b.branch(
            b.both(pays, b.both(has_terms, b.boolean(form || selection.chosen))),
            [&] { online.launch(online_job, true); }, [&] { selection.launch(job, true); },
            "the rows are too long to hold");
    };
    const bool cuts_online = !selection.chosen || has(*selection.chosen, "online");
    b.branch(
        b.both(selection.decide(job, "cut", pays_to_cut(job)), has_terms),
        [&] { launch_in_pieces(cuts_online ? online : selection); }, launch_whole, "the rows are few and long");
}

/// Neighbouring threads each hold a column in registers if it is short, and otherwise this builds `otherwise`.
void launch_held_columns(Selection selection, const Builder::Body& otherwise) {
    Builder& b = selection.b;
    Job job = selection.job_for(selection.group);
    Candidates candidates;
    for (const uint32_t kept : {8, 16, 24, 32})
        if (const Rows rows{.threads = job.group_of(128), .kept = kept}; rows.refusal(job).empty())
            candidates.push_back({rows, always});
    if (candidates.empty()) return otherwise();
    b.branch(
        b.both(b.both(job.down_columns, is_picked(job, candidates.back())), fits_32_bits(job)),
        [&] { selection.launch(job, candidates); }, otherwise, "the columns are short enough to hold");
}

class Scheduler {
public:
    explicit Scheduler(Kernel& kernel)
        : choices(parse_choices(kernel.shown_at ? "" : kernel.settings.schedule)), kernel(kernel), b(kernel.host),
          accesses(kernel), groups(Fusion::all(kernel, accesses)) {}

    std::vector<Choice> choices; ///< Those that are not yet taken.
    std::vector<Entry> entries;
    std::vector<Menu> menus;

    void rebuild(Block& block) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            std::optional<Pair> pair;
            for (auto next = block.begin(); next != block.end();) {
                Instr* instr = *next++;
                if (instr->kind != Kind::Stage) {
                    if (instr->kind == Kind::Allocate && kernel.roots.at(instr).in_registers) continue;
                    for (Block& inner : instr->blocks) rebuild(inner);
                    b.append(instr);
                    continue;
                }
                const Fusion& group = groups.at(kernel.stage(instr).group);
                if (group.members.back().stage->instr != instr) continue;
                if (pair) {
                    launch_pair(*pair, group);
                    pair.reset();
                } else if (pair = pair_with_next(group, {next, block.end()}); !pair) {
                    const Selection selection = select(group);
                    launch_group(selection, menus.back());
                }
            }
        });
        block = std::move(rebuilt);
    }

private:
    /// A group that waits for the next, since one launch may serve both.
    struct Pair {
        const Fusion* first;
        bool rows_come_first;
        std::optional<Crossing> crossing;
        std::optional<Fusion> followed; ///< Otherwise: the first, with the second as its last sweep.
    };

    Kernel& kernel;
    Builder b;
    Accesses accesses;
    const std::map<uint32_t, Fusion> groups;

    Selection select(const Fusion& group) {
        const std::string name = fmt::format("{}.{}", kernel.host.name, menus.size() + 1);
        menus.push_back({name, group.members[0].stage->instr->where});
        Selection selection{kernel, b, accesses, entries, group, name};
        for (const Choice& choice : choices) {
            if (choice.launch == name && choice.target.empty())
                selection.chosen = choice.schedule;
            else if (choice.launch == name)
                selection.preferred.push_back(
                    {choice.schedule, [choice](Job& job) { return is_tuned_for(job, choice); }});
        }
        std::erase_if(choices, [&](const Choice& choice) { return choice.launch == name; });
        return selection.of(group);
    }

    std::optional<Pair> pair_with_next(const Fusion& group, std::span<Instr* const> rest) {
        if (!group.members[0].stage->crosses_next) return {};
        const auto next = std::ranges::find_if(rest, [&](Instr* instr) {
            if (instr->kind == Kind::Stage || !instr->blocks.empty()) return true;
            const Effects effects(kernel, instr);
            return effects.is_step || effects.is_barrier || effects.asserts;
        });
        if (next == rest.end() || (*next)->kind != Kind::Stage) return {};
        const Fusion& second = groups.at(kernel.stage(*next).group);
        if (auto crossing = cross(kernel, b, accesses, group, second, true)) return Pair{&group, true, crossing};
        if (auto crossing = cross(kernel, b, accesses, second, group, false)) return Pair{&group, false, crossing};
        if (auto followed = follow_columns(kernel, b, accesses, group, second))
            return Pair{&group, false, {}, followed};
        return {};
    }

    void launch_pair(const Pair& pair, const Fusion& second) {
        const size_t first_menu = menus.size();
        std::array both{select(*pair.first), select(second)};
        const auto separately = [&] {
            for (size_t k = 0; k < both.size(); ++k) launch_group(both[k], menus[first_menu + k]);
        };
        if (pair.followed) {
            const auto is_free = [](const Selection& each) { return !each.chosen && each.preferred.empty(); };
            b.where = menus[first_menu].where;
            return std::ranges::all_of(both, is_free) ? launch_held_columns(both[0].of(*pair.followed), separately)
                                                      : separately();
        }
        const size_t along = pair.rows_come_first ? 0 : 1;
        Selection rows = both[along].of(pair.crossing->fusion);
        Selection columns = both[1 - along];
        b.where = menus[first_menu + along].where;
        Job job = rows.job_for(rows.group);
        if (!may_band(job)) return separately();
        if (columns.chosen || (rows.chosen && !has(*rows.chosen, "bands")))
            separately();
        else
            launch_in_bands(rows, job, columns, *pair.crossing, separately);
        add_candidates(menus[first_menu + along], job);
    }
};

} // namespace

std::pair<std::vector<Entry>, std::vector<Menu>> schedule(Kernel& kernel) {
    Scheduler scheduler(kernel);
    scheduler.rebuild(kernel.host.body);
    apply_gates(kernel, scheduler.entries);
    for (const auto& [name, unused, target, where] : scheduler.choices)
        if (target.empty() && name.starts_with(kernel.host.name + '.'))
            throw abi::error_at("bad-schedule", kernel.locate(kernel.host.where),
                                fmt::format("there is no `{}` to schedule: the kernel's launches are numbered up to {}",
                                            name, scheduler.menus.size()));
    return {std::move(scheduler.entries), std::move(scheduler.menus)};
}

std::string describe(const std::vector<Menu>& menus, const ir::Locator& locate) {
    std::string text;
    for (const auto& [name, where, schedules] : menus) {
        const abi::Excerpt source = locate(where);
        text += fmt::format("{}: {}:{}\n", name, source.path, source.line);
        size_t widest = 0;
        for (const auto& each : schedules) widest = std::max(widest, each.first.size());
        for (const auto& [written, summary] : schedules)
            text += fmt::format("  {}={:{}}  {}\n", name, written, widest, summary);
    }
    return menus.empty() ? "no launch of its own\n" : text;
}

} // namespace krn::schedule
