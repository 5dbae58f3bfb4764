// SPIR-V, for Level Zero and OpenCL.
#include "runtime/abi/targets/spirv.hpp"
#include "compiler/codegen/foreign/foreign.hpp"
#include "compiler/codegen/gpu/lockstep.hpp"
#include "compiler/codegen/gpu/target.hpp"
#include "compiler/codegen/llvm/math_library.hpp"
#include "compiler/codegen/math/portable.hpp"
#include "compiler/targets/families.hpp"
#include "compiler/targets/spirv/built_ins.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

namespace krn::codegen {
namespace {

using abi::spirv::Form;
using llvm::Value;
using spirv::call_built_in;

// The driver optimises the module again. These passes only tidy it, and make no type or intrinsic that was not there:
// instcombine, indvars and the vectorisers make many that the back end dies on or gets wrong.
constexpr const char* harmless_passes =
    "sroa,early-cse,instsimplify,simplifycfg,loop(loop-rotate),"
    "loop-unroll<O2;no-partial;no-peeling;no-runtime>,sroa,early-cse,adce,simplifycfg";

/// The back end writes no source lines, but it does write the names of values.
constexpr llvm::StringLiteral line_prefix = "krn.line.";

bool has_native_form(Op op) {
    return llvm::is_contained({Op::Exp, Op::Exp2, Op::Log, Op::Log2, Op::Log10, Op::Sin, Op::Cos, Op::Tan, Op::Rsqrt},
                              op);
}

void name_values_after_lines(llvm::Function& function) {
    for (llvm::Instruction& instruction : llvm::instructions(function))
        if (instruction.getDebugLoc() && !instruction.getType()->isVoidTy())
            instruction.setName(line_prefix + llvm::Twine(instruction.getDebugLoc().getLine()) + ".");
}

/// Intel's runtime for CPUs reorders a loop's running sum unasked. It leaves alone one whose NaN is made anew at each
/// trip.
void hide_reductions(llvm::Function& function) {
    llvm::SmallVector<llvm::Instruction*> steps;
    for (llvm::Instruction& step : llvm::instructions(function))
        if (step.getType()->isFloatingPointTy() && llvm::isa<llvm::BinaryOperator>(step) &&
            llvm::any_of(step.operands(), llvm::IsaPred<llvm::PHINode>))
            steps.push_back(&step);
    for (llvm::Instruction* step : steps) {
        llvm::IRBuilder<> builder(step->getNextNode());
        Value* is_nan = builder.CreateFCmpUNO(step, step);
        Value* hidden = builder.CreateSelect(is_nan, llvm::ConstantFP::getQNaN(step->getType()), step);
        step->replaceUsesWithIf(hidden,
                                [&](llvm::Use& use) { return use.getUser() != is_nan && use.getUser() != hidden; });
    }
}

/// The back end makes a mask of a truncation and its extension, and may then leave out the mask's own conversion.
void mask_extended_truncations(llvm::Function& function) {
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
        if (!llvm::isa<llvm::ZExtInst>(instruction) || !llvm::isa<llvm::TruncInst>(instruction.getOperand(0))) continue;
        Value* source = instruction.getOperand(0);
        const uint64_t mask = llvm::maxUIntN(source->getType()->getScalarSizeInBits());
        while (auto* truncation = llvm::dyn_cast<llvm::TruncInst>(source)) source = truncation->getOperand(0);
        Builder builder(&instruction);
        instruction.replaceAllUsesWith(
            builder.CreateAnd(builder.CreateZExtOrTrunc(source, instruction.getType()), mask));
        instruction.eraseFromParent();
    }
}

/// PoCL gives each group a variable of its own only if it is named as Clang would name it.
void name_shared_memory(llvm::Module& module) {
    for (llvm::GlobalVariable& global : module.globals())
        if (llvm::StringRef kernel = global.getName();
            global.getAddressSpace() == shared_space && kernel.consume_back("_shared"))
            global.setName(kernel.str() + ".shared");
}

class Spirv final : public GpuTarget {
public:
    explicit Spirv(const Job& job) : GpuTarget(job), form(static_cast<Form>(job.settings.target.version)) {
        native.f16 = form == Form::Intel;
        native.half_division = native.narrow_atomics = native.min_max = native.fmin_fmax = false;
        native.saturating_casts = native.wide_integers = native.generic_pointers = false;
        for (const ir::Instr* instr : foreign_code(job))
            if (instr->kind == ir::Kind::Assembly)
                fail(job, instr->where, "spirv has no inline assembly; put this under `const if` on the target");
    }

