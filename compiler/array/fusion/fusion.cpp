#include "compiler/array/fusion/fusion.hpp"

#include "compiler/array/buffers/overlap.hpp"

#include <algorithm>

namespace krn::array {
namespace {

using Role = Stage::Role;

// Every target takes at least 128 arguments, and a launch needs a few of its own.
constexpr size_t most_host_values = 72;
constexpr size_t most_members = 48;
// Elements this close share a cache line.
constexpr int64_t adjacent_bytes = 64;

bool prefers_columns(Accesses& accesses, const Stage& stage) {
    const Fusion::Member member{&stage, 0};
    unsigned best[2] = {UINT32_MAX, UINT32_MAX};
    for (size_t d = 0; d < stage.indices.size(); ++d)
        best[d < stage.outer] = std::min(best[d < stage.outer], locality(accesses, {&member, 1}, d).strided);
    return best[1] < best[0];
}

/// Whether they lie in different slabs of one array, as `state[0, i]` and `state[1, j]` do.
bool lie_in_other_slabs(const Access& one, const Access& other) {
    const Instr* x = subscript_of(one.instr);
    const Instr* y = subscript_of(other.instr);
    if (!x || !y || x->operands[0]->operands != y->operands[0]->operands) return false;
    const auto may_meet = [](Value p, Value q) {
        return !p->integer() || !q->integer() || p->integer() == q->integer();
    };
    return !std::ranges::equal(x->operands, y->operands, may_meet);
}

/// Whether `access` touches one of the scalars that `writes` has at the same point, or surely none at all.
bool stays_at_its_point(const Access& access, const std::vector<Access>& writes) {
    bool apart = true;
    for (const Access& write : writes) {
        if (!write.writes || write.root != access.root || lie_in_other_slabs(access, write)) continue;
        const auto distance = (access.position - write.position).constant();
        if (write.type == access.type && distance == 0) return true;
        apart = apart && write.type == access.type && distance && write.depends == 0;
    }
    return apart;
}

bool touches(const std::vector<Access>& list, Value root, bool writes) {
    return std::ranges::any_of(list,
                               [&](const Access& access) { return access.root == root && access.writes == writes; });
}

bool overwrites_input(const std::vector<Access>& writer, const std::vector<Access>& reader) {
    return std::ranges::any_of(
        writer, [&](const Access& access) { return access.writes && touches(reader, access.root, false); });
}

/// Partial results meet away from any one point, where nothing that the launch has written is to be had.
bool operation_reads(const Stage& stage, const std::vector<Access>& writer) {
    const auto reads = [&](const Instr* instr) {
        return instr->kind == Kind::Load && touches(writer, instr->operands[0], true);
    };
    return stage.role == Role::Reduce && (ir::contains(stage.instr->blocks[Stage::Combine], reads) ||
                                          ir::contains(stage.instr->blocks[Stage::Identity], reads));
}

/// Whether a float can decide a check, a branch or an address.
bool floats_steer(const Stage& stage) {
    return ir::contains({stage.instr}, [](const Instr* instr) {
        return instr->kind == Kind::Compute && !abi::is_float(instr->type) && abi::is_float(instr->operands[0]->type);
    });
}

/// Whether the one thread that follows the last sweep may overwrite what `reader` has read.
bool may_conclude(const Fusion& fusion, const Fusion::Member& reader, const std::vector<Access>& writes) {
    const auto follows = [&](const Fusion::Member& each) {
        return fusion.sweeps(*each.stage) && each.phase >= reader.phase;
    };
    const auto joins = [&](const Fusion::Member& each) { return follows(each) && each.stage->role == Role::Reduce; };
    if (std::ranges::none_of(fusion.members, follows)) return true;
    // The row's team has met since. A team with no row may read the new value, so that must do it no harm.
    return fusion.outer == 0 && !fusion.sweeps(*reader.stage) && std::ranges::any_of(fusion.members, joins) &&
           std::ranges::all_of(writes,
                               [](const Access& access) { return !access.writes || abi::is_float(access.type); }) &&
           std::ranges::none_of(fusion.members, [](const Fusion::Member& each) { return floats_steer(*each.stage); });
}

} // namespace

bool runs_alone(const Stage& stage) {
    return stage.has_effects || (stage.role != Role::Update && stage.role != Role::Reduce);
}

Movement movement(Accesses& accesses, const Stage& stage, const Access& access, size_t index) {
    if ((access.depends >> index & 1) == 0) return Movement::Still;
    const auto& dependence = accesses.of(stage).dependence;
    for (const auto& [factors, coefficient] : access.position.terms) {
        const bool moves = std::ranges::any_of(factors, [&](Value factor) {
            const auto found = dependence.find(factor);
            return factor == accesses.index(index) || (found != dependence.end() && (found->second >> index & 1) != 0);
        });
        const auto step = static_cast<int64_t>(coefficient);
        const int64_t near = adjacent_bytes / std::max(abi::size_of(access.type), 1U);
        if (moves && (factors.size() > 1 || step >= near || step <= -near)) return Movement::Strided;
    }
    return Movement::Adjacent;
}

Locality locality(Accesses& accesses, std::span<const Fusion::Member> members, size_t index) {
    Locality total;
    for (const Fusion::Member& member : members) {
        const Stage& stage = *member.stage;
        for (const Access& access : accesses.of(stage).list) {
            // What happens once for a row counts for little beside its sweep.
            if ((stage.role == Role::Reduce && access.writes) || (members.size() > 1 && stage.indices.size() <= index))
                continue;
            const Movement moves = movement(accesses, stage, access, index);
            if (moves == Movement::Strided) total.strided += access.writes ? 64 : 1;
            if (moves == Movement::Adjacent) total.adjacent += 1;
        }
    }
    return total;
}

bool Fusion::fits_domain(const Stage& stage) const {
    const Values& own = stage.extents();
    const Values row(extents.begin(), extents.begin() + static_cast<ptrdiff_t>(outer));
    if (stage.role != Role::Reduce) return own == row || (own == extents && !down_columns && !ends_sweeps);
    if (reduces())
        return own == extents && stage.outer == outer && !ends_sweeps &&
               prefers_columns(*accesses, stage) == down_columns;
    if (own == extents) return !prefers_columns(*accesses, stage);
    return !rewrites && stage.outer == outer && std::equal(row.begin(), row.end(), own.begin());
}

std::optional<unsigned> Fusion::phase_for(const Stage& stage, size_t row_rank) {
    const std::vector<Access>& own = accesses->of(stage).list;
    const bool is_row = stage.indices.size() == row_rank;
    unsigned phase = 0;
    for (const Member& member : members) {
        const std::vector<Access>& other = accesses->of(*member.stage).list;
        const auto stays = [](const std::vector<Access>& all, const std::vector<Access>& writes) {
            return std::ranges::all_of(all, [&](const Access& access) { return stays_at_its_point(access, writes); });
        };
        if (!stays(own, other) || !stays(other, own) || operation_reads(stage, other)) return std::nullopt;
        const bool member_sweeps = member.stage->indices.size() > row_rank;
        const bool writes_row = is_row || stage.role == Role::Reduce;
        if (writes_row && (reduces() || stage.role == Role::Reduce) && overwrites_input(own, other) &&
            !(is_row && stage.role != Role::Reduce && may_conclude(*this, member, own)))
            return std::nullopt;
        const bool conflicts = std::ranges::any_of(own, [&](const Access& access) {
            return touches(other, access.root, true) || (access.writes && touches(other, access.root, false));
        });
        if (!conflicts) continue;
        if (is_row && member_sweeps && member.stage->role != Role::Reduce) return std::nullopt;
        phase = std::max(phase, member.phase + (member.stage->role == Role::Reduce));
    }
    return phase;
}

bool Fusion::refuse(std::string_view reason) {
    refusal = reason;
    return false;
}

void Fusion::take_extents(const Stage& stage) {
    if (!members.empty() && stage.role != Role::Reduce) return;
    extents = stage.extents();
    outer = stage.outer;
    down_columns = stage.role == Role::Reduce && prefers_columns(*accesses, stage);
}

std::map<uint32_t, Fusion> Fusion::all(const Kernel& kernel, Accesses& accesses) {
    std::map<uint32_t, Fusion> groups;
    ir::walk(kernel.host.body, [&](const Instr* instr) {
        if (instr->kind != Kind::Stage) return;
        const Stage& stage = kernel.stage(instr);
        Fusion& group = groups.try_emplace(stage.group, accesses).first->second;
        group.take_extents(stage);
        group.members.push_back({&stage, stage.phase});
    });
    return groups;
}

bool Fusion::add(const Stage& stage) {
    if (members.empty() && runs_alone(stage)) {
        take_extents(stage);
        members.push_back({&stage, 0});
        return true;
    }
    if (!members.empty() && (runs_alone(stage) || runs_alone(*members[0].stage)))
        return refuse("a `forall`, a `groups`, a product and a step with effects each run alone");
    const StageAccesses& own = accesses->of(stage);
    unsigned phase = 0;
    if (!members.empty()) {
        if (!fits_domain(stage)) {
            const bool is_alike =
                stage.extents() == extents && (stage.role != Role::Reduce || stage.outer == outer || !reduces());
            return refuse(!is_alike     ? "they run over different indices"
                          : ends_sweeps ? "the row's result is updated in place"
                                        : "they run through memory in different directions");
        }
        const size_t added =
            std::ranges::count_if(own.host_values, [&](Value value) { return !host_values.contains(value); });
        if (members.size() == most_members || host_values.size() + added > most_host_values)
            return refuse("the launch is full");
        const auto earliest = phase_for(stage, stage.role == Role::Reduce ? stage.outer : outer);
        if (!earliest) return refuse("one uses an element that the other writes at another point");
        phase = *earliest;
    }
    take_extents(stage);
    const bool in_place =
        overwrites_input(own.list, own.list) || std::ranges::any_of(members, [&](const Member& member) {
            return overwrites_input(own.list, accesses->of(*member.stage).list);
        });
    if (reduces() && !sweeps(stage) && (in_place || ends_sweeps)) {
        for (const Member& member : members) phase = std::max(phase, member.phase + sweeps(*member.stage));
        ends_sweeps = true;
    }
    rewrites = rewrites || in_place;
    host_values.insert(own.host_values.begin(), own.host_values.end());
    members.push_back({&stage, phase});
    return true;
}

} // namespace krn::array
