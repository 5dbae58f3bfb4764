#include "compiler/lower/kernels/callees.hpp"

#include "compiler/lower/expressions/calls.hpp"
#include "compiler/lower/gradients/kernels.hpp"
#include "compiler/lower/kernels/interface.hpp"
#include "compiler/lower/kernels/source.hpp"
#include "compiler/lower/values/operands.hpp"
#include "dsl/library.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::lower {

using namespace dsl;

namespace {

// Past these, a kernel's further instances hold no constants, and so are few.
constexpr size_t most_exact_from_one_caller = 4;
constexpr size_t most_exact_in_a_program = 64;

/// All that a callee is lowered from.
struct Instance {
    struct Guarded {
        const Function* kernel;
        std::vector<std::pair<std::string, const Type*>> written;
    };
    std::function<std::shared_ptr<Source>()> source;
    const Function* function = nullptr; ///< Null for the source's own kernel.
    Location call;
    /// It has the parameters, then the captures, and then what each guard covers.
    Interface interface;
    std::vector<bool> on_device;
    std::vector<const Variable*> captures;
    std::vector<Guarded> guards; ///< The outermost is first.
    bool unchecked = false;
    bool has_tangents = false;
    Attributes launch_attributes;
    const Function* precise = nullptr;

    /// Leaves out the source and the function.
    std::string key(const abi::Settings& settings) const {
        std::string text = fmt::format("{} {} {} {} {} ", interface.key(), unchecked, launch_attributes.registers,
                                       launch_attributes.uninitialised, fmt::ptr(precise));
        if (has_tangents) text += 't';
        for (const bool placed : on_device) text += placed ? 'd' : 'h';
        for (const Variable* variable : captures) text += fmt::format(" {}", fmt::ptr(variable));
        for (const Guarded& guard : guards) {
            text += fmt::format(" {}", fmt::ptr(guard.kernel));
            for (const auto& [name, element] : guard.written) text += " " + name;
        }
        // The sanitizer's code, and a line table, say where they are.
        if (settings.sanitize || settings.lines) text += fmt::format(" {}:{}:{}", call.file, call.line, call.column);
        return text;
    }
};

class Receiver {
public:
    Receiver(Context& cx, const Interface& interface)
        : cx(cx), interface(interface), values(interface.declare(cx.kernel, cx.b)) {}

    /// Makes the operand for the next thing that was passed.
    Operand take(const Type* type, const std::string& name) {
        const Type* element = type->element_or_self();
        const Passed<size_t>& passed = interface.passed[next++];
        Values shape = all(passed.shape, name + ".shape");
        // An instance that is told no constants still has those of its types.
        for (size_t d = 0; d < type->shape.size(); ++d)
            if (type->shape[d]) shape[d] = cx.b.i64(*type->shape[d]);
        if (!passed.pointer) return listed(cx, element, shape, all(passed.leaves, name));
        Value pointer = named(*passed.pointer, name);
        cx.kernel.roots.at(pointer).name = pointer->text;
        cx.kernel.dimensions.push_back(shape);
        View view{std::make_shared<Storage>(Storage{.pointer = pointer}), named(passed.offset, name + ".offset"),
                  all(passed.strides, name + ".stride")};
        const bool is_stable = !interface.terms[*passed.pointer].is_written;
        return as_whole_array(cx,
                              {.element = element, .shape = shape, .view = std::move(view), .is_stable = is_stable});
    }

private:
    Context& cx;
    const Interface& interface;
    const Values values;
    size_t next = 0;

