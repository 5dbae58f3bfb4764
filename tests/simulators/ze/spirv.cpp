#include "tests/simulators/ze/spirv.hpp"

#include <spirv-tools/libspirv.hpp>

#include <cstring>
#include <set>

namespace krn::simulators::ze {
namespace {

// From the SPIR-V specification.
constexpr size_t header_words = 5;
constexpr uint32_t op_entry_point = 15;
constexpr uint32_t op_capability = 17;
constexpr uint32_t op_type_pointer = 32;
constexpr uint32_t op_function = 54;
constexpr uint32_t op_function_parameter = 55;
constexpr uint32_t capability_float64 = 10;

std::string validate(const std::vector<uint32_t>& words) {
    std::string problem;
    spvtools::SpirvTools tools(SPV_ENV_UNIVERSAL_1_2);
    tools.SetMessageConsumer(
        [&](spv_message_level_t, const char*, const spv_position_t&, const char* message) { problem += message; });
    return tools.Validate(words) ? "" : "invalid SPIR-V 1.2: " + problem;
}

} // namespace

Spirv read_spirv(std::string_view bytes) {
    std::vector<uint32_t> words(bytes.size() / 4);
    std::memcpy(words.data(), bytes.data(), words.size() * 4);
    Spirv module{.problem = validate(words)};
    if (!module.problem.empty()) return module;
    std::map<uint32_t, std::string> names;
    std::set<uint32_t> pointer_types;
    std::vector<bool>* parameters = nullptr;
    for (size_t at = header_words; at < words.size(); at += words[at] >> 16) {
        const uint32_t* operands = &words[at] + 1;
        switch (words[at] & 0xffff) {
        case op_capability: module.uses_f64 |= operands[0] == capability_float64; break;
        case op_entry_point: names[operands[1]] = reinterpret_cast<const char*>(operands + 2); break;
        case op_type_pointer: pointer_types.insert(operands[0]); break;
        case op_function:
            parameters = names.contains(operands[1]) ? &module.kernels[names[operands[1]]] : nullptr;
            break;
        case op_function_parameter:
            if (parameters) parameters->push_back(pointer_types.contains(operands[0]));
            break;
        default: break;
        }
    }
    return module;
}

} // namespace krn::simulators::ze
