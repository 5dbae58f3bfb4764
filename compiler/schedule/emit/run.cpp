#include "compiler/schedule/emit/run.hpp"

#include "compiler/schedule/job.hpp"

namespace krn::schedule {

Run::Run(const Job& job, std::vector<size_t> own, Launch& launch) : axes(std::move(own)), reciprocals(axes.size()) {
    for (size_t k = 1; k < axes.size(); ++k) {
        if (job.extent(axes[k])->integer()) continue;
        reciprocals[k] = Reciprocal::of(job.b, job.extent(axes[k]));
        launch.knobs.insert(launch.knobs.end(), {reciprocals[k].factor, reciprocals[k].shift});
    }
}

Value Run::length(Emitter& e) const {
    Values extents;
    for (const size_t axis : axes) extents.push_back(e.extents[axis]);
    return e.bounded(e.b.product(extents), e.most);
}

void Run::place(Emitter& e, Point& point, Value position) const {
    Builder& b = e.b;
    for (size_t k = axes.size(); k-- > 1;) {
        Value extent = e.extents[axes[k]];
        const auto& [factor, shift] = reciprocals[k];
        Value quotient = factor ? Reciprocal{e.knob(factor), e.knob(shift)}.quotient(b, position) : nullptr;
        quotient =
            e.bounded(factor ? b.cast(b.cast(quotient, Scalar::I32), Scalar::I64) : b.div(position, extent), e.most);
        point[axes[k]] = e.below(b.sub(position, e.bounded(b.mul(quotient, extent), e.most)), extent);
        position = quotient;
    }
    point[axes[0]] = e.below(position, e.extents[axes[0]]);
}

} // namespace krn::schedule
