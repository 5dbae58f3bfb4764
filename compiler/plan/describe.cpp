// A plan in words: the host's code is run with what is known, and each step that it reaches adds a line.
#include "compiler/plan/describe.hpp"

#include "compiler/plan/lines.hpp"
#include "compiler/plan/traffic.hpp"
#include "runtime/abi/text.hpp"

#include <algorithm>
#include <fmt/args.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utility>

namespace krn::plan {
namespace {

using namespace schedule;

// A loop or a call that would go past these is shown as it is written. Effort counts the host's instructions.
constexpr size_t most_trips = 4096;
constexpr size_t effort_for_a_loop = 1 << 20;
constexpr size_t effort_in_all = 1 << 22;
constexpr size_t effort_of_a_line = 100;

std::string spell_bytes(double bytes) {
    if (bytes < 1000) return abi::counted(static_cast<uint64_t>(bytes), "byte");
    constexpr std::string_view prefixes = "kMGTPE";
    size_t k = 0;
    for (bytes /= 1000; bytes >= 999.5 && k + 1 < prefixes.size(); ++k) bytes /= 1000;
    return fmt::format("{:.3g} {}B", bytes, prefixes[k]);
}

/// What the walks of a kernel and of its callees share.
struct Session {
    Description description;
    /// The kernels whose whole plans are shown, with their titles.
    std::vector<std::pair<Scheduled, std::string>> whole;
    /// The calls under way, with how much was in doubt as each began.
    std::vector<std::pair<const Kernel*, size_t>> calls;
    size_t effort = 0;
    std::optional<size_t> loop_limit; ///< The effort at which the loops being run are given up.
    uint64_t addresses = 0;

    std::string title_of(const Scheduled& scheduled) {
        size_t namesakes = 1;
        const std::string& name = scheduled.kernel->host.name;
        for (const auto& [other, title] : whole) {
            if (other.kernel == scheduled.kernel) return title;
            namesakes += other.kernel->host.name == name;
        }
        return whole.emplace_back(scheduled, namesakes == 1 ? name : fmt::format("{} ({})", name, namesakes)).second;
    }
};

class Walk {
public:
    /// With no knowledge, it runs nothing. `called_at` stands for the lines of a callee that shows none of its own.
    Walk(Session& session, Scheduled scheduled, const std::optional<Knowledge>& given, size_t doubt = 0,
         Location called_at = {})
        : session(session), scheduled(std::move(scheduled)), kernel(*this->scheduled.kernel), runs(given.has_value()),
          known(given.value_or(Knowledge())), called_at(called_at), doubt(doubt) {}

    Lines all() {
        session.calls.emplace_back(&kernel, doubt);
        Lines lines = region(nullptr, [&] { return describe(kernel.host.body); });
        session.calls.pop_back();
        return lines;
    }

    /// Whether any way leads to this point. If none does, a check has failed or a block has been left.
    bool is_reached = true;

private:
    struct Exit {
        const Instr* target;
        Knowledge::Cells cells;
    };

    Session& session;
    const Scheduled scheduled;
    const Kernel& kernel;
    const bool runs;
    Knowledge known;
    const Location called_at;
    size_t doubt;            ///< How many branches and loops around this point may not run.
    std::vector<Exit> exits; ///< Those that may have been taken, and whose targets have not ended.
    /// Of each open region, `doubt + exits.size()` at its start.
    std::unordered_map<const Instr*, size_t> doubt_before;
    size_t steps = 0; ///< The lines so far that do more than steer.
    std::unordered_set<const Instr*> unallocated;
    const Task* cited = nullptr;

    /// Whether a call has been followed into a kernel that shows no lines of its own.
    bool is_within_library() const { return called_at.line != 0 && kernel.shown_at; }

    Line cite(Location where) const { return {ir::citation(kernel.locate(where)), where}; }

