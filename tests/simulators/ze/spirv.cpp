#include "tests/simulators/ze/spirv.hpp"

#include "tests/simulators/ze/binary.hpp"

#include <spirv-tools/libspirv.hpp>

#include <cstring>
#include <set>

namespace krn::simulators::ze {
namespace {

constexpr size_t header_words = 5;
constexpr size_t id_bound_word = 3;
constexpr uint32_t capability_float64 = 10;

std::string validate(const Words& words) {
    std::string problem;
    spvtools::SpirvTools tools(SPV_ENV_UNIVERSAL_1_2);
    tools.SetMessageConsumer(
        [&](spv_message_level_t, const char*, const spv_position_t&, const char* message) { problem += message; });
    return tools.Validate(words) ? "" : "invalid SPIR-V 1.2: " + problem;
}

} // namespace

Words words_of(std::string_view bytes) {
    Words words(bytes.size() / 4);
    std::memcpy(words.data(), bytes.data(), words.size() * 4);
    return words;
}

Binary::Binary(const Words& words) : header(words.begin(), words.begin() + header_words) {
    for (size_t at = header_words; at < words.size(); at += words[at] >> 16)
        code.push_back({static_cast<Op>(words[at] & 0xffff), {&words[at] + 1, &words[at] + (words[at] >> 16)}});
}

std::string Binary::bytes() const {
    Words words = header;
    for (const auto& [op, operands] : code) {
        words.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | static_cast<uint32_t>(op));
        words.insert(words.end(), operands.begin(), operands.end());
    }
    return {reinterpret_cast<const char*>(words.data()), words.size() * 4};
}

uint32_t Binary::new_id() { return header[id_bound_word]++; }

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
