#include "compiler/ir/text/printer.hpp"

#include "compiler/ir/extern_call.hpp"
#include "compiler/ir/listing.hpp"
#include "compiler/ir/text/words.hpp"

#include <fmt/format.h>

namespace krn::ir {
namespace {

std::string spell_constant(const Instr* value) {
    if (value->type == Scalar::Bool) return value->number != 0 ? "true" : "false";
    if (value->type == Scalar::I64) return fmt::format("{}", *value->integer());
    if (abi::is_signed(value->type)) return fmt::format("{}({})", name_of(value->type), *value->integer());
    if (!abi::is_float(value->type)) return fmt::format("{}({})", name_of(value->type), value->number);
    const double real = abi::to_double(value->type, value->number);
    return real != real ? fmt::format("{}(nan {})", name_of(value->type), value->number)
                        : fmt::format("{}({})", name_of(value->type), real);
}

} // namespace

std::string quote(std::string_view text) {
    std::string result = "\"";
    for (const char c : text)
        result += static_cast<unsigned char>(c) < ' ' || c == '"' || c == '\\' ? fmt::format("\\{:02x}", c)
                                                                               : std::string(1, c);
    return result + '"';
}

void Printer::body(const Block& block) {
    const size_t top = out.size();
    for (const Instr* instr : block) statement(instr);
    out.insert(top, tables);
}

const std::string& Printer::name(const Instr* value) {
    std::string& known = names[value->id];
    if (!known.empty()) return known;
    known = value->kind == Kind::Constant ? spell_constant(value) : coin(value);
    if (value->kind == Kind::Table) {
        tables += fmt::format("  {} = table ", known);
        for (const char byte : value->text) tables += fmt::format("{:02x}", static_cast<unsigned char>(byte));
        tables += '\n';
    }
    return known;
}

std::string Printer::coin(const Instr* /*value*/) { return fmt::format("%{}", ++count); }

std::string Printer::operand(const Instr* value) { return name(value); }

std::string Printer::listed(const Values& values) {
    std::string text;
    for (Value value : values) (text += text.empty() ? "" : ", ") += operand(value);
    return text;
}

bool Printer::needs_name(const Instr* instr) {
    return instr->type != Scalar::Void || !instr->results.empty() ||
           (!instr->blocks.empty() && instr->kind != Kind::If);
}

void Printer::statement(const Instr* instr) {
    start(instr->where);
    head(*instr, needs_name(instr));
    finish(instr);
}

void Printer::start(Location where) {
    if (locate && where.line != 0 && (where.line != cited.line || where.file != cited.file)) {
        cited = where;
        out += fmt::format("{:{}}// {}\n", "", 2 * depth, citation(locate(where)));
    }
    out.append(2 * depth, ' ');
}

void Printer::head(const Instr& instr, bool is_named) {
    if (is_named) {
        out += name(&instr);
        if (instr.type != Scalar::Void) (out += ": ") += name_of(instr.type);
        out += " = ";
    }
    out += instr.kind == Kind::Compute ? name_of(instr.op) : name_of(instr.kind);
    if (!instr.operands.empty()) out += " " + listed(instr.operands);
    if (instr.target) out += " " + name(instr.target);
    if (instr.kind == Kind::Atomic) (out += ' ') += atomic_words[static_cast<int>(instr.atomic)];
    if (instr.kind == Kind::Atomic || instr.kind == Kind::Fence)
        out += fmt::format(" {} {}", order_words[static_cast<int>(instr.order)],
                           reach_words[static_cast<int>(instr.reach)]);
    if (instr.number != 0 || instr.kind == Kind::Extract || instr.kind == Kind::GroupId)
        out += fmt::format(" #{}", instr.number);
    if (instr.alignment != 0) out += fmt::format(" align {}", instr.alignment);
    if (instr.plain) out += " plain";
    if (instr.fast) out += " fast";
    if (!instr.text.empty()) out += " " + quote(instr.text);
    if (instr.callee) {
        out += " calls " + instr.callee->signature();
        for (const std::string& file : instr.callee->files) out += " in " + quote(file);
    }
    results(instr);
}

void Printer::results(const Instr& instr) {
    for (size_t k = 0; k < instr.results.size(); ++k) (out += k == 0 ? " -> " : ", ") += name_of(instr.results[k]);
}

void Printer::finish(const Instr* instr) {
    for (size_t k = 0; k < instr->blocks.size(); ++k) {
        if (k > 0 && instr->blocks[k].empty()) continue;
        if (k > 0) out += " else";
        braced(instr->blocks[k]);
    }
    out += '\n';
}

void Printer::braced(const Block& block) {
    out += " {\n";
    ++depth;
    for (const Instr* instr : block) statement(instr);
    out.append(2 * --depth, ' ') += '}';
}

// The text holds everything that changes generated code, so that it can serve as a cache key.
std::string print(const Function& function, const Locator& locate) {
    Printer printer(function, locate);
    std::string& out = printer.out;
    out = fmt::format("function {} threads {} subgroup {} shared {} registers {}", function.name, function.threads,
                      function.subgroup_size, function.shared_bytes, function.max_registers);
    out += function.cluster > 1 ? fmt::format(" cluster {}\n", function.cluster) : "\n";
    for (Value parameter : function.parameters) {
        const ParameterFacts& facts = function.facts[parameter->number];
        out += fmt::format("  {}: {} = parameter {}", printer.name(parameter), name_of(parameter->type),
                           quote(parameter->text));
        if (facts.low != INT64_MIN) out += fmt::format(" from {}", facts.low);
        if (facts.high != INT64_MAX) out += fmt::format(" to {}", facts.high);
        if (parameter->alignment != 0) out += fmt::format(" align {}", parameter->alignment);
        if (facts.read_only) out += " read_only";
        if (parameter == function.status) out += " status";
        if (parameter == function.tag) out += " tag";
        out += '\n';
    }
    printer.body(function.body);
    return std::move(out);
}

} // namespace krn::ir
