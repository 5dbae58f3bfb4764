// The order of the back end's phases, which is the same for every target.
#include "compiler/codegen/foreign/extern.hpp"
#include "compiler/codegen/foreign/foreign.hpp"
#include "compiler/codegen/gpu/atomic_arguments.hpp"
#include "compiler/codegen/llvm/back_end.hpp"
#include "compiler/codegen/llvm/math_library.hpp"
#include "compiler/codegen/llvm/source_lines.hpp"
#include "compiler/codegen/math/libclc.hpp"

#include <krn/error.hpp>

#include <llvm/Config/llvm-config.h>
#include <llvm/IR/Verifier.h>

namespace krn::codegen {
namespace {

const Family& family_of(abi::Family family) { return all_families()[static_cast<size_t>(family)]; }

/// One job, from krn IR to the back end's output. Each step may be taken once, and in this order.
class Compilation {
public:
    Compilation(const Job& given, bool is_listing)
        : job(given), target(ready_family(job.settings.target.family).create(job)),
          back_end(target->machine(), job.settings.optimise), context(std::make_unique<llvm::LLVMContext>()),
          module(*new llvm::Module("krn", *context)) {
        job.show_source = job.show_source && is_listing;
        context->setDiscardValueNames(!is_listing);
        back_end.prepare(module);
        lines.emplace(job, module, back_end.machine.emits_text);
        for (const ir::Function& function : job.functions) symbols.push_back(target->emit({module, *lines}, function));
        lines->finish();
        guard([&] { inline_externs(*target, module); });
        std::string faults;
        llvm::raw_string_ostream out(faults);
        if (llvm::verifyModule(module, &out)) fail_internally(faults);
    }

    void optimise() {
        guard([&] {
            target->link(module);
            back_end.optimise(module);
            target->legalise(module);
            back_end.run_last_passes(module);
        });
    }

    ir::Rows llvm_text() { return lines->list(module); }
    ir::Rows assembly() {
        target->prepare_listing(module);
        return lines->annotate(target->listing(generate(true)), job.settings.target.traits().assembly_comment);
    }
    abi::Image image() {
        std::string bytes = generate(back_end.machine.emits_text);
        guard([&] { bytes = target->image(std::move(bytes)); });
        mark_atomic_arguments(*target, symbols);
        return {std::move(bytes), std::move(symbols)};
    }
    std::vector<Resources> resources() { return target->measure(generate(true)); }

private:
    Job job;
    std::unique_ptr<Target> target;
    BackEnd back_end;
    std::unique_ptr<llvm::LLVMContext> context;
    llvm::Module& module; ///< The context owns it.
    std::optional<SourceLines> lines;
    std::vector<abi::Image::Symbol> symbols;

    /// A back end may crash on a user's intrinsic, assembly or C, in ways that no check beforehand can rule out.
    std::string generate(bool as_text) {
        std::string output;
        if (!back_end.machine.isolated && foreign_code(job).empty()) {
            guard([&] { output = back_end.generate(module, as_text); });
            return output;
        }
        try {
            return generate_in_helper(job.settings, back_end.machine, module, as_text);
        } catch (const Refusal& refusal) {
            blame(job, refusal);
        }
    }

    void guard(llvm::function_ref<void()> step) {
        try {
            step();
        } catch (const Refusal& refusal) {
            std::ignore = context.release();
            blame(job, refusal);
        }
    }
};

} // namespace

void fail(const Job& job, abi::Location where, std::string_view message) {
    if (!job.locate || where.line == 0) throw abi::error_at("cannot-compile", {}, message);
    throw abi::error_at("cannot-compile", job.locate(where), message);
}

void fail_internally(std::string_view message) {
    throw abi::error_at("internal", {}, "internal compiler error: " + llvm::StringRef(message).trim().str());
}

Family ready_family(abi::Family which) {
    static std::vector<std::once_flag> initialised(all_families().size());
    const Family& family = family_of(which);
    std::call_once(initialised.at(static_cast<size_t>(which)), [&] {
        const std::lock_guard lock(global_state_mutex());
        family.initialise();
    });
    return family;
}

abi::Capabilities find_target(const std::string& name, uint32_t subgroup_size) {
    for (const Family& family : all_families())
        if (auto found = family.find(name, subgroup_size)) return *found;
    throw abi::error_at("unknown-target", {},
                        "unknown target `" + name + "`; the targets are " + std::string(target_names()));
}

std::vector<uint32_t> subgroup_sizes(const abi::Capabilities& target) {
    return family_of(target.family).subgroup_sizes(target.version);
}

std::vector<std::string> targets_to_bundle(const std::string& name) {
    const auto to_bundle = family_of(find_target(name).family).to_bundle;
    return to_bundle != nullptr ? to_bundle(name) : std::vector{name};
}

abi::Capabilities lesser_target(const abi::Needs& needs, const abi::Capabilities& target) {
    const auto lesser = family_of(target.family).lesser;
    return lesser != nullptr ? lesser(needs, target) : target;
}

std::string fingerprint(const abi::Settings& settings) {
    const bool is_portable = settings.floats == abi::FloatMode::Portable;
    return "LLVM " LLVM_VERSION_STRING " " + family_of(settings.target.family).fingerprint() +
           (is_portable ? " libclc " + digest_of(embedded_libclc()) : "");
}

abi::Image compile(const Job& job) {
    if (const auto write = family_of(job.settings.target.family).write) return write(job);
    Compilation compilation(job, false);
    compilation.optimise();
    return compilation.image();
}

ir::Rows list_rows(const Job& job, Listing listing) {
    if (const auto list = family_of(job.settings.target.family).list) {
        ir::Rows rows = list(job);
        if (listing == Listing::Assembly) return rows;
        return {{"; " + job.settings.target.name + " is written without LLVM", ir::Row::Kind::Aside}};
    }
    Compilation compilation(job, true);
    if (listing != Listing::Llvm) compilation.optimise();
    return listing == Listing::Assembly ? compilation.assembly() : compilation.llvm_text();
}

std::vector<Resources> measure(const Job& job) {
    if (family_of(job.settings.target.family).write != nullptr) return std::vector<Resources>(job.functions.size());
    Compilation compilation(job, false);
    compilation.optimise();
    return compilation.resources();
}

} // namespace krn::codegen
