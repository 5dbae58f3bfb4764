#include "compiler/codegen/llvm/back_end.hpp"

#include <llvm/Analysis/CFG.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/PassInfo.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar/IndVarSimplify.h>
#include <llvm/Transforms/Scalar/InferAddressSpaces.h>
#include <llvm/Transforms/Scalar/LICM.h>

#include <map>
#include <set>

namespace krn::codegen {
namespace {

// The steps of -O3 that matter to a function with no calls, in the same order.
constexpr const char* inline_libraries = "always-inline,globaldce";
constexpr const char* fewest_passes = "sroa,sccp,simplifycfg";
constexpr const char* first_cleaning = "sroa<modify-cfg>,early-cse<memssa>,simplifycfg,correlated-propagation,"
                                       "instcombine<no-verify-fixpoint>,simplifycfg,reassociate,constraint-elimination";
constexpr const char* loop_shaping = "loop-mssa(loop-instsimplify,loop-simplifycfg,hoist-certain,loop-rotate,hoist,"
                                     "simple-loop-unswitch),simplifycfg,instcombine<no-verify-fixpoint>";
constexpr const char* counting_on_cpus = "loop(indvars,loop-deletion,loop-unroll-full),sroa<modify-cfg>";
// A counter widened to 64 bits takes two of a GPU's registers.
constexpr const char* counting_on_gpus = "loop(narrow-indvars,loop-deletion,loop-unroll-full),sroa<modify-cfg>";
constexpr const char* second_cleaning =
    "gvn,sccp,bdce,instcombine<no-verify-fixpoint>,correlated-propagation,adce,dse,simplifycfg";
constexpr const char* loop_vectorising =
    "loop-mssa(hoist),inject-tli-mappings,loop-vectorize,instcombine<no-verify-fixpoint>,simplifycfg";
constexpr const char* packing = "slp-vectorizer,vector-combine,instcombine<no-verify-fixpoint>";
constexpr const char* loop_unrolling =
    "loop-mssa(hoist),loop-unroll<O3>,sroa<preserve-cfg>,early-cse<memssa>,instcombine<no-verify-fixpoint>,"
    "loop-mssa(hoist)";
constexpr const char* last_cleaning = "infer-alignment,div-rem-pairs,simplifycfg";

bool has_loops(const llvm::Module& module) {
    llvm::SmallVector<std::pair<const llvm::BasicBlock*, const llvm::BasicBlock*>> back_edges;
    for (const llvm::Function& function : module)
        if (!function.isDeclaration()) llvm::FindFunctionBackedges(function, back_edges);
    return !back_edges.empty();
}

// InstCombine looks at all of a value's users for each of them, which is too slow when hundreds of checks share one.
constexpr size_t most_blocks_to_combine = 1000;
constexpr const char* without_combining =
    "sroa<modify-cfg>,early-cse<memssa>,instsimplify,loop-mssa(hoist),loop(loop-unroll-full),sroa<modify-cfg>,"
    "early-cse<memssa>,adce,simplifycfg";
// A loop pass first gives each value a copy at each of the loop's exits, and every check is an exit.
constexpr size_t most_blocks_to_search = 4000;
// SROA searches the rest of the function for each variable that spans blocks, so those are joined first.
constexpr const char* linear_passes = "simplifycfg,sroa<modify-cfg>,early-cse<memssa>,instsimplify,adce,simplifycfg";

bool has_more_blocks(const llvm::Module& module, size_t count) {
    return llvm::any_of(module, [&](const llvm::Function& function) { return function.size() > count; });
}

// Hoisting compares each constant with all before it, and scheduling each use of a register with all in its block.
constexpr size_t longest_block_to_order = 5000;

bool has_longer_block(const llvm::Module& module, size_t count) {
    return llvm::any_of(module, [&](const llvm::Function& function) {
        return llvm::any_of(function, [&](const llvm::BasicBlock& block) { return block.size() > count; });
    });
}

std::string function_passes(const Machine& machine, const llvm::Module& module) {
    if (!machine.passes.empty()) return machine.passes;
    if (has_more_blocks(module, most_blocks_to_search)) return linear_passes;
    if (has_more_blocks(module, most_blocks_to_combine)) return without_combining;
    const bool loops = has_loops(module);
    std::vector<llvm::StringRef> steps = {first_cleaning};
    if (loops)
        steps.insert(steps.end(),
                     {loop_shaping, llvm::Triple(machine.triple).isGPU() ? counting_on_gpus : counting_on_cpus});
    steps.emplace_back(second_cleaning);
    if (loops && machine.vectorise) steps.emplace_back(loop_vectorising);
    if (machine.vectorise || machine.pack) steps.emplace_back(packing);
    if (loops) steps.emplace_back(loop_unrolling);
    steps.emplace_back(last_cleaning);
    return llvm::join(steps, ",");
}

/// LICM. Its search for cells to keep in registers compares every two accesses, and is in vain beside `asm`, which may
/// write any of them.
struct Hoist : llvm::PassInfoMixin<Hoist> {
    bool speculates = true;

