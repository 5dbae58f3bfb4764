#include "tools/krn/wrappers.hpp"

#include "tools/krn/elements.hpp"
#include "tools/krn/messages.hpp"

#include <set>

namespace krn::cli {
namespace {

constexpr std::string_view banner = "// Written by `krn compile`. Do not edit.\n";

// C++'s keywords, common macros, and the names that the wrappers themselves use.
constexpr std::string_view taken =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t class "
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
    "default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int "
    "long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this "
    "thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t "
    "while xor xor_eq assert errno linux unix stdin stdout stderr EOF NULL NAN INFINITY I "
    "bundle handle krn main on std with ";

// In the order of Type::Code.
constexpr std::string_view scalar_types[] = {
    "bool",         "std::int8_t",   "std::int16_t",  "std::int32_t",        "std::int64_t",
    "std::uint8_t", "std::uint16_t", "std::uint32_t", "std::uint64_t",       "krn::f16",
    "krn::bf16",    "float",         "double",        "std::complex<float>", "std::complex<double>"};

/// `Pair[f32, 2]` gives `Pair_f32_2`, and `double` gives `double_`.
std::string identifier(std::string_view name) {
    std::string result;
    for (const unsigned char c : name) {
        if (std::isalnum(c) || c == '_' || c >= 0x80)
            result += static_cast<char>(c);
        else if (c != ' ' && c != ']')
            result += '_';
    }
    if (result.empty() || std::isdigit(static_cast<unsigned char>(result[0]))) result.insert(0, "k");
    return taken.find(" " + result + " ") == std::string_view::npos ? result : result + '_';
}

class Header {
public:
    explicit Header(std::string space) : space(std::move(space)) {}

    std::string structs;
    std::string classes;

    /// `variants` are the instances of one kernel.
    void add_class(const std::vector<const Wrapped*>& variants) {
        const Wrapped& first = *variants.front();
        std::string handle = fmt::format("module[{}]", quote(first.instance.kernel));
        for (const auto& generic : first.instance.generics) {
            const auto agrees = [&](const Wrapped* other) {
                return std::ranges::count(other->instance.generics, generic);
            };
            if (std::ranges::all_of(variants, agrees))
                handle += fmt::format(".with({}, {})", quote(generic.first), quote(generic.second));
        }
        std::set<std::string> calls;
        for (const Wrapped* variant : variants) calls.insert(call_operator(variant->info));
        std::vector<std::string> declarations;
        for (const ParameterInfo& parameter : first.info.parameters)
            declarations.push_back(fmt::format("{}", fmt::join(lines_of(parameter.declaration), " ")));
        classes += fmt::format(R"(
/// {1}({2})
class {0} {{
public:
    explicit {0}(const krn::Module& module) : handle({3}) {{}}
    {0} on(const krn::Stream& stream) const {{ return {0}(handle.on(stream)); }}
    {0} with(std::string_view generic, std::string_view value) const {{ return {0}(handle.with(generic, value)); }}
    {0} with(std::string_view generic, std::int64_t value) const {{ return {0}(handle.with(generic, value)); }}
{4}
private:
    explicit {0}(krn::Kernel kernel) : handle(std::move(kernel)) {{}}
    krn::Kernel handle;
}};
)",
                               identifier(first.instance.kernel), first.instance.kernel, fmt::join(declarations, ", "),
                               handle, fmt::join(calls, ""));
    }

private:
    std::string space;
    /// Structs from different files may share a name, so each is known by its name and its fields.
    std::map<std::string, std::string> struct_names;
    std::set<std::string> names_in_use;

    std::string call_operator(const KernelInfo& kernel) {
        std::vector<std::string> parameters;
        std::vector<std::string> names;
        for (const ParameterInfo& parameter : kernel.parameters) {
            const std::string type = spell(parameter.element.value());
            names.push_back(identifier(parameter.name));
            parameters.push_back(parameter.is_array ? fmt::format("const krn::Array<{}>& {}", type, names.back())
                                                    : fmt::format("{} {}", type, names.back()));
        }
        return fmt::format("    void operator()({}) const {{\n        handle({});\n    }}\n",
                           fmt::join(parameters, ", "), fmt::join(names, ", "));
    }

    std::string spell(const TypeInfo& type) {
        if (type.type.code != Type::Struct) return std::string(scalar_types[type.type.code]);
        std::string fields;
        for (const FieldInfo& field : type.fields) {
            // C++ aligns a complex only as it does one part.
            const Type element = field.type.type;
            fields +=
                fmt::format("    {}{} {}", is_complex(element) ? fmt::format("alignas({}) ", element.alignment) : "",
                            spell(field.type), identifier(field.name));
            for (const int64_t size : field.shape) fields += fmt::format("[{}]", size);
            fields += ";\n";
        }
        std::string& name = struct_names[type.name + fields];
        if (name.empty()) {
            for (name = identifier(type.name); !names_in_use.insert(name).second;) name += '_';
            structs +=
                fmt::format("\nstruct {0} {{\n{1}}};\nstatic_assert(sizeof({0}) == {2} && alignof({0}) == {3});\n",
                            name, fields, type.type.size, type.type.alignment);
        }
        return fmt::format("::{}::{}", space, name);
    }
};

std::string escape_for_make(std::string_view path) {
    std::string result;
    for (const char c : path) {
        if (c == ' ' || c == '#') result += '\\';
        result.append(c == '$' ? 2 : 1, c);
    }
    return result;
}

} // namespace

std::string namespace_for(const std::string& path) {
    const std::string name = path.substr(path.rfind('/') + 1);
    return identifier(name.substr(0, name.rfind('.')));
}

std::string wrappers_header(const std::string& space, const std::vector<Wrapped>& kernels, bool embedded) {
    std::map<std::string, std::vector<const Wrapped*>> by_name;
    for (const Wrapped& kernel : kernels) by_name[kernel.instance.kernel].push_back(&kernel);
    Header header(space);
    for (const auto& [name, variants] : by_name) header.add_class(variants);
    return fmt::format(
        "{0}#pragma once\n\n#include <krn/krn.hpp>\n\nnamespace {1} {{\n{2}{3}{4}\n}} // namespace {1}\n", banner,
        space, embedded ? "\n/// For krn::load.\nstd::span<const std::byte> bundle();\n" : "", header.structs,
        header.classes);
}

std::string embedding_source(const std::string& space, std::string_view bundle) {
    // Compilers read a string far faster than a list of numbers.
    std::string text;
    for (size_t at = 0; at < bundle.size(); ++at) {
        if (at % 32 == 0 && at > 0) text += "\"\n        \"";
        const auto byte = static_cast<unsigned char>(bundle[at]);
        text += std::isalnum(byte) ? std::string(1, bundle[at]) : fmt::format("\\{:03o}", byte);
    }
    return fmt::format(R"({0}#include <cstddef>
#include <span>

#pragma GCC diagnostic ignored "-Woverlength-strings"

namespace {1} {{

std::span<const std::byte> bundle() {{
    static constexpr char bytes[] =
        "{2}";
    return std::as_bytes(std::span(bytes, sizeof bytes - 1));
}}

}} // namespace {1}
)",
                       banner, space, text);
}

std::string make_rule(const std::string& output, const std::vector<std::string>& inputs) {
    std::string rule = escape_for_make(output) + ":";
    for (const std::string& input : inputs) rule += " \\\n  " + escape_for_make(input);
    return rule + "\n";
}

} // namespace krn::cli
