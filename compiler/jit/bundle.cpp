#include "runtime/abi/bundle.hpp"

#include "compiler/codegen/codegen.hpp"
#include "compiler/jit/unit.hpp"

namespace krn::compiler {
namespace {

/// Each variant has an image of its own, since two variants' entries may have the same symbols.
abi::Bundle::Variant add_variant(const Unit& unit, const abi::Request& request, const abi::Settings& settings,
                                 abi::Bundle::Target& target) {
    const auto lowered = unit.lower(request, settings);
    std::vector<ir::Function> functions;
    add_entries(*lowered, functions);
    abi::Bundle::Variant variant{lowered->plan(), std::vector<uint32_t>(functions.size(), target.images.size())};
    if (!functions.empty()) target.images.push_back(codegen::compile(unit.job(functions, settings)));
    return variant;
}

void add_instance(const Unit& unit, const Instance& instance, const abi::Settings& settings,
                  abi::Bundle::Target& target) {
    auto kernel = std::ranges::find(target.kernels, instance.kernel, &abi::Bundle::Kernel::name);
    if (kernel == target.kernels.end())
        kernel = target.kernels.insert(kernel, {instance.kernel, unit.program.outline({instance.kernel}, settings)});

    abi::Request request = request_for(instance);
    request.arguments.resize(kernel->outline.parameters.size());
    kernel->variants.push_back(add_variant(unit, request, settings, target));
    for (abi::ArgumentClass& argument : request.arguments) argument.layout = {};
    kernel->variants.push_back(add_variant(unit, request, settings, target));
}

/// A bundle may run on another machine, so `cpu` stands for each level that has much to gain over the one below.
std::vector<std::string> expand(std::span<const std::string> targets) {
    std::vector<std::string> names;
    for (const std::string& target : targets)
        for (const std::string& name :
             target == "cpu" ? std::vector<std::string>{"cpu-v1", "cpu-v3", "cpu-v4"} : std::vector{target})
            if (std::ranges::count(names, name) == 0) names.push_back(name);
    return names;
}

} // namespace

std::string bundle(const Unit& unit, std::span<const Instance> instances, std::span<const std::string> targets) {
    if (unit.options.sanitize) throw Error("error: a bundle cannot hold sanitized code; run the source instead");
    abi::Bundle bundle;
    for (const std::string& name : expand(targets)) {
        const abi::Settings settings = unit.settings_for(name);
        abi::Bundle::Target& target = bundle.targets.emplace_back(abi::Bundle::Target{settings.target});
        for (const Instance& instance : instances) add_instance(unit, instance, settings, target);
    }
    return abi::write_bundle(bundle);
}

} // namespace krn::compiler
