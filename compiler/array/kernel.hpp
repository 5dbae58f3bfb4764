// The array IR: a kernel between lowering and its plan. The host's function holds the steps, among them stages, whose
// blocks say in the scalar IR what happens at one point. A `let` is a value, read by Element, until fusion decides
// whether to store it. Memory is read and written by Subscript, one for each dimension. dependences.hpp has the graph.
#pragma once

#include "compiler/array/callee.hpp"
#include "compiler/ir/builder.hpp"
#include "compiler/ir/limits.hpp"
#include "runtime/abi/capabilities.hpp"
#include "runtime/abi/plan.hpp"

#include <span>
#include <unordered_map>
#include <unordered_set>

namespace krn::array {

using namespace ir;

/// The `number` of an Fma that was written as `a * b + c`, until `round_products` has seen it.
constexpr uint64_t written_as_sum = 1;

/// The `number` of an If in a Reduce's body that repeats a condition under which its result is read.
constexpr uint64_t repeats_guard = 1;
/// The `text` of a Check that the program asked for. No later step may overtake it.
constexpr std::string_view asserted = "assert";

enum class Operation : uint8_t { Sum, Prod, Min, Max, Any, All, ArgMin, ArgMax, Custom };

/// Work over a space of indices, each from 0 up to one of the instruction's operands.
struct Stage {
    enum class Role : uint8_t {
        Value,  ///< Its block yields an element, which others take with Element.
        Update, ///< Its block ends with the stores of one element.
        Reduce, ///< It has the blocks below, and gives a value for each point of its outer indices.
        Forall,
        Groups,
        Product, ///< An Update that starts from a Product, and that the library runs.
    };
    /// Of a Reduce. Combine takes `left` and `right`; Finish, once the stage has memory, stores `left`.
    enum Part : uint8_t { Body, Combine, Identity, Finish };

    Role role = Role::Value;
    Instr* instr = nullptr;
    std::string name;              ///< Of the variable that it defines, if any.
    std::vector<Location> inlined; ///< The `let`s that it computes for itself.
    Values indices;                ///< Arguments. Those from `outer` on are reduced over.
    size_t outer = 0;
    /// Besides giving its element, it writes, prints or calls foreign code, so it runs exactly once and alone.
    bool has_effects = false;
    bool only_checks = false; ///< It stands for the elements of a `let` that nothing reads, and stores nothing.

    Values left;
    Values right;
    Operation operation = Operation::Sum;
    bool sums_products = false;       ///< The body yields two factors.
    bool multiplies_matrices = false; ///< Each factor has an index that the other lacks.
    bool joins_pieces = false;        ///< It finishes another reduction, whose rows were cut up.
    bool ragged = false;              ///< Each value of its last index is one lane's share of a loop in the body.
    /// Rewrites for schedules set these two. It reduces over its outer indices, and keeps the others.
    bool crosswise = false;
    /// If set, the body yields terms of another form than the results, and this gives the results for some of them.
    std::function<Values(Builder&, std::span<const Values>)> total_of;

    /// These two serve `trap_nans`. The work-item's indices by name, and whether a library kernel made the stage.
    std::vector<std::pair<std::string, Value>> item;
    bool of_library = false;

    uint32_t threads = 0; ///< Of Groups.
    uint32_t subgroup_size = 0;
    uint32_t max_registers = 0;
    uint64_t shared_bytes = 0;

    uint32_t order = 0; ///< Its place in the source, among the ids of the host's instructions.
    std::string note;   ///< For plans: why it does not run in the best way.
    /// Fusion sets these. Stages with one number run in one launch, and no other step stands between them.
    uint32_t group = 0;
    unsigned phase = 0;
    std::string apart; ///< On a group's first: why it did not join the group before.
    bool crosses_next =
        false; ///< Likewise: one launch may serve it and the next group, since they cross or share columns.

    bool commutes() const { return operation != Operation::Custom; }
    bool sums_floats() const {
        return role == Role::Reduce && operation == Operation::Sum && !left.empty() && abi::is_float(left[0]->type);
    }
    const Values& extents() const { return instr->operands; }
    const Block& body() const { return instr->blocks[Body]; }
};

/// How the scalars of an element lie in memory.
struct Packing {
    std::vector<abi::Leaf> leaves;
    uint64_t bytes = 0;
    uint64_t alignment = 1;

