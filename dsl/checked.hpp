// A checked program: one kernel and all that it reaches, with generics instantiated, names resolved, every conversion
// written out, `const if` and `const for` expanded, and constants folded. Functions passed as arguments have become
// direct calls, so a lambda's body refers to the variables of the function that wrote it.
#pragma once

#include "runtime/abi/signature.hpp"

#include <deque>
#include <variant>

namespace krn::dsl {

using abi::Location;

/// Types are interned: equal types have one address.
struct Type {
    enum class Kind : uint8_t { Void, Scalar, Complex, Struct, Array };
    struct Field {
        std::string name;
        const Type* type;
        uint64_t offset;
    };
    Kind kind = Kind::Void;
    abi::Scalar scalar = abi::Scalar::Void; ///< Of a scalar, or of each part of a complex.
    std::string name;
    std::vector<Field> fields;     ///< Of a struct, and `re` and `im` of a complex.
    const Type* element = nullptr; ///< Of an array. It is never an array itself.
    /// Of an array, each size where it is constant. There is at least one: rank 0 is the element type itself.
    std::vector<std::optional<int64_t>> shape;
    uint64_t size = 0; ///< In bytes, where every size is constant.
    uint64_t alignment = 1;
    bool is_tuple = false; ///< A struct whose fields are named by their positions.

    bool is_array() const { return kind == Kind::Array; }
    const Type* element_or_self() const { return is_array() ? element : this; }
};

/// Describes a type that is not an array to the runtime.
abi::DataType describe(const Type& type);

/// Each declaration in each instance of a function has its own.
struct Variable {
    std::string name;
    const Type* type = nullptr;
    Location where;
};

struct Expr;
struct Function;

struct Range {
    const Expr* begin = nullptr; ///< An i64, or a u64 that is no constant. Only a slice may leave out an end.
    const Expr* end = nullptr;
    const Expr* step = nullptr;
};

/// An index name and its values: a range, or else 0 up to `sizes`, which must all agree. `sizes` never mention the
/// index names of the statement that they belong to.
struct Binder {
    const Variable* index = nullptr;
    std::optional<Range> range;
    std::vector<const Expr*> sizes;
};

enum class Order : uint8_t { Relaxed, Acquire, Release, AcquireRelease };
enum class Scope : uint8_t { Group, Device, System };

// An expression marked "element-wise" may have arrays among its operands, and is then an array of their common shape.
namespace expr {

/// The bytes of a value of any fixed-size type, in C layout.
struct Constant {
    std::string bytes;
};
struct Name {
    const Variable* variable;
};
/// In the value of an `Assign`: what the destination holds now. `y += x` is `y = Current + x`.
struct Current {};
/// Element-wise. Operand types are as `abi::Op` says; a shift's amount is i64. Cast also goes from a real or a complex
/// to a complex. Complex operands take Add, Sub, Mul, Div, Neg, Eq, Ne, Abs, Sqrt, Exp and Log. Select takes any type,
/// and evaluates every operand. Bitcast also goes between structs or complex numbers and scalars of one size.
/// The first four of those may have one real operand, and Pow may have an integer exponent.
struct Operation {
    enum class Form : uint8_t {
        Plain,
        ProductFirst, ///< An Fma written as `a * b + c`.
        ProductLast,  ///< An Fma written as `c + a * b`: the addend is evaluated first.
        /// A Cast from f32 to a 16-bit float that keeps the f32 value. What is computed from it does too, until it is
        /// stored or meets a plain Cast to its own type.
        Unrounded,
    };
    abi::Op op;
    std::vector<const Expr*> operands;
    Form form = Form::Plain;
};
/// Element-wise.
struct Conjugate {
    const Expr* operand;
};
/// Evaluates one side only; also `&&` and `||`. The condition is a scalar, and the sides are not arrays of run-time
/// size.
struct Conditional {
    const Expr* condition;
    const Expr* yes;
    const Expr* no;
};
/// A place, if `base` is. Of an array of structs, the array of that field, with the field's own dimensions last.
struct Field {
    const Expr* base;
    unsigned index;
};
/// A struct or a complex, with its fields in the order of declaration. A field that is not an array is element-wise.
struct Construct {
    std::vector<const Expr*> fields;
};
/// The items are all of one fixed-size type, which may be an array.
struct List {
    std::vector<const Expr*> items;
};
/// A place, if `base` is. There is one subscript for each dimension: an index of any integer type, or a slice.
struct Subscript {
    const Expr* base;
    std::vector<std::variant<const Expr*, Range>> subscripts;
};
/// `array.shape[dimension]` or `array.stride[dimension]`. No element is read.
struct Measure {
    const Expr* array;
    unsigned dimension;
    bool stride;
};
/// A place, if `array` is. Also `transpose`.
struct Permute {
    const Expr* array;
    std::vector<unsigned> order;
};
/// `reshape` (a place, if `array` is) or `broadcast_to`. Either side may have rank 0.
struct Reshape {
    const Expr* array;
    std::vector<const Expr*> sizes;
    bool broadcast;
};
/// One argument for each of `function`'s parameters. Element-wise over arrays that are passed for parameters that are
/// not.
struct Call {
    enum class Mode : uint8_t { Plain, Backward, Tangent };
    const Function* function;
    std::vector<const Expr*> arguments;
    Mode mode = Mode::Plain;
    /// Unless Plain, each argument's `with_grad`, or null. One that is written is a place of the argument's rank.
    std::vector<const Expr*> derivatives = {};

