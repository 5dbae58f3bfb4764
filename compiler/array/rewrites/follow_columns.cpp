#include "compiler/array/rewrites/follow_columns.hpp"

#include "compiler/ir/cloner.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::array {
namespace {

using Role = Stage::Role;

/// Every target takes at least 128 arguments, and a launch needs a few of its own.
constexpr size_t most_host_values = 72;

/// With its index `place` last.
const Stage& turned(Kernel& kernel, Builder& b, const Stage& stage, const Values& extents, size_t place) {
    Stage& copy = kernel.derive_stage(Role::Update, extents, stage);
    copy.name = stage.name;
    copy.inlined = stage.inlined;
    b.inside(copy.instr->blocks[Stage::Body], [&] {
        Cloner cloner(b);
        for (size_t d = 0; d < extents.size(); ++d)
            cloner.copies[stage.indices[d]] = d == place ? copy.indices.back() : copy.indices[d - (d > place)];
        cloner.copy(stage.body());
    });
    return copy;
}

/// Whether the stage writes nothing that the group touches, and reads of its results only those of its own row.
bool keeps_to_its_row(Accesses& accesses, const Fusion& columns, const Stage& stage) {
    for (const Access& own : accesses.of(stage).list)
        for (const Fusion::Member& member : columns.members)
            for (const Access& other : accesses.of(*member.stage).list) {
                const bool is_same = other.always && other.type == own.type && other.position == own.position;
                if (own.root == other.root && (own.writes || (other.writes && !is_same))) return false;
            }
    return true;
}

} // namespace

std::optional<Fusion> follow_columns(Kernel& kernel, Builder& b, Accesses& accesses, const Fusion& columns,
                                     const Fusion& after) {
    const abi::Settings& settings = kernel.settings;
    if (settings.target.traits().machine(settings.target).has_cores()) return {};
    if (!settings.fuse || !settings.optimise || settings.sanitize || settings.floats == abi::FloatMode::Portable ||
        columns.outer == 0 || columns.outer + 1 != columns.extents.size() || after.reduces())
        return {};
    unsigned phase = 0;
    size_t host_values = 0;
    for (const auto& [stage, own] : columns.members) {
        if (runs_alone(*stage) || stage->ragged || (columns.sweeps(*stage) && stage->role != Role::Reduce)) return {};
        phase = std::max(phase, own + (stage->role == Role::Reduce));
        host_values += accesses.of(*stage).host_values.size();
    }
    for (const Fusion::Member& member : after.members) {
        if (member.stage->role != Role::Update || runs_alone(*member.stage)) return {};
        host_values += accesses.of(*member.stage).host_values.size();
    }
    for (size_t place = 0; place < columns.outer && host_values <= most_host_values; ++place) {
        Values extents(columns.extents.begin(), columns.extents.end() - 1);
        extents.insert(extents.begin() + static_cast<ptrdiff_t>(place), columns.extents.back());
        if (extents != after.extents) continue;
        Fusion form = columns;
        const bool fits = std::ranges::all_of(after.members, [&](const Fusion::Member& member) {
            form.members.push_back({&turned(kernel, b, *member.stage, columns.extents, place), phase});
            return keeps_to_its_row(accesses, columns, *form.members.back().stage);
        });
        if (fits) return form;
    }
    return {};
}

} // namespace krn::array
