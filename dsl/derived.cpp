#include "dsl/derived.hpp"

#include "dsl/check/views/flatten.hpp"
#include "dsl/limits.hpp"
#include "dsl/resolve/globals.hpp"
#include "dsl/syntax/parser.hpp"
#include "runtime/abi/gradient_name.hpp"

#include <krn/error.hpp>

#include <algorithm>
#include <set>
#include <utility>

namespace krn::dsl {
namespace {

using abi::Access;
using check::Member;
using Half = abi::GradientName::Half;
using syntax::Expr;

/// A kernel's parameters as the host sees them, with each struct of views taken apart.
std::shared_ptr<const check::FlatParameters> flat_parameters_of(const Modules& modules, const syntax::Item& kernel) {
    const abi::Settings settings;
    Checked scratch;
    check::Context cx{modules, settings, scratch};
    check::run(cx, [&] {
        const auto own = check::new_frame(cx, kernel.module, {});
        const Restore entered(cx.frame, own.get());
        check::flat_parameters(cx, kernel);
    });
    return cx.flat_parameters.at(&kernel);
}

std::string name_of(const syntax::Parameter* parameter) { return std::string(parameter->name->text); }

std::string identifier_for(std::string name) {
    std::ranges::replace(name, '.', '_');
    return name;
}

/// False only where that shows without generics.
bool may_hold_floats(const syntax::Parameter& parameter) {
    const Expr* element = parameter.type;
    while (element->kind == Expr::Kind::Subscript) element = element->parts[0];
    const auto types = builtin_types();
    const auto type = std::ranges::find(types, element->text, &BuiltinType::name);
    return type == types.end() || abi::is_float(type->scalar);
}

/// An expression's own text lacks the parentheses around it.
std::string source_of(const Expr& expression) {
    const bool is_loose = expression.kind == Expr::Kind::Conditional || expression.kind == Expr::Kind::Chain;
    return is_loose ? fmt::format("({})", expression.text) : std::string(expression.text);
}

std::string declaration_of(const syntax::Generic& generic) {
    std::string text = (generic.constant ? "const " : "") + std::string(generic.name->text);
    if (generic.type != nullptr) text += ": " + source_of(*generic.type);
    if (generic.fallback != nullptr) text += " = " + source_of(*generic.fallback);
    return text;
}

/// Writes a gradient's source. Each of its lines stands for a place in the kernel, where its errors are shown.
class Writer {
public:
    Writer(const syntax::Item& kernel, const check::FlatParameters& flat, const abi::GradientName& wanted)
        : kernel(kernel), flat(flat), parameters(flat.parameters), wanted(wanted) {
        for (const syntax::Generic& generic : kernel.generics) take_names(declaration_of(generic));
        for (const syntax::Parameter& parameter : kernel.parameters) take_names(parameter.text);
        callee = fresh("forward");
        for (const syntax::Parameter* parameter : parameters) {
            const std::string name = identifier_for(name_of(parameter));
            locals.push_back(parameter->access == Access::Read || is_forward() ? name_of(parameter)
                                                                               : fresh(name + "_value"));
            gradients.push_back(parameter->access == Access::Out && !is_forward() ? name_of(parameter)
                                                                                  : fresh(name + "_grad"));
        }
        write_signature();
        write_body();
    }

    std::string text;
    std::vector<Location> origins; ///< By line.
    std::string callee;            ///< What the text calls the kernel.

private:
    /// How the kernel's file names what another declares.
    std::string qualified(const Module* module, std::string_view name) const {
        for (const auto& [alias, imported] : kernel.module->imports)
            if (module != kernel.module && module->item(name) != nullptr && kernel.module->import(alias) == module)
                return fmt::format("{}.{}", alias, name);
        return std::string(name);
    }

    /// A field's type, or a part of it, as the kernel's file would write it.
    std::string spelt(const Expr& type) const {
        std::string text = source_of(type);
        for (const auto& [name, written, module] : flat.outer)
            if (const size_t at = text.find(name); at != std::string::npos)
                text.replace(at, name.size(), qualified(module, written->text));
        return text;
    }

    void take_names(std::string_view written) {
        const auto parts_names = [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0 && c != '_'; };
        for (auto at = written.begin(); at != written.end(); at += at != written.end() ? 1 : 0) {
            const auto start = std::exchange(at, std::find_if(at, written.end(), parts_names));
            taken.emplace(start, at);
        }
    }

    std::string fresh(std::string name) {
        while (!taken.insert(name).second) name += '_';
        return name;
    }

    void line(Location origin, const std::string& content) {
        origins.insert(origins.end(), std::ranges::count(content, '\n') + 1, origin);
        text += content + '\n';
    }

    /// The forward half has the kernel's own parameters, and gradients that nothing reads.
    bool is_forward() const { return wanted.half == Half::Forward; }

    bool is_input(const syntax::Parameter& parameter) const {
        return std::ranges::count(wanted.inputs, parameter.name->text) > 0;
    }