    Location shown(Location where) const {
        if (!is_within_library() || where.line != kernel.shown_at->line) return where;
        return kernel.locate(where).path == kernel.shown_at->path ? called_at : where;
    }

    Lines step(const Instr* instr, std::string text, Lines inner = {}) {
        ++steps;
        session.effort += effort_of_a_line;
        return {{std::move(text), shown(instr->where), std::move(inner)}};
    }

    Lines step_at_line(const Instr* instr, std::string_view text) {
        return step(instr, fmt::format("{} (line {})", text, shown(instr->where).line));
    }

    std::string bare_name(const Instr* memory) const {
        const auto given = known.names.find(memory);
        return given != known.names.end() ? given->second : memory->text;
    }

    std::string name(const Instr* memory) const {
        return bare_name(memory).empty() ? "a temporary" : "`" + bare_name(memory) + "`";
    }

    /// The launch's source lines, and why it does not run in a better way.
    Lines explain(const Task& task) const {
        std::set<std::pair<uint32_t, uint32_t>> places;
        std::set<std::string> remarks;
        for (const Fusion::Member& member : task.members) {
            const Stage& stage = *member.stage;
            places.emplace(shown(stage.instr->where).file, shown(stage.instr->where).line);
            for (const Location& where : stage.inlined) places.emplace(shown(where).file, shown(where).line);
            if (!stage.apart.empty() && !kernel.shown_at)
                remarks.insert("not fused with the launch before: " + stage.apart);
            if (!stage.note.empty()) remarks.insert("note: " + stage.note);
        }
        if (is_within_library()) places.erase({called_at.file, called_at.line});
        Lines lines;
        for (const auto& [file, line] : places) lines.push_back(cite({file, line, 1, 0}));
        for (const std::string& remark : remarks) lines.push_back({remark});
        return lines;
    }

    Lines launch(const Instr* instr) {
        const Entry& entry = scheduled.entries->at(instr->number);
        std::vector<int64_t> grid;
        for (size_t d = 0; d < 3; ++d)
            if (const Known count = known.of(instr->operands[d])) grid.push_back(static_cast<int64_t>(*count));
        if (runs && std::ranges::any_of(grid, [](int64_t count) { return count < 1; })) return {};
        session.description.entries.emplace(&kernel, instr->number);

        std::vector<std::string> figures;
        if (runs && entry.task->first().role != Stage::Role::Groups && !entry.task->first().joins_pieces)
            figures.push_back(fmt::format("schedule {}={}", entry.name, entry.schedule));
        if (runs && grid.size() == 3) {
            while (grid.size() > 1 && grid.back() == 1) grid.pop_back();
            figures.push_back(fmt::format("{} group{} of {}", fmt::join(grid, " x "),
                                          grid == std::vector<int64_t>{1} ? "" : "s",
                                          abi::counted(entry.threads, "thread")));
        }
        if (const auto bytes = runs ? traffic(kernel, entry, known) : std::nullopt)
            figures.push_back("moves about " + spell_bytes(*bytes));
        for (const Fusion::Member& member : entry.task->members)
            ir::walk({member.stage->instr}, [&](const Instr*) { ++session.effort; });
        Lines details;
        if (!figures.empty()) details.push_back({fmt::format("{}", fmt::join(figures, ", "))});
        // The ways to run one task say once what it is.
        if (std::exchange(cited, entry.task.get()) != entry.task.get()) append(details, explain(*entry.task));
        // Further in than the steps of a branch would be.
        for (Line& detail : details) detail.text.insert(0, "  ");
        return step(instr, fmt::format("launch {}: {}", entry.symbol, entry.summary), std::move(details));
    }

