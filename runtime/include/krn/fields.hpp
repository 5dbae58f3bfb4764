// Finds the numbers in a C++ aggregate. Nothing here is for users.
//
// Braces may be left out around inner structs and arrays, so a flat list of values that convert to anything else
// initialises each number in turn. Each value notes the type that it is asked for, and marks the first byte.
#pragma once

#include <krn/types.hpp>

#include <array>
#include <bit>
#include <new>
#include <utility>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wconversion"

namespace krn::detail {

/// Keeps compiling quick. Numbers after these are not checked.
constexpr size_t most_probes = 512;

template <class T> constexpr Type leaf_type() {
    constexpr bool is_number = ((std::is_integral_v<T> || std::is_enum_v<T>) && sizeof(T) <= 8) ||
                               std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, f16> ||
                               std::is_same_v<T, bf16> || std::is_same_v<T, f8e4m3> || std::is_same_v<T, f8e5m2> ||
                               std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
    if constexpr (is_number)
        return Type::of<T>();
    else
        return Type::structure(sizeof(T), alignof(T));
}

struct Probe {
    std::vector<Type>* leaves;

    template <class T>
        requires(std::is_trivially_copyable_v<T> && (!std::is_aggregate_v<T> || std::is_union_v<T>))
    operator T() const {
        leaves->push_back(leaf_type<std::remove_cv_t<T>>());
        return std::bit_cast<T>(std::array<unsigned char, sizeof(T)>{1});
    }
};
template <size_t> using NumberedProbe = Probe;

template <class T, size_t... k> constexpr bool takes(std::index_sequence<k...>) {
    return requires { T{std::declval<NumberedProbe<k>>()...}; };
}

template <class T, size_t... k> constexpr bool takes_more_than(std::index_sequence<k...>) {
    return requires { T{std::declval<NumberedProbe<k>>()..., {}}; };
}

template <class T, size_t least, size_t most> constexpr size_t count_probes() {
    constexpr size_t middle = (least + most + 1) / 2;
    if constexpr (least == most)
        return least;
    else if constexpr (takes<T>(std::make_index_sequence<middle>()))
        return count_probes<T, middle, most>();
    else
        return count_probes<T, least, middle - 1>();
}

template <class T, size_t... k> void initialise(void* room, std::vector<Type>& leaves, std::index_sequence<k...>) {
    ::new (room) T{NumberedProbe<k>{&leaves}...};
}

/// Calls `initialise` on zeros, and reads the marks. Null if they make no sense, as those of bit-fields do not.
KRN_API const Fields* read_marks(Type type, bool complete, void (*initialise)(void* room, std::vector<Type>& leaves));

template <class T> const Fields* probe_fields(const Fields*) {
    using Probes = std::make_index_sequence<count_probes<T, 0, (sizeof(T) < most_probes ? sizeof(T) : most_probes)>()>;
    if constexpr (Probes::size() == 0) {
        return nullptr;
    } else {
        static const Fields* const found =
            read_marks(Type::structure(sizeof(T), alignof(T)), !takes_more_than<T>(Probes()),
                       [](void* room, std::vector<Type>& leaves) { initialise<T>(room, leaves, Probes()); });
        return found;
    }
}

} // namespace krn::detail

#pragma GCC diagnostic pop