    bool writes_derivative(size_t k) const;
};
/// Over a generator, or with no binders over the whole of the array `element`. `element` and `factor` already have the
/// accumulator's type, which is this expression's too, except that ArgMin and ArgMax give i64. A generator's `element`
/// may be a fixed array, and so the result is too.
struct Reduce {
    enum class Kind : uint8_t { Sum, Prod, Min, Max, Any, All, ArgMin, ArgMax, Custom };
    Kind kind;
    std::vector<Binder> binders;
    const Expr* element;
    /// A real Sum of `element * factor` with the product unrounded. Over whole arrays, either may be the array.
    const Expr* factor = nullptr;
    const Function* combine = nullptr; ///< Of Custom.
    const Expr* identity = nullptr;    ///< Of Custom.
};
/// `place` is a scalar in global or shared memory, or for Add and Sub a complex or a fixed array, whose scalars are
/// each updated on their own. Operands: none (Load), the value, or the expected and new values.
struct Atomic {
    enum class Kind : uint8_t { Add, Sub, Min, Max, And, Or, Xor, Exchange, CompareExchange, Load, Store };
    Kind kind;
    const Expr* place;
    std::vector<const Expr*> operands;
    Order order = Order::Relaxed;
    Scope scope = Scope::Device;
};
/// The other built-ins. `subgroup_size` and `group_size` are constants, and the collectives are library code.
struct Builtin {
    enum class Kind : uint8_t {
        ThreadId, ///< i64, as are Lane and SubgroupId.
        Lane,
        SubgroupId,
        Barrier,
        SubgroupBarrier,
        Fence,
        Shuffle,    ///< A value of any fixed-size type, and an i64 lane.
        Ballot,     ///< A bool.
        Address,    ///< A place; gives u64.
        Intrinsic,  ///< `text` is its name. Operands and result are of any fixed-size type.
        Assembly,   ///< `text` and `constraints`, likewise.
        Print,      ///< `text` is a valid format for the operands, which are real scalars, one for each field in order.
        Assert,     ///< A bool, and then operands for the format `text`, as of Print.
        Alloc,      ///< An i64 count; gives a place.
        Processors, ///< `target.processors`: an i64, at kernel level only.
        Gradient,   ///< A float, and the Name of a fixed-size parameter to differentiate it by.
        NoGrad,     ///< Element-wise.
    };
    Kind kind;
    std::vector<const Expr*> operands;
    std::string text;
    std::string constraints;
    Order order = Order::AcquireRelease;
    Scope scope = Scope::Device;
};
/// Gives each variable its value, as `let` does, and then evaluates `value`. This is how a lambda captures a `var`,
/// and how an operand that is needed twice, or out of order, is evaluated once.
struct With {
    std::vector<std::pair<const Variable*, const Expr*>> lets;
    const Expr* value;
};

} // namespace expr

struct Expr {
    const Type* type = nullptr;
    Location where;
    std::variant<expr::Constant, expr::Name, expr::Current, expr::Operation, expr::Conjugate, expr::Conditional,
                 expr::Field, expr::Construct, expr::List, expr::Subscript, expr::Measure, expr::Permute, expr::Reshape,
                 expr::Call, expr::Reduce, expr::Atomic, expr::Builtin, expr::With>
        node;
    unsigned depth = 1; ///< Of the tree from here down, with calls inlined. dsl/limits.hpp bounds it.