    Lines check(const Instr* instr) {
        const Known holds = known.of(instr->operands[0]);
        if (!runs || !holds) return step_at_line(instr, "check " + known.spell(instr->operands[0]));
        if (*holds != 0) return {};
        is_reached = false;
        std::string message = kernel.sites.at(instr->number).message;
        fmt::dynamic_format_arg_store<fmt::format_context> values;
        for (size_t k = 1; k < instr->operands.size(); ++k) values.push_back(known.spell(instr->operands[k]));
        try {
            message = fmt::vformat(message, values);
        } catch (const fmt::format_error&) { // NOLINT(bugprone-empty-catch): a field's format needs a number.
        }
        return step_at_line(instr, "fail: " + message);
    }

    Lines allocate(const Instr* instr) {
        known.set(instr, made_up_address(++session.addresses));
        unallocated.erase(instr);
        std::vector<std::string> factors;
        std::optional<double> bytes = 1;
        for (Value factor : instr->operands) {
            const Known size = known.of(factor);
            bytes = bytes && size ? std::optional(*bytes * static_cast<double>(*size)) : std::nullopt;
            factors.push_back(size || factor->text.empty() ? known.spell(factor, 1) : factor->text);
        }
        if (runs && bytes == 0) {
            unallocated.insert(instr);
            return {};
        }
        const std::string size =
            runs && bytes ? spell_bytes(*bytes) : fmt::format("{} bytes", fmt::join(factors, " * "));
        return step(instr,
                    fmt::format("allocate {}{}, {}", instr->text.empty() ? "" : "the temporary ", name(instr), size));
    }

    Lines snapshot(const Instr* instr) {
        const Known overlaps = known.of(instr->operands[0]);
        known.names[instr] = bare_name(instr->operands[1]);
        unallocated.erase(instr);
        if (overlaps == 0) {
            known.set(instr, known.of(instr->operands[1]));
            unallocated.insert(instr);
            return {};
        }
        // A copy is aligned as its original is.
        const Known original = known.of(instr->operands[1]);
        known.set(instr, overlaps && original ? Known(made_up_address(++session.addresses) + *original % 16) : Known());
        return step_at_line(instr, fmt::format("copy part of {}{} it overlaps a written argument", name(instr),
                                               overlaps ? ", since" : " if"));
    }

    Lines call(const Instr* instr) {
        const Scheduled callee = scheduled.callee(static_cast<uint32_t>(instr->number));
        const size_t all_doubt = doubt + exits.size();
        const bool may_never_end = std::ranges::any_of(session.calls, [&](const auto& under_way) {
            return under_way.first == callee.kernel && under_way.second < all_doubt;
        });
        if (!runs || may_never_end || session.effort > effort_in_all)
            return step_at_line(instr, "call " + session.title_of(callee));
        if (session.calls.size() > abi::max_call_depth) {
            is_reached = false;
            return step_at_line(instr, fmt::format("fail: calls nest more than {} deep", abi::max_call_depth));
        }
        Knowledge given;
        given.processors = known.processors;
        for (size_t k = 0; k < instr->operands.size(); ++k) {
            Value operand = instr->operands[k];
            Value parameter = callee.kernel->host.parameters.at(k);
            given.set(parameter, known.of(operand));
            given.names[parameter] = operand->type == Scalar::Pointer ? bare_name(operand) : known.spell(operand, 1);
        }
        session.effort += effort_of_a_line;
        Walk walk(session, callee, given, all_doubt, shown(instr->where));
        Lines inner = walk.all();
        is_reached = walk.is_reached;
        // How the library is divided into kernels is its own affair.
        if (inner.empty() || (is_within_library() && walk.is_within_library())) {
            steps += inner.size();
            return inner;
        }
        if (walk.is_within_library()) inner.insert(inner.begin(), cite(shown(instr->where)));
        return step(instr, fmt::format("call {} (line {}):", callee.kernel->host.name, shown(instr->where).line),
                    std::move(inner));
    }

    Lines leave(const Instr* instr) {
        const bool is_sure = doubt + exits.size() == doubt_before.at(instr->target);
        is_reached = false;
        session.effort += known.cells.size();
        exits.push_back({instr->target, known.cells});
        if (is_sure) return {};
        const bool ends_loop = instr->target && instr->target->kind != Kind::Scope;
        return {{ends_loop ? "leave the loop" : "skip the rest", shown(instr->where)}};
    }