    llvm::PreservedAnalyses run(llvm::Loop& loop, llvm::LoopAnalysisManager& analyses,
                                llvm::LoopStandardAnalysisResults& results, llvm::LPMUpdater& updater) const {
        const auto is_assembly = [](const llvm::Instruction& instruction) {
            const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
            return call != nullptr && call->isInlineAsm() && call->mayWriteToMemory();
        };
        llvm::LICMOptions options;
        options.AllowSpeculation = speculates;
        if (llvm::any_of(loop.blocks(), [&](llvm::BasicBlock* block) { return llvm::any_of(*block, is_assembly); }))
            options.MssaNoAccForPromotionCap = 0;
        return llvm::LICMPass(options).run(loop, analyses, results, updater);
    }
};

bool add_own_pass(llvm::StringRef name, llvm::LoopPassManager& passes,
                  llvm::ArrayRef<llvm::PassBuilder::PipelineElement> /*inner*/) {
    if (name == "narrow-indvars")
        passes.addPass(llvm::IndVarSimplifyPass(/*WidenIndVars=*/false));
    else if (name == "hoist" || name == "hoist-certain")
        passes.addPass(Hoist{.speculates = name == "hoist"});
    else
        return false;
    return true;
}

bool add_own_function_pass(llvm::StringRef name, llvm::FunctionPassManager& passes,
                           llvm::ArrayRef<llvm::PassBuilder::PipelineElement> /*inner*/) {
    if (name != "leave-space-0") return false;
    passes.addPass(llvm::InferAddressSpacesPass(/*AddressSpace=*/0));
    return true;
}

/// Kernels link against no C library, so LLVM may not turn code into calls to one.
llvm::TargetLibraryInfoImpl no_library(const llvm::Module& module) {
    llvm::TargetLibraryInfoImpl library(module.getTargetTriple());
    library.disableAllFunctions();
    return library;
}

/// A code generator, less the optional passes that would harm this module. The analyses that only they need go too.
class ChosenPasses final : public llvm::legacy::PassManager {
public:
    ChosenPasses(const Machine& machine, const llvm::Module& module) {
        if (!machine.dropped_pass.empty()) dropped.insert(machine.dropped_pass);
        // The time of these grows with the square of the number of blocks.
        if (has_more_blocks(module, most_blocks_to_search))
            dropped.insert({"gvn", "canon-freeze", "loop-reduce", "early-machinelicm", "machine-cse", "machine-sink"});
        // A CPU reorders instructions as it runs, but a GPU needs the scheduler to keep within its registers.
        if (!module.getTargetTriple().isGPU() && has_longer_block(module, longest_block_to_order))
            dropped.insert({"early-machinelicm", "machine-scheduler"});
    }

    void add(llvm::Pass* pass) override {
        std::unique_ptr<llvm::Pass> owned(pass);
        const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
        if (!info || !dropped.contains(info->getPassArgument())) PassManager::add(owned.release());
    }

private:
    std::set<llvm::StringRef> dropped;
};

void keep_first(const llvm::DiagnosticInfo* info, void* kept) {
    std::optional<Refusal>& first = *static_cast<std::optional<Refusal>*>(kept);
    const auto* frame = llvm::dyn_cast<llvm::DiagnosticInfoStackSize>(info);
    if (first || (info->getSeverity() != llvm::DS_Error && !frame)) return;
    if (frame) {
        first = {"its values need " + std::to_string(frame->getStackSize()) + " bytes of stack, and the limit is " +
                 std::to_string(frame->getStackLimit())};
    } else if (const auto* parsed = llvm::dyn_cast<llvm::DiagnosticInfoSrcMgr>(info)) {
        first = {parsed->getSMDiag().getMessage().str(), parsed->getLocCookie()};
    } else if (const auto* assembly = llvm::dyn_cast<llvm::DiagnosticInfoInlineAsm>(info)) {
        first = {assembly->getMsgStr().str(), assembly->getLocCookie()};
    } else if (const auto* unsupported = llvm::dyn_cast<llvm::DiagnosticInfoUnsupported>(info)) {
        first = {unsupported->getMessage().str()};
    } else {
        llvm::raw_string_ostream out(first.emplace().message);
        llvm::DiagnosticPrinterRawOStream printer(out);
        info->print(printer);
    }
}

/// LLVM exits if this returns. Its frames unwind without running destructors, which leaks but spares the host.
[[noreturn]] void throw_fatal_error(void* /*data*/, const char* reason, bool /*crashed*/) { throw Refusal{reason}; }

const llvm::Target& find_back_end(const llvm::Triple& triple) {
    static std::once_flag handler_installed;
    std::call_once(handler_installed, [] { llvm::install_fatal_error_handler(throw_fatal_error); });
    const std::lock_guard lock(global_state_mutex());
    std::string error;
    const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple, error);
    if (!found) fail_internally(error);
    return *found;
}

/// Making a target machine and its tables is a tenth of a small kernel's compiling. One job uses it at a time.
auto& idle_machines() {
    static auto& idle = *new std::multimap<std::string, std::unique_ptr<llvm::TargetMachine>>;
    return idle;
}

std::string key_of(const Machine& machine) {
    return llvm::join_items(' ', machine.triple, machine.processor, machine.features,
                            machine.optimises_code ? "3" : "0");
}

} // namespace

