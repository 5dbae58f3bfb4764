#include "dsl/check/requests.hpp"

#include "dsl/check/calls/calls.hpp"
#include "dsl/check/calls/functions.hpp"
#include "dsl/check/expressions/names.hpp"
#include "dsl/check/types/generics.hpp"
#include "dsl/check/types/written_types.hpp"
#include "dsl/check/views/flatten.hpp"
#include "dsl/derived.hpp"
#include "dsl/resolve/globals.hpp"
#include "dsl/resolve/names.hpp"
#include "runtime/abi/gradient_name.hpp"

#include <algorithm>
#include <charconv>

namespace krn::dsl::check {
namespace {

using ItemKind = syntax::Item::Kind;

std::string rank_key(const Pattern& pattern) { return std::string(pattern.spread->text) + ".rank"; }

void add_once(std::vector<std::string>& names, std::string name) {
    if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
}

std::vector<std::string> generic_names(const syntax::Item& kernel, const std::vector<Pattern>& patterns) {
    std::vector<std::string> names;
    for (const syntax::Generic& generic : kernel.generics) names.emplace_back(generic.name->text);
    for (const Pattern& pattern : patterns)
        if (pattern.spread != nullptr && pattern.spread->text != no_dimensions) add_once(names, rank_key(pattern));
    return names;
}

const Type* caller_type(Context& cx, const abi::DataType& type) {
    const syntax::Item* item = type.kind == abi::DataType::Kind::Struct ? cx.frame->module->item(type.name) : nullptr;
    if (item != nullptr && item->kind == ItemKind::Struct && item->generics.empty() && !is_views(cx, *item))
        if (const Type* declared = struct_type(cx, *item, {}, item->where); matches(type, declared)) return declared;
    return cx.types.of(type);
}

std::map<std::string, size_t> given_ranks(Context& cx, const std::vector<Pattern>& patterns,
                                          const abi::Request& request) {
    std::map<std::string, size_t> ranks;
    for (const Pattern& pattern : patterns) {
        if (pattern.spread != nullptr && pattern.spread->text == no_dimensions) ranks[rank_key(pattern)] = 0;
        const auto given =
            pattern.spread != nullptr ? request.generics.find(rank_key(pattern)) : request.generics.end();
        if (given == request.generics.end()) continue;
        const std::string& text = given->second;
        size_t& rank = ranks[given->first];
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rank);
        if (error != std::errc() || end != text.data() + text.size() || rank + pattern.fixed_rank() > abi::max_rank ||
            rank > abi::max_rank)
            fail(cx, pattern.spread->where, BadGeneric, given->first, text,
                 fmt::format("a rank from 0 to {}", abi::max_rank - pattern.fixed_rank()));
    }
    return ranks;
}

/// Leaves in each actual the parameter's own element type and rank, where the request settles them.
void match_arguments(Context& cx, const std::vector<Pattern>& patterns, const abi::Request& request,
                     std::vector<Actual>& actuals) {
    std::map<std::string, size_t> ranks = given_ranks(cx, patterns, request);
    std::vector<size_t> least;
    for (size_t k = 0; k < patterns.size(); ++k) {
        const Type* written =
            is_settled(cx, *patterns[k].element) ? type_value(cx, *patterns[k].element).type : nullptr;
        actuals[k].element = written != nullptr ? written->element_or_self() : nullptr;
        least.push_back(patterns[k].fixed_rank() + (written != nullptr ? written->shape.size() : 0));
        const std::optional<unsigned> rank = k < request.arguments.size() ? request.arguments[k].rank : std::nullopt;
        if (rank > abi::max_rank) fail(cx, actuals[k].where, RankTooLarge, abi::max_rank);
        if (patterns[k].spread != nullptr && rank >= least[k]) ranks.emplace(rank_key(patterns[k]), *rank - least[k]);
    }
    for (size_t k = 0; k < patterns.size(); ++k) {
        const syntax::Parameter& parameter = *patterns[k].parameter;
        if (patterns[k].spread == nullptr)
            actuals[k].shape = Shape(least[k]);
        else if (const auto rank = ranks.find(rank_key(patterns[k])); rank != ranks.end())
            actuals[k].shape = Shape(least[k] + rank->second);
        if (k >= request.arguments.size()) continue;
        const abi::ArgumentClass& given = request.arguments[k];
        const std::optional<Shape>& shape = actuals[k].shape;
        if (given.rank && (!shape || shape->size() != *given.rank))
            fail(cx, parameter.where, WrongRank, parameter.name->text,
                 shape ? count_of(shape->size(), "dimension") : "at least " + count_of(least[k], "dimension"),
                 *given.rank);
        const Type* element = actuals[k].element;
        if (!given.element || given.weak || element == nullptr || matches(*given.element, element)) continue;
        const bool by_value = parameter.access == abi::Access::Read && patterns[k].dimensions.empty();
        if (by_value && widens(cx.types.of(*given.element), element)) continue;
        const bool named = given.element->kind < abi::DataType::Kind::Struct;
        fail(cx, parameter.where, WrongElement, parameter.name->text,
             named || element->kind != Type::Kind::Struct ? element->name
                                                          : fmt::format("{} ({} bytes)", element->name, element->size),
             named ? cx.types.of(*given.element)->name
                   : fmt::format("a struct of {} bytes with another layout", given.element->size));
    }
    for (const auto& [key, rank] : ranks) cx.out.generics[key] = std::to_string(rank);
}

std::vector<Actual> bind_request(Context& cx, const syntax::Item& kernel, const std::vector<Pattern>& patterns,
                                 const abi::Request& request) {
    if (request.arguments.size() > patterns.size())
        require_arguments(cx, kernel.name, request.arguments.size(), patterns.size(), patterns.size(), kernel.where);
    const std::vector<std::string> known = generic_names(kernel, patterns);
    for (const auto& [name, text] : request.generics)
        if (std::ranges::find(known, name) == known.end())
            fail(cx,
                 report(kernel.where, UnknownGeneric, kernel.name, name).suggest(name, {known.begin(), known.end()}));
    bind_texts(cx, kernel, request.generics);

    std::vector<Actual> actuals;
    for (size_t at = 0; at < patterns.size(); ++at) {
        const syntax::Parameter& parameter = *patterns[at].parameter;
        if (patterns[at].is_function()) fail(cx, parameter.where, FunctionParameter, parameter.name->text, kernel.name);
        Actual& actual = actuals.emplace_back(Actual{.where = parameter.where});
        actual.omitted =
            at < request.arguments.size() && request.arguments[at].omitted && parameter.fallback != nullptr;
        if (at >= request.arguments.size() || !request.arguments[at].element) continue;
        actual.element = caller_type(cx, *request.arguments[at].element);
        actual.weak = request.arguments[at].weak;
    }
    infer(cx, kernel, patterns, actuals);
    match_arguments(cx, patterns, request, actuals);
    return actuals;
}

/// Returns whether the item is a function that could be checked.
bool check_item(Context& cx, const syntax::Item& item) {
    const auto own = item_frame(cx, item);
    const Restore entered(cx.frame, own.get());
    if (item.kind == ItemKind::Const || (item.kind == ItemKind::Struct && item.generics.empty()))
        item_value(cx, item, item.where);
    if (item.kind == ItemKind::Const || item.kind == ItemKind::Struct) return false;
    const std::vector<Pattern> patterns = patterns_of(cx, item);
    // A kernel whose generics all have defaults can be run as it stands.
    if (item.kind == ItemKind::Kernel) bind_defaults(cx, item);
    if (std::ranges::any_of(item.generics,
                            [&](const auto& each) { return unbound_generic(cx, *each.name) != nullptr; }))
        return false;
    std::vector<Actual> actuals;
    for (const Pattern& pattern : patterns) {
        if (pattern.is_function() || pattern.spread != nullptr) return false;
        const size_t rank = pattern.fixed_rank() + type_value(cx, *pattern.element).type->shape.size();
        actuals.push_back({.where = item.where, .shape = Shape(rank), .in_memory = true});
    }
    // A `fn` is checked as if called from where it may do the most.
    constexpr int64_t typical_group = 256;
    if (item.kind != ItemKind::Kernel) cx.frame->level = {true, typical_group, cx.frame->level.subgroup_size, true};
    instance(cx, item, patterns, actuals, item.where);
    return true;
}

} // namespace

