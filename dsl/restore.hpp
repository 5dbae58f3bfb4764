#pragma once

#include <type_traits>
#include <utility>

namespace krn::dsl {

/// Gives a variable another value until the end of the scope.
template <class T> class [[nodiscard]] Restore {
public:
    Restore(T& variable, std::type_identity_t<T> value)
        : variable(variable), saved(std::exchange(variable, std::move(value))) {}
    Restore(const Restore&) = delete;
    ~Restore() { variable = std::move(saved); }

private:
    T& variable;
    T saved;
};

} // namespace krn::dsl
