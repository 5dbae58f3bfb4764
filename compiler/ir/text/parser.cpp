#include "compiler/ir/text/parser.hpp"

#include "compiler/ir/extern_call.hpp"
#include "compiler/ir/text/words.hpp"
#include "compiler/ir/verify.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

namespace krn::ir {
namespace {

/// The parser, the verifier and the passes all recurse into blocks.
constexpr unsigned deepest_nesting = 1000;

constexpr std::string_view kind_words[] = {
#define KRN_KIND(id, name, effect) name,
#include "compiler/ir/kinds.def"
};
#define KRN_WORD(id, name, arity) name,
constexpr std::string_view operation_words[] = {KRN_OPERATIONS(KRN_WORD)};
#undef KRN_WORD

std::optional<Scalar> scalar_named(std::string_view word) {
    for (unsigned k = 0; k <= static_cast<unsigned>(Scalar::Void); ++k)
        if (name_of(static_cast<Scalar>(k)) == word) return static_cast<Scalar>(k);
    return std::nullopt;
}

} // namespace

void Parser::body() {
    while (!in.peek().empty()) line();
}

void Parser::line() {
    Result result;
    if (at_name()) {
        result = fresh_name();
        if (in.accept(":")) result.type = scalar();
        in.expect("=");
    }
    statement(result);
    in.end_line();
}

Instr* Parser::statement(const Result& result) {
    const Location where = in.where();
    if (in.accept("parameter")) return parameter(result);
    Instr* instr = function.create(Kind::Compute, result.type, {}, where);
    if (const auto op = in.accept_one_of(operation_words))
        instr->op = static_cast<Op>(*op);
    else if (in.peek() == "compute" || in.peek() == "stage")
        in.fail_expecting("an instruction");
    else
        instr->kind = in.one_of<Kind>(kind_words, "an instruction");

    if (instr->kind == Kind::Table) {
        instr->type = Scalar::Pointer;
        if (in.peek() != "\n") instr->text = in.bytes(in.peek());
        if (!instr->text.empty()) in.take();
        define(result, instr);
        return instr;
    }
    if (instr->kind == Kind::Exit && at_name())
        instr->target = operand();
    else if (at_operand())
        instr->operands = operands();
    if (instr->kind == Kind::Atomic) instr->atomic = in.one_of<AtomicOp>(atomic_words, "an atomic operation");
    if (instr->kind == Kind::Atomic || instr->kind == Kind::Fence) {
        instr->order = in.one_of<Order>(order_words, "a memory order");
        instr->reach = in.one_of<Reach>(reach_words, "`group`, `device` or `system`");
    }
    while (detail(*instr)) {
    }
    define(result, instr);
    current->push_back(instr);
    if (effect_of(instr->kind) == Effect::Structured) {
        const bool has_two = instr->kind == Kind::If || instr->kind == Kind::Rule || instr->kind == Kind::KernelRule;
        instr->blocks.resize(has_two ? 2 : 1);
        braced(instr->blocks[0]);
        if (has_two && in.accept("else")) braced(instr->blocks[1]);
    }
    return instr;
}

Value Parser::parameter(const Result& result) {
    Value made = function.add_parameter(result.type, in.string());
    ParameterFacts& facts = function.facts.back();
    if (in.accept("from")) facts.low = in.number<int64_t>();
    if (in.accept("to")) facts.high = in.number<int64_t>();
    if (in.accept("align")) made->alignment = in.number<uint32_t>();
    facts.read_only = in.accept("read_only");
    if (in.accept("status")) function.status = made;
    if (in.accept("tag")) function.tag = made;
    define(result, made);
    return made;
}

bool Parser::detail(Instr& instr) {
    if (in.accept("#")) {
        instr.number = in.number<uint64_t>();
    } else if (in.accept("align")) {
        instr.alignment = in.number<uint32_t>();
    } else if (in.accept("plain")) {
        instr.plain = true;
    } else if (in.accept("fast")) {
        instr.fast = true;
    } else if (in.peek().starts_with('"')) {
        instr.text = in.string();
    } else if (in.accept("calls")) {
        instr.callee = extern_call();
    } else if (in.accept("->")) {
        do instr.results.push_back(scalar());
        while (in.accept(","));
    } else {
        return false;
    }
    return true;
}

std::shared_ptr<const ExternCall> Parser::extern_call() {
    const auto scalars = [&] {
        std::vector<Scalar> all;
        while (const auto type = accept_scalar())
            if (*type != Scalar::Void) all.push_back(*type);
        return all;
    };
    ExternCall call{std::string(in.word())};
    in.expect("(");
    while (!in.accept(")")) {
        if (!call.parameters.empty()) in.expect(",");
        abi::Access access = abi::Access::Read;
        if (in.accept("mut")) access = abi::Access::Mut;
        if (in.accept("out")) access = abi::Access::Out;
        call.parameters.push_back({access, scalars()});
    }
    call.result = scalars();
    while (in.accept("in")) call.files.push_back(in.string());
    return std::make_shared<ExternCall>(std::move(call));
}

bool Parser::at_operand() const {
    const std::string_view word = in.peek();
    return at_name() || word == "true" || word == "false" || number_in<int64_t>(word) || scalar_named(word);
}

Value Parser::operand() {
    if (!at_operand()) in.fail_expecting("a value");
    const Location where = in.where();
    if (at_name()) return find(in.take(), where);
    if (in.peek() == "true" || in.peek() == "false") return function.constant(Scalar::Bool, in.take() == "true");
    const std::optional<Scalar> type = accept_scalar();
    if (!type) return function.constant(Scalar::I64, in.number<int64_t>());
    if (type == Scalar::Void) in.fail(where, "no constant has this type");
    in.expect("(");
    abi::Bits bits = 0;
    if (abi::is_float(*type) && !in.accept("nan"))
        bits = abi::round_to(*type, in.number<double>());
    else
        bits = abi::is_signed(*type) ? in.number<int64_t>() : in.number<uint64_t>();
    if (abi::normalise(*type, bits) != bits) in.fail(where, "the number does not fit this type");
    in.expect(")");
    return function.constant(*type, bits);
}

Values Parser::operands() {
    Values all;
    do all.push_back(operand());
    while (in.accept(","));
    return all;
}

std::optional<Scalar> Parser::accept_scalar() {
    const std::optional<Scalar> type = scalar_named(in.peek());
    if (type) in.take();
    return type;
}

Scalar Parser::scalar() {
    const std::optional<Scalar> type = scalar_named(in.peek());
    if (!type || type == Scalar::Void) in.fail_expecting("a type");
    in.take();
    return *type;
}

Parser::Result Parser::fresh_name() {
    if (!at_name()) in.fail_expecting("a name");
    const Location where = in.where();
    return {.name = in.take(), .where = where};
}

void Parser::define(const Result& result, Value value) {
    if (!result.name.empty() && !values.emplace(result.name, value).second)
        in.fail(result.where, fmt::format("`{}` is already defined", result.name));
}

Value Parser::find(std::string_view name, Location where) const {
    const auto found = values.find(name);
    if (found == values.end()) in.fail(where, fmt::format("`{}` is not defined", name));
    return found->second;
}

void Parser::nested(const std::function<void()>& read) {
    if (++depth > deepest_nesting) in.fail(in.where(), fmt::format("this is nested over {} deep", deepest_nesting));
    read();
    --depth;
}

void Parser::braced(Block& block) {
    in.expect("{");
    in.end_line();
    Block* outer = std::exchange(current, &block);
    nested([&] {
        while (!in.peek().empty() && in.peek() != "}") line();
    });
    in.expect("}");
    current = outer;
}

Function parse(std::string path, std::string text) {
    Scanner in(std::move(path), std::move(text));
    Function function;
    function.where = in.where();
    in.expect("function");
    function.name = in.word();
    if (in.accept("threads")) function.threads = in.number<uint32_t>();
    if (in.accept("subgroup")) function.subgroup_size = in.number<uint32_t>();
    if (in.accept("shared")) function.shared_bytes = in.number<uint64_t>();
    if (in.accept("registers")) function.max_registers = in.number<uint32_t>();
    if (in.accept("cluster")) function.cluster = in.number<uint32_t>();
    if (function.threads == 0 || function.subgroup_size == 0) in.fail(function.where, "a group needs some threads");
    in.end_line();
    Parser(in, function).body();
    if (const auto breach = find_breach(function)) in.fail(breach->instr->where, breach->message());
    return function;
}

} // namespace krn::ir
