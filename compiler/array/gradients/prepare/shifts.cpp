// A softmax subtracts each row's maximum only to stay in range: any other shift would give the same results. Its
// gradient is then zero, but would take two more sweeps to compute. So this moves each maximum by an unknown amount,
// and follows that through the `let`s to see whether it cancels.
#include "compiler/array/gradients/prepare/prepare.hpp"
#include "compiler/array/gradients/steps/building.hpp"

#include <cmath>
#include <numbers>
#include <set>

namespace krn::array {
namespace {

/// What a value does when the maximum of `row` gains `d`.
struct Response {
    enum class Form : uint8_t {
        Stays,
        Zero,     ///< It stays, and would also if it were scaled.
        Infinite, ///< Likewise if something were added.
        Adds,     ///< It gains `rate * unit * d`.
        Scales,   ///< It is multiplied by the exponential of that.
        Unknown,
    };
    Form form = Form::Stays;
    double rate = 0;
    Values row = {};
    Value unit = nullptr; ///< The same at each point, or null for 1.
    bool divides = false; ///< By the unit.

    bool moves() const { return form >= Form::Adds; }
};
using Form = Response::Form;

bool are_alike(Value x, Value y, int room = 4) {
    if (x == y || !x || !y) return x == y;
    return room > 0 && x->kind == Kind::Compute && y->is(x->op) && x->type == y->type &&
           std::ranges::equal(x->operands, y->operands, [&](Value p, Value q) { return are_alike(p, q, room - 1); });
}

bool share_units(const Response& x, const Response& y) {
    return x.form == y.form && x.row == y.row && x.divides == y.divides && are_alike(x.unit, y.unit);
}

Response times(Response x, double factor) {
    x.rate *= factor;
    return !x.moves() || x.form == Form::Unknown || std::isnormal(x.rate) ? x : Response{Form::Unknown};
}

/// Of a sum of values that gain, or of a product of values that are scaled.
Response with_rates_added(Form form, const Response& x, const Response& y) {
    if (!x.moves() && !y.moves()) return {};
    Response result = x.moves() ? x : y;
    if (result.form != form || (x.moves() && y.moves() && !share_units(x, y))) return {Form::Unknown};
    result.rate = x.rate + y.rate;
    return result.rate == 0 ? Response() : result;
}

/// Of a value that is either.
Response joined(const Response& x, const Response& y) {
    if (!x.moves() && !y.moves()) return x.form == y.form ? x : Response();
    if (!x.moves()) return joined(y, x);
    const bool fits = y.moves() ? share_units(x, y) && x.rate == y.rate
                                : y.form == (x.form == Form::Adds ? Form::Infinite : Form::Zero);
    return fits ? x : Response{Form::Unknown};
}

Response sum(const Response& x, const Response& y) {
    return x.form == Form::Scales || y.form == Form::Scales ? joined(x, y) : with_rates_added(Form::Adds, x, y);
}

Response negated(const Response& x) { return x.form == Form::Adds ? times(x, -1) : x; }

Response turned(Response x, Form from, Form to, double factor) {
    x.form = x.form == from ? to : Form::Unknown;
    return times(x, factor);
}

/// The responses of the stages' results, whose rows are their own indices.
using Responses = std::unordered_map<const Instr*, Response>;

class Follower {
public:
    Follower(const Stage& stage, const Responses& stages) : stage(stage), stages(stages) {}

    /// Of the stage's result. It is Unknown if anything else that the stage does may change.
    Response run() {
        if (!follow(stage.body(), false)) return {Form::Unknown};
        const auto reads_moved = [&](const Instr* instr) {
            return instr->kind == Kind::Element && stages.contains(instr->operands[0]);
        };
        for (const Block& part : std::span(stage.instr->blocks).subspan(1))
            if (ir::contains(part, reads_moved)) return {Form::Unknown};
        if (stage.body().back()->kind != Kind::Yield) return {};
        const Values& terms = stage.body().back()->operands;
        if (std::ranges::none_of(terms, [&](Value term) { return of(term).moves(); })) return {};
        if (stage.instr->results.size() != 1) return {Form::Unknown};
        const Response term = terms.size() == 2 ? product(terms[0], terms[1], false) : of(terms[0]);
        const auto is_outer = [&](Value index) { return has(stage.indices, index) && index->number < stage.outer; };
        const bool passes = stage.role == Stage::Role::Value || is_extreme(stage) ||
                            (stage.operation == Operation::Sum && term.form == Form::Scales);
        return !term.moves() || (passes && std::ranges::all_of(term.row, is_outer)) ? term : Response{Form::Unknown};
    }

private:
    const Stage& stage;
    const Responses& stages;
    Responses known;
    std::unordered_set<const Instr*> varying;

