// What differs between targets. One Target serves one job, on one thread. The phases run in the order of its members.
#pragma once

#include "compiler/codegen/codegen.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <memory>

namespace krn::codegen {

using abi::Op;
using abi::Scalar;
using Builder = llvm::IRBuilder<>;
using Operands = llvm::ArrayRef<llvm::Value*>;

class SourceLines;

/// The LLVM back end to use, and how.
struct Machine {
    std::string triple;
    std::string processor;
    std::string features;
    bool emits_text = false; ///< The image is made from assembly, not from an object file.
    bool vectorise = false;  ///< Whether LLVM's loop and straight-line vectorisers run.
    bool pack = false;       ///< Whether the straight-line vectoriser runs by itself.
    bool isolated = false;   ///< The back end must run in a process of its own.
    std::string passes;      ///< If not empty, this replaces the usual pipeline. In the syntax of `opt -passes`.
    std::string last_passes; ///< Module passes that always run, at the end.
    /// Whether the code generator's own optimisations run.
    bool optimises_code = true;
    std::string dropped_pass; ///< One of the code generator's, which must not run.
};

/// What the back end does rightly by itself. `Arithmetic` builds the rest from simpler instructions.
struct Native {
    bool f16 = false;             ///< The `half` type. Without it, an f16 is carried as an i16.
    bool bf16 = false;            ///< The `bfloat` type. Without it, a bf16 is carried as an i16.
    bool f16_fma = false;         ///< `llvm.fma` of `half` rounds once.
    bool bf16_fma = false;        ///< `llvm.fma` of `bfloat` rounds once.
    bool half_division = true;    ///< Division and `sqrt` of `half` and `bfloat` are correctly rounded.
    bool narrow_atomics = true;   ///< Atomics of 16 bits.
    bool min_max = true;          ///< `llvm.minimum` and `llvm.maximum`.
    bool fmin_fmax = true;        ///< `llvm.minimumnum` and `llvm.maximumnum`.
    bool saturating_casts = true; ///< `llvm.fptosi.sat` and `llvm.fptoui.sat`.
    bool wide_integers = true;    ///< `i128` products and `llvm.bitreverse`.
    bool generic_pointers = true; ///< Space 0 reaches all memory, and not just a thread's own variables.
};

/// Where a job's functions are emitted.
struct Unit {
    llvm::Module& module;
    SourceLines& lines;
};

class Target {
public:
    explicit Target(const Job& job) : job(job) {}
    virtual ~Target() = default;

    const Job& job;
    Native native;

    virtual Machine machine() const = 0;
    /// Adds one function to the module.
    virtual abi::Image::Symbol emit(Unit unit, const ir::Function& function) = 0;

    /// An approximate operation, or Rem as an exact `fmod`, of f32 or f64 scalars or vectors.
    virtual llvm::Value* math(Builder& builder, Op op, Operands operands, bool fast) = 0;
    /// The target's own code for any Compute, or null to leave it to `Arithmetic`.
    virtual llvm::Value* special(Builder& /*builder*/, const ir::Instr& /*instr*/, Operands /*operands*/) {
        return nullptr;
    }
    /// LLVM's name for a scope of atomics and fences.
    virtual llvm::StringRef scope(ir::Reach /*reach*/) const { return ""; }
    /// Whether `atomicrmw` serves for a float Add or Sub. Otherwise it becomes a compare-and-swap loop.
    virtual bool adds_atomically(Scalar /*type*/) const { return true; }
    /// Whether this Atomic may be lost in the host's memory. The driver then looks at where its argument points.
    virtual bool may_fail_in_host_memory(const ir::Instr& /*atomic*/) const { return false; }

    /// The width of the register that an `asm` constraint names, or 0 to take the operand as it is.
    virtual unsigned register_bits(llvm::StringRef /*constraint*/) const { return 0; }

    /// Runs before the optimiser: links in the libraries that the functions call.
    virtual void link(llvm::Module& /*module*/) {}
    /// Runs after the optimiser: rewrites what the back end cannot take.
    virtual void legalise(llvm::Module& /*module*/) {}
    /// Turns the back end's output into what a driver loads.
    virtual std::string image(std::string output) { return output; }
    /// Runs before the back end writes a listing.
    virtual void prepare_listing(llvm::Module& /*module*/) {}
    /// Turns the back end's assembly into a listing, in which `.loc` directives mark the source lines.
    virtual std::string listing(std::string assembly) { return assembly; }
    /// What each function of the job takes.
    virtual std::vector<Resources> measure(const std::string& /*assembly*/) {
        return std::vector<Resources>(job.functions.size());
    }
};

/// A family of targets. Each folder under compiler/targets defines one. What the rest of the compiler and the runtime
/// ask of it is in its `abi::Traits`.
struct Family {
    /// The capabilities of `name`, or nothing if it belongs to another family. A `subgroup_size` of 0 picks one.
    std::optional<abi::Capabilities> (*find)(const std::string& name, uint32_t subgroup_size);
    /// The sizes of sub-group that it has code for, on a target of this `abi::Capabilities::version`.
    std::vector<uint32_t> (*subgroup_sizes)(uint32_t version);
    /// Registers LLVM's back end. It is called once, before the first `create`.
    void (*initialise)();
    std::unique_ptr<Target> (*create)(const Job& job);
    /// Tells apart the math libraries that it may use, and anything else outside the job that decides its code.
    std::string (*fingerprint)();
    /// As `lesser_target`. It is null if code for a target runs on every device that the target stands for.
    abi::Capabilities (*lesser)(const abi::Needs& needs, abi::Capabilities target) = nullptr;
    /// As `targets_to_bundle`. It is null if each name stands for itself alone.
    std::vector<std::string> (*to_bundle)(const std::string& name) = nullptr;
    /// For a family that writes its code as text from krn IR, without LLVM. `initialise` and `create` are then null.
    abi::Image (*write)(const Job& job) = nullptr;
    ir::Rows (*list)(const Job& job) = nullptr;
};

/// By their numbers. These two are defined in compiler/targets.
std::span<const Family> all_families();
/// For a message.
std::string_view target_names();

/// Throws a krn::Error that points at `where`.
[[noreturn]] void fail(const Job& job, abi::Location where, std::string_view message);
/// Throws a krn::Error for a fault that is the compiler's own.
[[noreturn]] void fail_internally(std::string_view message);

} // namespace krn::codegen
