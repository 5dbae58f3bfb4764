// What a kernel runs besides its own plan: the kernels that it calls, and those that they call.
#pragma once

#include "runtime/call/program.hpp"

namespace krn::detail {

/// The programs of one module, each loaded once however many kernels call it.
class Programs {
public:
    explicit Programs(DeviceState& device) : device(device) {}

    /// `specialisation` must outlive this.
    Program& of(abi::Specialisation& specialisation);

private:
    DeviceState& device;
    BriefMutex mutex;
    std::map<const abi::Specialisation*, Program> all;
};

/// A program as it is reached from one place. Its sites that have no line are shown there, so it has its own tag.
class Visit {
public:
    Visit(Program& program, const abi::Excerpt& where);
    Visit(const Visit&) = delete;
    ~Visit();

    const abi::Excerpt& place_of(uint32_t site) const { return shown_at(program.plan.sites[site], where); }
    /// Null until `CallTree::resolve` has been asked for it.
    Visit* known_callee(uint32_t call, std::span<const abi::Bits> keys) const {
        for (const Callee* each = callees[call].load(std::memory_order_acquire); each != nullptr; each = each->next)
            if (std::ranges::equal(each->keys, keys)) return each->visit;
        return nullptr;
    }

    Program& program;
    const abi::Excerpt& where;
    const uint32_t tag;

private:
    friend class CallTree;
    struct Callee {
        std::vector<abi::Bits> keys;
        Visit* visit = nullptr;
        const Callee* next = nullptr;
    };
    /// For each of the plan's kernel calls, a list that only grows, so that calls search it with no lock.
    std::vector<std::atomic<const Callee*>> callees;
    std::list<Callee> kept;
};

/// A specialisation that the host calls, with the callees that are known so far.
class CallTree {
public:
    /// Takes in every callee that is not deferred.
    CallTree(Programs& programs, abi::Specialisation& specialisation);

    /// What a call step of `caller` runs. A deferred callee may be lowered now.
    Visit& resolve(Visit& caller, const abi::Step& step, std::span<const abi::Bits> keys);

    Program& program;
    const abi::Signature& signature;
    Visit root;
    std::vector<std::vector<abi::Leaf>> leaves; ///< Of each parameter that is a value.

    bool uses_status = false;
    bool is_attended = false;                   ///< Some launch allocates or calls the host.
    std::vector<const abi::Plan*> host_callers; ///< The plans that have host calls.
    /// Values in its arrays may reach the host, at kernel level or by a host call.
    std::atomic<bool> reads_to_host = false;
    std::atomic<bool> loops = false;
    std::atomic<bool> is_rehearsed = false;

private:
    Programs& programs;
    BriefMutex mutex;
    std::map<std::pair<const Program*, const abi::Excerpt*>, Visit> visits;

public:
    /// They refer to the programs' functions.
    Batches batches;
};

} // namespace krn::detail
