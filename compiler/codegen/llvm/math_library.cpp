#include "compiler/codegen/llvm/math_library.hpp"

#include "runtime/abi/message.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/AttributeMask.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/xxhash.h>

namespace krn::codegen {
namespace {

/// Makes a library's function fit to be inlined into any kernel, whatever it was first compiled for.
void adopt(llvm::Function& function) {
    llvm::AttributeMask options;
    for (const llvm::Attribute attribute : function.getAttributes().getFnAttrs())
        if (attribute.isStringAttribute()) options.addAttribute(attribute);
    function.removeFnAttrs(options);
    if (!function.hasFnAttribute(llvm::Attribute::NoInline)) function.addFnAttr(llvm::Attribute::AlwaysInline);
}

} // namespace

std::string c_name(Op op) { return op == Op::Rem ? "fmod" : std::string(abi::name_of(op)); }

std::string opencl_name(const std::string& name, Operands operands) {
    return "_Z" + std::to_string(name.size()) + name +
           std::string(operands.size(), operands[0]->getType()->getScalarType()->isFloatTy() ? 'f' : 'd');
}

llvm::CallInst* call_math(Builder& builder, const std::string& name, Operands operands) {
    llvm::Type* type = operands[0]->getType();
    const std::vector<llvm::Type*> parameters(operands.size(), type);
    llvm::Module* module = builder.GetInsertBlock()->getModule();
    llvm::CallInst* call = builder.CreateCall(
        module->getOrInsertFunction(name, llvm::FunctionType::get(type, parameters, false)), operands);
    call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::WillReturn);
    return call;
}

llvm::Value* pass_tiny(Builder& builder, llvm::Value* x, llvm::Value* result) {
    llvm::Value* size = builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
    return builder.CreateSelect(builder.CreateFCmpOLT(size, llvm::ConstantFP::get(x->getType(), 0x1p-60)), x, result);
}

llvm::Value* with_sign_of_gamma(Builder& builder, llvm::Value* x, llvm::Value* result) {
    const auto real = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
    llvm::Value* half = builder.CreateFMul(x, real(0.5));
    llvm::Value* fraction = builder.CreateFSub(half, builder.CreateUnaryIntrinsic(llvm::Intrinsic::floor, half));
    llvm::Value* sign =
        builder.CreateSelect(builder.CreateFCmpOLT(x, real(-1)), builder.CreateFSub(real(0.5), fraction), x);
    return builder.CreateCopySign(result, sign);
}

void link_library(llvm::Module& module, std::string_view bitcode, const std::string& library_name) {
    auto loaded = llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(bitcode, library_name), module.getContext());
    if (!loaded)
        throw abi::error_at("missing-tool", {},
                            "cannot read " + library_name + ": " + llvm::toString(loaded.takeError()));
    llvm::Module& library = **loaded;
    library.setTargetTriple(module.getTargetTriple());
    library.setDataLayout(module.getDataLayout());
    for (llvm::NamedMDNode& notes : llvm::make_early_inc_range(library.named_metadata()))
        library.eraseNamedMetadata(&notes);
    const auto make_private = [](llvm::Module& linked, const llvm::StringSet<>& names) {
        for (const auto& name : names) {
            llvm::GlobalValue* value = linked.getNamedValue(name.getKey());
            if (value && !value->isDeclaration()) value->setLinkage(llvm::GlobalValue::InternalLinkage);
        }
    };
    if (llvm::Linker::linkModules(module, std::move(*loaded), llvm::Linker::LinkOnlyNeeded, make_private))
        fail_internally("cannot link " + library_name);
    for (llvm::Function& function : module)
        if (function.hasLocalLinkage()) adopt(function);
}

std::string digest_of(std::string_view bitcode) { return llvm::utohexstr(llvm::xxh3_64bits(llvm::StringRef(bitcode))); }

} // namespace krn::codegen