    /// Adds another way of coming to this point.
    void join(Knowledge::Cells cells) {
        if (std::exchange(is_reached, true))
            known.meet(cells);
        else
            known.cells = std::move(cells);
    }

    /// Code that an Exit may leave. It gives no lines if it does nothing but steer within itself.
    Lines region(const Instr* target, const std::function<Lines()>& inside) {
        const size_t steps_before = steps;
        const size_t exits_before = exits.size();
        doubt_before[target] = doubt + exits.size();
        Lines lines = inside();
        for (Exit& exit : exits)
            if (exit.target == target) join(std::move(exit.cells));
        std::erase_if(exits, [&](const Exit& exit) { return exit.target == target; });
        return steps == steps_before && exits.size() == exits_before ? Lines() : lines;
    }

    Lines branch(const Instr* instr) {
        if (const Known holds = known.of(instr->operands[0])) {
            Lines lines = describe(instr->blocks[*holds != 0 ? 0 : 1]);
            // A branch to a call that has its condition in words is the compiler's own way to the library.
            const Instr* call = nullptr;
            if (*holds == 0 && !lines.empty() && !instr->text.empty())
                ir::walk(instr->blocks[0], [&](const Instr* inner) {
                    if (!call && inner->kind == Kind::Call) call = inner;
                });
            if (call) {
                const std::string& callee = kernel.calls[call->number].callee.name;
                lines.insert(lines.begin(), {fmt::format("note: `{}` is called only if {}", callee, instr->text),
                                             shown(instr->where)});
            }
            return lines;
        }
        const std::string condition = instr->text.empty() ? known.spell(instr->operands[0]) : instr->text;
        ++doubt;
        session.effort += known.cells.size();
        Knowledge::Cells other = known.cells;
        Lines yes = describe(instr->blocks[0]);
        std::swap(other, known.cells);
        const bool yes_goes_on = std::exchange(is_reached, true);
        Lines no = describe(instr->blocks[1]);
        if (yes_goes_on) join(std::move(other));
        --doubt;
        return branch_lines(condition, shown(instr->where), std::move(yes), std::move(no));
    }

    /// The lines of each trip, or nothing if what is known does not settle the trips, or they are too many.
    std::optional<std::vector<Lines>> run_trips(const Instr* loop) {
        int64_t bounds[3] = {0, INT64_MAX, 1};
        for (size_t k = 0; k < loop->operands.size(); ++k) {
            const Known bound = known.of(loop->operands[k]);
            if (!bound) return std::nullopt;
            bounds[k] = static_cast<int64_t>(*bound);
        }
        const auto [begin, end, stride] = bounds;
        if (stride < 1) return std::nullopt;
        const uint64_t count = begin < end ? (static_cast<uint64_t>(end) - begin - 1) / stride + 1 : 0;
        if (loop->kind == Kind::For && count > most_trips) return std::nullopt;
        const size_t exits_before = exits.size();
        std::vector<Lines> trips;
        while (is_reached && trips.size() < count) {
            if (exits.size() > exits_before || trips.size() == most_trips || session.effort > session.loop_limit)
                return std::nullopt;
            known.set(loop, begin + trips.size() * stride);
            cited = nullptr;
            trips.push_back(describe(loop->blocks[0]));
        }
        return trips;
    }