    Response of(Value value) const {
        if (const auto found = known.find(value); found != known.end()) return found->second;
        if (value->kind != Kind::Constant || !abi::is_float(value->type)) return {};
        const double number = abi::to_double(value->type, value->number);
        return {number == 0 ? Form::Zero : std::isinf(number) ? Form::Infinite : Form::Stays};
    }

    bool is_uniform(Value value) const { return value->kind != Kind::Argument && !varying.contains(value); }

    bool follow(const Block& block, bool in_loop) {
        for (const Instr* instr : block) {
            const Values& operands = instr->operands;
            if (instr->kind != Kind::Compute || !std::ranges::all_of(operands, [&](Value x) { return is_uniform(x); }))
                varying.insert(instr);
            const bool moves = std::ranges::any_of(operands, [&](Value operand) { return of(operand).moves(); });
            if (instr->kind == Kind::Element) {
                if (stages.contains(operands[0])) known[instr] = at(stages.at(operands[0]), operands);
            } else if (instr->kind == Kind::Set) {
                const Response held = of(operands[2]);
                if (in_loop && moves) return false;
                known[operands[0]] = known.contains(operands[0]) ? joined(of(operands[0]), held) : held;
            } else if (instr->kind == Kind::Get) {
                if (in_loop && moves) return false;
                known[instr] = in_loop ? Response() : of(operands[0]);
            } else if (moves && instr->kind == Kind::Extract) {
                known[instr] = of(operands[0]);
            } else if (moves && instr->kind == Kind::Compute) {
                known[instr] = compute(instr);
            } else if (moves && instr->kind != Kind::Check && (instr->kind != Kind::Yield || &block != &stage.body())) {
                return false;
            }
            for (const Block& inner : instr->blocks)
                if (!follow(inner, in_loop || instr->kind != Kind::If)) return false;
        }
        return std::ranges::none_of(block, [&](Value instr) { return of(instr).form == Form::Unknown; });
    }

    static Response at(Response response, const Values& element) {
        for (Value& index : response.row) index = element[index->number + 1];
        return response;
    }

    Response product(Value left, Value right, bool divides) const {
        if (!divides && of(right).form == Form::Adds) std::swap(left, right);
        Response x = of(left);
        if (x.form != Form::Adds) return with_rates_added(Form::Scales, x, times(of(right), divides ? -1 : 1));
        if (right->kind == Kind::Constant) {
            const double factor = abi::to_double(right->type, right->number);
            return times(x, divides ? 1 / factor : factor);
        }
        if (!is_uniform(right) || x.unit) return {Form::Unknown};
        x.unit = right;
        x.divides = divides;
        return x;
    }

    Response compute(const Instr* instr) const {
        const Values& operands = instr->operands;
        const Response x = of(operands[0]);
        constexpr double ln2 = std::numbers::ln2;
        // A guard has no slope. A test for ties would need the maximum's very bits, which a shift need not keep.
        const auto is_limit = [&](Value operand) {
            return operand->kind == Kind::Constant && (x.form != Form::Adds || of(operand).form != Form::Zero);
        };
        if (abi::is_comparison(instr->op) && is_limit(operands[1])) return {};
        switch (instr->op) {
        case Op::IsNan:
        case Op::IsInf: return {};
        case Op::Cast: return abi::is_float(instr->type) ? x : Response{Form::Unknown};
        case Op::Neg: return negated(x);
        case Op::Add: return sum(x, of(operands[1]));
        case Op::Sub: return sum(x, negated(of(operands[1])));
        case Op::Mul:
        case Op::Div: return product(operands[0], operands[1], instr->op == Op::Div);
        case Op::Fma: return sum(product(operands[0], operands[1], false), of(operands[2]));
        case Op::Select: return joined(of(operands[1]), of(operands[2]));
        case Op::Exp:
        case Op::Exp2: return turned(x, Form::Adds, Form::Scales, instr->op == Op::Exp ? 1 : ln2);
        case Op::Log:
        case Op::Log2: return turned(x, Form::Scales, Form::Adds, instr->op == Op::Log ? 1 : 1 / ln2);
        default: return {Form::Unknown};
        }
    }
};

class Shifts {
public:
    Shifts(Kernel& kernel, const Block& steps) : kernel(kernel) { survey(steps, false); }

