// The host's function as a plan's steps.
#include "compiler/plan/plan.hpp"

#include <algorithm>
#include <utility>

namespace krn::plan {
namespace {

using abi::Register;
using StepKind = abi::Step::Kind;

bool is_same_place(const abi::Excerpt& a, const abi::Excerpt& b) {
    return std::tie(a.line, a.column, a.length, a.path) == std::tie(b.line, b.column, b.length, b.path);
}

class PlanWriter {
public:
    PlanWriter(const Kernel& kernel, Origins& origins) : kernel(kernel), origins(origins) {}

    abi::Plan write(const std::vector<Entry>& entries) {
        plan.registers.resize(abi::reserved_registers + kernel.host.parameters.size());
        const Block& body = kernel.host.body;
        const auto first_other =
            std::ranges::find_if(body, [&](const Instr* instr) { return !kernel.shape_instrs.contains(instr); });
        write(Block(body.begin(), first_other));
        plan.shape_steps = static_cast<uint32_t>(plan.steps.size());
        write(Block(first_other, body.end()));
        land(nullptr);

        plan.signature = kernel.signature;
        for (size_t k = 0; k < plan.signature.parameters.size(); ++k) {
            abi::Parameter& parameter = plan.signature.parameters[k];
            parameter.first += abi::reserved_registers;
            for (size_t d = 0; d < parameter.dimensions.size(); ++d) {
                parameter.dimensions[d].size = of(kernel.declared_size(k, d));
                for (abi::Term& term : parameter.dimensions[d].terms)
                    for (Register& factor : term.factors) factor += abi::reserved_registers;
            }
        }
        for (abi::Size& size : plan.signature.solved) size.value += abi::reserved_registers;
        plan.sites = kernel.sites;
        // Other calls share this plan, so the runtime says where each is.
        if (kernel.shown_at)
            for (abi::Site& site : plan.sites)
                if (is_same_place(site.where, *kernel.shown_at)) site.where = {};
        plan.host_calls = kernel.host_calls;
        for (const Entry& entry : entries) {
            abi::Entry& described = plan.entries.emplace_back(
                abi::Entry{entry.symbol, {}, entry.threads, entry.reports, entry.allocates, entry.calls_host});
            for (Value argument : entry.arguments) described.parameters.push_back(argument->type);
            for (uint32_t k = 0; k < entry.arguments.size(); ++k)
                if (entry.task->written.contains(entry.arguments[k])) described.written.push_back(k);
        }
        return std::move(plan);
    }

private:
    const Kernel& kernel;
    Origins& origins;
    abi::Plan plan;
    std::unordered_map<const Instr*, std::vector<size_t>> exits;

    Register fresh(size_t count = 1, abi::Bits initial = 0) {
        plan.registers.resize(plan.registers.size() + count, initial);
        return static_cast<Register>(plan.registers.size() - count);
    }

    Register of(const Instr* value) {
        if (const std::optional<Register> known = origins.register_of(value)) return *known;
        return origins.registers[value] = value->kind == Kind::Variable
                                              ? fresh(value->number)
                                              : fresh(1, value->kind == Kind::Constant ? value->number : 0);
    }

    size_t add(abi::Step step) {
        plan.steps.push_back(std::move(step));
        return plan.steps.size() - 1;
    }

    void step(StepKind kind, const Instr* instr) {
        abi::Step made{.kind = kind, .op = instr->op, .index = static_cast<uint32_t>(instr->number)};
        if (instr->type != Scalar::Void) made.result = of(instr);
        if (kind == StepKind::Compute || kind == StepKind::Read) made.type = instr->type;
        if (made.type == Scalar::Pointer) made.type = Scalar::U64;
        if (kind == StepKind::Compute) made.from = instr->operands[0]->type;
        for (Value operand : instr->operands) made.operands.push_back(of(operand));
        add(std::move(made));
    }

    void aim(size_t jump) { plan.steps[jump].index = static_cast<uint32_t>(plan.steps.size()); }

    void land(const Instr* target) {
        for (const size_t jump : exits[target]) aim(jump);
    }

    void write_branch(const Instr* branch) {
        size_t jump = add({.kind = StepKind::JumpUnless, .operands = {of(branch->operands[0])}});
        write(branch->blocks[0]);
        if (!branch->blocks[1].empty()) {
            const size_t past = add({.kind = StepKind::Jump});
            aim(std::exchange(jump, past));
            write(branch->blocks[1]);
        }
        aim(jump);
    }

