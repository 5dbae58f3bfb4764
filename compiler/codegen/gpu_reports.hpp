// How a GPU thread writes and reads the abi::Status.
#pragma once

#include "compiler/codegen/arithmetic.hpp"
#include "compiler/codegen/gpu_target.hpp"

namespace krn::codegen {

/// Serves one function. Each method leaves the builder where the thread goes on.
class GpuReports {
public:
    GpuReports(Arithmetic& arithmetic, GpuTarget& target, const ir::Function& function, llvm::Value* status,
               llvm::Value* tag);

    /// A Check or a Report, with its operands.
    void check(const ir::Instr& instr, Operands operands);
    void poll();
    /// Writes the code that all the checks share.
    void finish();

private:
    struct Failure {
        llvm::BasicBlock* from;
        llvm::Value* site;
        std::vector<llvm::Value*> values;
    };

    Arithmetic& arithmetic;
    Builder& builder;
    GpuTarget& target;
    llvm::Value* status;
    llvm::Value* tag;
    bool halts_in_place;
    std::vector<Failure> failures;

    llvm::Value* field(size_t offset);
    llvm::SyncScope::ID device_scope() const;
    void record(llvm::Value* site, Operands values);
};

} // namespace krn::codegen
