#include "compiler/array/gradients/steps/building.hpp"

#include "compiler/array/gradients/steps/subscripts.hpp"

#include <utility>

namespace krn::array {
namespace {

using Role = Stage::Role;

class Straightener {
public:
    void visit(Block& block) {
        std::unordered_map<Value, Value> held;
        std::unordered_set<Value> checked;
        const auto is_needless = [&](Instr* instr) {
            Values& operands = instr->operands;
            for (Value& operand : operands)
                if (const auto found = replaced.find(operand); found != replaced.end()) operand = found->second;
            if (instr->kind == Kind::Check) return !checked.insert(operands[0]).second;
            if (instr->kind == Kind::Set && operands[0]->number == 1 && abi::is_float(operands[0]->type))
                held[operands[0]] = operands[2];
            if (instr->kind == Kind::Get && held.contains(operands[0])) replaced[instr] = held.at(operands[0]);
            for (Block& inner : instr->blocks) {
                visit(inner);
                ir::walk(inner, [&](const Instr* each) {
                    if (each->kind == Kind::Set) held.erase(each->operands[0]);
                });
            }
            return false;
        };
        Block rebuilt;
        for (Instr* instr : block) {
            if (is_needless(instr)) continue;
            if (instr->kind == Kind::If && checked.contains(instr->operands[0]) && !ir::contains({instr}, is_exit))
                rebuilt.insert(rebuilt.end(), instr->blocks[0].begin(), instr->blocks[0].end());
            else
                rebuilt.push_back(instr);
        }
        block = std::move(rebuilt);
    }

private:
    std::unordered_map<Value, Value> replaced;

