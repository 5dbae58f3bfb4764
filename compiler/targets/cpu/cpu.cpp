// x86-64 processors, by level: `cpu` is this machine's, and `cpu-v1` to `cpu-v4` name one.
#include "runtime/abi/targets/cpu.hpp"

#include "compiler/codegen/llvm/linker.hpp"
#include "compiler/targets/cpu/imports.hpp"
#include "compiler/targets/cpu/math.hpp"
#include "compiler/targets/cpu/selects.hpp"
#include "compiler/targets/families.hpp"

#include <krn/error.hpp>

#include <llvm-c/Target.h>
#include <llvm/IR/IntrinsicsX86.h>

namespace krn::codegen {
namespace {

simd::VectorUnit vector_unit(uint32_t level, uint32_t subgroup_size) {
    if (level < 3) return {.level = level};
    const bool wide = level >= 4;
    return {.level = level,
            .bytes = wide ? 64U : 32U,
            .least_masked_bytes = wide ? 1U : 4U,
            .permute = wide && subgroup_size >= 16 ? llvm::Intrinsic::x86_avx512_permvar_si_512
                                                   : llvm::Intrinsic::x86_avx2_permd};
}

std::vector<uint32_t> subgroup_sizes(uint32_t /*level*/) { return {8, 16, 32, 64}; }

void require_subgroup_size(uint32_t size) {
    if (std::ranges::count(subgroup_sizes(0), size) == 0)
        throw abi::error_at("bad-option", {},
                            "a sub-group on the CPU has 8, 16, 32 or 64 threads, not " + std::to_string(size));
}

class CpuTarget final : public Target {
public:
    explicit CpuTarget(const Job& job) : Target(job), level(std::clamp(job.settings.target.version, 1U, 4U)) {
        native.f16 = level >= 3;
        // The back end would do these one lane at a time.
        native.saturating_casts = false;
        // With AVX-512, the back end lets a NaN win if it knows that the other scalar is a number.
        native.fmin_fmax = false;
    }

    // Unoptimised, this is the reference for the other targets, so it shares as few steps with them as it can.
    Machine machine() const override {
        return {.triple = "x86_64-unknown-linux-gnu",
                .processor = level == 1 ? "x86-64" : "x86-64-v" + std::to_string(level),
                .optimises_code = job.settings.optimise};
    }

    abi::Image::Symbol emit(Unit unit, const ir::Function& function) override {
        require_subgroup_size(function.subgroup_size);
        vectors = vector_unit(level, function.subgroup_size);
        simd::emit_entry(unit, *this, vectors, function);
        return {.name = function.name, .subgroup_size = function.subgroup_size};
    }

    llvm::Value* math(Builder& builder, Op op, Operands operands, bool fast) override {
        return cpu::emit_math(builder, vectors, op, operands, fast);
    }

    llvm::Value* special(Builder& builder, const ir::Instr& instr, Operands operands) override {
        const bool extreme =
            (instr.is(Op::Min) || instr.is(Op::Max)) && (instr.type == Scalar::F32 || instr.type == Scalar::F64);
        // Against a constant, LLVM's own is shorter.
        if (!extreme || llvm::any_of(operands, llvm::IsaPred<llvm::Constant>)) return nullptr;
        return cpu::emit_extreme(builder, instr.op, operands[0], operands[1]);
    }

    void legalise(llvm::Module& module) override {
        cpu::route_imports(module, level);
        if (job.settings.optimise && (level == 2 || level == 3)) cpu::blend_shared_selects(module);
    }

    std::string image(std::string output) override {
        return link_shared_object(output, {"--no-undefined", "-Bsymbolic", "-z", "noexecstack"});
    }

private:
    uint32_t level;
    simd::VectorUnit vectors;
};

std::optional<abi::Capabilities> find(const std::string& name, uint32_t subgroup_size) {
    uint32_t level = name == "cpu" ? abi::cpu::host_level() : 0;
    for (uint32_t named = 1; named <= 4; ++named)
        if (name == "cpu-v" + std::to_string(named)) level = named;
    if (level == 0) return std::nullopt;
    abi::Capabilities capabilities = abi::cpu::capabilities(level);
    capabilities.name = name;
    if (subgroup_size != 0) capabilities.subgroup_size = subgroup_size;
    require_subgroup_size(capabilities.subgroup_size);
    return capabilities;
}

/// A bundle is for other machines too, so `cpu` stands for each level that has code of its own.
std::vector<std::string> to_bundle(const std::string& name) {
    if (name == "cpu") return {"cpu-v1", "cpu-v3", "cpu-v4"};
    return {name};
}

void initialise() {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
}

} // namespace

Family cpu_family() {
    return {.find = find,
            .subgroup_sizes = subgroup_sizes,
            .initialise = initialise,
            .create = [](const Job& job) -> std::unique_ptr<Target> { return std::make_unique<CpuTarget>(job); },
            .fingerprint = [] { return "cpu abi " + std::to_string(abi::cpu::version); },
            .to_bundle = to_bundle};
}

} // namespace krn::codegen
