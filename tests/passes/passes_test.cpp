// Runs the passes on the texts in this folder. docs/internals/ir.md says how those are written, and rewritten.
#include "compiler/array/passes.hpp"
#include "compiler/array/text/text.hpp"
#include "compiler/array/verify.hpp"
#include "compiler/ir/text/parser.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/entry_passes.hpp"
#include "compiler/passes/pipeline.hpp"
#include "dsl/program.hpp"
#include "runtime/abi/targets/families.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

namespace krn::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view case_mark = "==== ";
constexpr std::string_view output_mark = "---- gives\n";

/// A GPU whose threads may end early. Nothing here depends on more of a target than this.
abi::Settings gpu() {
    const auto families = abi::all_traits();
    const auto found = std::ranges::find_if(
        families, [](const abi::Traits* traits) { return !traits->runs_on_host && traits->threads_may_end_early; });
    return {.target = {.family = static_cast<abi::Family>(found - families.begin()),
                       .name = "gpu",
                       .version = 80,
                       .subgroup_size = 32,
                       .max_shared_bytes = 48 << 10}};
}

std::vector<fs::path> files_in(const std::string& folder, const std::string& ending) {
    std::vector<fs::path> files;
    for (const fs::path& path : fs::recursive_directory_iterator(fs::path(KRN_TESTS) / folder))
        if (path.extension() == ending) files.push_back(path);
    std::ranges::sort(files);
    return files;
}

struct Case {
    std::vector<std::string> passes;
    std::string heading;
    std::string input;
    std::string expected;
};

std::vector<Case> cases_in(const fs::path& path) {
    std::vector<Case> cases;
    std::ifstream file(path);
    bool in_output = false;
    for (std::string line; std::getline(file, line);) {
        line += '\n';
        if (line.starts_with(case_mark)) {
            std::istringstream words(line.substr(case_mark.size()));
            cases.push_back({{std::istream_iterator<std::string>(words), {}}, line});
            in_output = false;
        } else if (line == output_mark) {
            in_output = true;
        } else {
            Case& last = cases.at(cases.size() - 1);
            (in_output ? last.expected : last.input) += line;
        }
    }
    return cases;
}

std::vector<array::Pass> array_passes() {
    std::vector<array::Pass> all{{"release_temporaries", array::release_temporaries}};
    std::ranges::copy(array::fusion_passes, std::back_inserter(all));
    std::ranges::copy(array::buffer_passes, std::back_inserter(all));
    return all;
}

auto named(const auto& table, const std::string& name) {
    const auto found = std::ranges::find_if(table, [&](const auto& pass) { return pass.name == name; });
    if (found == std::end(table)) throw std::invalid_argument("this IR has no pass named " + name);
    return *found;
}

std::string after_array_passes(const std::string& text, const std::vector<std::string>& names = {}) {
    array::Kernel kernel{.settings = gpu()};
    kernel.settings.trap_nan = true;
    if (std::ranges::count(names, "guard_wide_atomics") > 0) kernel.settings.target.family = abi::Family::Wgsl;
    if (std::ranges::count(names, "fix_rounding") + std::ranges::count(names, "bin_atomics") != 0)
        kernel.settings.floats = abi::FloatMode::Portable;
    array::parse(kernel, "input", text);
    for (const std::string& name : names) named(array_passes(), name).run(kernel);
    array::verify(kernel);
    return array::print(kernel);
}

std::string after_entry_passes(const std::string& text, const std::vector<std::string>& names = {}) {
    const abi::Settings settings = gpu();
    passes::EntryCode code{.function = ir::parse("input", text), .settings = settings, .narrow = true};
    for (const std::string& name : names) named(passes::entry_passes, name).run(code);
    ir::verify(code.function);
    return ir::print(code.function);
}

std::string outcome(const std::string& text, std::vector<std::string> names) {
    std::erase(names, "parse");
    try {
        const bool is_kernel = ir::Scanner("input", text).peek() == "kernel";
        return is_kernel ? after_array_passes(text, names) : after_entry_passes(text, names);
    } catch (const Error& error) {
        return error.what() + std::string("\n");
    }
}

TEST(Passes, GiveTheExpectedText) {
    const bool updates = std::getenv("KRN_UPDATE") != nullptr;
    for (const fs::path& path : files_in("passes", ".ir")) {
        std::string rewritten;
        for (const Case& each : cases_in(path)) {
            const std::string output = outcome(each.input, each.passes);
            rewritten += each.heading + each.input + std::string(output_mark) + output;
            if (!updates) EXPECT_EQ(output, each.expected) << path << ": if that is meant, run this with KRN_UPDATE=1";
        }
        if (updates) std::ofstream(path) << rewritten;
    }
}