    Lines loop(const Instr* instr) {
        if (runs && session.effort < effort_in_all) {
            const auto outer_limit = session.loop_limit;
            session.loop_limit = outer_limit.value_or(session.effort + effort_for_a_loop);
            const Knowledge::Cells cells = known.cells;
            const size_t exits_before = exits.size();
            auto trips = run_trips(instr);
            session.loop_limit = outer_limit;
            if (trips) return trip_lines(std::move(*trips), shown(instr->where));
            known.cells = cells;
            exits.resize(exits_before);
        }
        known.set(instr, std::nullopt);
        const Values& bounds = instr->operands;
        std::string text = instr->kind == Kind::Loop
                               ? "repeat"
                               : fmt::format("for {} in {}..{}", known.spell(instr), known.spell(bounds[0], 1),
                                             known.spell(bounds[1], 1));
        if (instr->kind == Kind::For && known.of(bounds[2]) != 1) text += " step " + known.spell(bounds[2], 1);
        known.forget(instr->blocks[0]);
        const Knowledge::Cells unchanged = known.cells;
        cited = nullptr;
        ++doubt;
        Lines body = describe(instr->blocks[0]);
        --doubt;
        is_reached = false;
        if (instr->kind == Kind::For) join(unchanged);
        return {{text + ":", shown(instr->where), std::move(body)}};
    }

    Lines describe(const Instr* instr) {
        const Values& operands = instr->operands;
        switch (instr->kind) {
        case Kind::Launch: return launch(instr);
        case Kind::Call: return call(instr);
        case Kind::Check: return check(instr);
        case Kind::Allocate: return allocate(instr);
        case Kind::Snapshot: return snapshot(instr);
        case Kind::Load: return step_at_line(instr, "wait for the device, and read " + name(operands[0]));
        case Kind::Repeat:
            return operands.empty() ? Lines() : step_at_line(instr, "ask the device to repeat it until the loop ends");
        case Kind::Print: return step_at_line(instr, "print");
        case Kind::Zero:
        case Kind::Release:
            if (unallocated.contains(operands[0]) || (instr->kind == Kind::Release && is_within_library())) return {};
            return step(instr, (instr->kind == Kind::Zero ? "clear " : "release ") + name(operands[0]));
        case Kind::Exit: return leave(instr);
        case Kind::If: return branch(instr);
        case Kind::Scope: return region(instr, [&] { return describe(instr->blocks[0]); });
        case Kind::For:
        case Kind::Loop: return region(instr, [&] { return loop(instr); });
        default:
            if (runs) known.run(instr);
            return {};
        }
    }

    Lines describe(const Block& block) {
        Lines lines;
        session.effort += 1 + block.size();
        for (const Instr* instr : block)
            if (is_reached) append(lines, describe(instr));
        return lines;
    }
};

/// What the runtime does with the arguments before the first step.
Lines copies_of(const Kernel& kernel) {
    const auto& parameters = kernel.signature.parameters;
    const bool writes = std::ranges::any_of(parameters, [](const auto& p) { return p.access != abi::Access::Read; });
    Lines lines;
    for (const abi::Parameter& parameter : parameters)
        if (writes && parameter.is_array && parameter.access == abi::Access::Read)
            lines.push_back({fmt::format("copy `{}` if it overlaps a written argument{}", parameter.name,
                                         parameter.in_place ? " and is not the very same view" : "")});
    return lines;
}

} // namespace

Description describe(const Scheduled& scheduled, const std::optional<Knowledge>& call) {
    Session session{.addresses = scheduled.kernel->host.parameters.size()};
    Lines kernels;
    if (call) {
        Lines lines = Walk(session, scheduled, call).all();
        if (lines.empty()) lines.push_back({"nothing runs"});
        kernels.push_back({"kernel " + scheduled.kernel->host.name, {}, std::move(lines)});
    } else {
        session.title_of(scheduled);
    }
    for (size_t k = 0; k < session.whole.size(); ++k) {
        const auto [each, title] = session.whole[k];
        Lines lines = copies_of(*each.kernel);
        append(lines, Walk(session, each, std::nullopt).all());
        kernels.push_back({"kernel " + title, {}, std::move(lines)});
    }
    add_rows(kernels, session.description.rows);
    return std::move(session.description);
}

} // namespace krn::plan
