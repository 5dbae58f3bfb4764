// What every part of the checker shares: its state, its errors and limits, and the making of nodes.
#pragma once

#include "dsl/check/values/value.hpp"
#include "dsl/library.hpp"
#include "dsl/limits.hpp"
#include "dsl/restore.hpp"
#include "runtime/abi/capabilities.hpp"

namespace krn::dsl::check {

using enum Diagnostic;
using abi::Op;
using abi::Scalar;
using Syntax = syntax::Expr;
using Form = expr::Operation::Form;
using SyntaxList = std::span<const Syntax* const>;

/// Where code runs. A `fn` has an instance for each level that it is called from.
struct Level {
    bool device = false;
    int64_t group_size = 0; ///< 0 outside `groups`.
    uint32_t subgroup_size = 0;
    bool is_pinned = false; ///< The program has chosen that size.
};

/// An index of the statement being checked. If it has no range, it collects the sizes that it subscripts.
struct OpenIndex {
    Binder binder;
    const Expr* dependent_size = nullptr; ///< A size that varies with an earlier index.
    /// Of one of the indices that `..i` may turn out to stand for: their list, which is one null until that is known.
    Exprs* spread = nullptr;
};

/// The new indices of a destination, or those of a launch: declared, but not yet in scope.
struct PendingIndices {
    std::string_view owner;
    bool in_subscript = false; ///< Of a destination.
    std::vector<std::string_view> names;
    std::vector<Binder> binders;
    std::vector<std::pair<std::string_view, Value>> spreads; ///< Each `..i`, and the list of its indices.
};

/// A function, as checked for one set of generics and arguments.
struct Instance {
    Function* function = nullptr;
    uint64_t size = 0; ///< What a call adds to its caller's.
    bool saw_subgroup_size = false;
    bool open = true;                ///< Its body is being checked.
    size_t number = 0;               ///< Counts up, so a caller that is still open has a lower one.
    const Instance* cycle = nullptr; ///< The outermost of its callers that it calls in turn.
};

/// The state of checking one function, lambda, struct or constant.
struct Frame {
    Frame* caller = nullptr;
    Location call;
    std::vector<std::pair<const syntax::Parameter*, Value>> arguments; ///< As the caller gave them.
    std::string title; ///< Names an instance in notes. Empty if the code does not depend on its caller.
    const syntax::Item* item = nullptr;
    const Module* module = nullptr;
    const Lineage* lineage = nullptr;
    Level level;
    Scopes scopes;

    Instance* instance = nullptr;
    std::string generics_key; ///< Stands for the item and its generics.
    Function* function = nullptr;
    Block* block = nullptr;
    bool reachable = true;
    bool is_refused = false;         ///< A `const assert` has failed, so the rest is not checked.
    bool short_circuit = false;      ///< In a constant: a side that is not needed is not checked.
    bool saw_subgroup_size = false;  ///< Outside `groups`.
    const Variable* broke = nullptr; ///< Set by `break`, in a `const for` that also has `continue`.
    unsigned nesting = 0;            ///< Of the statement being checked.
    unsigned deepest = 0;
    std::vector<const Variable*> sizes; ///< Those that the parameters' dimensions bind.
    std::vector<OpenIndex*> indices;
    PendingIndices* pending = nullptr;
    Lets snapshots; ///< What lambdas have captured, until the enclosing call or `let` takes it.
};

/// Unwinds to the next statement, once an error is recorded.
struct Abandoned {};
/// Ends the whole check.
struct Stopped {};
struct StructInstance {
    const syntax::Item* item;
    Values generics;
    unsigned depth;
};
struct ConstantInstance {
    bool started = false; ///< And not yet finished.
    bool saw_subgroup_size = false;
    std::optional<Value> value;
};

struct FlatParameters;

struct Context {
    const Modules& modules;
    const abi::Settings& settings;
    Checked& out;
    Types types{out.types};
    Diagnostics diagnostics;
    Frame* frame = nullptr;
    unsigned depth = 0;
    uint64_t spent = 0; ///< In the innermost kernel.
    uint64_t spent_in_all = 0;

    std::unordered_map<std::string, Instance> instances;
    std::unordered_map<const Function*, unsigned> depths;
    std::unordered_map<const Function*, std::function<void(Location)>> unchecked_rules; ///< Each checks a `@backward`.
    std::unordered_map<std::string, const Type*> structs;                               ///< Null while being laid out.
    std::unordered_map<const Type*, StructInstance> struct_instances;
    std::map<std::pair<const syntax::Item*, uint32_t>, ConstantInstance> constants;
    std::unordered_map<const syntax::Item*, std::shared_ptr<const FlatParameters>> flat_parameters;
    std::unordered_map<const syntax::Item*, std::string_view> open_sizes; ///< Of a struct: see `open_size`.
    std::deque<Literal> literals;
    std::deque<Values> tuples;
    std::deque<Views> views;
    std::deque<Callable> callables;
    std::deque<Lineage> lineages;
    std::deque<Exprs> size_lists;
    std::deque<std::string> texts;
    /// Set by an editor, to see what each local name is bound to. The library's kernels are then only skimmed.
    std::function<void(Location, const Value&)> on_declaration;
};

void record(Context& cx, Report error);
[[noreturn]] void fail(Context& cx, Report error);
template <class... Parts>
[[noreturn, gnu::noinline]] void fail(Context& cx, Location where, Diagnostic id, const Parts&... parts) {
    fail(cx, report(where, id, parts...));
}
[[noreturn]] void wrong_kind(Context& cx, const Value& value, std::string_view wanted);
[[noreturn]] void stop(Context& cx, Location where, Diagnostic id, uint64_t limit);
/// Runs `work`, and then throws if there was any error.
void run(Context& cx, const std::function<void()>& work, const Locate& locate = {});
Restore<unsigned> descend(Context& cx, Location where);
/// Counts work that is done now.
void spend(Context& cx, uint64_t operations, Location where);
/// Counts what a call brings into the kernel being checked.
void charge(Context& cx, uint64_t operations, Location where);
void reach(Context& cx, unsigned depth, Location where);
std::unique_ptr<Frame> new_frame(Context& cx, const Module* module, Location call);
const Expr* make(Context& cx, const Type* type, Location where, decltype(Expr::node) node);
const Variable* new_variable(Context& cx, std::string_view name, const Type* type, Location where);
const Expr* name_of(Context& cx, const Variable* variable, Location where);
const Expr* with(Context& cx, Lets lets, const Expr* value);
/// Names `value` in `lets`, unless it is a constant.
const Expr* once(Context& cx, const Expr* value, Lets& lets);
void emit(Context& cx, Location where, decltype(Stmt::node) node);
std::string_view as_user_wrote(const Context& cx, std::string_view what);
void require_device(Context& cx, std::string_view what, Location where);
void require_groups(Context& cx, std::string_view what, Location where);
std::string description(const Value& value);

} // namespace krn::dsl::check
