#include "tests/simulators/ze/spirv.hpp"

#include "runtime/drivers/opencl/binary.hpp"

#include <spirv-tools/libspirv.hpp>

#include <cstring>
#include <set>

namespace krn::simulators::ze {
namespace {

using namespace driver::opencl;

constexpr uint32_t capability_float64 = 10;

std::string validate(const Words& words) {
    std::string problem;
    spvtools::SpirvTools tools(SPV_ENV_UNIVERSAL_1_2);
    tools.SetMessageConsumer(
        [&](spv_message_level_t, const char*, const spv_position_t&, const char* message) { problem += message; });
    return tools.Validate(words) ? "" : "invalid SPIR-V 1.2: " + problem;
}

} // namespace

Spirv read_spirv(std::string_view bytes) {
    const Words words = words_of(bytes);
    Spirv module{.problem = validate(words)};
    if (!module.problem.empty()) return module;
    std::map<uint32_t, std::string> names;
    std::set<uint32_t> pointer_types;
    std::vector<Spirv::Parameter>* parameters = nullptr;
    std::map<uint32_t, size_t> origins; // The parameter from which each pointer of this function comes.
    const Binary binary(words);
    for (const auto& [op, operands] : binary.code) {
        switch (op) {
        case Op::Capability: module.uses_f64 |= operands[0] == capability_float64; break;
        case Op::EntryPoint: names[operands[1]] = reinterpret_cast<const char*>(&operands[2]); break;
        case Op::TypePointer: pointer_types.insert(operands[0]); break;
        case Op::Function:
            parameters = names.contains(operands[1]) ? &module.kernels[names[operands[1]]] : nullptr;
            origins.clear();
            break;
        case Op::FunctionParameter:
            if (!parameters) break;
            origins[operands[1]] = parameters->size();
            parameters->push_back({pointer_types.contains(operands[0])});
            break;
        case Op::PtrAccessChain:
        case Op::InBoundsPtrAccessChain:
        case Op::Bitcast:
            if (origins.contains(operands[2])) origins[operands[1]] = origins[operands[2]];
            break;
        default:
            if ((op < Op::AtomicLoad || op > Op::AtomicXor) && op != Op::AtomicFAdd) break;
            if (const auto found = origins.find(operands[op == Op::AtomicStore ? 0 : 2]); found != origins.end())
                (*parameters)[found->second].takes_atomics = true;
        }
    }
    return module;
}

} // namespace krn::simulators::ze
