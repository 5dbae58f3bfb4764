// What compiling for a device and compiling ahead of time have in common.
#pragma once

#include "compiler/codegen/codegen.hpp"
#include "compiler/codegen/foreign/c_files.hpp"
#include "compiler/passes/pipeline.hpp"
#include "dsl/program.hpp"

#include <krn/compiler.hpp>

namespace krn::compiler {

/// Source, and the options that it is compiled with.
struct Unit {
    Unit(std::string name, std::string source, Options chosen);
    Unit(const Unit&) = delete;
    Unit& operator=(const Unit&) = delete;

    const std::string text;
    const Options options;
    const dsl::Program program;
    const ir::Locator locate;
    const codegen::CFiles c_files;
    const std::string choices; ///< Of schedules: the tuning file's, and the user's own.

    abi::Settings settings_for(const abi::Capabilities& target) const;
    abi::Settings settings_for(const std::string& target) const;
    /// The result must not outlive this unit.
    std::unique_ptr<passes::Lowered> lower(abi::Request request, const abi::Settings& settings) const;
    codegen::Job job(std::span<const ir::Function> functions, const abi::Settings& settings) const;
    /// Stands for all that the function's code depends on, but for the settings and the compiler itself.
    std::string identity(const ir::Function& function, const abi::Settings& settings) const;
    /// The user's files, with the headers that they include.
    std::vector<std::string> files() const;
};

abi::Request request_for(const Instance& instance);
/// Adds each entry of the plan and of its callees to `functions`, under a symbol that none of them has yet.
void add_entries(const passes::Lowered& lowered, std::vector<ir::Function>& functions);

/// A module whose kernels are compiled on first use.
Module load_on_demand(const std::shared_ptr<const Unit>& unit, const Device& device);
std::string bundle(const Unit& unit, std::span<const Instance> instances, std::span<const std::string> targets,
                   const std::function<void(size_t, size_t)>& on_progress);
ir::Rows list(const Unit& unit, const Instance& instance, const std::string& target, const Listing& listing);

} // namespace krn::compiler
