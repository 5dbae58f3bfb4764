// For tools that meet devices and kernels only at run time.
#pragma once

#include <krn/krn.hpp>

#include <map>
#include <optional>

namespace krn {

struct BackendInfo {
    std::string name;                 ///< `cuda`, `hsa`, `ze`, `cl`, `wgpu` or `cpu`
    std::vector<std::string> devices; ///< As `Device::open` takes them.
    std::string reason;               ///< Why there is none.
};

/// In the order that `Device::best` tries them.
KRN_API std::vector<BackendInfo> backends();

struct FieldInfo;

struct TypeInfo {
    Type type;
    std::string name; ///< As krn source spells it.
    std::vector<FieldInfo> fields;
};

struct FieldInfo {
    std::string name;
    uint64_t offset = 0;
    TypeInfo type;
    std::vector<int64_t> shape; ///< Empty unless the field is a fixed array.
};

struct ParameterInfo {
    std::string name;        ///< Each field of a struct of views is a parameter of its own: `a.start`.
    std::string declaration; ///< As written: `y: mut T[m, n]`.
    Access access = Access::Read;
    bool is_array = false; ///< Also true of a `mut` or `out` scalar, which is an array of rank 0.
    std::optional<TypeInfo> element;
    std::optional<unsigned> rank;
    Shape shape;              ///< Set only by `resolve`.
    bool has_default = false; ///< A call may leave it out.
};

struct KernelInfo {
    std::vector<ParameterInfo> parameters;
    std::vector<std::string> generics; ///< The names that `Kernel::with` takes.
    std::vector<std::string> sizes;    ///< The names that dimensions bind.
};

/// What is known of an argument that has not been made yet.
struct Hint {
    std::optional<Type> element;
    std::optional<unsigned> rank;
    /// The type is only a suggestion, as a literal's is: it binds a generic that nothing else does.
    bool weak = false;
};

/// A kernel's parameters, as far as its generics and the hints, by position, settle them. Nothing is compiled.
KRN_API KernelInfo outline(const Kernel& kernel, std::span<const Hint> hints = {});

/// Every parameter's type and shape in a call with these arguments, among which the `out` arrays may be missing.
/// `sizes` gives the named sizes that no argument does. Fails as the call would.
KRN_API KernelInfo resolve(const Kernel& kernel, std::span<const Argument> arguments,
                           const std::map<std::string, int64_t>& sizes = {});

/// As `resolve`, for just each parameter's type and shape. Like a call, it allocates nothing after the first time.
KRN_API void resolve_shapes(const Kernel& kernel, std::span<const Argument> arguments,
                            std::span<const std::pair<std::string_view, int64_t>> sizes,
                            const std::function<void(size_t parameter, Type type, const Shape& shape)>& visit);

/// An error that points at a parameter, or at the kernel if it has none of that name.
KRN_API Error error_at(const Kernel& kernel, std::string_view parameter, std::string_view message);

} // namespace krn