    static Packing of(Scalar type) { return {{{type, 0}}, abi::size_of(type), abi::size_of(type)}; }
};

/// An argument or a temporary in global memory. Views are offsets from one of these, and no two of them share an
/// element that is written.
struct Root {
    std::string name;
    Value span = nullptr; ///< Bounds the magnitude of every index through this pointer.
    bool aligned = true;  ///< To 16 bytes.
    bool made_by_compiler = false;
    bool in_registers = false; ///< Its values pass from stage to stage within one launch, so it gets no memory.
    Packing packing = {};      ///< For derivatives, which copy whole arrays. Without leaves, the accesses tell it.
};

/// A loop in which the host runs ahead of the device. Each of its launches first reads the i64 at `stop`, and does
/// nothing if that is from 1 up to the value that the host's variable `turn` had at the launch.
struct Gate {
    Instr* loop;
    Value stop;
    Value turn;
};

struct Kernel {
    abi::Settings settings;
    ir::Locator locate;
    ir::Function host;
    /// Its parameters' registers are positions among `host.parameters`, until the plan is written.
    abi::Signature signature;
    std::vector<Values> dimensions;                ///< The sizes that each parameter must have.
    std::unordered_set<const Instr*> shape_instrs; ///< The host's first instructions, which compute them.
    /// By parameter and dimension: the host's parameter for a name that `dimensions` has as a constant.
    std::map<std::pair<size_t, size_t>, Value> fixed_sizes;
    std::deque<Stage> stages;
    std::vector<abi::Site> sites;
    std::unordered_map<Value, Root> roots;
    std::unordered_set<Value> sizes; ///< Host values from 0 to `largest_size`.
    std::vector<abi::HostCall> host_calls;
    std::vector<KernelCall> calls;
    std::vector<Gate> gates;
    /// Of a callee: what the trials for races start from.
    std::optional<Samples> samples;
    /// Of a callee whose own lines are not shown: the call that it was first lowered for.
    std::optional<abi::Excerpt> shown_at;

    Stage& stage(const Instr* instr) { return stages[instr->number]; }
    const Stage& stage(const Instr* instr) const { return stages[instr->number]; }
    /// What the runtime binds or compares a parameter's dimension with.
    Value declared_size(size_t parameter, size_t dimension) const {
        const auto fixed = fixed_sizes.find({parameter, dimension});
        return fixed != fixed_sizes.end() ? fixed->second : dimensions[parameter][dimension];
    }

    /// A stage that is in no block yet, with one empty block.
    Stage& add_stage(Stage::Role role, const Values& extents, Location where);
    /// The same, for work that a pass takes from another stage.
    Stage& derive_stage(Stage::Role role, const Values& extents, const Stage& from);
    /// Adds an index to a stage.
    Value add_index(Stage& stage, Value extent);
    Value argument(Scalar type) { return host.create(Kind::Argument, type); }
    uint32_t add_site(Location where, std::string message, const Values& values = {});
    /// Dense memory for `shape` elements of `element_bytes`, whose smallest scalar takes `leaf_bytes`.
    Value allocate(Builder& b, const std::string& name, const Values& shape, uint64_t element_bytes,
                   uint64_t leaf_bytes);
    /// The Array of a temporary that the program does not name as memory.
    Value temporary(Builder& b, const std::string& name, const Values& shape, Scalar type);
    void remove_dead_code();
    [[noreturn]] void fail(Location where, std::string_view message) const;
};

/// The operands of an Array.
struct Layout {
    Value pointer;
    Value offset;
    Values shape;
    Values strides;

    static Layout of(Value array);
    static Layout dense(Builder& b, Value pointer, const Values& shape);
    Value array(Builder& b) const;
    Value position(Builder& b, const Values& subscripts) const;
};

Value subscript(Builder& b, Value array, const Values& subscripts);
/// The position of an element in a dense row-major array.
Value dense_index(Builder& b, const Values& shape, const Values& indices);
/// The inverse of `dense_index`.
Values split_index(Builder& b, const Values& shape, Value position);

} // namespace krn::array
