#include "compiler/jit/unit.hpp"

#include "compiler/codegen/codegen.hpp"
#include "runtime/hooks.hpp"

namespace krn::compiler {

Unit::Unit(std::string name, std::string source, Options chosen)
    : text(std::move(source)), options(std::move(chosen)), program(std::move(name), text, options.include_folders),
      locate([this](abi::Location where) { return program.excerpt(where); }) {}

abi::Settings Unit::settings_for(const abi::Capabilities& target) const {
    if (options.sanitize && target.family != abi::Family::Cpu)
        throw Error("error: the sanitizer works only on the CPU, not on " + target.name);
    return {.target = target,
            .floats = options.fp == FloatMode::Strict ? abi::FloatMode::Strict
                      : options.fp == FloatMode::Fast ? abi::FloatMode::Fast
                                                      : abi::FloatMode::Default,
            .unchecked = options.unchecked,
            .sanitize = options.sanitize,
            .fuse = options.fuse,
            .optimise = options.optimise};
}

abi::Settings Unit::settings_for(const std::string& target) const {
    return settings_for(codegen::find_target(target, options.subgroup_size));
}

std::unique_ptr<passes::Lowered> Unit::lower(const abi::Request& request, const abi::Settings& settings) const {
    return std::make_unique<passes::Lowered>(*program.instantiate(request, settings), request, settings, locate);
}

abi::Request request_for(const Instance& instance) {
    abi::Request request{.kernel = instance.kernel, .generics = instance.generics};
    for (const Hint& hint : instance.hints) request.arguments.push_back(detail::class_of(hint));
    return request;
}

void add_entries(const passes::Lowered& lowered, std::vector<ir::Function>& functions) {
    for (uint32_t index = 0; index < lowered.plan().entries.size(); ++index) functions.push_back(lowered.entry(index));
}

} // namespace krn::compiler