std::mutex& global_state_mutex() {
    static std::mutex mutex;
    return mutex;
}

Diagnostics::Diagnostics(llvm::LLVMContext& context) : context(context) {
    context.setDiagnosticHandlerCallBack(&keep_first, &first);
}

Diagnostics::~Diagnostics() { context.setDiagnosticHandlerCallBack(nullptr); }

void Diagnostics::throw_first() const {
    if (first) throw Refusal(*first);
}

void run_passes(llvm::Module& module, const std::string& pipeline, llvm::TargetMachine* machine) {
    const llvm::TargetLibraryInfoImpl library = no_library(module);
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager call_graphs;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder(machine);
    builder.registerPipelineParsingCallback(add_own_pass);
    builder.registerPipelineParsingCallback(add_own_function_pass);
    functions.registerPass([&] { return llvm::TargetLibraryAnalysis(library); });
    builder.registerModuleAnalyses(modules);
    builder.registerCGSCCAnalyses(call_graphs);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, call_graphs, modules);
    llvm::ModulePassManager passes;
    if (llvm::Error error = builder.parsePassPipeline(passes, pipeline))
        fail_internally(llvm::toString(std::move(error)));
    Diagnostics diagnostics(module.getContext());
    passes.run(module, modules);
    diagnostics.throw_first();
}

BackEnd::BackEnd(Machine description, bool optimise) : machine(std::move(description)), optimises(optimise) {
    {
        const std::lock_guard lock(global_state_mutex());
        if (const auto idle = idle_machines().extract(key_of(machine))) target_machine = std::move(idle.mapped());
    }
    if (target_machine) return;
    const llvm::Triple triple(machine.triple);
    llvm::TargetOptions options;
    // This fuses only `llvm.fmuladd`, which the math libraries use and Arithmetic never does.
    options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
    options.MCOptions.AsmVerbose = true;
    const auto level = machine.optimises_code ? llvm::CodeGenOptLevel::Aggressive : llvm::CodeGenOptLevel::None;
    target_machine.reset(find_back_end(triple).createTargetMachine(triple, machine.processor, machine.features, options,
                                                                   llvm::Reloc::PIC_, std::nullopt, level));
}

BackEnd::~BackEnd() {
    if (std::uncaught_exceptions() > 0) return; // LLVM may have stopped half way.
    const std::lock_guard lock(global_state_mutex());
    idle_machines().emplace(key_of(machine), std::move(target_machine));
}

void BackEnd::prepare(llvm::Module& module) const {
    module.setTargetTriple(target_machine->getTargetTriple());
    module.setDataLayout(target_machine->createDataLayout());
}

void BackEnd::optimise(llvm::Module& module) const {
    const std::string pipeline = std::string(inline_libraries) + ",function(" +
                                 (optimises ? function_passes(machine, module) : fewest_passes) + "),globaldce";
    run_passes(module, pipeline, target_machine.get());
}

void BackEnd::run_last_passes(llvm::Module& module) const {
    if (!machine.last_passes.empty()) run_passes(module, machine.last_passes, target_machine.get());
}

std::string BackEnd::generate(llvm::Module& module, bool as_text) const {
    llvm::SmallString<0> output;
    llvm::raw_svector_ostream out(output);
    Diagnostics diagnostics(module.getContext());
    auto passes = std::make_unique<ChosenPasses>(machine, module);
    passes->add(new llvm::TargetLibraryInfoWrapperPass(no_library(module)));
    const auto kind = as_text ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
    if (target_machine->addPassesToEmitFile(*passes, out, nullptr, kind))
        fail_internally("the back end cannot write this kind of file");
    try {
        passes->run(module);
    } catch (const Refusal&) {
        std::ignore = passes.release();
        throw;
    }
    passes.reset();
    diagnostics.throw_first();
    return std::string(output);
}

} // namespace krn::codegen
