// Rewrites valid patterns that the runtime miscompiles. No rewrite changes what a module computes.
#include "runtime/drivers/opencl/intel_cpu.hpp"

#include "runtime/drivers/opencl/binary.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <span>
#include <utility>

namespace krn::driver::opencl {
namespace {

// From the SPIR-V specification.
constexpr uint32_t capability_groups = 18;
constexpr uint32_t capability_shuffles = 65;
constexpr uint32_t capability_intel_shuffles = 5568;
constexpr uint32_t mode_vector_hint = 30;
constexpr uint32_t mode_group_size = 17;
constexpr uint32_t four_floats = 4 << 16 | 5;
constexpr uint32_t decoration_built_in = 11;
constexpr uint32_t built_in_thread_id = 27;
constexpr uint32_t scope_subgroup = 3;
constexpr uint32_t storage_constant = 0;
constexpr uint32_t storage_function = 7;
constexpr uint32_t access_volatile = 1;

bool uses_subgroups(const Binary& module) {
    std::set<uint32_t> subgroup_scopes;
    for (const auto& [op, operands] : module.code) {
        if (op == Op::Capability && (operands[0] == capability_groups || operands[0] == capability_shuffles ||
                                     operands[0] == capability_intel_shuffles))
            return true;
        if (op == Op::Constant && operands[2] == scope_subgroup) subgroup_scopes.insert(operands[1]);
        if (op == Op::ControlBarrier && subgroup_scopes.contains(operands[0])) return true;
    }
    return false;
}

/// The runtime optimises a kernel that claims to have vectors already, but does not vectorise it.
void keep_scalar(Binary& module) {
    for (const Instruction& instruction : std::exchange(module.code, {})) {
        module.code.push_back(instruction);
        if (instruction.op == Op::ExecutionMode && instruction.operands[1] == mode_group_size)
            module.code.push_back({Op::ExecutionMode, {instruction.operands[0], mode_vector_hint, four_floats}});
    }
}

/// The vectoriser loads from a private array even where a branch rules the index out.
void pin_private_loads(Binary& module) {
    std::set<uint32_t> private_ids; // Of pointer types, and of pointers to elements.
    for (auto& [op, operands] : module.code) {
        if (op == Op::TypePointer && operands[1] == storage_function) private_ids.insert(operands[0]);
        if (op == Op::InBoundsPtrAccessChain && private_ids.contains(operands[0])) private_ids.insert(operands[1]);
        if (op == Op::Load && private_ids.contains(operands[2]))
            operands = {operands[0], operands[1], operands[2], access_volatile};
    }
}

/// Where two long branches meet, the vectoriser may miss that threads come from both. If each brings a value that all
/// threads share, it gives all of them the first thread's. So one value of each such phi becomes `never ? 0 : value`,
/// where `never` is a test of the thread's index.
class Joins {
public:
    explicit Joins(Binary& module) : module(module) {}

    void rewrite() {
        for (Instruction& instruction : module.code) survey(instruction);
        if (choices.empty()) return;
        for (const Instruction& instruction : std::exchange(module.code, {})) copy(instruction);
    }

private:
    struct Choice {
        uint32_t type, result, value;
    };

    void survey(Instruction& instruction) {
        auto& [op, operands] = instruction;
        if (op == Op::Decorate && operands[1] == decoration_built_in && operands[2] == built_in_thread_id)
            thread_id = operands[0];
        if (op == Op::TypeVector) inner_type[operands[0]] = operands[1];
        if (op == Op::TypePointer) inner_type[operands[0]] = operands[2];
        if (op == Op::Variable && operands[1] == thread_id) id_type = inner_type[operands[0]];
        if (op == Op::TypeBool) boolean = operands[0];
        if (op == Op::TypeBool || op == Op::TypeInt || op == Op::TypeFloat || op == Op::TypePointer)
            zero_of[operands[0]] = module.new_id();
        if (op == Op::Undef || op == Op::ConstantNull || op == Op::ConstantFalse ||
            (op == Op::Constant && operands[2] == 0 && operands.back() == 0))
            zeros.insert(operands[1]);
        if (op == Op::Label) earlier_blocks.insert(std::exchange(block, operands[0]));
        if (op == Op::Phi && thread_id != 0 && boolean != 0 && zero_of.contains(operands[0])) plan_choice(operands);
    }

    void plan_choice(Words& phi) {
        size_t chosen = 0;
        for (size_t k = 2; k < phi.size(); k += 2) {
            if (!earlier_blocks.contains(phi[k + 1])) return; // The head of a loop.
            if (!zeros.contains(phi[k])) chosen = k;
        }
        if (chosen == 0) return;
        const uint32_t source = phi[chosen + 1];
        const Choice& choice = choices[source].emplace_back(phi[0], module.new_id(), phi[chosen]);
        for (size_t k = 2; k < phi.size(); k += 2)
            if (phi[k + 1] == source) phi[k] = choice.result;
    }