    Value named(size_t term, const std::string& name) const {
        if (values[term]->kind == Kind::Parameter && values[term]->text.empty()) values[term]->text = name;
        return values[term];
    }
    Values all(const std::vector<size_t>& terms, const std::string& name) const {
        Values found;
        for (const size_t term : terms)
            found.push_back(named(term, terms.size() == 1 ? name : fmt::format("{}[{}]", name, found.size())));
        return found;
    }
};

void lower_instance(Kernel& kernel, const Instance& instance) {
    Context cx(kernel, instance.source());
    const Function& function = instance.function ? *instance.function : *cx.source->program->kernel;
    const bool is_shown = instance.function && !function.in_library;
    cx.b.where = kernel.host.where = is_shown ? function.where : instance.call;
    kernel.host.name = function.name;
    kernel.signature = {.kernel = function.name, .where = kernel.locate(cx.b.where)};
    if (!is_shown) kernel.shown_at = kernel.signature.where;

    Receiver receiver(cx, instance.interface);
    std::vector<Operand> arguments;
    size_t taken = 0;
    const auto take = [&](const Variable* variable) {
        cx.placement.place(variable, instance.on_device[taken++]);
        return receiver.take(variable->type, variable->name);
    };
    for (const Parameter& parameter : function.parameters) arguments.push_back(take(parameter.variable));
    std::vector<Given> others;
    for (const Variable* variable : instance.captures) {
        const bool on_device = instance.on_device[taken];
        others.push_back({variable, cx.bindings[variable] = take(variable), on_device});
    }
    std::deque<Guard> guards;
    for (const auto& [guarded, written] : instance.guards) {
        Guard& guard = guards.emplace_back(Guard{guarded, {}, cx.guard});
        for (const auto& [name, element] : written)
            guard.written.emplace_back(name, receiver.take(element, name).region());
        cx.guard = &guard;
    }

    cx.unchecked = instance.unchecked;
    cx.launch_attributes = instance.launch_attributes;
    cx.precise = instance.precise;
    cx.file = function.where.file;
    enter(cx, function);
    bind_parameters(cx, function, arguments);
    if (!run_differentiated(cx, function, others, instance.has_tangents)) {
        cx.placement.place_locals(function.body);
        Frame frame{.ends_thread = true};
        run_body(cx, function.body, frame);
    }
    cx.watches.finish();
}

int64_t unit_of(uint64_t bytes, uint64_t alignment) {
    return static_cast<int64_t>(std::max<uint64_t>(bytes / alignment, 1));
}

Passed<Value> in_memory(const Region& region) {
    const View& view = region.view;
    return {region.shape, {},           view.storage->pointer,
            view.offset,  view.strides, unit_of(region.element->size, region.element->alignment)};
}

/// A guard matters only where a function argument can reach the root of something that it covers.
void pass_guards(const Guard* guard, const Values& reached, Instance& instance, std::vector<Passed<Value>>& passed) {
    if (!guard) return;
    pass_guards(guard->outer, reached, instance, passed);
    Instance::Guarded kept{guard->kernel};
    for (const auto& [name, region] : guard->written) {
        if (std::ranges::count(reached, region.view.storage->pointer) == 0) continue;
        kept.written.emplace_back(name, region.element);
        passed.push_back(in_memory(region));
    }
    if (!kept.written.empty()) instance.guards.push_back(std::move(kept));
}

bool has_room(std::set<std::string>& keys, const std::string& key, size_t most) {
    if (keys.size() < most) keys.insert(key);
    return keys.contains(key);
}

bool may_be_exact(Context& cx, const Function& function, const std::string& key) {
    const std::lock_guard lock(cx.source->mutex);
    return has_room(cx.exact_instances[&function], key, most_exact_from_one_caller) &&
           has_room(cx.source->exact_instances[&function], key, most_exact_in_a_program);
}

/// For profiles. Each of std.linalg's products of arrays comes to `_batched(a, b, c)`.
void note_product(KernelCall& call, const Function& function, const std::vector<Given>& given) {
    if (!function.in_library || function.name != "_batched" || given[0].operand.element->kind != Type::Kind::Scalar)
        return;
    call.terms = given[2].operand.shape;
    call.terms.push_back(given[0].operand.shape.back());
    call.factor = given[0].operand.element->scalar;
}

Instr* emit(Kernel& kernel, Builder& b, Callee callee, Instance instance, Outgoing outgoing, Values written) {
    instance.call = b.where;
    instance.interface = std::move(outgoing.interface);
    callee.key += instance.key(kernel.settings);
    callee.lower = [instance = std::move(instance)](Kernel& empty) { lower_instance(empty, instance); };
    const uint32_t site = kernel.add_site(b.where, fmt::format("a call of `{}`", callee.name));
    kernel.calls.push_back({std::move(callee), site, std::move(written)});
    return b.emit(Kind::Call, Scalar::Void, std::move(outgoing.operands), kernel.calls.size() - 1);
}

/// Makes an instance for the values of the first arguments, by checking the kernel anew with those as its generics.
auto tailor_of(const Function& function, const Kernel& caller, Instance instance) {
    std::string module = caller.locate(function.where).path;
    module.erase(module.rfind('.'));
    std::ranges::replace(module, '/', '.');
    LibraryCall general{.module = std::move(module), .kernel = function.name, .where = instance.call};
    for (const Parameter& parameter : function.parameters) {
        const Type* type = parameter.variable->type;
        general.arguments.emplace_back(LibraryCall::Data{describe(*type->element_or_self()), type->shape});
    }
    return [general, instance = std::move(instance), &function](Kernel& empty, std::span<const abi::Bits> keys) {
        LibraryCall call = general;
        for (size_t k = 0; k < keys.size(); ++k)
            call.generics[function.parameters[k].variable->name.substr(1)] = std::to_string(keys[k]);
        auto source = std::make_shared<Source>(instantiate_library(call, empty.settings, empty.locate));
        Instance made = instance;
        made.source = [source] { return source; };
        made.function = &*std::ranges::find_if(source->program->functions,
                                               [](const Function& each) { return each.attributes.tailored > 0; });
        made.precise = nullptr;
        lower_instance(empty, made);
    };
}

} // namespace

