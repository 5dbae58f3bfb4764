// Expands the derivatives of a kernel, innermost first.
#include "compiler/array/gradients/device/pull_back.hpp"
#include "compiler/array/gradients/prepare/prepare.hpp"
#include "compiler/array/gradients/reverse/loops.hpp"
#include "compiler/array/gradients/reverse/reverse.hpp"
#include "compiler/array/gradients/steps/host_floats.hpp"
#include "compiler/array/gradients/tangent/tangent.hpp"
#include "compiler/array/gradients/tidy/tidy.hpp"
#include "compiler/array/passes.hpp"
#include "compiler/ir/loads.hpp"

#include <algorithm>

namespace krn::array {
namespace {

bool is_region(const Instr* instr) { return instr->kind == Kind::Backward || instr->kind == Kind::Tangent; }
bool is_derivative(const Instr* instr) { return is_region(instr) || instr->kind == Kind::Gradient; }

/// Later passes tell that two accesses are to one array by its being one instruction.
void share_arrays(const Block& block, std::map<Values, Value> known, std::unordered_map<Value, Value>& replaced) {
    for (Instr* instr : block) {
        if (instr->kind == Kind::Array) replaced[instr] = known.try_emplace(instr->operands, instr).first->second;
        if (instr->kind != Kind::Stage) {
            for (const Block& inner : instr->blocks) share_arrays(inner, known, replaced);
            continue;
        }
        ir::walk({instr}, [&](Instr* inner) {
            if (inner->kind == Kind::Subscript && replaced.contains(inner->operands[0]))
                inner->operands[0] = replaced.at(inner->operands[0]);
        });
    }
}

/// A derivative copies `out` arrays before they are written, which the sanitizer must not take for the program's doing.
void excuse_copies(const Block& body) {
    ir::walk(body, [](const Instr* step) {
        const auto computes = [](const Instr* instr) {
            return !instr->blocks.empty() || instr->kind == Kind::Check ||
                   (instr->kind == Kind::Compute && instr->type != Scalar::I64);
        };
        if (step->kind != Kind::Stage || step->blocks.size() != 1 || ir::contains(step->blocks[0], computes)) return;
        for (Instr* instr : step->blocks[0])
            if (instr->kind == Kind::Load) instr->number = only_kept;
    });
}

class Expander {
public:
    explicit Expander(Kernel& kernel) : kernel(kernel), b(kernel.host) {}

    void run() {
        const bool has_regions = ir::contains(kernel.host.body, is_region);
        rebuild(kernel.host.body, &Expander::expand);
        rebuild(kernel.host.body, &Expander::strip);
        if (!has_regions) return;
        Block& body = kernel.host.body;
        body.insert(
            std::ranges::find_if(body, [&](const Instr* instr) { return !kernel.shape_instrs.contains(instr); }),
            first_steps.begin(), first_steps.end());
        kernel.shape_instrs.insert(first_steps.begin(), first_steps.end());
        tidy(kernel, std::move(expendable));
        ir::walk(kernel.host.body, [&](const Instr* instr) {
            if (unrepeatable.contains(instr))
                refuse_derivative(kernel, instr->where,
                                  "a branch or a loop that uses an atomic's old value, which may differ when the "
                                  "gradient runs it again");
        });
        if (kernel.settings.sanitize) excuse_copies(kernel.host.body);
        read_checkpoints_apart(kernel, b, checkpoints);
        replaced.clear();
        share_arrays(kernel.host.body, {}, replaced);
    }

private:
    using Step = void (Expander::*)(Instr*);

    Kernel& kernel;
    Builder b;
    std::unordered_map<Value, Value> replaced;
    std::unordered_map<Value, Values> results; ///< Of the instructions that are gone.
    Expendable expendable;
    std::unordered_set<const Instr*> unrepeatable;
    Values checkpoints; ///< Of the loops that are differentiated no further.
    Block first_steps;
    size_t depth = 0;             ///< Of the regions that are open.
    const Stage* stage = nullptr; ///< That is being expanded.

    void rebuild(Block& block, Step step) {
        Block rebuilt;
        b.inside(rebuilt, [&] { visit(block, step); });
        block = std::move(rebuilt);
    }

    void visit(const Block& block, Step step) {
        for (Instr* instr : block) {
            for (Value& operand : instr->operands)
                if (const auto found = replaced.find(operand); found != replaced.end()) operand = found->second;
            b.where = instr->where;
            if (instr->kind == Kind::Extract && results.contains(instr->operands[0]))
                replaced[instr] = b.cast(results.at(instr->operands[0])[instr->number], instr->type);
            else
                (this->*step)(instr);
        }
    }

    void expand(Instr* instr) {
        if (instr->kind == Kind::Stage) stage = &kernel.stage(instr);
        const size_t known = checkpoints.size();
        depth += is_region(instr) ? 1 : 0;
        for (Block& block : instr->blocks) rebuild(block, &Expander::expand);
        if (is_region(instr)) {
            checkpoints.resize(known);
            sink_host_floats(kernel, b, instr->blocks[0]);
            detach_shifts(kernel, instr->blocks[0]);
        }
        b.where = instr->where;
        if (instr->kind == Kind::Gradient)
            results[instr] = expand_gradient(kernel, b, instr, stage);
        else if (instr->kind == Kind::Tangent)
            expand_tangent(kernel, b, instr, [&](Instr* region) { expand(region); });
        else if (instr->kind == Kind::Backward)
            reverse(instr);
        else
            b.append(instr);
        depth -= is_region(instr) ? 1 : 0;
    }

    void reverse(Instr* region) {
        prepare_for_reversal(kernel, region->blocks[0]);
        const size_t first_new = kernel.host.size();
        Block steps;
        b.inside(steps, [&] {
            const Leftovers left = expand_backward(kernel, b, region, depth == 1);
            first_steps.insert(first_steps.end(), left.first_steps.begin(), left.first_steps.end());
            checkpoints.insert(checkpoints.end(), left.checkpoints.begin(), left.checkpoints.end());
            unrepeatable.insert(left.unrepeatable.begin(), left.unrepeatable.end());
        });
        ir::walk(steps, [&](const Instr* instr) {
            if (instr->id >= first_new && (instr->kind == Kind::Stage || instr->kind == Kind::Call))
                expendable.insert(instr);
        });
        for (Instr* step : steps) b.append(step);
    }

    /// Leaves only the values of what marks how to differentiate.
    void strip(Instr* instr) {
        if (instr->kind == Kind::Detach || instr->kind == Kind::Input) {
            replaced[instr] = instr->operands[0];
        } else if (instr->kind == Kind::KernelRule) {
            // What would make one of the library's kernels fail makes its `@backward` fail too.
            ir::walk(instr->blocks[0], [&](const Instr* inner) {
                if (inner->kind == Kind::Call && !kernel.calls[inner->number].callee.runs_users_code)
                    expendable.insert(inner);
            });
            visit(instr->blocks[0], &Expander::strip);
        } else if (instr->kind == Kind::Rule) {
            rebuild(instr->blocks[0], &Expander::strip);
            Block& body = instr->blocks[0];
            results[instr] = body.back()->operands;
            for (Instr* inner : std::span(body).first(body.size() - 1)) b.append(inner);
        } else {
            for (Block& block : instr->blocks) rebuild(block, &Expander::strip);
            b.append(instr);
        }
    }
};

} // namespace

void differentiate(Kernel& kernel) {
    if (ir::contains(kernel.host.body, is_derivative)) Expander(kernel).run();
}

} // namespace krn::array
