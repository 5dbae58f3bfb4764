// Answers the host calls of a running launch.
#pragma once

#include "runtime/abi/services.hpp"
#include "runtime/queue/handler_scope.hpp"

#include <krn/krn.hpp>

#include <mutex>
#include <stop_token>

namespace krn::detail {

using Bindings = std::map<std::string, std::shared_ptr<const HostFunction>, std::less<>>;

/// A plan's host calls, each with the function that is bound to its name.
class HostCalls {
public:
    /// Fails if a name is unbound, or its function has other types.
    HostCalls(const abi::Plan& plan, const Bindings& bindings);

    uint64_t mailbox_bytes() const {
        return sizeof(abi::Mailbox) + sizeof(uint64_t) * abi::mailbox_slots * most_leaves;
    }
    /// If the launch may have to run again, its answers are kept.
    void start_launch(bool may_repeat);
    /// Each answer so far now serves, once, a call of the same function with the same arguments.
    void repeat_launch() {
        answers.merge(unused_answers);
        answers.swap(unused_answers);
    }
    /// Reads the arguments from a slot's words, and leaves the result there.
    void perform(uint32_t site, uint64_t* words);

private:
    /// Room for one argument or result.
    struct Value {
        explicit Value(const abi::DataType& type);
        std::vector<abi::Leaf> leaves;
        std::vector<std::byte> storage;
        std::byte* bytes;
        size_t size;
    };
    struct Call {
        std::string_view name;
        std::shared_ptr<const HostFunction> function;
        std::vector<Value> arguments;
        std::vector<const void*> addresses;
        std::optional<Value> result;
    };

    void answer(const Call& call);

    const abi::Plan& plan;
    std::map<uint32_t, Call> calls; ///< By site.
    size_t most_leaves = 0;
    bool keeps_answers = false;
    /// The bytes of each result, by the function's name and the bytes of its arguments.
    std::multimap<std::string, std::vector<std::byte>> answers, unused_answers;
};

/// Serves the mailbox of one launch. After a handler has failed, it refuses every call.
class HostServer {
public:
    HostServer(HostCalls& calls, HandlerScope& scope, void* memory);
    HostServer(const HostServer&) = delete;

    /// Looks for requests until it is stopped.
    void watch(const std::stop_token& stop);
    /// Throws the failure of a handler, if there was one.
    void conclude() const;

private:
    /// Whether the slot held a request.
    bool serve(uint32_t slot) noexcept;

    HostCalls& calls;
    HandlerScope& scope;
    abi::Mailbox& mailbox;
    std::mutex mutex;
    std::exception_ptr failure;
};

} // namespace krn::detail