TEST(Passes, EachHasACaseThatItChanges) {
    std::set<std::string, std::less<>> shown;
    for (const fs::path& path : files_in("passes", ".ir"))
        for (const Case& each : cases_in(path))
            if (!each.expected.starts_with("input:") &&
                each.expected != outcome(each.input, {each.passes.begin(), each.passes.end() - 1}))
                shown.insert(each.passes.back());
    for (const array::Pass& pass : array_passes()) EXPECT_TRUE(shown.contains(pass.name)) << pass.name;
    for (const passes::EntryPass& pass : passes::entry_passes) EXPECT_TRUE(shown.contains(pass.name)) << pass.name;
}

TEST(Passes, FusionSaysThatItIsFullOrOff) {
    std::string text = "kernel k\nout @y: f32[4]\n";
    for (int k = 0; k < 60; ++k) text += "update [%i < 4] {\nstore @y, %i, f32(1)\n}\n";
    for (const auto& [fuses, reason] : {std::pair(true, "the launch is full"), std::pair(false, "fusion is off")}) {
        array::Kernel kernel{.settings = gpu()};
        kernel.settings.fuse = fuses;
        array::parse(kernel, "input", text);
        array::fuse(kernel);
        EXPECT_NE(array::print(kernel).find(std::string("group 2 apart \"") + reason), std::string::npos);
    }
}

TEST(Parsers, ReadDamagedTextOrSayWhereItIsWrong) {
    const auto check = [](const std::string& text) {
        const std::string output = outcome(text, {});
        if (!output.starts_with("input:")) ASSERT_EQ(outcome(output, {}), output) << text;
        ASSERT_FALSE(output.starts_with("error")) << text;
    };
    for (const fs::path& path : files_in("passes", ".ir")) {
        for (const Case& each : cases_in(path)) {
            const std::string& text = each.input;
            std::vector<std::pair<size_t, size_t>> words;
            for (size_t end = 0, begin = 0; begin < text.size(); begin = end + 1)
                if (end = std::min(text.find_first_of(" \n,:[]", begin), text.size()); end > begin)
                    words.emplace_back(begin, end - begin);
            for (size_t k = 0; k < words.size(); ++k) {
                const auto [begin, size] = words[k];
                const auto [other, other_size] = words[(7 * k + 3) % words.size()];
                check(text.substr(0, begin + 1));
                check(std::string(text).erase(begin, size + 1));
                check(std::string(text).replace(begin, size, text, other, other_size));
            }
        }
    }
}

TEST(Parsers, RefuseEndlessNesting) {
    std::string blocks = "function f\n";
    std::string subscripts = "kernel k\nstore ";
    for (int k = 0; k < 100'000; ++k) {
        blocks += "scope {\n";
        subscripts += "0[";
    }
    for (const std::string& text : {blocks, subscripts})
        EXPECT_NE(outcome(text, {}).find("this is nested over 1000 deep"), std::string::npos);
}

void expect_round_trips(const dsl::Program& program, const abi::Request& request) {
    const ir::Locator locate = [&](abi::Location where) { return program.excerpt(where); };
    const passes::Lowered lowered(program.instantiate(request, gpu()), request, gpu(), locate);
    if (!lowered.plan().entries.empty()) {
        const ir::Function entry = lowered.entry(0);
        EXPECT_EQ(outcome(ir::print(entry, locate), {}), ir::print(entry));
    }
    array::Kernel kernel{.settings = gpu(), .locate = locate};
    lower::lower_kernel(kernel, program.instantiate(request, gpu()), request);
    EXPECT_EQ(outcome(array::print(kernel, locate), {}), array::print(kernel));
    for (const array::Pass& pass : array::fusion_passes) pass.run(kernel);
    EXPECT_EQ(outcome(array::print(kernel), {}), array::print(kernel));
}

TEST(Parsers, ReadWhatRealKernelsPrint) {
    size_t tried = 0;
    for (const fs::path& path : files_in("cases", ".krn")) {
        try {
            const dsl::Program program(path, dsl::Program::read(path));
            for (const std::string& name : program.kernels()) {
                SCOPED_TRACE(path.string() + " " + name);
                abi::Request request{.kernel = name};
                for (const std::string& generic : program.outline(request, gpu()).generics)
                    request.generics[generic] = "f32";
                if (request.generics.size() != request.generics.count("T")) continue;
                expect_round_trips(program, request);
                ++tried;
            }
        } catch (const Error& error) {
            // Some cases are meant not to compile.
            EXPECT_EQ(std::string_view(error.what()).find("internal compiler error"), std::string::npos)
                << error.what();
        }
    }
    EXPECT_GT(tried, 200U);
}

} // namespace
} // namespace krn::test