    void copy(const Instruction& instruction) {
        const Op op = instruction.op;
        if (op == Op::Function) start_function();
        if (op == Op::LoopMerge || op == Op::SelectionMerge || op == Op::Branch || op == Op::BranchConditional ||
            op == Op::Switch)
            end_block();
        module.code.push_back(instruction);
        if (op == Op::Label) block = instruction.operands[0];
    }

    void start_function() {
        never = 0;
        if (no_thread != 0) return;
        no_thread = module.new_id();
        module.code.push_back({Op::Constant, {inner_type[id_type], no_thread, 1 << 20, 0}});
        for (const auto [type, zero] : zero_of) module.code.push_back({Op::ConstantNull, {type, zero}});
    }

    void end_block() {
        if (never == 0) {
            const uint32_t ids = module.new_id();
            const uint32_t id = module.new_id();
            never = module.new_id();
            module.code.push_back({Op::Load, {id_type, ids, thread_id}});
            module.code.push_back({Op::CompositeExtract, {inner_type[id_type], id, ids, 0}});
            module.code.push_back({Op::IEqual, {boolean, never, id, no_thread}});
        }
        for (const auto [type, result, value] : std::exchange(choices[block], {}))
            module.code.push_back({Op::Select, {type, result, never, zero_of[type], value}});
    }

    Binary& module;
    std::map<uint32_t, uint32_t> zero_of;    ///< For each scalar type.
    std::map<uint32_t, uint32_t> inner_type; ///< Of each vector type and pointer type.
    std::set<uint32_t> zeros, earlier_blocks;
    std::map<uint32_t, std::vector<Choice>> choices; ///< For the end of each block.
    uint32_t boolean = 0, thread_id = 0, id_type = 0, no_thread = 0, block = 0, never = 0;
};

/// The runtime takes a negated float for the same in every thread. Across a barrier it keeps only one, or crashes. So a
/// negation becomes a product with -1, and negative constants, of which the optimiser would make negations, are loaded.
class Negations {
public:
    explicit Negations(Binary& module) : module(module) {}

    void rewrite() {
        if (std::ranges::count(module.code, Op::ControlBarrier, &Instruction::op) == 0) return;
        for (Instruction& instruction : std::exchange(module.code, {})) copy(std::move(instruction));
    }

private:
    struct Float {
        uint32_t bits, pointer, minus_one;
    };
    struct Hidden {
        uint32_t type, variable;
    };

    void copy(Instruction instruction) {
        auto& [op, operands] = instruction;
        if (op == Op::FNegate && floats.contains(operands[0])) {
            op = Op::FMul;
            operands.push_back(floats[operands[0]].minus_one);
        }
        if (op == Op::FSub || op == Op::FMul || op == Op::FDiv) load_hidden(std::span(operands).subspan(2));
        if (op == Op::ExtInst) load_hidden(std::span(operands).subspan(4));
        module.code.push_back(instruction);
        if (op == Op::TypeFloat) declare_float(operands[0], operands[1]);
        if (op == Op::Constant && floats.contains(operands[0])) hide_if_negative(operands);
    }

    void declare_float(uint32_t type, uint32_t bits) {
        const Float& made = floats[type] = {bits, module.new_id(), module.new_id()};
        module.code.push_back({Op::TypePointer, {made.pointer, storage_constant, type}});
        if (bits == 64)
            copy({Op::Constant, {type, made.minus_one, 0, 0xbff00000}});
        else
            copy({Op::Constant, {type, made.minus_one, bits == 32 ? 0xbf800000 : 0xbc00}});
    }

    void hide_if_negative(const Words& constant) {
        const Float& type = floats[constant[0]];
        if ((constant.back() >> ((type.bits - 1) % 32) & 1) == 0) return;
        const Hidden& place = hidden[constant[1]] = {constant[0], module.new_id()};
        module.code.push_back({Op::Variable, {type.pointer, place.variable, storage_constant, constant[1]}});
    }

    void load_hidden(std::span<uint32_t> values) {
        for (uint32_t& value : values) {
            const auto found = hidden.find(value);
            if (found == hidden.end()) continue;
            value = module.new_id();
            module.code.push_back({Op::Load, {found->second.type, value, found->second.variable, access_volatile}});
        }
    }

    Binary& module;
    std::map<uint32_t, Float> floats;
    std::map<uint32_t, Hidden> hidden;
};

} // namespace

std::string suit_intel_cpu(std::string_view bytes) {
    Binary module(words_of(bytes));
    // Sub-groups need the vectoriser: without it the runtime emulates them, and gets loops wrong.
    if (uses_subgroups(module)) {
        pin_private_loads(module);
        Joins(module).rewrite();
    } else {
        keep_scalar(module);
    }
    Negations(module).rewrite();
    return module.bytes();
}

// One turns stores of 0 to a private array into a `memset`, which the vectoriser then loses. The other runs only the
// threads that store, although they shuffle with the rest.
bool vectoriser_is_tamed() {
    const char* options = std::getenv("CL_CONFIG_LLVM_OPTIONS");
    return options != nullptr && std::strstr(options, "-opt-disable=memcpyopt,sycl-kernel-wg-loop-bound") != nullptr;
}

} // namespace krn::driver::opencl