    // The test at the end compares what is left with the step, so the index cannot overflow.
    void write_for(const Instr* loop) {
        const Register index = of(loop);
        const Register end = of(loop->operands[1]);
        const Register stride = of(loop->operands[2]);
        const Register scratch = fresh();
        const auto compute = [&](Op op, Scalar type, Register result, Register x, Register y) {
            add({StepKind::Compute, op, abi::is_comparison(op) ? Scalar::Bool : type, type, result, 0, {x, y}});
        };
        const auto leave_unless = [&] {
            exits[loop].push_back(add({.kind = StepKind::JumpUnless, .operands = {scratch}}));
        };
        add({.kind = StepKind::Move, .result = index, .operands = {of(loop->operands[0])}});
        compute(Op::Lt, Scalar::I64, scratch, index, end);
        leave_unless();
        const auto top = static_cast<uint32_t>(plan.steps.size());
        write(loop->blocks[0]);
        compute(Op::Sub, Scalar::I64, scratch, end, index);
        compute(Op::Lt, Scalar::U64, scratch, stride, scratch);
        leave_unless();
        compute(Op::Add, Scalar::I64, index, index, stride);
        add({.kind = StepKind::Jump, .index = top});
    }

    void write_call(const Instr* instr) {
        const KernelCall& call = kernel.calls[instr->number];
        step(StepKind::Call, instr);
        plan.steps.back().index = static_cast<uint32_t>(plan.kernel_calls.size());
        plan.kernel_calls.push_back(
            {static_cast<uint32_t>(instr->number), call.site, call.callee.deferred, call.callee.keys});
    }

    void write_variable(const Instr* instr) {
        Value variable = instr->operands[0];
        Value index = instr->operands[1];
        const auto count = static_cast<uint32_t>(variable->number);
        const bool gets = instr->kind == Kind::Get;
        if (const auto offset = index->integer()) {
            const Register slot = of(variable) + *offset;
            add({.kind = StepKind::Move,
                 .result = gets ? of(instr) : slot,
                 .operands = {gets ? slot : of(instr->operands[2])}});
        } else if (gets) {
            add({.kind = StepKind::Get, .result = of(instr), .index = count, .operands = {of(variable), of(index)}});
        } else {
            add({.kind = StepKind::Set,
                 .result = of(variable),
                 .index = count,
                 .operands = {of(index), of(instr->operands[2])}});
        }
    }

    void write(const Block& block) {
        for (const Instr* instr : block) {
            const auto top = static_cast<uint32_t>(plan.steps.size());
            switch (instr->kind) {
            case Kind::Compute: step(StepKind::Compute, instr); break;
            case Kind::Address:
                add({StepKind::Compute,
                     Op::Add,
                     Scalar::U64,
                     Scalar::U64,
                     of(instr),
                     0,
                     {of(instr->operands[0]), of(instr->operands[1])}});
                break;
            case Kind::Load: step(StepKind::Read, instr); break;
            case Kind::Check: step(StepKind::Check, instr); break;
            case Kind::Print: step(StepKind::Print, instr); break;
            case Kind::Allocate: step(StepKind::Allocate, instr); break;
            case Kind::Zero: step(StepKind::Zero, instr); break;
            case Kind::Release: step(StepKind::Release, instr); break;
            case Kind::Room: step(StepKind::Room, instr); break;
            case Kind::Repeat: step(StepKind::Repeat, instr); break;
            case Kind::Overlaps: step(StepKind::Overlaps, instr); break;
            case Kind::Snapshot: step(StepKind::Snapshot, instr); break;
            case Kind::Launch: step(StepKind::Launch, instr); break;
            case Kind::Call: write_call(instr); break;
            case Kind::Get:
            case Kind::Set: write_variable(instr); break;
            case Kind::Variable:
            case Kind::Reserved: break;
            case Kind::If: write_branch(instr); break;
            case Kind::For: write_for(instr); break;
            case Kind::Exit: exits[instr->target].push_back(add({.kind = StepKind::Jump})); break;
            case Kind::Scope:
            case Kind::Loop:
                write(instr->blocks[0]);
                if (instr->kind == Kind::Loop) add({.kind = StepKind::Jump, .index = top});
                break;
            default: kernel.fail(instr->where, "this runs only on the device, so put it in a `forall`");
            }
            if (!instr->blocks.empty()) land(instr);
            origins.steps.resize(plan.steps.size(), instr);
        }
    }
};

} // namespace

std::optional<Register> Origins::register_of(const Instr* value) const {
    if (value->kind == Kind::Parameter) return abi::reserved_registers + value->number;
    if (value->kind == Kind::Reserved) return value->number;
    const auto found = registers.find(value);
    return found != registers.end() ? std::optional(found->second) : std::nullopt;
}

abi::Plan write_plan(const Kernel& kernel, const std::vector<Entry>& entries, Origins& origins) {
    return PlanWriter(kernel, origins).write(entries);
}

} // namespace krn::plan
