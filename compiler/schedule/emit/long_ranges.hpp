// A ragged sum has a branch for ranges that are far longer than the host guessed. A few such ranges would keep their
// small teams busy long after all others had ended, so the whole group takes each.
#pragma once

#include "compiler/schedule/emit/emitter.hpp"

namespace krn::schedule {

struct Job;

/// Whether each sweep of the task is such a sum, which a thread can take for any row.
bool may_share_long_ranges(const Job& job);
/// The share of the lane that ends `point`. If the range is long, that is nothing, and the variable `is_long` is set.
Values share_of_short_range(Emitter& e, const Stage& stage, const Point& point, Value is_long);
/// Its share where each thread of the group is a lane.
Values share_of_long_range(Emitter& e, const Stage& stage, const Point& point);
/// The whole group runs `body` for the number of each of its threads in which `condition` holds, in order.
void for_each_thread_that(Emitter& e, Value condition, const std::function<void(Value)>& body);

} // namespace krn::schedule
