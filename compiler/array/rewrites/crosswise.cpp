// Reductions down the columns of an array that a neighbouring group reads along its rows.
#include "compiler/array/rewrites/crosswise.hpp"

#include "compiler/ir/cloner.hpp"

#include <algorithm>

namespace krn::array {
namespace {

using Role = Stage::Role;

struct Roots {
    std::unordered_set<Value> written;
    std::unordered_set<Value> touched;
    std::unordered_set<Value> whole; ///< Touched at a place that moves with every index.

    Roots(Accesses& accesses, const Fusion& group) {
        for (const Fusion::Member& member : group.members) {
            for (const Access& access : accesses.of(*member.stage).list) {
                touched.insert(access.root);
                if (access.writes) written.insert(access.root);
                if (access.depends + 1 == IndexSet{1} << group.extents.size()) whole.insert(access.root);
            }
        }
    }
};

bool meet(const std::unordered_set<Value>& some, const std::unordered_set<Value>& others) {
    return std::ranges::any_of(some, [&](Value root) { return others.contains(root); });
}

/// Whether some array that moves with every index is dense along this one.
bool is_dense_along(Accesses& accesses, const Fusion& group, size_t index) {
    return std::ranges::any_of(group.members, [&](const Fusion::Member& member) {
        return std::ranges::any_of(accesses.of(*member.stage).list, [&](const Access& access) {
            return access.depends + 1 == IndexSet{1} << group.extents.size() &&
                   access.position.slope(accesses.index(index)) == Polynomial::of(1);
        });
    });
}

/// Whether its one sweep only reduces, in any order, and needs nothing that the group writes.
bool only_reduces(Accesses& accesses, const Fusion& columns, const Roots& roots) {
    return std::ranges::all_of(columns.members, [&](const Fusion::Member& member) {
        const Stage& stage = *member.stage;
        const auto is_own = [&](const Access& access) { return !access.writes && roots.written.contains(access.root); };
        return !columns.sweeps(stage) || (stage.role == Role::Reduce && stage.commutes() && !stage.ragged &&
                                          std::ranges::none_of(accesses.of(stage).list, is_own));
    });
}

const Stage& turned(Kernel& kernel, Builder& b, const Stage& stage, const Values& extents) {
    Stage& copy = kernel.derive_stage(Role::Reduce, extents, stage);
    copy.outer = extents.size() - stage.outer;
    copy.crosswise = true;
    copy.name = stage.name;
    copy.inlined = stage.inlined;
    copy.left = stage.left;
    copy.right = stage.right;
    copy.operation = stage.operation;
    copy.sums_products = stage.sums_products;
    copy.instr->results = stage.instr->results;
    for (const Stage::Part part : {Stage::Combine, Stage::Identity})
        copy.instr->blocks[part] = stage.instr->blocks[part];
    b.inside(copy.instr->blocks[Stage::Body], [&] {
        Cloner cloner(b);
        for (size_t d = 0; d < extents.size(); ++d)
            cloner.copies[stage.indices[d]] = copy.indices[(d + copy.outer) % extents.size()];
        cloner.copy(stage.body());
        b.emit(Kind::Yield, Scalar::Void, cloner.yielded);
    });
    return copy;
}

} // namespace

std::optional<Crossing> cross(Kernel& kernel, Builder& b, Accesses& accesses, const Fusion& rows, const Fusion& columns,
                              bool rows_come_first) {
    if (!kernel.settings.fuse || !kernel.settings.optimise || kernel.settings.sanitize) return {};
    if (kernel.settings.floats == abi::FloatMode::Portable) return {};
    if (!columns.reduces() || columns.outer == 0 || runs_alone(*columns.members[0].stage)) return {};
    Values extents = columns.extents;
    std::ranges::rotate(extents, extents.begin() + static_cast<ptrdiff_t>(columns.outer));
    if (extents != rows.extents) return {};
    // Two reductions cross either way round, and the rows are those that lie along memory.
    const size_t last = extents.size() - 1;
    if (is_dense_along(accesses, columns, last) && !is_dense_along(accesses, rows, last)) return {};
    const Roots along(accesses, rows);
    const Roots down(accesses, columns);
    if (!meet(along.whole, down.whole) || !only_reduces(accesses, columns, down)) return {};
    if (!rows_come_first && (meet(along.written, down.touched) || meet(down.written, along.touched))) return {};

    Crossing crossing{Fusion(accesses), {}};
    for (const Fusion::Member& member : rows.members)
        if (!crossing.fusion.add(*member.stage)) return {};
    for (const Fusion::Member& member : columns.members) {
        if (!columns.sweeps(*member.stage)) continue;
        const Stage& stage = turned(kernel, b, *member.stage, extents);
        if (!crossing.fusion.add(stage)) return {};
        crossing.originals[&stage] = member.stage;
    }
    return crossing;
}

} // namespace krn::array