    /// A `let` that follows a maximum may be the shift in its place, as one that keeps it finite is.
    void run() {
        std::unordered_set<const Instr*> tried;
        for (Stage* stage : order) {
            if (stage->instr->results.size() != 1 || !abi::is_float(stage->instr->results[0]) || is_shift(*stage))
                continue;
            const auto is_tried = [&](Value source) {
                return tried.contains(source) && kernel.stage(source).outer == stage->outer;
            };
            const bool follows = stage->role == Stage::Role::Value &&
                                 std::ranges::any_of(Touches(kernel, stage->instr).stages, is_tried);
            if (!is_extreme(*stage) && !follows) continue;
            if (cancels(*stage))
                detach(*stage);
            else
                tried.insert(stage->instr);
        }
    }

private:
    Kernel& kernel;
    std::vector<Stage*> order;
    std::unordered_map<const Instr*, std::vector<size_t>> readers; ///< By their places in `order`.
    std::unordered_set<const Instr*> exposed;                      ///< The host reads them, or a `@backward` does.

    void survey(const Block& steps, bool in_rule) {
        for (Instr* step : steps) {
            if (step->kind == Kind::Element) exposed.insert(step->operands[0]);
            if (step->kind != Kind::Stage) {
                for (const Block& inner : step->blocks) survey(inner, in_rule || step->kind == Kind::KernelRule);
                continue;
            }
            for (Value source : Touches(kernel, step).stages) {
                readers[source].push_back(order.size());
                if (in_rule) exposed.insert(source);
            }
            order.push_back(&kernel.stage(step));
        }
    }

    bool cancels(const Stage& shift) {
        const auto outer = std::span(shift.indices).first(shift.outer);
        Responses moved{{shift.instr, {Form::Adds, 1, {outer.begin(), outer.end()}}}};
        std::set<size_t> waiting(readers[shift.instr].begin(), readers[shift.instr].end());
        if (waiting.empty() || exposed.contains(shift.instr)) return false;
        while (!waiting.empty()) {
            const Stage& stage = *order[waiting.extract(waiting.begin()).value()];
            const Response response = stage.body().empty() ? Response{Form::Unknown} : Follower(stage, moved).run();
            if (!response.moves()) continue;
            if (response.form == Form::Unknown || exposed.contains(stage.instr)) return false;
            moved[stage.instr] = response;
            waiting.insert(readers[stage.instr].begin(), readers[stage.instr].end());
        }
        return true;
    }

    void detach(Stage& stage) {
        Block& body = stage.instr->blocks[Stage::Body];
        Value& result = body.back()->operands[0];
        result = kernel.host.create(Kind::Detach, result->type, {result}, stage.instr->where);
        result->number = only_shifts;
        body.insert(body.end() - 1, result);
    }
};

} // namespace

bool is_extreme(const Stage& stage) {
    return stage.role == Stage::Role::Reduce &&
           (stage.operation == Operation::Max || stage.operation == Operation::Min);
}

bool is_shift(const Stage& stage) {
    const Values& results = stage.body().back()->operands;
    return results.size() == 1 && results[0]->kind == Kind::Detach && results[0]->number == only_shifts;
}

void detach_shifts(Kernel& kernel, const Block& steps) { Shifts(kernel, steps).run(); }

} // namespace krn::array