std::unique_ptr<Frame> item_frame(Context& cx, const syntax::Item& item) {
    auto own = new_frame(cx, item.module, {});
    own->item = &item;
    own->lineage = &cx.lineages.emplace_back(Lineage{&item, nullptr});
    return own;
}

const syntax::Item& find_kernel(const Modules& modules, const std::string& name) {
    if (abi::GradientName::parse(name))
        return modules.derived().gradient(modules, name, [&](const std::string& inner) -> const syntax::Item& {
            return find_kernel(modules, inner);
        });
    const Module& root = modules.root();
    if (const syntax::Item* item = root.item(name); item != nullptr && item->kind == ItemKind::Kernel) return *item;
    constexpr size_t most_listed = 20;
    std::vector<std::string_view> names;
    std::string list;
    for (const syntax::Item& item : root.file.items) {
        if (item.kind != ItemKind::Kernel) continue;
        if (names.size() <= most_listed)
            (list += names.empty() ? "" : ", ") += names.size() < most_listed ? item.name : "...";
        names.push_back(item.name);
    }
    Diagnostics diagnostics;
    const Location where = root.item(name) != nullptr ? root.item(name)->where : Location{};
    diagnostics.add(report(where, UnknownKernel, name, names.empty() ? "the file has none" : "the file has " + list)
                        .suggest(name, names));
    diagnostics.raise([&](Location each) { return modules.excerpt(each); });
    __builtin_unreachable();
}

