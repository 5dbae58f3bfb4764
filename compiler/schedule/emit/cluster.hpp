#pragma once

#include "compiler/schedule/emit/emitter.hpp"

namespace krn::schedule {

/// Passes values between the groups of a cluster. Every thread of each must make the same exchanges.
class Cluster {
public:
    /// `exchanges` has the types of the values of each, in the order in which they will be made.
    Cluster(Emitter& e, int64_t size, const std::vector<std::vector<Scalar>>& exchanges);

    /// Takes values that are the same throughout a group. Thread `t` gets those of group `t % size`.
    Values exchange(const Values& own);

    Value rank; ///< Of this group.

private:
    Emitter& e;
    Builder& b;
    const int64_t size;
    Value counters;
    int64_t made = 0;
};

} // namespace krn::schedule
