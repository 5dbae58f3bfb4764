#include "compiler/jit/unit.hpp"

#include "compiler/ir/extern_call.hpp"
#include "compiler/jit/digest.hpp"
#include "compiler/jit/options.hpp"
#include "compiler/jit/tuning.hpp"
#include "compiler/schedule/schedules.hpp"
#include "runtime/abi/text.hpp"
#include "runtime/abi/traits.hpp"
#include "runtime/api/hooks.hpp"

#include <filesystem>

namespace krn::compiler {

Unit::Unit(std::string name, std::string source, Options chosen)
    : text(std::move(source)), options(checked(std::move(chosen))),
      program(std::move(name), text, options.include_folders),
      locate([this](abi::Location where) { return program.excerpt(where); }), c_files(options.include_folders),
      choices(read_tuning(options) + ';' + named_option(options, "schedule")) {
    for (const schedule::Choice& choice : schedule::parse_choices(named_option(options, "schedule"))) {
        const std::string kernel = choice.launch.substr(0, choice.launch.rfind('.'));
        const auto is_its_source = [&](const std::string& name) {
            return kernel == name || kernel.starts_with(name + "_gradient_") ||
                   kernel.starts_with(name + "_before_gradient_");
        };
        if (std::ranges::none_of(program.kernels(), is_its_source))
            throw abi::error_at("bad-schedule", {}, "there is no kernel `" + kernel + "` to schedule");
    }
}

abi::Settings Unit::settings_for(const abi::Capabilities& target) const {
    if (options.sanitize && !target.traits().has_sanitizer)
        throw abi::error_at("bad-option", {}, "the sanitizer works only on the CPU, not on " + target.name);
    return {.target = target,
            .floats = static_cast<abi::FloatMode>(options.fp),
            .unchecked = options.unchecked,
            .sanitize = options.sanitize,
            .fuse = options.fuse,
            .optimise = options.optimise,
            .subgroup_sizes = codegen::subgroup_sizes(target),
            .schedule = choices,
            .trap_nan = named_option(options, "trap_nan") == "true",
            .lines = named_option(options, "lines") == "true"};
}

abi::Settings Unit::settings_for(const std::string& target) const {
    return settings_for(codegen::find_target(target, options.subgroup_size));
}

std::unique_ptr<passes::Lowered> Unit::lower(abi::Request request, const abi::Settings& settings) const {
    // A schedule that is given by hand is for the launches of the code for all sizes.
    if (!named_option(options, "schedule").empty())
        for (abi::ArgumentClass& argument : request.arguments) argument.short_sizes = {};
    return std::make_unique<passes::Lowered>(program.instantiate(request, settings), request, settings, locate);
}

codegen::Job Unit::job(std::span<const ir::Function> functions, const abi::Settings& settings) const {
    return {.functions = functions, .settings = settings, .locate = locate, .c_files = &c_files};
}

std::string Unit::identity(const ir::Function& function, const abi::Settings& settings) const {
    // The sanitizer's code and a line table hold places in the source. Other code is the same wherever it is written.
    const bool has_places = settings.sanitize || settings.lines;
    std::string all = ir::print(function, has_places ? locate : ir::Locator());
    if (settings.lines) {
        const abi::Excerpt head = locate(function.where);
        std::error_code unknown;
        all += abi::concatenate(std::filesystem::current_path(unknown).native(), "\n", head.path, ":", head.line);
    }
    ir::walk(function.body, [&](const ir::Instr* instr) {
        if (has_places) all += abi::concatenate(" ", instr->where.column, "+", instr->where.length);
        if (instr->kind != ir::Kind::Extern) return;
        for (const std::string& path : instr->callee->files) all += '\n' + c_files.fingerprint(path);
    });
    return digest({all});
}

std::vector<std::string> Unit::files() const {
    std::vector<std::string> paths = program.files();
    for (const std::string& path : program.foreign_files())
        for (std::string& header : c_files.headers(path))
            if (std::ranges::count(paths, header) == 0) paths.push_back(std::move(header));
    return paths;
}

abi::Request request_for(const Instance& instance) {
    abi::Request request{.kernel = instance.kernel, .generics = instance.generics};
    for (const Hint& hint : instance.hints) request.arguments.push_back(detail::class_of(hint));
    return request;
}

void add_entries(const passes::Lowered& lowered, std::vector<ir::Function>& functions) {
    for (const auto& [owner, index] : passes::all_entries(lowered)) {
        ir::Function function = owner->entry(index);
        const std::string symbol = function.name;
        for (size_t k = 2; std::ranges::count(functions, function.name, &ir::Function::name) > 0; ++k)
            function.name = abi::concatenate(symbol, "_", k);
        functions.push_back(std::move(function));
    }
}

} // namespace krn::compiler
