// Stands between a back end and its vendor's library, to count the calls and to make one of them fail.
#pragma once

#include "runtime/drivers/driver.hpp"
#include "tests/runtime/error_of.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace krn::test {

/// For one thread. The vendor's functions give 0 for success.
struct VendorCalls {
    static inline std::map<std::string, int> successes; ///< By name.
    static inline int64_t calls_until_failure = -1;
    static inline std::string failed;

    /// Replaces `member` of the vendor's table. If its result can be `failure`, it may be made to give that.
    template <auto member, auto failure> static void watch(const auto& api, const char* name) {
        replace<member, failure>(const_cast<std::remove_cvref_t<decltype(api)>&>(api).*member, name);
    }

    /// Makes each call of `scenario` fail in turn. It must throw or succeed, free what it made, and work afterwards.
    /// `pairs` names the calls that make things, and those that free them, which never fail.
    /// Each message must be `start`, one of `actions` and a reason, and each action must turn up.
    static void fail_each(const std::function<void()>& scenario, const std::multimap<std::string, std::string>& pairs,
                          const std::string& start, const std::set<std::string>& actions) {
        freeing.clear();
        for (const auto& [frees, makes] : pairs) freeing.push_back(frees);
        std::set<std::string> seen;
        for (int64_t calls = 0; calls_until_failure < 0; ++calls) {
            successes.clear();
            calls_until_failure = calls;
            const std::string error = error_of(scenario);
            ASSERT_TRUE(error == "no error" || (calls_until_failure < 0 && error.starts_with(start))) << error;
            if (error != "no error")
                seen.insert(error.substr(start.size(), error.find(": ", start.size()) - start.size()));
            std::map<std::string, int> live;
            for (const auto& [frees, makes] : pairs) live[frees] += successes[makes];
            for (const auto& [frees, made] : live) ASSERT_EQ(successes[frees], made) << frees << " after " << failed;
        }
        calls_until_failure = -1;
        EXPECT_EQ(seen, actions);
    }

private:
    static inline std::vector<std::string> freeing;

    template <auto member, auto failure, class Result, class... Parameters>
    static void replace(Result (*&function)(Parameters...), const char* given) {
        if constexpr (std::is_same_v<Result, decltype(failure)>) {
            static const auto real = function;
            static const std::string name = given;
            function = [](Parameters... arguments) {
                const bool may_fail = calls_until_failure >= 0 && std::ranges::count(freeing, name) == 0;
                if (may_fail) --calls_until_failure;
                if (may_fail && calls_until_failure < 0) {
                    failed = name;
                    return failure;
                }
                const Result result = real(arguments...);
                successes[name] += result == Result{};
                return result;
            };
        }
    }
};

/// Replaces one function of a vendor's table while it lives. `real` is the one that was there.
template <auto member> class Instead;
template <class Api, class Function, Function Api::* member> class Instead<member> {
public:
    static inline Function real = nullptr;

    Instead(const Api& api, Function replacement) : slot(const_cast<Api&>(api).*member) {
        real = std::exchange(slot, replacement);
    }
    Instead(const Instead&) = delete;
    ~Instead() { slot = real; }

private:
    Function& slot;
};

/// Uses all of a driver once. The kernel takes an address and a word, and `effect` is what it makes of the word there.
inline void use_driver(const driver::Backend& backend, const abi::Image& image, const abi::Entry& entry,
                       uint64_t (*effect)(uint64_t)) {
    using driver::Command;
    const auto device = backend.open(0);
    const auto allocate = [&](driver::Memory kind) {
        const auto release = [&device, kind](uint64_t* words) {
            device->release(reinterpret_cast<driver::Address>(words), kind);
        };
        return std::unique_ptr<uint64_t, decltype(release)>(reinterpret_cast<uint64_t*>(device->allocate(1024, kind)),
                                                            release);
    };
    const auto words = allocate(driver::Memory::Device), host = allocate(driver::Memory::Pinned);
    const auto there = reinterpret_cast<driver::Address>(words.get());
    const auto here = reinterpret_cast<driver::Address>(host.get());
    const auto module = device->load(image);
    const auto function = module->function(entry, {entry.symbol});
    const auto before = device->create_event(), after = device->create_event();
    const std::vector<Command> commands{{.function = function.get(), .groups = {1, 1, 1}, .arguments = {there, 1}},
                                        {Command::Kind::Copy, {}, {}, {}, here, there, 8, {0}},
                                        {Command::Kind::Zero, {}, {}, {}, here + 8, 0, 8, {1}}};
    const auto graph = device->create_graph(commands);
    const auto first = device->create_queue(), second = device->create_queue();
    try {
        first->record(*before);
        first->zero(there, 1024);
        first->launch(*function, {1, 1, 1}, commands[0].arguments);
        first->copy(here, there, 8);
        first->record(*after);
        second->wait(*after);
        second->replay(*graph);
        second->replay(*graph);
        second->finish();
        first->finish();
        after->wait();
        EXPECT_TRUE(after->done());
        EXPECT_GE(after->milliseconds_since(*before), 0);
        EXPECT_EQ(*host, effect(effect(effect(0))));
        first->record(*before);
        first->finish();
    } catch (const Error&) {
        first->finish();
        second->finish();
        throw;
    }
}

} // namespace krn::test