    // The back end keeps state between modules, and silently writes invalid ones when it is used twice.
    // Optimising, it makes OpIAddCarry of a sum and a comparison, on which Intel's compiler exits.
    Machine machine() const override {
        return {.triple = form == Form::Subgroups ? "spirv64v1.3-unknown-unknown" : "spirv64v1.2-unknown-unknown",
                .isolated = true,
                .passes = harmless_passes,
                .optimises_code = false};
    }

    const ir::Function* adapted(const ir::Function& function) override {
        if (form != Form::Core || !has_subgroup_operations(function)) return nullptr;
        return &rewritten.emplace_back(in_lockstep(function));
    }

    void describe(llvm::Function& kernel, const ir::Function& function) override {
        kernel.setCallingConv(llvm::CallingConv::SPIR_KERNEL);
        require_group_size(kernel, function.threads);
        if (form == Form::Core) return;
        const uint32_t lanes = lanes_of(job, function);
        kernel.setMetadata("intel_reqd_sub_group_size", integers_node(kernel.getContext(), {lanes}));
    }

    Value* thread_id(Builder& builder) override { return position(builder, "get_local_id", 0); }

    Value* group_id(Builder& builder, unsigned dimension) override {
        return position(builder, "get_group_id", dimension);
    }

    void barrier(Builder& builder) override { meet(builder, spirv::Workgroup); }

    void subgroup_barrier(Builder& builder) override { meet(builder, spirv::Subgroup); }

    Value* shuffle(Builder& builder, Value* word, Value* lane) override {
        const char* name = form == Form::Intel ? "intel_sub_group_shuffle" : "sub_group_shuffle";
        return together(call_built_in(builder, word->getType(), name, {word, lane}));
    }

    // The ballot instruction needs SPIR-V 1.3.
    Value* ballot(Builder& builder, Value* condition, Value* own_lane) override {
        llvm::Type* bits = builder.getIntNTy(job.settings.target.subgroup_size > 32 ? 64 : 32);
        Value* vote = builder.CreateZExt(condition, bits);
        vote = builder.CreateShl(vote, builder.CreateZExt(own_lane, bits));
        return together(call_built_in(builder, bits, "sub_group_reduce_add", {vote}));
    }

    Value* math(Builder& builder, Op op, Operands operands, bool fast) override {
        const bool rough = fast && operands[0]->getType()->isFloatTy() && has_native_form(op);
        // OpenCL has many drivers, and PoCL's library for one misses the bounds near overflow.
        if (form != Form::Intel && !rough && abi::is_approximate(op))
            return portable_math(builder, *this, op, operands);
        Value* result = spirv::use_spir_convention(
            call_math(builder, opencl_name((rough ? "native_" : "") + c_name(op), operands), operands));
        if (op != Op::Rem) return result;
        // Among the smallest numbers, Intel's library for CPUs may leave a whole divisor over.
        const auto size = [&](Value* value) { return builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value); };
        Value* zero = builder.CreateCopySign(llvm::ConstantFP::get(result->getType(), 0), result);
        return builder.CreateSelect(builder.CreateFCmpOEQ(size(result), size(operands[1])), zero, result);
    }

    llvm::StringRef scope(ir::Reach reach) const override {
        return reach == ir::Reach::Group ? "workgroup" : reach == ir::Reach::Device ? "device" : "";
    }

    bool adds_atomically(Scalar type) const override { return form == Form::Intel && type == Scalar::F32; }
    bool may_fail_in_host_memory(const ir::Instr& /*atomic*/) const override { return true; }

    void legalise(llvm::Module& module) override {
        GpuTarget::legalise(module);
        name_shared_memory(module);
        for (llvm::Function& function : module) {
            spirv::rewrite_atomics(function);
            mask_extended_truncations(function);
            if (job.settings.floats == abi::FloatMode::Portable) hide_reductions(function);
        }
    }

