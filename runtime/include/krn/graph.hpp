// Task graphs: record calls and copies once, and run them many times.
#pragma once

#include <krn/krn.hpp>

namespace krn {

namespace detail {
class GraphState;
}

/// A run gives the results of doing the tasks in the order that they were added. Tasks may overlap where neither
/// writes an element that the other uses. The graph keeps its kernels, its arrays and their temporaries.
class KRN_API Graph {
public:
    /// Tasks are numbered from 0.
    using Task = size_t;

    /// The graph runs on `stream`, whichever its kernels were given.
    explicit Graph(const Stream& stream);

    /// Checks and compiles the call now, and runs nothing.
    template <class... Arguments> Task add(const Kernel& kernel, const Arguments&... arguments) const {
        const std::array<Argument, sizeof...(Arguments)> list{Argument(arguments)...};
        return add_call(kernel, list);
    }
    Task add_call(const Kernel& kernel, std::span<const Argument> arguments) const;
    Task add_copy(const AnyArray& to, const AnyArray& from) const;
    Task add_zero(const AnyArray& array) const;

    /// Gives a task new arguments for later runs. Those of a copy are `to` and `from`.
    template <class... Arguments> void set(Task task, const Arguments&... arguments) const {
        const std::array<Argument, sizeof...(Arguments)> list{Argument(arguments)...};
        set_arguments(task, list);
    }
    void set_arguments(Task task, std::span<const Argument> arguments) const;

    /// Queues one run.
    void run() const;

private:
    friend detail::Internals;
    std::shared_ptr<detail::GraphState> state;
};

} // namespace krn
