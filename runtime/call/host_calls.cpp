#include "runtime/call/host_calls.hpp"

#include "runtime/abi/text.hpp"
#include "runtime/api/fields.hpp"
#include "runtime/api/types.hpp"

#include <atomic>
#include <chrono>
#include <thread>

namespace krn::detail {
namespace {

using Clock = std::chrono::steady_clock;

/// The server spins for this long after a request, and then sleeps for as long between looks.
constexpr std::chrono::microseconds patience{50};

/// `(i64, f32) -> f32`
template <class T> std::string spell(const std::vector<T>& parameters, const std::optional<T>& result, auto name_of) {
    std::vector<std::string> names;
    for (const T& type : parameters) names.push_back(std::invoke(name_of, type));
    return abi::concatenate("(", abi::listed(names), ")", result ? " -> " + std::invoke(name_of, *result) : "");
}

std::shared_ptr<const HostFunction> bound_to(const abi::HostCall& call, const abi::Excerpt& where,
                                             const Bindings& bindings) {
    const auto found = bindings.find(call.name);
    if (found == bindings.end())
        abi::fail_at(where, "host function `", call.name, "` is not bound: a program must bind it to the module, ",
                     "through the C++ or C API");
    const HostFunction& function = *found->second;
    const auto require_fields = [&](Type given, const abi::DataType& wanted) {
        const std::string clause = wanted.kind == abi::DataType::Kind::Struct ? difference(given, wanted) : "";
        if (!clause.empty())
            abi::fail_at(where, "what is bound to `", call.name, "` does not match ", wanted.name, ": ", clause);
    };
    for (size_t k = 0; k < std::min(function.parameters.size(), call.parameters.size()); ++k)
        require_fields(function.parameters[k], call.parameters[k]);
    if (function.result && call.result) require_fields(*function.result, *call.result);
    const bool results_match =
        function.result && call.result ? matches(*function.result, *call.result) : !function.result && !call.result;
    if (!results_match || !std::ranges::equal(function.parameters, call.parameters, matches))
        abi::fail_at(where, "host function `", call.name, "` is ",
                     spell(call.parameters, call.result, &abi::DataType::name), ", but what is bound to it is ",
                     spell(function.parameters, function.result, &Type::name));
    return found->second;
}

} // namespace

HostCalls::Value::Value(const abi::DataType& type)
    : leaves(abi::leaves_of(type)), storage(type.size + type.alignment), size(type.size) {
    const uint64_t past = reinterpret_cast<uint64_t>(storage.data()) % type.alignment;
    bytes = storage.data() + (past == 0 ? 0 : type.alignment - past);
}

HostCalls::HostCalls(const abi::Plan& plan, const Bindings& bindings) : plan(plan) {
    for (const abi::HostCall& declared : plan.host_calls) {
        Call& call =
            calls[declared.site] = {declared.name, bound_to(declared, plan.sites[declared.site].where, bindings)};
        size_t leaves = 0;
        call.arguments.reserve(declared.parameters.size());
        for (const abi::DataType& type : declared.parameters) {
            const Value& argument = call.arguments.emplace_back(type);
            call.addresses.push_back(argument.bytes);
            leaves += argument.leaves.size();
        }
        if (declared.result) leaves = std::max(leaves, call.result.emplace(*declared.result).leaves.size());
        most_leaves = std::max(most_leaves, leaves);
    }
}

void HostCalls::start_launch(bool may_repeat) {
    keeps_answers = may_repeat;
    answers.clear();
    unused_answers.clear();
}

void HostCalls::answer(const Call& call) {
    const std::span result = call.result ? std::span(call.result->bytes, call.result->size) : std::span<std::byte>();
    if (!keeps_answers) return call.function->body(call.addresses.data(), result.data());
    std::string question = abi::concatenate(call.name, "(");
    for (const Value& argument : call.arguments)
        question.append(reinterpret_cast<const char*>(argument.bytes), argument.size);
    if (const auto earlier = unused_answers.lower_bound(question);
        earlier != unused_answers.end() && earlier->first == question) {
        std::ranges::copy(earlier->second, result.begin());
        answers.insert(unused_answers.extract(earlier));
        return;
    }
    call.function->body(call.addresses.data(), result.data());
    answers.emplace(std::move(question), std::vector(result.begin(), result.end()));
}

void HostCalls::perform(uint32_t site, uint64_t* words) {
    const auto found = calls.find(site);
    if (found == calls.end()) abi::fail_at(plan.signature.where, "a kernel's request to the host is damaged");
    const Call& call = found->second;
    size_t k = 0;
    for (const Value& argument : call.arguments)
        for (const abi::Leaf& leaf : argument.leaves)
            std::memcpy(argument.bytes + leaf.offset, &words[abi::mailbox_slots * k++], abi::size_of(leaf.type));
    const auto fail = [&](std::string_view reason) {
        abi::fail_at(plan.sites[site].where, "host function `", call.name, "` failed: ", reason);
    };
    try {
        answer(call);
    } catch (const std::exception& error) {
        fail(abi::reason_of(error));
    } catch (...) {
        fail("it threw an exception");
    }
    if (!call.result) return;
    k = 0;
    for (const abi::Leaf& leaf : call.result->leaves) {
        uint64_t& word = words[abi::mailbox_slots * k++] = 0;
        std::memcpy(&word, call.result->bytes + leaf.offset, abi::size_of(leaf.type));
    }
}

HostServer::HostServer(HostCalls& calls, HandlerScope& scope, void* memory)
    : calls(calls), scope(scope), mailbox(*new (memory) abi::Mailbox{.server = this}) {
    mailbox.serve = [](void* server, uint32_t slot) { static_cast<HostServer*>(server)->serve(slot); };
}

bool HostServer::serve(uint32_t slot) noexcept {
    const std::atomic_ref state(mailbox.states[slot]);
    const uint32_t request = state.load(std::memory_order_acquire);
    if (request < abi::Mailbox::FirstRequest) return false;
    const std::lock_guard lock(mutex);
    try {
        uint64_t* const words = reinterpret_cast<uint64_t*>(&mailbox + 1) + slot;
        if (!failure) scope.run([&] { calls.perform(request - abi::Mailbox::FirstRequest, words); });
    } catch (...) {
        failure = std::current_exception();
    }
    state.store(failure ? abi::Mailbox::Refused : abi::Mailbox::Answered, std::memory_order_release);
    return true;
}

void HostServer::watch(const std::stop_token& stop) {
    Clock::time_point last_request = Clock::now();
    while (!stop.stop_requested()) {
        bool busy = false;
        for (uint32_t slot = 0; slot < abi::mailbox_slots; ++slot) busy |= serve(slot);
        if (busy)
            last_request = Clock::now();
        else if (Clock::now() - last_request > patience)
            std::this_thread::sleep_for(patience);
    }
}

void HostServer::conclude() const {
    if (failure) std::rethrow_exception(failure);
}

} // namespace krn::detail