    void prepare_listing(llvm::Module& module) override {
        for (llvm::Function& function : module) name_values_after_lines(function);
        llvm::StripDebugInfo(module);
    }

    std::string listing(std::string assembly) override {
        llvm::StringMap<llvm::StringRef> line_of;
        std::string text;
        llvm::raw_string_ostream out(text);
        for (const llvm::StringRef line : llvm::split(llvm::StringRef(assembly).rtrim(), '\n')) {
            const auto [first, rest] = llvm::getToken(line);
            if (first == "OpName" && rest.contains(line_prefix)) {
                line_of[llvm::getToken(rest).first] = rest.split(line_prefix).second.split('.').first;
                continue;
            }
            if (line_of.contains(first)) out << ".loc 1 " << line_of[first] << '\n';
            out << line << '\n';
        }
        return text;
    }

private:
    const Form form;
    std::deque<ir::Function> rewritten;

    static Value* together(llvm::CallInst* call) {
        call->setConvergent();
        call->getCalledFunction()->setConvergent();
        return call;
    }

    static Value* position(Builder& builder, llvm::StringRef name, unsigned dimension) {
        llvm::CallInst* call = call_built_in(builder, builder.getInt64Ty(), name, {builder.getInt32(dimension)});
        call->setDoesNotAccessMemory();
        call->addFnAttr(llvm::Attribute::WillReturn);
        return builder.CreateTrunc(call, builder.getInt32Ty());
    }

    static void meet(Builder& builder, spirv::Scope scope) {
        Value* order = builder.getInt32(spirv::semantics(llvm::AtomicOrdering::AcquireRelease));
        together(call_built_in(builder, builder.getVoidTy(), "__spirv_ControlBarrier",
                               {builder.getInt32(scope), builder.getInt32(scope), order}));
    }
};

/// The default comes first.
std::vector<uint32_t> subgroup_sizes(uint32_t form) {
    return form == Form::Core ? std::vector<uint32_t>{16, 8, 32, 64} : std::vector<uint32_t>{16, 8, 32};
}

std::optional<abi::Capabilities> find(const std::string& name, uint32_t subgroup_size) {
    const auto* found = llvm::find(abi::spirv::target_names, name);
    if (found == std::end(abi::spirv::target_names)) return std::nullopt;
    const auto form = static_cast<uint32_t>(found - abi::spirv::target_names);
    abi::Capabilities target{.family = abi::Family::Spirv,
                             .name = name,
                             .version = form,
                             .subgroup_size = choose_subgroup_size(name, subgroup_size, subgroup_sizes(form)),
                             .max_shared_bytes = 64 * 1024};
    if (form == Form::Core) target.max_shared_bytes -= abi::spirv::exchange_bytes(target.max_group_size);
    return target;
}

abi::Capabilities lesser(const abi::Needs& needs, abi::Capabilities target) {
    constexpr uint32_t threads_of_integrated_gpus = 512;
    if (needs.f64)
        target.has_f64 = false;
    else if (needs.threads > threads_of_integrated_gpus)
        target.max_group_size = threads_of_integrated_gpus;
    return target;
}

void initialise() {
    LLVMInitializeSPIRVTargetInfo();
    LLVMInitializeSPIRVTarget();
    LLVMInitializeSPIRVTargetMC();
    LLVMInitializeSPIRVAsmPrinter();
    const auto set = [](llvm::StringRef name, llvm::StringRef value) {
        if (llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name))
            option->addOccurrence(0, name, value);
    };
    set("spirv-ext", "+SPV_INTEL_subgroups,+SPV_EXT_shader_atomic_float_add");
    set("spirv-emit-op-names", "true");
}

} // namespace

Family spirv_family() {
    return {.find = find,
            .subgroup_sizes = subgroup_sizes,
            .initialise = initialise,
            .create = [](const Job& job) -> std::unique_ptr<Target> { return std::make_unique<Spirv>(job); },
            .fingerprint = [] { return std::string("driver"); },
            .lesser = lesser};
}

} // namespace krn::codegen