    bool is_result(const syntax::Parameter& parameter) const {
        if (parameter.access == Access::Read) return false;
        return wanted.results.empty() ? may_hold_floats(parameter)
                                      : std::ranges::count(wanted.results, parameter.name->text) > 0;
    }

    size_t position_of(const std::string& name) const {
        return std::ranges::find(parameters, name, name_of) - parameters.begin();
    }

    void write_signature() {
        std::string name = std::string(kernel.name) + (is_forward() ? "_before_gradient" : "_gradient");
        for (const std::string& input : wanted.inputs) name += "_" + identifier_for(input);
        line(kernel.where, "kernel " + name + (kernel.generics.empty() ? "" : "["));
        for (const syntax::Generic& generic : kernel.generics) line(generic.name->where, declaration_of(generic) + ",");
        line(kernel.where, kernel.generics.empty() ? "(" : "](");
        for (const syntax::Parameter& parameter : kernel.parameters) {
            const std::string type = source_of(*parameter.type);
            const bool is_scalar = parameter.type->kind != Expr::Kind::Subscript &&
                                   flat.members[&parameter - kernel.parameters.data()].views == nullptr;
            if (parameter.access == Access::Read || is_forward())
                line(parameter.where, std::string(parameter.text) + ",");
            else
                line(parameter.where, fmt::format("{}: {}{},", name_of(&parameter), type,
                                                  is_scalar ? fmt::format("[..{}]", no_dimensions) : ""));
        }
        if (!is_forward()) write_gradients();
        if (wanted.half != Half::Both)
            line(kernel.where, fmt::format("{}: {}u8[0],", fresh("kept"), is_forward() ? "out " : ""));
        line(kernel.where, ") {");
    }

    void write_gradients() {
        const auto add_gradient = [&](size_t k) {
            const syntax::Parameter& parameter = *parameters[k];
            line(parameter.where, fmt::format("{}: {} {},", gradients[k],
                                              parameter.access == Access::Mut ? "mut" : "out", spelt(*parameter.type)));
        };
        for (size_t k = 0; k < parameters.size(); ++k) {
            const syntax::Parameter& parameter = *parameters[k];
            if (parameter.access == Access::Mut && (is_input(parameter) || is_result(parameter))) add_gradient(k);
        }
        for (const std::string& input : wanted.inputs)
            if (parameters[position_of(input)]->access == Access::Read) add_gradient(position_of(input));
    }

    void write_body() {
        for (size_t k = 0; k < parameters.size(); ++k) {
            const syntax::Parameter& parameter = *parameters[k];
            if (is_forward()) {
                if (is_input(parameter) || is_result(parameter))
                    line(parameter.where, fmt::format("var {}: {};", gradients[k], spelt(*parameter.type)));
            } else if (parameter.access == Access::Out)
                line(parameter.where, fmt::format("var {}: {};", locals[k], spelt(*parameter.type)));
            else if (parameter.access == Access::Mut)
                line(parameter.where, fmt::format("var {} = {};", locals[k], name_of(&parameter)));
            else if (is_input(parameter))
                line(parameter.where,
                     fmt::format("var {0}: {1}; {2} = {0};", fresh("zeros"), element_of(parameter), gradients[k]));
        }
        std::string generics;
        for (const syntax::Generic& generic : kernel.generics)
            generics.append(generics.empty() ? "[" : ", ").append(generic.name->text);
        line(kernel.where, fmt::format("backward({}{}{},", callee, generics, generics.empty() ? "" : "]"));
        for (const Member& member : flat.members) line(member.where, argument_for(member) + ",");
        line(kernel.where, "); }");
    }

    std::string argument_for(const Member& member) const {
        if (member.views == nullptr) {
            const size_t k = position_of(std::string(member.name));
            const std::string& value = locals[k];
            return is_input(*parameters[k]) || is_result(*parameters[k])
                       ? fmt::format("with_grad({}, {})", value, gradients[k])
                       : value;
        }
        std::string generics;
        std::string fields;
        bool differs = false;
        for (const Expr* each : member.generics) generics.append(generics.empty() ? "[" : ", ").append(spelt(*each));
        for (const Member& field : member.fields) {
            const std::string argument = argument_for(field);
            differs |= argument != field.name;
            fields += argument + ", ";
        }
        if (!differs) return std::string(member.name);
        return fmt::format("{}{}{}({})", qualified(member.views->module, member.views->name), generics,
                           generics.empty() ? "" : "]", fields);
    }

    /// A generic struct keeps its own brackets.
    std::string element_of(const syntax::Parameter& parameter) const {
        const auto is_struct = [&](const Expr& base) {
            const auto outer = std::ranges::find(flat.outer, base.text, &check::FlatParameters::Outer::name);
            return outer != flat.outer.end() ? resolve::generic_struct(*outer->module, *outer->written) != nullptr
                                             : resolve::generic_struct(*kernel.module, base) != nullptr;
        };
        const Expr* element = parameter.type;
        while (element->kind == Expr::Kind::Subscript && !is_struct(element->part(0))) element = element->parts[0];
        return spelt(*element);
    }

