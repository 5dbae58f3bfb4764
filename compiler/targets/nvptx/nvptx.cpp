// NVIDIA GPUs. The image is PTX, which the driver assembles.
#include "compiler/codegen/gpu/target.hpp"
#include "compiler/codegen/llvm/math_library.hpp"
#include "compiler/codegen/math/libclc.hpp"
#include "compiler/ir/marks.hpp"
#include "compiler/targets/families.hpp"
#include "compiler/targets/nvptx/atomics.hpp"
#include "compiler/targets/nvptx/chips.hpp"
#include "compiler/targets/nvptx/clusters.hpp"
#include "compiler/targets/nvptx/pairs.hpp"
#include "compiler/targets/nvptx/repairs.hpp"
#include "compiler/targets/nvptx/requests.hpp"
#include "compiler/targets/nvptx/toolkit.hpp"
#include "runtime/abi/status.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

#include <numbers>
#include <set>

namespace krn::codegen {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr uint32_t every_lane = UINT32_MAX;
constexpr uint32_t last_lane = 31;
constexpr uint32_t most_registers = 255;

bool has_fast_form(Op op) { return llvm::is_contained({Op::Log, Op::Log2, Op::Log10, Op::Sin, Op::Cos, Op::Tan}, op); }

/// libdevice asks for its options through calls. Subnormals are kept, and roots are exact.
void answer_reflection(llvm::Module& module, uint32_t version) {
    llvm::Function* reflect = module.getFunction("__nvvm_reflect");
    if (!reflect) return;
    for (llvm::User* user : llvm::make_early_inc_range(reflect->users())) {
        auto* call = llvm::cast<llvm::CallInst>(user);
        llvm::StringRef option;
        llvm::getConstantStringInfo(call->getArgOperand(0)->stripPointerCasts(), option);
        const uint32_t answer = option == "__CUDA_ARCH" ? 10 * version : option.starts_with("__CUDA_PREC");
        call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), answer));
        call->eraseFromParent();
    }
}

/// By now a printed line is an atomic claim on the status buffer.
bool prints(const ir::Function& function) {
    return ir::contains(function.body, [&](const ir::Instr* instr) {
        return instr->kind == ir::Kind::Atomic && instr->atomic != ir::AtomicOp::Load &&
               instr->operands[0] == function.status;
    });
}

/// Lets a launch of a loop start while the one before it ends. All that it does depends on the word at `gate`.
void start_early(llvm::Function& function, llvm::Argument* gate) {
    llvm::IRBuilder<> builder(&*function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
    auto* type = llvm::FunctionType::get(gate->getType(), {gate->getType()}, false);
    llvm::CallInst* later = builder.CreateCall(
        llvm::InlineAsm::get(type, "griddepcontrol.wait; mov.b64 $0, $1;", "=l,l,~{memory}", true), {gate});
    gate->replaceUsesWithIf(later, [&](const llvm::Use& use) { return use.getUser() != later; });
}

/// Makes each load of a word from this read-only array bring its whole line into the second-level cache.
void fetch_whole_lines(llvm::Function& function, const llvm::Argument* array) {
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
        auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
        if (!load || !load->isSimple() || load->getPointerAddressSpace() != 1 || load->getType()->isVectorTy() ||
            llvm::getUnderlyingObject(load->getPointerOperand(), 0) != array)
            continue;
        const uint64_t bits = load->getType()->getPrimitiveSizeInBits();
        if ((bits != 32 && bits != 64) || load->getAlign().value() * 8 < bits) continue;
        llvm::IRBuilder<> builder(load);
        auto* type = llvm::FunctionType::get(builder.getIntNTy(bits), {load->getPointerOperandType()}, false);
        auto* code = llvm::InlineAsm::get(type, "ld.global.nc.L2::128B.b" + std::to_string(bits) + " $0, [$1];",
                                          bits == 32 ? "=r,l" : "=l,l", true);
        load->replaceAllUsesWith(
            builder.CreateBitCast(builder.CreateCall(code, {load->getPointerOperand()}), load->getType()));
        load->eraseFromParent();
    }
}

class Nvptx final : public GpuTarget {
public:
    explicit Nvptx(const Job& job) : GpuTarget(job), dialect(nvptx::choose_dialect(job)) {
        native.f16 = native.f16_fma = true;
        native.bf16 = native.bf16_fma = job.settings.target.version >= 80;
    }

    Machine machine() const override {
        return {.triple = "nvptx64-nvidia-cuda",
                .processor = dialect.processor,
                .features = "+ptx" + std::to_string(dialect.ptx_version),
                .emits_text = true};
    }

