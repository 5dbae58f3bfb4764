// WebGPU, through WGSL that is written straight from krn IR. LLVM's SPIR-V for Vulkan cannot serve.
#include "runtime/abi/targets/wgsl.hpp"

#include "compiler/codegen/gpu/target.hpp"
#include "compiler/targets/families.hpp"
#include "compiler/targets/wgsl/entry.hpp"
#include "compiler/targets/wgsl/library.hpp"

#include <llvm/ADT/StringExtras.h>

namespace krn::codegen {
namespace {

void add_text(ir::Rows& rows, llvm::StringRef text) {
    for (const llvm::StringRef line : llvm::split(text.rtrim('\n'), '\n'))
        rows.push_back({line.str(), ir::Row::Kind::Aside});
}

ir::Rows module_of(const Job& job, bool shows_source) {
    wgsl::Lines entries;
    size_t arguments = 0;
    for (const ir::Function& function : job.functions) {
        wgsl::write_entry(job, function, entries);
        arguments = std::max(arguments, function.parameters.size());
    }
    ir::Rows rows;
    add_text(rows, fmt::format("{}{}> }}\n{} arguments: Arguments;", abi::wgsl::arguments_type, arguments / 2 + 1,
                               abi::wgsl::arguments_space));
    const bool fuses = (job.settings.target.version & abi::wgsl::UnfusedFma) == 0;
    const std::string library = wgsl::library_for(ir::text_of(entries.rows), fuses);
    std::string cited;
    for (ir::Row& row : entries.rows) {
        if (!shows_source) row.from.clear();
        if (!row.from.empty()) {
            const std::string citation = ir::citation(job.locate(row.from[0]));
            if (std::exchange(cited, citation) != citation)
                rows.push_back({"// " + citation, ir::Row::Kind::Citation, row.from});
        }
        rows.push_back(std::move(row));
    }
    add_text(rows, "\n" + library);
    return rows;
}

abi::Image write(const Job& job) {
    abi::Image image{ir::text_of(module_of(job, false))};
    for (const ir::Function& function : job.functions)
        image.symbols.push_back({function.name, 0, function.subgroup_size});
    return image;
}

/// The default comes first.
std::vector<uint32_t> subgroup_sizes(uint32_t version) {
    if ((version & abi::wgsl::Subgroups) != 0) return {8, 16, 32};
    return {8, 16, 32, 64};
}

std::optional<abi::Capabilities> find(const std::string& name, uint32_t subgroup_size) {
    if (name != "wgsl") return std::nullopt;
    return abi::Capabilities{.family = abi::Family::Wgsl,
                             .name = name,
                             .subgroup_size = choose_subgroup_size(name, subgroup_size, subgroup_sizes(0)),
                             .max_shared_bytes = 32 * 1024 - abi::wgsl::exchange_bytes,
                             .has_f64 = false};
}

} // namespace

Family wgsl_family() {
    return {.find = find,
            .subgroup_sizes = subgroup_sizes,
            .fingerprint = [] { return std::string(); },
            .write = write,
            .list = [](const Job& job) { return module_of(job, job.show_source && job.locate); }};
}

} // namespace krn::codegen
