// What a kernel takes, and how a caller asks for a specialisation of it.
#pragma once

#include "runtime/abi/message.hpp"
#include "runtime/abi/scalar.hpp"

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace krn::abi {

constexpr unsigned max_rank = 8;

struct Field;

/// An element type, in C layout.
struct DataType {
    /// `Opaque` is a caller's struct of which only the size and alignment are known.
    enum class Kind : uint8_t { Scalar, Complex, Struct, Opaque };
    Kind kind = Kind::Scalar;
    Scalar scalar = Scalar::Void; ///< Of a scalar, or of each part of a complex.
    std::string name;             ///< As krn source spells it.
    uint64_t size = 0;
    uint64_t alignment = 1;
    std::vector<Field> fields;

    static DataType of(Scalar scalar);
    static DataType complex_of(Scalar part);
};

struct Field {
    std::string name;
    uint64_t offset = 0;
    DataType type;
    std::vector<int64_t> shape; ///< Empty unless the field is a fixed array.
};

/// One scalar inside a value.
struct Leaf {
    Scalar type;
    uint64_t offset;
};
/// In order of offset.
std::vector<Leaf> leaves_of(const DataType& type);

enum class Access : uint8_t { Read, Mut, Out };

/// What a specialisation assumes of an array. The stride of a dimension of size 1 is free, as are all of an empty
/// array's. The default assumes nothing.
struct Layout {
    bool dense = false;         ///< Row-major with no gaps.
    int8_t unit_dimension = -1; ///< If not dense: a dimension whose stride is 1.
    bool aligned = false;       ///< The first element lies on a 16-byte boundary.
    bool operator==(const Layout&) const = default;
};

/// The sizes of a large array's last dimension and of the one before, as far back as each `is_short`. Otherwise 0.
/// Code that is compiled for the call takes them as constants, since it can then keep a point's components together.
using ShortSizes = std::array<uint8_t, 2>;

/// What is known of one argument before the kernel is instantiated.
struct ArgumentClass {
    std::optional<DataType> element;
    std::optional<unsigned> rank;
    /// The type is only a suggestion, as a literal's is: it binds a generic that nothing else does.
    bool weak = false;
    Layout layout{.dense = true, .aligned = true};
    bool omitted = false; ///< The call leaves it out, so a parameter that has a default takes that.
    ShortSizes short_sizes{};
};

struct Request {
    std::string kernel;
    std::map<std::string, std::string> generics; ///< Source text by name: `T` = `f32`, `TILE` = `16`, `s.rank` = `2`.
    std::vector<ArgumentClass> arguments;        ///< By position. Nothing is known of those left out.
};

/// A kernel's parameters, as far as a request settles them.
struct Outline {
    struct Parameter {
        std::string name;
        std::string declaration; ///< As written: `y: mut T[m, n]`.
        Access access = Access::Read;
        bool is_array = false; ///< Also true of a `mut` or `out` scalar.
        std::optional<DataType> element;
        std::optional<unsigned> rank;
        Excerpt where;
        bool has_default = false;
    };
    /// A struct of views has one for each field, with a name such as `a.start`.
    std::vector<Parameter> parameters;
    std::vector<std::string> generics; ///< The names that `Request::generics` takes.
    std::vector<std::string> sizes;    ///< The names that dimensions bind.
    Excerpt where;
};

/// A plan's register.
using Register = uint32_t;

/// A constant times the values of some registers.
struct Term {
    int64_t coefficient = 0;
    std::vector<Register> factors;
};

struct Dimension {
    Register size = 0;  ///< Holds the size that the argument must have.
    bool named = false; ///< It is a name alone: the first argument that has it sets the register.
    std::string text;   ///< As written: `n`, `n + 1`, `s[0]`.
    /// Unless it is named: the size as a sum over sizes and integer arguments, if it is one. A size is solved from it.
    std::vector<Term> terms;
};

struct Size {
    std::string name;
    Register value = 0;
};

struct Parameter {
    std::string name;
    Access access = Access::Read;
    bool is_array = false;
    DataType element;
    std::vector<Dimension> dimensions;
    Layout layout;
    /// An array takes a register for the address of its element [0, ...], then one for each stride, in elements.
    /// A value takes one for each leaf.
    Register first = 0;
    /// Read-only, and in no need of a copy when it is the very same view as the written argument.
    bool in_place = false;
    /// An `out` array of which every call that succeeds writes every element. Bundles do not store this.
    bool filled = false;
    Excerpt where;
    bool has_default = false;
    /// A value's leaves, for calls that leave it out, if its default is a constant.
    std::vector<Bits> preset;
    /// Any other default is compiled in: this specialisation is for the calls that leave the argument out.
    bool omitted = false;
};

struct Signature {
    std::string kernel;
    std::map<std::string, std::string> generics; ///< Every generic's value, as in `Request`.
    std::vector<Parameter> parameters;
    Excerpt where;
    std::vector<Size> solved; ///< The sizes that no dimension names alone.
};

} // namespace krn::abi
