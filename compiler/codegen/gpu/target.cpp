#include "compiler/codegen/gpu/target.hpp"

#include "compiler/codegen/gpu/reports.hpp"
#include "compiler/codegen/gpu/walker.hpp"

#include <krn/error.hpp>

#include <fmt/format.h>

namespace krn::codegen {

abi::Image::Symbol GpuTarget::emit(Unit unit, const ir::Function& function) {
    const abi::Capabilities& device = job.settings.target;
    if (function.threads > device.max_group_size)
        fail(job, function.where,
             fmt::format("a group of {} threads is too large: {} allows {}", function.threads, device.name,
                         device.max_group_size));
    if (function.shared_bytes > device.max_shared_bytes)
        fail(job, function.where,
             fmt::format("this launch needs {} bytes of shared memory, but {} has {}", function.shared_bytes,
                         device.name, device.max_shared_bytes));
    const ir::Function* other = adapted(function);
    emit_gpu_kernel(*this, unit, other ? *other : function);
    const bool dynamic = function.shared_bytes > max_static_shared_bytes();

    return {function.name, dynamic ? function.shared_bytes : 0, lanes_of(job, function)};
}

void GpuTarget::legalise(llvm::Module& module) {
    reveal_narrow_parameters(module);
    expand_failures(module, *this);
}

uint32_t lanes_of(const Job& job, const ir::Function& function) {
    return function.subgroup_size > 1 ? function.subgroup_size : job.settings.target.subgroup_size;
}

uint32_t choose_subgroup_size(const std::string& target, uint32_t asked, llvm::ArrayRef<uint32_t> sizes) {
    if (asked == 0) return sizes[0];
    if (llvm::is_contained(sizes, asked)) return asked;
    throw abi::error_at("bad-option", {},
                        fmt::format("{} has sub-groups of {} threads, not {}", target,
                                    fmt::join(sizes.begin(), sizes.end(), " or "), asked));
}

llvm::MDNode* integers_node(llvm::LLVMContext& context, llvm::ArrayRef<uint32_t> numbers) {
    std::vector<llvm::Metadata*> operands;
    for (const uint32_t number : numbers)
        operands.push_back(
            llvm::ConstantAsMetadata::get(llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), number)));
    return llvm::MDNode::get(context, operands);
}

void require_group_size(llvm::Function& kernel, uint32_t threads) {
    kernel.setMetadata("reqd_work_group_size", integers_node(kernel.getContext(), {threads, 1, 1}));
}

llvm::BasicBlock* add_block(Builder& builder, const llvm::Twine& name) {
    return llvm::BasicBlock::Create(builder.getContext(), name, builder.GetInsertBlock()->getParent());
}

} // namespace krn::codegen