    template <class Node> const Node* as() const { return std::get_if<Node>(&node); }
};

/// Those on a function or a statement hold for all that it contains.
struct Attributes {
    bool unchecked = false;
    bool uninitialised = false;
    bool plain = false;   ///< Its products of matrices stay ordinary reductions.
    bool precise = false; ///< On a function: `--fp fast` reaches only the functions that it is given.
    /// On a kernel: the lambdas that it is given may not use what it writes, but for the element that this many of
    /// their last arguments name.
    std::optional<uint32_t> exclusive;
    uint32_t align = 0; ///< 0 where not given, here and below.
    uint32_t unroll = 0;
    uint32_t registers = 0;
    uint32_t subgroup_size = 0; ///< On a launch: the size that its body was checked with, if not the target's.
    uint32_t tailored = 0;      ///< On a library kernel: so many first generics take the values of its first arguments.
};

struct Stmt;
using Block = std::vector<const Stmt*>;

namespace stmt {

/// With binders, `value` is one element. `sizes`, if given, are those of a declared array type: `value` is stretched
/// to them or checked against them as in an assignment.
struct Let {
    const Variable* variable;
    std::vector<Binder> binders;
    std::vector<const Expr*> sizes;
    const Expr* value;
};
/// `sizes` as in `Let`. `value` may be null.
struct Var {
    const Variable* variable;
    std::vector<const Expr*> sizes;
    const Expr* value;
};
struct View {
    const Variable* variable;
    const Expr* place;
};
struct Shared {
    const Variable* variable;
};
/// `value` has `place`'s element type, and is stretched to its shape. With binders (at kernel level only), `place` is a
/// Subscript in which each binder's index stands alone exactly once, and it may still hold slices.
struct Assign {
    std::vector<Binder> binders;
    const Expr* place;
    const Expr* value;
};
/// Also a call of a kernel, whose arguments are not element-wise.
struct Evaluate {
    const Expr* value;
};
struct Nested {
    Block body;
};
struct If {
    const Expr* condition;
    Block yes;
    Block no;
};
struct For {
    Binder binder;
    Block body;
};
struct While {
    const Expr* condition;
    Block body;
};
/// These two act on the nearest For or While.
struct Break {};
struct Continue {};
struct Return {
    const Expr* value; ///< Null, or of the function's result type but for sizes that are checked at run time.
};
/// `forall`, or `groups` if there are `threads`.
struct Launch {
    std::vector<Binder> binders;
    std::vector<std::pair<const Variable*, int64_t>> threads;
    Block body;
};

} // namespace stmt

struct Stmt {
    Location where;
    Attributes attributes;
    std::variant<stmt::Let, stmt::Var, stmt::View, stmt::Shared, stmt::Assign, stmt::Evaluate, stmt::Nested, stmt::If,
                 stmt::For, stmt::While, stmt::Break, stmt::Continue, stmt::Return, stmt::Launch>
        node;