void emit_call(Context& cx, const Function& function, const std::vector<Given>& given,
               const std::vector<std::pair<Value, Value>>& equal) {
    Instance instance{.source = [source = cx.source] { return source; },
                      .function = &function,
                      .unchecked = cx.unchecked,
                      .launch_attributes = cx.launch_attributes,
                      .precise = cx.precise};
    std::vector<Passed<Value>> passed;
    Values written;
    Values captured;
    for (const auto& [variable, operand, on_device, is_written, is_tangent] : given) {
        instance.has_tangents |= is_tangent;
        const bool is_captured = passed.size() >= function.parameters.size();
        if (is_captured) instance.captures.push_back(variable);
        instance.on_device.push_back(on_device);
        passed.push_back(on_device ? in_memory(operand.region())
                                   : Passed<Value>{operand.shape, all_leaves(cx, operand)});
        if (on_device && is_captured) captured.push_back(*passed.back().pointer);
        if (is_written) written.push_back(*passed.back().pointer);
    }
    pass_guards(cx.guard, captured, instance, passed);

    const auto describe = [&](bool exact) { return describe_call(cx.kernel, cx.b, passed, written, equal, exact); };
    Outgoing outgoing = describe(!function.is_recursive);
    if (!function.is_recursive && !may_be_exact(cx, function, outgoing.interface.key())) outgoing = describe(false);
    const Survey::Facts& facts = cx.source->survey.of(function);
    Callee callee{.name = function.name,
                  .key = fmt::format("{} {} ", cx.source->key, fmt::ptr(&function)),
                  .deferred = function.in_library && !facts.needs_host,
                  .runs_users_code = facts.runs_users_code,
                  .asserts = facts.asserts,
                  .is_observable = facts.is_observable,
                  .keys = function.attributes.tailored};
    if (callee.keys > 0) {
        instance.call = cx.b.where;
        instance.interface = outgoing.interface;
        callee.tailor = tailor_of(function, cx.kernel, instance);
        for (size_t k = 0; k < callee.keys; ++k) outgoing.operands.push_back(passed[k].leaves.at(0));
    }
    emit(cx.kernel, cx.b, std::move(callee), std::move(instance), std::move(outgoing), std::move(written));
    note_product(cx.kernel.calls.back(), function, given);
}

Instr* emit_call(Kernel& kernel, Builder& b, const ApartCall& call) {
    Instance instance{.unchecked = kernel.settings.unchecked};
    std::vector<Passed<Value>> passed;
    Values written;
    for (const ApartCall::Argument& argument : call.arguments) {
        instance.on_device.push_back(argument.array != nullptr);
        if (!argument.array) {
            passed.push_back({.leaves = argument.leaves});
            continue;
        }
        const auto [pointer, offset, shape, strides] = Layout::of(argument.array);
        passed.push_back(
            {shape, {}, pointer, offset, strides, unit_of(argument.element_bytes, argument.element_alignment)});
        if (argument.written) written.push_back(pointer);
    }
    Outgoing outgoing = describe_call(kernel, b, passed, written, {}, true);
    instance.source = [program = call.program, key = call.key + outgoing.interface.key(), prepare = call.prepare] {
        return std::make_shared<Source>(program(), key, prepare);
    };
    return emit(kernel, b, {.name = call.name, .key = call.key, .deferred = true}, std::move(instance),
                std::move(outgoing), std::move(written));
}

} // namespace krn::lower