    static bool is_exit(const Instr* instr) { return instr->kind == Kind::Exit; }
};

void fill(Builder& b, Stage& stage, Stage::Part part, const Builder::Body& body) {
    b.inside(stage.instr->blocks[part], body);
    straighten(stage.instr->blocks[part]);
    remove_dead_code(stage.instr->blocks[part]);
    b.where = stage.instr->where;
}

/// The subscript that a check holds to its range, or null.
Value checked_subscript(const Kernel& kernel, const Instr* check) {
    if (check->text == asserted || check->operands.size() < 3) return nullptr;
    return kernel.sites[check->number].message.starts_with("index {} is out of range") ? check->operands[1] : nullptr;
}

} // namespace

Stage& emit_value(Kernel& kernel, Builder& b, const Values& extents, const std::string& name, const AtPoint& element) {
    Stage& stage = kernel.add_stage(Role::Value, extents, b.where);
    stage.name = name;
    fill(b, stage, Stage::Body, [&] {
        for (Value result : b.emit(Kind::Yield, Scalar::Void, element(stage.indices))->operands)
            stage.instr->results.push_back(result->type);
    });
    b.append(stage.instr);
    return stage;
}

Stage& emit_update(Kernel& kernel, Builder& b, const Values& extents, const std::function<void(const Values&)>& store) {
    Stage& stage = kernel.add_stage(Role::Update, extents, b.where);
    fill(b, stage, Stage::Body, [&] { store(stage.indices); });
    b.append(stage.instr);
    return stage;
}

Stage& emit_reduction(Kernel& kernel, Builder& b, Operation operation, const Values& extents, size_t outer,
                      const std::string& name, const AtPoint& terms, bool of_products) {
    Stage& stage = kernel.add_stage(Role::Reduce, extents, b.where);
    stage.name = name;
    stage.outer = outer;
    stage.operation = operation;
    stage.sums_products = of_products;
    fill(b, stage, Stage::Body, [&] {
        const Values& yielded = b.emit(Kind::Yield, Scalar::Void, terms(stage.indices))->operands;
        for (Value term : std::span(yielded).first(yielded.size() / (of_products ? 2 : 1))) {
            stage.instr->results.push_back(term->type);
            stage.left.push_back(kernel.argument(term->type));
            stage.right.push_back(kernel.argument(term->type));
        }
    });
    const bool sums = operation == Operation::Sum;
    const auto yield_each = [&](Stage::Part part, const std::function<Value(size_t)>& result) {
        fill(b, stage, part, [&] {
            Values results;
            for (size_t k = 0; k < stage.left.size(); ++k) results.push_back(result(k));
            b.emit(Kind::Yield, Scalar::Void, results);
        });
    };
    yield_each(Stage::Combine,
               [&](size_t k) { return b.compute(sums ? Op::Add : Op::Mul, {stage.left[k], stage.right[k]}); });
    yield_each(Stage::Identity, [&](size_t k) { return b.cast(b.i64(sums ? 0 : 1), stage.left[k]->type); });
    b.append(stage.instr);
    return stage;
}

Values elements_of(Builder& b, const Stage& stage, const Values& indices) {
    Values operands{stage.instr};
    operands.insert(operands.end(), indices.begin(), indices.end());
    Value element = b.pure(Kind::Element, Scalar::Void, operands);
    element->results = stage.instr->results;
    return b.extract_all(element);
}

Values only_if(Builder& b, Value condition, const std::function<Values()>& body,
               const std::function<Values()>& otherwise) {
    if (condition->integer() == 1) return body();
    Instr* branch = b.function.create(Kind::If, Scalar::Void, {condition}, b.where);
    branch->blocks.resize(2);
    Values sides[2];
    b.inside(branch->blocks[0], [&] { sides[0] = body(); });
    if (otherwise) b.inside(branch->blocks[1], [&] { sides[1] = otherwise(); });
    Values results;
    for (size_t k = 0; k < sides[0].size(); ++k) {
        Value variable = results.emplace_back(b.variable(sides[0][k]->type));
        b.inside(branch->blocks[0], [&] { b.set(variable, sides[0][k]); });
        b.inside(branch->blocks[1], [&] { b.set(variable, otherwise ? sides[1][k] : b.constant(variable->type, 0)); });
    }
    b.append(branch);
    for (Value& result : results) result = b.get(result);
    return results;
}

Value is_within(Builder& b, Value value, Value size) { return b.both(b.le(b.i64(0), value), b.lt(value, size)); }

Arithmetic::Arithmetic(Builder& b, const Stage& stage, const Values& point) : copy(b) {
    ir::walk(stage.body(), [&](const Instr* instr) { own.insert(instr); });
    for (size_t d = 0; d < point.size(); ++d) copy.copies[stage.indices[d]] = point[d];
    copy.outside = [this](Value value) {
        return own.contains(value) ? copy.copy_onto(value, copy(value->operands)) : value;
    };
}

Values body_at(const Kernel& kernel, Builder& b, const Stage& stage, const Values& point, const Values& wanted) {
    Block block;
    Values values;
    b.inside(block, [&] {
        Cloner cloner(b);
        for (size_t d = 0; d < point.size(); ++d) cloner.copies[stage.indices[d]] = point[d];
        cloner.intercept = [](Cloner&, const Instr* instr) { return instr->kind == Kind::Print; };
        cloner.copy(stage.body());
        values = wanted.empty() ? cloner.yielded : cloner(wanted);
    });
    trim(kernel, block, values);
    for (Instr* instr : block) b.append(instr);
    return values;
}

std::span<Instr* const> final_stores(const Stage& stage) {
    const Block& body = stage.body();
    size_t first = body.size();
    while (first > 0 && body[first - 1]->kind == Kind::Store &&
           body[first - 1]->operands[0] == body.back()->operands[0])
        --first;
    return std::span(body).subspan(first);
}

bool is_assignment(const Kernel& kernel, const Stage& stage) {
    if (stage.role != Role::Update || final_stores(stage).empty()) return false;
    size_t writes = 0;
    ir::walk(stage.body(), [&](Instr* instr) {
        const bool may_write =
            instr->kind == Kind::Store || instr->kind == Kind::Atomic || instr->kind == Kind::Address;
        writes += may_write && kernel.roots.contains(instr->operands[0]) ? 1 : 0;
    });
    return writes == final_stores(stage).size();
}

void straighten(Block& block) { Straightener().visit(block); }

void trim(const Kernel& kernel, Block& block, const Values& also_used) {
    // What the results need, and among that what decides where memory is touched.
    std::unordered_map<const Instr*, Values> implied;
    Values work = also_used;
    const std::function<void(const Block&, Instr*)> survey = [&](const Block& instrs, Instr* parent) {
        for (Instr* instr : instrs) {
            Values& needs = implied[instr];
            needs.insert(needs.end(), instr->operands.begin(), instr->operands.end());
            if (parent) needs.push_back(parent);
            if (instr->kind == Kind::Set && implied.contains(instr->operands[0]))
                implied[instr->operands[0]].push_back(instr);
            else if (must_run(instr) && (instr->kind != Kind::Check || !checked_subscript(kernel, instr)))
                work.push_back(instr);
            for (const Block& inner : instr->blocks) survey(inner, instr);
        }
    };
    survey(block, nullptr);
    const auto reach = [&](Values from) {
        std::unordered_set<Value> reached;
        while (!from.empty()) {
            Value value = from.back();
            from.pop_back();
            const auto needs = implied.find(value);
            if (reached.insert(value).second && needs != implied.end())
                from.insert(from.end(), needs->second.begin(), needs->second.end());
        }
        return reached;
    };
    // The subscripts that are in use, by the size of their dimension. Null stands for an unknown one.
    std::unordered_map<Value, Values> positions;
    for (Value instr : reach(work)) {
        const Values& operands = instr->operands;
        if (instr->kind == Kind::Element)
            for (size_t d = 1; d < operands.size(); ++d) positions[operands[0]->operands[d - 1]].push_back(operands[d]);
        constexpr Kind accesses[] = {Kind::Load, Kind::Store, Kind::Atomic, Kind::Address, Kind::Get, Kind::Set};
        if (std::ranges::count(accesses, instr->kind) == 0) continue;
        const auto position = Position::of(operands[1]);
        if (!position) positions[nullptr].push_back(operands[1]);
        for (size_t d = 1; position && position->subscript && d < position->subscript->operands.size(); ++d)
            positions[position->array()->operands[1 + d]].push_back(position->subscript->operands[d]);
    }
    std::unordered_map<Value, std::unordered_set<Value>> steering;
    const auto is_needed = [&](Value subscript, Value size) {
        // Arithmetic on constants is folded, so the subscript of a view may be gone though it is used.
        Value base = subscript;
        while (base->is(Op::Cast) || ((base->is(Op::Add) || base->is(Op::Mul)) && base->operands[1]->integer()))
            base = base->operands[0];
        return std::ranges::any_of(positions, [&](const auto& dimension) {
            const auto& [own, subscripts] = dimension;
            if (own == size && subscript->type == Scalar::I64 && !size->integer()) return has(subscripts, subscript);
            if (!steering.contains(own)) steering[own] = reach(subscripts);
            return base->integer() || steering.at(own).contains(base);
        });
    };
    const std::function<void(Block&)> sweep = [&](Block& instrs) {
        std::erase_if(instrs, [&](const Instr* instr) {
            Value subscript = instr->kind == Kind::Check ? checked_subscript(kernel, instr) : nullptr;
            return subscript && !is_needed(subscript, instr->operands[2]);
        });
        for (Instr* instr : instrs) std::ranges::for_each(instr->blocks, sweep);
    };
    sweep(block);
    remove_dead_code(block, also_used);
}

StepCopier::StepCopier(Kernel& kernel, Builder& b, bool prints) : cloner(b), kernel(kernel), b(b), prints(prints) {
    cloner.intercept = [this](Cloner&, const Instr* instr) { return intercept(instr); };
}

Block StepCopier::copy(std::span<Instr* const> steps) {
    const Location where = b.where;
    Block block;
    b.inside(block, [&] {
        for (const Instr* step : steps) cloner.copy(step);
    });
    b.where = where;
    return block;
}

bool StepCopier::intercept(const Instr* instr) {
    if (instr->kind == Kind::Print) return !prints;
    if (instr->kind == Kind::HostCall && !prints)
        kernel.fail(instr->where, "the gradient runs this branch or loop again, which would repeat its call of a `host "
                                  "fn`; make the call before it, or supply the derivative with `@backward`, since "
                                  "`no_grad` cannot spare the call");
    if (instr->kind == Kind::Stage) {
        copy_stage(kernel.stage(instr));
        return true;
    }
    if (!on_host || instr->kind == Kind::If || instr->kind == Kind::Yield) return false;
    Value copy = nullptr;
    if (instr->kind == Kind::Element || instr->kind == Kind::Extract) {
        // The builder would let a stage use the host's copy in place of its own.
        copy = b.emit(instr->kind, instr->type, cloner(instr->operands), instr->number);
        copy->results = instr->results;
    } else {
        copy = cloner.copy_onto(instr, cloner(instr->operands));
    }
    cloner.copies[instr] = copy;
    if (instr->kind == Kind::Allocate || instr->kind == Kind::Snapshot) {
        Root root = kernel.roots.at(const_cast<Instr*>(instr));
        if (root.span) root.span = cloner(root.span);
        kernel.roots[copy] = std::move(root);
    } else if (instr->kind == Kind::Call) {
        KernelCall call = kernel.calls[instr->number];
        call.written = cloner(call.written);
        call.terms = cloner(call.terms);
        copy->number = kernel.calls.size();
        kernel.calls.push_back(std::move(call));
    }
    return true;
}

void StepCopier::copy_stage(const Stage& stage) {
    Stage& made = kernel.add_stage(stage.role, cloner(stage.extents()), stage.instr->where);
    const Stage fresh = std::exchange(made, stage);
    made.instr = fresh.instr;
    made.indices = fresh.indices;
    made.order = fresh.order;
    made.instr->results = stage.instr->results;
    for (size_t d = 0; d < stage.indices.size(); ++d) cloner.copies[stage.indices[d]] = made.indices[d];
    for (Values* side : {&made.left, &made.right})
        for (Value& argument : *side) {
            Value own = kernel.argument(argument->type);
            cloner.copies[std::exchange(argument, own)] = own;
        }
    on_host = false;
    for (size_t part = 0; part < stage.instr->blocks.size(); ++part)
        b.inside(made.instr->blocks[part], [&] {
            const Block& block = stage.instr->blocks[part];
            cloner.copy(block);
            if (!block.empty() && block.back()->kind == Kind::Yield) b.emit(Kind::Yield, Scalar::Void, cloner.yielded);
        });
    on_host = true;
    b.append(made.instr);
    cloner.copies[stage.instr] = made.instr;
}

Touches::Touches(const Kernel& kernel, Instr* step) {
    std::unordered_set<const Instr*> own;
    std::unordered_set<const Instr*> unrun; // A rule reads the state, but only when the gradient runs it.
    std::unordered_map<const Values*, std::unordered_set<Value>> seen;
    const auto note = [&](Values& list, Value value) {
        const bool is_known = value->type != Scalar::Pointer || kernel.roots.contains(value);
        if (is_known && !own.contains(value) && seen[&list].insert(value).second) list.push_back(value);
    };
    ir::walk({step}, [&](const Instr* instr) {
        own.insert(instr);
        if (instr->kind == Kind::KernelRule)
            ir::walk(instr->blocks[1], [&](const Instr* inner) { unrun.insert(inner); });
        const Values& operands = instr->operands;
        const auto write = [&](Value root) {
            if (!unrun.contains(instr)) note(writes, root);
        };
        switch (instr->kind) {
        case Kind::Load: return note(reads, operands[0]);
        case Kind::Snapshot: return note(reads, operands[1]);
        case Kind::Atomic:
        case Kind::Address:
            note(reads, operands[0]);
            if (instr->kind == Kind::Address || instr->atomic != AtomicOp::Load) write(operands[0]);
            return;
        case Kind::Store:
        case Kind::Zero: return write(operands[0]);
        case Kind::Element: return note(stages, operands[0]);
        case Kind::Set: note(assigned, operands[0]); [[fallthrough]];
        case Kind::Get: return note(variables, operands[0]);
        case Kind::Call:
            for (Value operand : operands)
                if (operand->type == Scalar::Pointer) note(reads, operand);
            std::ranges::for_each(kernel.calls[instr->number].written, write);
            return;
        default: return;
        }
    });
}

} // namespace krn::array