    template <class Node> const Node* as() const { return std::get_if<Node>(&node); }
};

struct Parameter {
    struct Dimension {
        /// If the dimension is a size's name alone: the first such dimension sets it, and the others must agree.
        const Variable* name = nullptr;
        const Expr* size = nullptr; ///< Otherwise. It may use every named size and scalar parameter.
        std::string text;
    };
    const Variable* variable = nullptr;
    abi::Access access = abi::Access::Read; ///< Unless Read, the argument is a place of exactly this element type.
    std::vector<Dimension> dimensions;      ///< With `..s` written out.
    /// A kernel's caller passes an array for it, as it does for `mut T` and for `T[..s]` of rank 0.
    bool is_array = false;
    // These three are of the outermost kernel. Elsewhere a parameter that takes its default has become a `let`.
    bool has_default = false;
    const Expr* preset = nullptr; ///< The default of a value, if that is a constant.
    bool omitted = false;         ///< Nothing uses its variable, since a `let` has its default.
};

/// A size that no dimension names alone: `scale * variable + offset` is that of one dimension of a parameter.
struct SolvedSize {
    const Variable* variable;
    unsigned parameter;
    unsigned dimension;
    const Expr* scale; ///< Both may use the scalar parameters, the named sizes, and those solved earlier.
    const Expr* offset;
};

struct Function {
    /// Supplied: a device function with no body, which the caller of `instantiate_library` gives it.
    enum class Kind : uint8_t { Kernel, Device, Extern, Host, Supplied };
    Kind kind = Kind::Device;
    std::string name;
    Location where;
    Attributes attributes;
    bool in_library = false; ///< Written in the standard library: its failures are shown at the user's call.
    bool is_lambda = false;
    Location written_in; ///< Of a lambda: the `where` of the kernel or `fn` whose text holds it.
    /// Of a kernel: it calls itself, directly or through others. A walk that follows calls must not follow these.
    bool is_recursive = false;
    std::vector<Parameter> parameters; ///< Those that are functions are gone. A struct of views has one for each field.
    std::vector<SolvedSize> solved;
    const Type* result = nullptr;
    Block body;
    std::vector<std::string> foreign_files; ///< Of Extern: the C or C++ files that its module imports.
    unsigned supplied = 0;                  ///< Of Supplied: its position among the library call's arguments.
    /// Of Supplied: the parameters of the outermost kernel that hold its captured values, in order.
    std::vector<const Variable*> captured;

    /// What `@backward` supplies. It is checked only where the function is differentiated, and until then has no
    /// `call`.
    struct Rule {
        std::vector<const Variable*> gradients; ///< One for each parameter, or null.
        const Variable* seed = nullptr;         ///< The gradient of a `fn`'s result.
        const Expr* call = nullptr;             ///< It uses the parameters. Its value is the first one's gradient.
    };
    std::optional<Rule> rule = {};
};

inline bool expr::Call::writes_derivative(size_t k) const {
    const abi::Access reads_only = mode == Mode::Backward ? abi::Access::Out : abi::Access::Read;
    return k < derivatives.size() && derivatives[k] && function->parameters[k].access != reads_only;
}

/// How many rules deep a derivative looks. A tangent differentiates the rule itself, to transpose it.
constexpr unsigned rules_deep(expr::Call::Mode mode) { return static_cast<unsigned>(mode); }
/// The most that the derivatives around any code may add up to.
constexpr unsigned most_rules_deep = 8;

/// Owns every node that `kernel` reaches.
struct Checked {
    const Function* kernel = nullptr;
    std::map<std::string, std::string> generics; ///< As in `abi::Signature`.
    std::deque<Type> types;
    std::deque<Variable> variables;
    std::deque<Expr> expressions;
    std::deque<Stmt> statements;
    std::deque<Function> functions;
};

} // namespace krn::dsl