    void describe(llvm::Function& kernel, const ir::Function& function) override {
        has_status |= function.status != nullptr;
        has_prints |= prints(function);
        ir::walk(function.body, [&](const ir::Instr* instr) {
            if (instr->kind == ir::Kind::Load && instr->text == ir::streams && job.settings.target.version >= 80 &&
                instr->operands[0]->kind == ir::Kind::Parameter && function.facts[instr->operands[0]->number].read_only)
                streamed.emplace(kernel.getName().str(), instr->operands[0]->number);
            if (instr->kind == ir::Kind::Load && instr->text == ir::gate && job.settings.target.version >= 90)
                gates[kernel.getName().str()] = instr->operands[0]->number;
        });
        kernel.setCallingConv(llvm::CallingConv::PTX_Kernel);
        kernel.addFnAttr("nvvm.reqntid", std::to_string(function.threads));
        if (function.cluster > 1) kernel.addFnAttr("nvvm.cluster_dim", std::to_string(function.cluster) + ",1,1");
        if (function.max_registers != 0)
            kernel.addFnAttr("nvvm.maxnreg", std::to_string(std::min(function.max_registers, most_registers)));
    }

    uint64_t max_static_shared_bytes() const override { return 48 * 1024; }

    Value* thread_id(Builder& builder) override {
        return builder.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_tid_x, {});
    }

    Value* group_id(Builder& builder, unsigned dimension) override {
        constexpr intrinsic::ID registers[] = {intrinsic::nvvm_read_ptx_sreg_ctaid_x,
                                               intrinsic::nvvm_read_ptx_sreg_ctaid_y,
                                               intrinsic::nvvm_read_ptx_sreg_ctaid_z};
        return builder.CreateIntrinsic(registers[dimension], {});
    }

    void barrier(Builder& builder) override {
        builder.CreateIntrinsic(intrinsic::nvvm_barrier_cta_sync_aligned_all, {builder.getInt32(0)});
    }

    void subgroup_barrier(Builder& builder) override {
        builder.CreateIntrinsic(intrinsic::nvvm_bar_warp_sync, {builder.getInt32(every_lane)});
    }

    Value* shuffle(Builder& builder, Value* word, Value* lane) override {
        return builder.CreateIntrinsic(intrinsic::nvvm_shfl_sync_idx_i32,
                                       {builder.getInt32(every_lane), word, lane, builder.getInt32(last_lane)});
    }

    Value* shuffle_by(Builder& builder, Value* word, LaneMove move) override {
        constexpr intrinsic::ID modes[] = {intrinsic::nvvm_shfl_sync_bfly_i32, intrinsic::nvvm_shfl_sync_up_i32,
                                           intrinsic::nvvm_shfl_sync_down_i32};
        Value* edge = builder.getInt32(move.kind == LaneMove::Up ? 0 : last_lane);
        return builder.CreateIntrinsic(modes[move.kind], {builder.getInt32(every_lane), word, move.amount, edge});
    }

    Value* ballot(Builder& builder, Value* condition, Value* /*own_lane*/) override {
        return builder.CreateIntrinsic(intrinsic::nvvm_vote_ballot_sync, {builder.getInt32(every_lane), condition});
    }

    // LLVM's intrinsic for it starts only at sm_90.
    void prefetch(Builder& builder, Value* place) override {
        auto* type = llvm::FunctionType::get(builder.getVoidTy(), {place->getType()}, false);
        auto* call = builder.CreateCall(llvm::InlineAsm::get(type, "prefetch.global.L2 [$0];", "l", true), {place});
        call->setOnlyAccessesInaccessibleMemory();
        call->addFnAttr(llvm::Attribute::WillReturn);
    }

    void in_cluster(Builder& builder, const ir::Instr& instr, Operands operands) override {
        nvptx::emit_in_cluster(builder, *this, instr, operands);
    }

    void halt(Builder& builder) override { builder.CreateIntrinsic(intrinsic::nvvm_exit, {}); }
    bool sounds_alarm() const override { return has_status && !has_prints; }

    Value* math(Builder& builder, Op op, Operands operands, bool fast) override {
        const bool single = operands[0]->getType()->isFloatTy();
        if (op == Op::Rsqrt)
            return builder.CreateIntrinsic(single ? intrinsic::nvvm_rsqrt_approx_f : intrinsic::nvvm_rsqrt_approx_d,
                                           operands);
        if (op == Op::Exp && single && fast) {
            // The quick instruction drops subnormal results, and a square of its result has them.
            Value* half =
                builder.CreateFMul(operands[0], llvm::ConstantFP::get(builder.getFloatTy(), std::numbers::log2e / 2));
            Value* root = builder.CreateIntrinsic(intrinsic::nvvm_ex2_approx_ftz, {builder.getFloatTy()}, {half});
            return builder.CreateFMul(root, root);
        }
        calls_library = true;
        if (nvptx::libdevice().empty()) return call_libclc(builder, op, operands);
        const char* prefix = fast && single && has_fast_form(op) ? "__nv_fast_" : "__nv_";
        return call_math(builder, prefix + c_name(op) + (single ? "f" : ""), operands);
    }

    Value* special(Builder& builder, const ir::Instr& instr, Operands operands) override {
        const Scalar from = instr.operands[0]->type;
        // From f32 to 32 bits, the instruction itself saturates and turns NaN into 0.
        if (instr.op == Op::Cast && from == Scalar::F32 && (instr.type == Scalar::I32 || instr.type == Scalar::U32))
            return builder.CreateIntrinsic(instr.type == Scalar::I32 ? intrinsic::nvvm_f2i_rz : intrinsic::nvvm_f2ui_rz,
                                           operands);
        // Where there is no `min.NaN`, LLVM would also order the zeros, which the plain instruction does already.
        const bool lacks_nan_form = from == Scalar::F64 || (from == Scalar::F32 && job.settings.target.version < 80);
        if ((instr.op != Op::Min && instr.op != Op::Max) || !lacks_nan_form) return nullptr;
        Value* number = builder.CreateBinaryIntrinsic(
            instr.op == Op::Min ? intrinsic::minimumnum : intrinsic::maximumnum, operands[0], operands[1]);
        return builder.CreateSelect(builder.CreateFCmpUNO(operands[0], operands[1]),
                                    llvm::ConstantFP::getNaN(number->getType()), number);
    }

    llvm::StringRef scope(ir::Reach reach) const override {
        return reach == ir::Reach::Group ? "block" : reach == ir::Reach::Device ? "device" : "";
    }

    unsigned register_bits(llvm::StringRef constraint) const override {
        if (constraint == "h") return 16;
        if (constraint == "r" || constraint == "f") return 32;
        return constraint == "l" || constraint == "d" ? 64 : 0;
    }

    void link(llvm::Module& module) override {
        if (!calls_library) return;
        if (nvptx::libdevice().empty())
            link_libclc(module);
        else
            link_library(module, nvptx::libdevice(), "the CUDA toolkit's libdevice");
        answer_reflection(module, job.settings.target.version);
    }

    void legalise(llvm::Module& module) override {
        GpuTarget::legalise(module);
        for (llvm::Function& function : module) {
            nvptx::spell_out_atomics(function, job.settings.target.version);
            nvptx::mask_chosen_shifts(function);
            nvptx::compute_in_pairs(function);
            nvptx::grant_requests(function);
            for (const auto& [name, position] : streamed)
                if (name == function.getName()) fetch_whole_lines(function, function.getArg(position));
            if (const auto gate = gates.find(function.getName().str()); gate != gates.end())
                start_early(function, function.getArg(gate->second));
        }
    }

    std::string image(std::string output) override {
        return nvptx::repair(output) + (sounds_alarm() ? abi::alarm_notice : "");
    }
    std::string listing(std::string assembly) override { return nvptx::repair(assembly); }

    std::vector<Resources> measure(const std::string& assembly) override {
        return nvptx::assemble(assembly, dialect.processor, job.functions);
    }

private:
    nvptx::Dialect dialect;
    bool calls_library = false;
    bool has_status = false;
    bool has_prints = false;
    std::set<std::pair<std::string, unsigned>> streamed; ///< Kernels, and the positions of arrays that they stream.
    std::map<std::string, unsigned> gates; ///< For each kernel that has one, the position of its parameter.
};

void initialise() {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // Addresses in shared memory take 32 bits. This sets the default, because lld resets every option to that.
    if (llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr"))
        static_cast<llvm::cl::opt<bool>*>(option)->setInitialValue(true);
}

std::string fingerprint() {
    static const std::string text = nvptx::libdevice().empty() ? "libclc " + digest_of(embedded_libclc())
                                                               : "libdevice " + digest_of(nvptx::libdevice());
    return text;
}

} // namespace

Family nvptx_family() {
    return {.find = nvptx::find_chip,
            .subgroup_sizes = nvptx::warp_sizes,
            .initialise = initialise,
            .create = [](const Job& job) -> std::unique_ptr<Target> { return std::make_unique<Nvptx>(job); },
            .fingerprint = fingerprint,
            .lesser = nvptx::lesser_chip};
}

} // namespace krn::codegen
