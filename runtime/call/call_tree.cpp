#include "runtime/call/call_tree.hpp"

#include "runtime/abi/text.hpp"

#include <set>

namespace krn::detail {

Program& Programs::of(abi::Specialisation& specialisation) {
    const std::lock_guard lock(mutex);
    return all.try_emplace(&specialisation, device, specialisation).first->second;
}

Visit::Visit(Program& program, const abi::Excerpt& where)
    : program(program), where(where), tag(program.device.reporter.enrol(program.plan, where)),
      callees(program.plan.kernel_calls.size()) {}

Visit::~Visit() {
    program.device.reap();
    program.device.reporter.withdraw(tag);
}

CallTree::CallTree(Programs& programs, abi::Specialisation& specialisation)
    : program(programs.of(specialisation)), signature(program.plan.signature), root(program, signature.where),
      programs(programs) {
    for (const abi::Parameter& parameter : signature.parameters)
        leaves.push_back(parameter.is_array ? std::vector<abi::Leaf>() : abi::leaves_of(parameter.element));
    // A kernel that writes no array is there to print or to check, and has none to pass a failure on to.
    reads_to_host = std::ranges::all_of(
        signature.parameters, [](const abi::Parameter& parameter) { return parameter.access == abi::Access::Read; });

    std::set<const Program*> seen{&program};
    for (std::vector<Program*> waiting{&program}; !waiting.empty();) {
        const Program& next = *waiting.back();
        waiting.pop_back();
        uses_status |= next.uses_status;
        is_attended |= next.is_attended;
        if (next.reads_to_host) reads_to_host = true;
        if (next.loops) loops = true;
        if (!next.plan.host_calls.empty()) host_callers.push_back(&next.plan);
        for (const abi::KernelCall& call : next.plan.kernel_calls) {
            uses_status |= call.deferred;
            if (call.deferred) continue;
            Program& callee = programs.of(next.specialisation.callee(call.callee));
            if (seen.insert(&callee).second) waiting.push_back(&callee);
        }
    }
}

Visit& CallTree::resolve(Visit& caller, const abi::Step& step, std::span<const abi::Bits> keys) {
    const abi::Plan& plan = caller.program.plan;
    const abi::KernelCall& call = plan.kernel_calls[step.index];
    abi::Specialisation& source = caller.program.specialisation;
    Program& callee = programs.of(keys.empty() ? source.callee(call.callee) : source.tailored(call.callee, keys));
    const auto require = [&](bool holds, std::string_view fault) {
        if (!holds) abi::fail("the launch plan of `", plan.signature.kernel, "` is not valid: ", fault);
    };
    require(abi::reserved_registers + step.operands.size() - keys.size() <= callee.registers.size(),
            "a callee has too few registers");
    require((is_attended || !callee.is_attended) &&
                (callee.plan.host_calls.empty() || std::ranges::count(host_callers, &callee.plan) > 0),
            "a deferred callee needs the host");
    if (callee.reads_to_host) reads_to_host = true;
    if (callee.loops) loops = true;

    const abi::Excerpt& where = caller.place_of(call.site);
    const std::lock_guard lock(mutex);
    Visit& visit = visits.try_emplace({&callee, &where}, callee, where).first->second;
    auto& newest = caller.callees[step.index];
    caller.kept.push_back({{keys.begin(), keys.end()}, &visit, newest});
    newest.store(&caller.kept.back(), std::memory_order_release);
    return visit;
}

} // namespace krn::detail
