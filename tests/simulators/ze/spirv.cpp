#include "tests/simulators/ze/spirv.hpp"

#include <spirv-tools/libspirv.hpp>

#include <cstring>
#include <set>

namespace krn::simulators::ze {
namespace {

// From the SPIR-V specification.
constexpr size_t header_words = 5;
constexpr size_t id_bound_word = 3;
constexpr uint32_t op_entry_point = 15;
constexpr uint32_t op_capability = 17;
constexpr uint32_t op_type_float = 22;
constexpr uint32_t op_type_pointer = 32;
constexpr uint32_t op_constant = 43;
constexpr uint32_t op_function = 54;
constexpr uint32_t op_function_parameter = 55;
constexpr uint32_t op_variable = 59;
constexpr uint32_t op_load = 61;
constexpr uint32_t op_in_bounds_pointer_chain = 70;
constexpr uint32_t op_float_negate = 127;
constexpr uint32_t op_float_multiply = 133;
constexpr uint32_t op_control_barrier = 224;
constexpr uint32_t capability_float64 = 10;
constexpr uint32_t storage_constant = 0;
constexpr uint32_t storage_function = 7;
constexpr uint32_t access_volatile = 1;

std::vector<uint32_t> words_of(std::string_view bytes) {
    std::vector<uint32_t> words(bytes.size() / 4);
    std::memcpy(words.data(), bytes.data(), words.size() * 4);
    return words;
}

std::string validate(const std::vector<uint32_t>& words) {
    std::string problem;
    spvtools::SpirvTools tools(SPV_ENV_UNIVERSAL_1_2);
    tools.SetMessageConsumer(
        [&](spv_message_level_t, const char*, const spv_position_t&, const char* message) { problem += message; });
    return tools.Validate(words) ? "" : "invalid SPIR-V 1.2: " + problem;
}

} // namespace

Spirv read_spirv(std::string_view bytes) {
    const std::vector<uint32_t> words = words_of(bytes);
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

std::string suit_runtime(std::string_view bytes) {
    const std::vector<uint32_t> words = words_of(bytes);
    std::vector<uint32_t> made(words.begin(), words.begin() + header_words);
    const auto emit = [&](uint32_t op, const std::vector<uint32_t>& operands) {
        made.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | op);
        made.insert(made.end(), operands.begin(), operands.end());
    };
    std::map<uint32_t, uint32_t> minus_ones; // For each float type, a variable.
    std::set<uint32_t> private_ids;          // Of pointer types, and of pointers to elements.
    bool has_barrier = false;
    for (size_t at = header_words; at < words.size(); at += words[at] >> 16)
        has_barrier |= (words[at] & 0xffff) == op_control_barrier;
    for (size_t at = header_words; at < words.size(); at += words[at] >> 16) {
        const uint32_t op = words[at] & 0xffff;
        const uint32_t* operands = &words[at] + 1;
        if (op == op_type_pointer && operands[1] == storage_function) private_ids.insert(operands[0]);
        if (op == op_in_bounds_pointer_chain && private_ids.contains(operands[0])) private_ids.insert(operands[1]);
        if (op == op_load && private_ids.contains(operands[2])) {
            emit(op_load, {operands[0], operands[1], operands[2], access_volatile});
            continue;
        }
        if (op == op_float_negate && minus_ones.contains(operands[0])) {
            const uint32_t factor = made[id_bound_word]++;
            emit(op_load, {operands[0], factor, minus_ones[operands[0]], access_volatile});
            emit(op_float_multiply, {operands[0], operands[1], operands[2], factor});
            continue;
        }
        emit(op, {operands, &words[at] + (words[at] >> 16)});
        if (op != op_type_float || !has_barrier) continue;
        const uint32_t type = operands[0];
        const uint32_t constant = made[id_bound_word]++;
        const uint32_t pointer = made[id_bound_word]++;
        minus_ones[type] = made[id_bound_word]++;
        if (operands[1] == 64)
            emit(op_constant, {type, constant, 0, 0xbff00000});
        else
            emit(op_constant, {type, constant, operands[1] == 32 ? 0xbf800000 : 0xbc00});
        emit(op_type_pointer, {pointer, storage_constant, type});
        emit(op_variable, {pointer, minus_ones[type], storage_constant, constant});
    }
    return {reinterpret_cast<const char*>(made.data()), made.size() * 4};
}

} // namespace krn::simulators::ze
