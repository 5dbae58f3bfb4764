#include "compiler/targets/nvptx/clusters.hpp"

#include <llvm/IR/InlineAsm.h>

namespace krn::codegen::nvptx {
namespace {

using llvm::Value;

/// Its operands are all i32.
void assemble(Builder& builder, const char* text, llvm::ArrayRef<Value*> operands = {}) {
    std::string constraints;
    for (size_t k = 0; k < operands.size(); ++k) constraints += "r,";
    const std::vector<llvm::Type*> types(operands.size(), builder.getInt32Ty());
    auto* type = llvm::FunctionType::get(builder.getVoidTy(), types, false);
    builder.CreateCall(llvm::InlineAsm::get(type, text, constraints + "~{memory}", true), operands)->setConvergent();
}

Value* word(Builder& builder, Value* value) { return builder.CreateTrunc(value, builder.getInt32Ty()); }

Value* address(Builder& builder, Value* pointer, Value* index, uint32_t bytes) {
    return builder.CreateAdd(builder.CreatePtrToInt(pointer, builder.getInt32Ty()),
                             builder.CreateMul(word(builder, index), builder.getInt32(bytes)));
}

} // namespace

void emit_in_cluster(Builder& builder, GpuTarget& target, const ir::Instr& instr, Operands operands) {
    const auto counter = [&](Value* index) { return address(builder, operands[0], index, sizeof(uint64_t)); };
    if (instr.kind == ir::Kind::ClusterStart) {
        for (size_t k = 1; k < operands.size(); ++k)
            assemble(builder,
                     "{ .reg .pred p; setp.eq.u32 p, $0, 0; @p mbarrier.init.shared::cta.b64 [$1], 1; "
                     "@p mbarrier.arrive.expect_tx.shared::cta.b64 _, [$1], $2; }",
                     {target.thread_id(builder), counter(builder.getInt32(k - 1)),
                      builder.CreateMul(word(builder, operands[k]), builder.getInt32(sizeof(uint32_t)))});
        assemble(builder, "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;");
    } else if (instr.kind == ir::Kind::ClusterSend) {
        assemble(builder,
                 "{ .reg .b32 counter, slot; mapa.shared::cluster.u32 counter, $0, $1; "
                 "mapa.shared::cluster.u32 slot, $2, $1; "
                 "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [slot], $3, [counter]; }",
                 {counter(operands[1]), word(builder, operands[2]),
                  address(builder, operands[3], operands[4], sizeof(uint32_t)), operands[5]});
    } else if (operands.empty()) {
        assemble(builder, "barrier.cluster.wait;");
    } else {
        assemble(builder,
                 "{ .reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [$0], 0; "
                 "@!p bra again; }",
                 {counter(operands[1])});
    }
}

} // namespace krn::codegen::nvptx