    const syntax::Item& kernel;
    const check::FlatParameters& flat;
    const std::vector<const syntax::Parameter*>& parameters;
    const abi::GradientName& wanted;
    std::set<std::string> taken;
    std::vector<std::string> locals;    ///< For each parameter, itself or the `var` that stands for it.
    std::vector<std::string> gradients; ///< For each parameter.
};

void check_request(const Modules& modules, const syntax::Item& kernel, const check::FlatParameters& flat,
                   const abi::GradientName& wanted) {
    const auto refuse = [&](Location where, const std::string& message) {
        throw abi::error_at("bad-gradient", modules.excerpt(where), message);
    };
    if (!kernel.parameters.empty() && kernel.parameters.back().name->text == abi::kept_parameter)
        refuse(kernel.where, "half of a gradient has no gradient: take that of the whole");
    if (wanted.inputs.empty()) refuse(kernel.where, "name the parameters whose gradients are wanted");
    if (std::ranges::count(kernel.parameters, Access::Read, &syntax::Parameter::access) ==
        std::ssize(kernel.parameters))
        refuse(kernel.where, fmt::format("`{}` writes no parameter, so it has no gradient", kernel.name));
    for (const std::vector<std::string>* names : {&wanted.inputs, &wanted.results}) {
        for (const std::string& name : *names) {
            const auto found = std::ranges::find(flat.parameters, name, name_of);
            if (found == flat.parameters.end())
                refuse(kernel.where, fmt::format("`{}` has no parameter `{}` to differentiate", kernel.name, name));
            const syntax::Parameter* parameter = *found;
            if (std::ranges::count(*names, name) > 1)
                refuse(parameter->where, fmt::format("the gradient of `{}` is asked for twice", name));
            if (names == &wanted.inputs && parameter->access == Access::Out)
                refuse(parameter->where, fmt::format("`{}` is a result, and gradients are those of inputs", name));
            if (names == &wanted.results && parameter->access == Access::Read)
                refuse(parameter->where, fmt::format("`{}` is read-only, so it is no result", name));
            if (!may_hold_floats(*parameter))
                refuse(parameter->where, fmt::format("`{}` holds no floats, so it has no gradient", name));
        }
    }
}

/// It sees all that the kernel's own module does, except for what would hide the built-ins that it calls.
std::unique_ptr<Module> derive(const Modules& modules, const syntax::Item& kernel, const abi::GradientName& wanted) {
    const auto flat = flat_parameters_of(modules, kernel);
    check_request(modules, kernel, *flat, wanted);
    const Writer written(kernel, *flat, wanted);
    const Module& home = *kernel.module;
    auto module = std::make_unique<Module>(Source(home.source.id, home.source.path, written.text));
    Diagnostics diagnostics;
    syntax::Parser(module->source, module->file, diagnostics).whole_file();
    if (diagnostics.count() > 0 ||
        module->file.items.front().parameters.size() + kernel.generics.size() > limits::parameters)
        throw abi::error_at("bad-gradient", modules.excerpt(kernel.where),
                            fmt::format("`{}` has too many parameters for its gradient", kernel.name));

    const auto move = [&](Location& where) { where = written.origins.at(where.line - 1); };
    syntax::Item& item = module->file.items.front();
    for (Expr& expression : module->file.expressions) move(expression.where);
    for (syntax::Stmt& statement : module->file.statements) move(statement.where);
    for (syntax::Parameter& parameter : item.parameters) {
        move(parameter.where);
        parameter.text = parameter.text.substr(0, parameter.text.find(fmt::format("[..{}]", no_dimensions)));
    }
    if (wanted.half != Half::Both)
        for (Expr& expression : module->file.expressions)
            if (&expression == item.parameters.back().name) expression.text = abi::kept_parameter;
    move(item.where);
    item.module = module.get();
    module->imports = home.imports;
    module->items = home.items;
    module->items.erase("backward");
    module->items.erase("with_grad");
    const std::string_view text = module->source.text;
    module->items[text.substr(text.rfind("backward(" + written.callee) + 9, written.callee.size())] = &kernel;
    return module;
}

} // namespace

const syntax::Item& DerivedKernels::gradient(const Modules& modules, const std::string& name,
                                             const std::function<const syntax::Item&(const std::string&)>& find) {
    const std::scoped_lock lock(mutex);
    if (!made.contains(name)) {
        const abi::GradientName wanted = abi::GradientName::parse(name).value();
        const syntax::Item& kernel = find(wanted.kernel);
        made[name] = derive(modules, kernel, wanted);
    }
    return made[name]->file.items.front();
}

} // namespace krn::dsl