abi::Outline outline(Context& cx, const abi::Request& request) {
    const syntax::Item& kernel = find_kernel(cx.modules, request.kernel);
    abi::Outline outline{.where = cx.modules.excerpt(kernel.where)};
    run(cx, [&] {
        const auto own = item_frame(cx, kernel);
        const Restore entered(cx.frame, own.get());
        const std::vector<Pattern> patterns = patterns_of(cx, kernel);
        const std::vector<Actual> actuals = bind_request(cx, kernel, patterns, request);
        outline.generics = generic_names(kernel, patterns);
        const auto is_new = [&](std::string_view name) {
            return !in_program(cx, name) && !is_generic(cx, name) &&
                   std::ranges::count(patterns, name, [](const auto& each) { return each.parameter->name->text; }) == 0;
        };
        for (size_t k = 0; k < patterns.size(); ++k) {
            const syntax::Parameter& parameter = *patterns[k].parameter;
            const auto& [element, shape] = std::tie(actuals[k].element, actuals[k].shape);
            outline.parameters.push_back(
                {std::string(parameter.name->text), std::string(parameter.text), parameter.access,
                 parameter.access != abi::Access::Read || !shape || !shape->empty() || !patterns[k].dimensions.empty(),
                 element != nullptr ? std::optional(describe(*element)) : std::nullopt,
                 shape ? std::optional<unsigned>(shape->size()) : std::nullopt, cx.modules.excerpt(parameter.where),
                 parameter.fallback != nullptr});
            for (const Syntax* dimension : patterns[k].dimensions) {
                for (const Syntax* size : resolve::possible_sizes(*kernel.module, *dimension))
                    if (is_new(size->text)) add_once(outline.sizes, std::string(size->text));
                if (spread_name(*dimension) == nullptr || !shape) continue;
                for (size_t at = 0; at < shape->size() - patterns[k].fixed_rank(); ++at)
                    add_once(outline.sizes, fmt::format("{}[{}]", patterns[k].spread->text, at));
            }
        }
    });
    return outline;
}

void instantiate(Context& cx, const abi::Request& request) {
    const syntax::Item& kernel = find_kernel(cx.modules, request.kernel);
    run(cx, [&] {
        const auto own = item_frame(cx, kernel);
        const Restore entered(cx.frame, own.get());
        const std::vector<Pattern> patterns = patterns_of(cx, kernel);
        const std::vector<Actual> actuals = bind_request(cx, kernel, patterns, request);
        for (const syntax::Generic& generic : kernel.generics) {
            const Value* value = cx.frame->scopes.find(generic.name->text);
            if (value == nullptr)
                fail(cx, generic.name->where, UnboundGeneric, generic.name->text, generic.constant ? "16" : "f32");
            cx.out.generics[std::string(generic.name->text)] = generic_text(cx, *value);
        }
        for (size_t k = 0; k < patterns.size(); ++k)
            if (!actuals[k].shape) fail(cx, patterns[k].spread->where, UnboundGeneric, rank_key(patterns[k]), 2);
        cx.out.kernel = &instance(cx, kernel, patterns, actuals, kernel.where);
    });
}

std::vector<std::string> check_all(Context& cx) {
    std::vector<std::string> kernels;
    resolve::check_names(cx.modules.root(), cx.diagnostics);
    run(cx, [&] {
        for (const syntax::Item& item : cx.modules.root().file.items) {
            try {
                cx.spent = cx.spent_in_all = 0;
                if (check_item(cx, item) && item.kind == ItemKind::Kernel) kernels.emplace_back(item.name);
                // Each item has the whole allowance, but the file's memory must stay bounded too.
                if (cx.out.expressions.size() > 2 * limits::expanded_size)
                    stop(cx, item.where, TooLarge, limits::expanded_size);
            } catch (const Abandoned&) { // NOLINT(bugprone-empty-catch): the next item may have errors too.
            }
        }
    });
    return kernels;
}

} // namespace krn::dsl::check
