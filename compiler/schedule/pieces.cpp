// Long rows, cut into pieces and joined afterwards.
#include "compiler/ir/cloner.hpp"
#include "compiler/schedule/selection.hpp"

#include <algorithm>
#include <utility>

namespace krn::schedule {
namespace {

Stage& finisher(Kernel& kernel, Builder& b, const Stage& stage, const Values& partials, Value pieces) {
    Values shape(stage.extents().begin(), stage.extents().begin() + static_cast<ptrdiff_t>(stage.outer));
    Stage& joined = kernel.add_stage(Stage::Role::Reduce, shape, stage.instr->where);
    kernel.add_index(joined, pieces);
    joined.name = stage.name;
    joined.left = stage.left;
    joined.right = stage.right;
    joined.operation = stage.operation;
    joined.joins_pieces = true;
    joined.instr->results = stage.instr->results;
    joined.instr->blocks[Stage::Combine] = stage.instr->blocks[Stage::Combine];
    joined.instr->blocks[Stage::Identity] = stage.instr->blocks[Stage::Identity];
    b.inside(joined.instr->blocks[Stage::Body], [&] {
        Value index = b.add(b.mul(joined.indices.back(), b.product(shape)), dense_index(b, shape, joined.indices));
        Values leaves;
        for (size_t k = 0; k < partials.size(); ++k)
            leaves.push_back(b.load(stage.instr->results[k], partials[k], index));
        b.emit(Kind::Yield, Scalar::Void, leaves);
    });
    b.inside(joined.instr->blocks[Stage::Finish], [&] {
        Cloner cloner(b);
        for (size_t d = 0; d < stage.outer; ++d) cloner.copies[stage.indices[d]] = joined.indices[d];
        cloner.copy(stage.instr->blocks[Stage::Finish]);
    });
    return joined;
}

/// Launches one sweep over pieces, and returns the stages that join them.
std::vector<const Stage*> launch_sweep(Selection& selection, Fusion sweep) {
    const auto is_reduction = [](const Fusion::Member& member) { return member.stage->role == Stage::Role::Reduce; };
    if (std::ranges::none_of(sweep.members, is_reduction)) {
        sweep.outer = sweep.extents.size();
        Job job = selection.job_for(sweep);
        selection.launch(job, false);
        return {};
    }
    Builder& b = selection.b;
    Job job = selection.job_for(sweep, true);
    const auto [if_narrow, most] = count_pieces(job, selection.shortlist(job, true));
    Value is_narrow = fits_32_bits(job, {b.mul(job.rows, most)});
    job.narrow = false;
    Value pieces = b.select(is_narrow, if_narrow, count_pieces(job, selection.shortlist(job, true)).first);
    if (pieces->kind == Kind::Compute) pieces->text = "pieces";

    std::vector<const Stage*> finishers;
    for (const Fusion::Member& member : job.task.members)
        if (is_reduction(member)) finishers.push_back(&leave_partials(job, *member.stage, job.rows, pieces));
    selection.launch(job, true, is_narrow);
    return finishers;
}

/// Whether the order of the stage and the sweep could matter.
bool meets(Accesses& accesses, const Stage& stage, const Fusion& sweep) {
    for (const Fusion::Member& member : sweep.members)
        for (const Access& theirs : accesses.of(*member.stage).list)
            for (const Access& own : accesses.of(stage).list)
                if (own.root == theirs.root && (own.writes || theirs.writes)) return true;
    return accesses.of(stage).has_checks;
}

/// Runs the stages that join pieces, and the row stages after them.
void launch_joins(Selection& selection, const std::vector<const Stage*>& stages) {
    for (size_t next = 0; next < stages.size();) {
        Fusion fusion(selection.accesses);
        while (next < stages.size() && fusion.add(*stages[next])) ++next;
        // After the join one thread runs the row stages, and before it all would.
        for (Fusion::Member& member : fusion.members)
            if (fusion.reduces() && !fusion.sweeps(*member.stage)) member.phase = std::max(member.phase, 1U);
        Job job = selection.job_for(fusion);
        job.joins = fusion.reduces();
        selection.launch(job, false, job.joins ? selection.b.boolean(false) : nullptr);
    }
}

} // namespace

std::pair<Value, Value> count_pieces(Job& job, const Candidates& candidates) {
    Builder& b = job.b;
    Value picked = b.i64(1);
    Value most = picked;
    for (auto each = candidates.rbegin(); each != candidates.rend(); ++each) {
        Value pieces = std::visit([&](const auto& kind) { return kind.launch(job).pieces; }, each->schedule);
        Value is_wanted = is_picked(job, *each);
        picked = b.select(is_wanted, pieces, picked);
        most = b.max(most, b.select(is_wanted, pieces, b.i64(1)));
    }
    return {picked, most};
}

const Stage& leave_partials(Job& job, const Stage& stage, Value count, Value pieces) {
    const std::string name = "partial " + (stage.name.empty() ? "results" : stage.name);
    Values own;
    for (const Scalar type : stage.instr->results)
        own.push_back(job.kernel.allocate(job.b, name, {count, pieces}, abi::size_of(type), abi::size_of(type)));
    job.partials.insert(job.partials.end(), own.begin(), own.end());
    return finisher(job.kernel, job.b, stage, own, pieces);
}

Value pays_to_cut(Job& job) {
    Builder& b = job.b;
    const bool has_cores = job.machine.has_cores();
    Value few = b.lt(job.rows, job.processors(2));
    if (job.down_columns->integer() != 0)
        few = b.select(job.down_columns, b.lt(b.i64(1), Columns::wanted_pieces(job)), few);
    Value long_row = b.select(job.down_columns, b.i64(has_cores ? 4096 : 256), b.i64(has_cores ? 65536 : 16384));
    Value pays = b.either(b.both(few, b.lt(long_row, job.length)), b.lt(b.mul(long_row, b.i64(64)), job.length));
    // A cluster that holds a row is quicker than several launches, however few the rows.
    if (job.machine.largest_cluster > 1) pays = b.both(pays, b.either(job.down_columns, b.negate(Rows::are_held(job))));
    return b.either(pays, b.either(Strips::want_pieces(job), Columns::want_bands(job)));
}

void launch_in_pieces(Selection& selection) {
    const Fusion& fusion = selection.group;
    unsigned phases = 0;
    for (const Fusion::Member& member : fusion.members) phases = std::max(phases, member.phase + 1);
    std::vector<const Stage*> rows;
    for (unsigned phase = 0; phase <= phases; ++phase) {
        Fusion sweep = fusion;
        sweep.members.clear();
        for (const Fusion::Member& member : fusion.members) {
            if (member.phase != phase) continue;
            if (fusion.sweeps(*member.stage))
                sweep.members.push_back({member.stage, 0});
            else
                rows.push_back(member.stage);
        }
        // Stages that the first sweep does not need save a launch by waiting for its join.
        const bool may_wait = phase == 0 && !sweep.members.empty() && std::ranges::none_of(rows, [&](const Stage* row) {
                                  return meets(selection.accesses, *row, sweep);
                              });
        const std::vector<const Stage*> waiting = may_wait ? std::exchange(rows, {}) : std::vector<const Stage*>();
        launch_joins(selection, rows);
        rows = sweep.members.empty() ? std::vector<const Stage*>{} : launch_sweep(selection, sweep);
        rows.insert(rows.end(), waiting.begin(), waiting.end());
    }
}

} // namespace krn::schedule
