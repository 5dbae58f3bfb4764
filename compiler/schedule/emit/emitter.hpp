// What each kind of schedule builds its device code with: the entry's parameters, and copies of the task's stages.
#pragma once

#include "compiler/ir/cloner.hpp"
#include "compiler/schedule/entry.hpp"

#include <array>

namespace krn::schedule {

/// A value for each axis. Those past the row's are left out where only row stages run.
using Point = Values;

class Emitter {
public:
    using Body = Builder::Body;
    struct Store {
        Value pointer;
        Value index;
        Value value;
        Location where;
        size_t point;
    };
    /// Stores that wait until every load of the stages that are fused with them has been made.
    using Stores = std::vector<Store>;

    Emitter(const Kernel& kernel, const Entry& entry, ir::Function& function);

    const Task& task;
    ir::Function& function;
    Builder b;
    const bool narrow;
    const int64_t most; ///< No index is larger.
    Values extents;     ///< Of the axes.
    /// May give the value of a load from global memory, at one of the points being run.
    std::function<Value(Cloner&, const Instr* load, const Stage&, size_t point)> replace_load;
    /// May deal with an atomic in its own way, and then returns true.
    std::function<bool(Cloner&, const Instr* atomic)> replace_atomic;
    /// Its points reach one element by different sums, so equal loads are sought by their polynomials. The arrays of
    /// its guarded loads must not be empty.
    bool shares_loads = false;

    size_t body_size() const;
    /// Whether the axis is known to hold whole vectors.
    bool has_whole_vectors(size_t axis) const;
    Value from_host(Value value);
    Value knob(Value value) const { return knob_copies.at(value); }
    /// These two tell the proofs that the value is at least 0, and at most `highest` or under `extent`.
    Value bounded(Value value, int64_t highest);
    Value below(Value value, Value extent);
    Value group(unsigned dimension);
    Value thread() { return b.cast(b.pure(Kind::ThreadId, Scalar::I32, {}), Scalar::I64); }
    /// The remainder and the quotient of a division by 2^bits.
    std::pair<Value, Value> split(Value value, Value bits);
    Value share(uint64_t bytes, const std::string& name);
    /// Fills in the axes from `begin` to `end`, but for those in `skipped`, from one number.
    void unflatten(Point& point, size_t begin, size_t end, std::initializer_list<size_t> skipped, Value position);
    Values extents_of(size_t begin, size_t end, std::initializer_list<size_t> skipped) const;
    /// Runs `body`, and then forgets what it learnt of cells.
    void scoped(const Body& body);
    void when(Value condition, const Body& yes, const Body& no = {});
    /// As `when`, but what `body` stores is still known after it: as zero, where it did not run.
    void when_keeping(Value condition, Stores& stores, const Body& body);
    void loop(Value begin, Value end, Value step, const std::function<void(Value)>& body);
    Cloner cloner_for(const Stage& stage, const Point& point);
    /// The same, but its loads find what earlier stages have stored, and its stores go to `stores` as point `number`'s.
    Cloner fused_cloner(const Stage& stage, const Point& point, size_t number, Stores& stores);
    /// Runs a block at several points in step, so that all their loads are in flight together. Returns what each
    /// yields.
    std::vector<Values> run(const Stage& stage, Stage::Part part, const std::vector<Point>& points, Stores& stores,
                            const std::vector<Values>& left = {});
    /// Each run of `width` points stores under its own condition.
    void flush(const Stores& stores, const Values& conditions = {}, size_t width = 1);
    /// If `present` is not empty, only the points for which it holds store anything.
    void run_all(const std::vector<Point>& points, const Values& present = {});

private:
    /// One scalar of an array.
    struct Cell {
        Value root;
        Scalar type;
        Polynomial position;
        Value condition = nullptr; ///< Of a guarded load.
        bool operator<(const Cell& other) const;
    };

    const Kernel& kernel;
    const Entry& entry;
    Polynomials polynomials;
    std::unordered_map<Value, Value> host_copies;
    std::unordered_map<Value, Value> knob_copies;
    std::array<Value, 3> first_groups{};
    /// What the cells hold that this thread has read or written, in the blocks around the current one.
    std::map<Cell, Value> cells;
    /// The values of guarded loads at the points being run.
    std::map<std::pair<const Instr*, size_t>, Value> loaded_early;

    void declare_parameters();
    void load_early(const GuardedLoad& guarded, std::vector<Cloner>& cloners);
    bool intercept(Cloner& cloner, const Instr* instr, const Stage& stage, size_t point, size_t level, Stores& stores);
};

} // namespace krn::schedule
