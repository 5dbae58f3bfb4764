// LLVM's disassembler prints an instruction, and the text is parsed: its syntax is documented, and MCInst's is not.
#include "tests/simulators/hsa/gcn/decode.hpp"

#include "tests/simulators/hsa/fault.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <fmt/format.h>
#include <llvm-c/Disassembler.h>
#include <llvm-c/Target.h>
#include <optional>

namespace krn::simulator::gcn {
namespace {

using Text = std::string_view;

const Table& definitions() {
    static const Table& table = *[] {
        auto* all = new Table;
        for (const auto define : {define_scalar, define_control, define_integer, define_float, define_division,
                                  define_compare, define_packed, define_cross_lane, define_memory, define_matrix})
            define(*all);
        return all;
    }();
    return table;
}

LLVMDisasmContextRef disassembler() {
    static LLVMDisasmContextRef context = [] {
        LLVMInitializeAMDGPUTargetInfo();
        LLVMInitializeAMDGPUTargetMC();
        LLVMInitializeAMDGPUDisassembler();
        return LLVMCreateDisasmCPU("amdgcn-amd-amdhsa", "gfx90a", nullptr, 0, nullptr, nullptr);
    }();
    return context;
}

/// Splits at spaces and commas that are outside brackets.
std::vector<Text> split(Text text) {
    std::vector<Text> words;
    size_t start = 0;
    int depth = 0;
    for (size_t i = 0; i <= text.size(); ++i) {
        const char c = i < text.size() ? text[i] : ' ';
        depth += static_cast<int>(c == '(' || c == '[') - static_cast<int>(c == ')' || c == ']');
        if (depth > 0 || (c != ' ' && c != ',')) continue;
        if (i > start) words.push_back(text.substr(start, i - start));
        start = i + 1;
    }
    return words;
}

bool strip(Text& text, Text prefix, Text suffix = {}) {
    if (!text.starts_with(prefix) || !text.ends_with(suffix)) return false;
    text = text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
    return true;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_number(Text text) { return is_digit(text[text.size() > 1 && text[0] == '-' ? 1 : 0]); }
int64_t number(Text text) { return std::strtoll(std::string(text).c_str(), nullptr, 0); }

/// `[1,0,1]`, packed from the lowest bit up.
uint8_t packed_list(Text text, unsigned width = 1) {
    unsigned result = 0;
    for (unsigned i = 0; 2 * i + 1 < text.size(); ++i)
        result |= static_cast<unsigned>(text[2 * i + 1] - '0') << i * width;
    return static_cast<uint8_t>(result);
}

Operand integer_constant(uint64_t value) {
    const auto low = static_cast<uint32_t>(value);
    return {.kind = Operand::Kind::Constant, .as_f16 = low, .as_32 = low, .as_i64 = value, .as_f64 = value};
}

Operand parse_constant(Text text) {
    if (text.find('.') == Text::npos) {
        Operand constant = integer_constant(number(text));
        // Only literals are printed in hexadecimal, and a literal gives the upper half of an f64.
        if (text.starts_with("0x")) constant.as_f64 <<= 32;
        return constant;
    }
    constexpr double inverse_two_pi = std::bit_cast<double>(uint64_t{0x3fc45f306dc9c882});
    const double value = text.starts_with("0.159") ? inverse_two_pi : std::strtod(std::string(text).c_str(), nullptr);
    Operand constant = integer_constant(std::bit_cast<uint64_t>(value));
    constant.as_f16 = std::bit_cast<uint16_t>(static_cast<_Float16>(value));
    constant.as_32 = std::bit_cast<uint32_t>(static_cast<float>(value));
    return constant;
}

std::optional<Operand> parse_register(Text text) {
    const auto make = [](Operand::Kind kind, int64_t index, int64_t count) {
        return Operand{.kind = kind, .count = static_cast<uint8_t>(count), .index = static_cast<uint16_t>(index)};
    };
    if (text == "m0") return make(Operand::Kind::Scalar, m0_register, 1);
    static constexpr std::pair<Text, unsigned> pairs[] = {
        {"vcc", vcc_register}, {"exec", exec_register}, {"flat_scratch", flat_scratch_register}};
    for (const auto& [name, index] : pairs)
        if (Text rest = text; strip(rest, name) && (rest.empty() || rest == "_lo" || rest == "_hi"))
            return make(Operand::Kind::Scalar, index + (rest == "_hi" ? 1 : 0), rest.empty() ? 2 : 1);

    if (text.size() < 2 || Text("sva").find(text[0]) == Text::npos || !(is_digit(text[1]) || text[1] == '[')) return {};
    const int64_t first = number(text.substr(text[1] == '[' ? 2 : 1));
    const int64_t last = text[1] == '[' ? number(text.substr(text.find(':') + 1)) : first;
    return make(text[0] == 's' ? Operand::Kind::Scalar : Operand::Kind::Vector,
                first + (text[0] == 'a' ? first_accumulator : 0), last - first + 1);
}

std::optional<Operand> parse_operand(Text text) {
    if (text == "off") return Operand{};
    const bool negate = (!is_number(text) && strip(text, "-")) || strip(text, "neg(", ")");
    const bool absolute = strip(text, "|", "|");
    const bool sign_extend = strip(text, "sext(", ")");
    strip(text, "lit(", ")");
    std::optional<Operand> operand = is_number(text) ? parse_constant(text) : parse_register(text);
    if (text == "src_shared_base") operand = integer_constant(shared_aperture);
    if (text == "src_private_base") operand = integer_constant(private_aperture);
    if (!operand) return {};
    operand->negate = negate;
    operand->absolute = absolute;
    operand->sign_extend = sign_extend;
    return operand;
}

/// The lane that a DPP control reads for `lane`, which may lie outside the wave. Empty if this is no DPP control.
std::optional<int> dpp_source(Text name, Text value, int lane) {
    const int row = lane & ~15;
    const int place = lane & 15;
    const auto amount = static_cast<int>(number(value));
    if (name == "quad_perm") return (lane & ~3) + static_cast<int>(field(packed_list(value, 2), 2 * (lane & 3), 2));
    if (name == "row_shl") return place + amount < 16 ? lane + amount : -1;
    if (name == "row_shr") return place >= amount ? lane - amount : -1;
    if (name == "row_ror") return row + ((place - amount) & 15);
    if (name == "wave_shl") return lane + 1;
    if (name == "wave_shr") return lane - 1;
    if (name == "wave_rol") return (lane + 1) & 63;
    if (name == "wave_ror") return (lane - 1) & 63;
    if (name == "row_mirror") return lane ^ 15;
    if (name == "row_half_mirror") return lane ^ 7;
    if (name == "row_bcast") return amount == 15 ? row - 1 : lane >= 32 ? 31 : -1;
    if (name == "row_newbcast") return row + amount;
    return {};
}

bool apply_dpp_modifier(Instruction& instruction, Text name, Text value) {
    Dpp& dpp = instruction.dpp;
    if (name == "bound_ctrl") return dpp.zero_if_missing = true;
    if (name == "row_mask" || name == "bank_mask") {
        for (unsigned lane = 0; lane < wave_size; ++lane)
            if (field(number(value), name == "row_mask" ? lane / 16 : lane / 4 % 4, 1) == 0)
                dpp.enabled &= ~(uint64_t{1} << lane);
        return true;
    }
    if (!dpp_source(name, value, 0)) return false;
    for (int lane = 0; lane < int{wave_size}; ++lane) {
        const int source = *dpp_source(name, value, lane);
        dpp.source[lane] = source < int{wave_size} ? static_cast<int8_t>(source) : Dpp::no_lane;
    }
    dpp.enabled = ~uint64_t{0};
    return instruction.has_dpp = true;
}

void select_part(Operand& operand, Text part) {
    if (part == "DWORD") return;
    operand.width = part.starts_with("BYTE") ? 8 : 16;
    operand.shift = static_cast<uint8_t>((part.back() - '0') * operand.width);
}

/// A carry stands between the result and the sources.
size_t first_source(const Instruction& instruction) {
    return instruction.text.find("_co_") != std::string::npos ? 2 : 1;
}

bool apply_sdwa_modifier(Instruction& instruction, Text name, Text value) {
    std::vector<Operand>& operands = instruction.operands;
    if (name == "dst_sel")
        select_part(operands[0], value);
    else if (name == "src0_sel")
        select_part(operands[first_source(instruction)], value);
    else if (name == "src1_sel")
        select_part(operands[first_source(instruction) + 1], value);
    else if (name != "dst_unused")
        return false;
    else if (value == "UNUSED_SEXT")
        operands[0].rest = Operand::Rest::SignExtend;
    else if (value == "UNUSED_PRESERVE")
        operands[0].rest = Operand::Rest::Preserve;
    return true;
}

bool apply_modifier(Instruction& instruction, Text name, Text value) {
    if (name == "offset" || name == "offset0")
        instruction.offset = static_cast<int32_t>(number(value));
    else if (name == "offset1")
        instruction.second_offset = static_cast<int32_t>(number(value));
    else if (name == "clamp")
        instruction.clamp = true;
    else if (name == "glc")
        instruction.returns_old = true;
    else if (name == "mul")
        instruction.output_scale = static_cast<float>(number(value));
    else if (name == "div")
        instruction.output_scale = 0.5F;
    else if (name == "op_sel")
        instruction.op_sel = packed_list(value);
    else if (name == "op_sel_hi")
        instruction.op_sel_hi = packed_list(value);
    else if (name == "neg_lo")
        instruction.neg_lo = packed_list(value);
    else if (name == "neg_hi")
        instruction.neg_hi = packed_list(value);
    else if (name != "slc" && name != "scc" && name != "offen")
        return apply_sdwa_modifier(instruction, name, value) || apply_dpp_modifier(instruction, name, value);
    instruction.has_op_sel_hi |= name == "op_sel_hi";
    return true;
}

/// These spell out the 16-bit immediate, which their handlers take from the instruction's first word.
bool is_symbolic_immediate(Text word) {
    return std::ranges::any_of(std::array{"vmcnt(", "expcnt(", "lgkmcnt(", "hwreg(", "gpr_idx("},
                               [&](Text prefix) { return word.starts_with(prefix); });
}

void parse(Instruction& instruction) {
    const std::vector<Text> words = split(instruction.text);
    Text mnemonic = words[0];
    for (const Text encoding : {"_e32", "_e64", "_sdwa", "_dpp"}) strip(mnemonic, "", encoding);
    const auto found = definitions().find(std::string(mnemonic));
    if (found == definitions().end()) unsupported(fmt::format("unknown instruction {}", mnemonic));

    for (size_t i = 1; i < words.size(); ++i) {
        const Text word = words[i];
        if (is_symbolic_immediate(word)) continue;
        if (const auto operand = parse_operand(word)) {
            instruction.operands.push_back(*operand);
            continue;
        }
        const size_t colon = word.find(':');
        if (!apply_modifier(instruction, word.substr(0, colon), colon == Text::npos ? "" : word.substr(colon + 1)))
            unsupported(fmt::format("unknown operand {} of {}", word, mnemonic));
    }
    instruction.run = found->second.run;
    instruction.space = found->second.space;
    if (found->second.prepare != nullptr) found->second.prepare(instruction);
    for (const Operand& operand : instruction.operands)
        if (operand.kind == Operand::Kind::Vector)
            instruction.vectors_needed = std::max<uint32_t>(instruction.vectors_needed, operand.index + operand.count);
}

Instruction decode(AddressSpace& memory, uint64_t address) {
    const AddressSpace::Range& range = memory.find(address, 4);
    if (!range.executable || address % 4 != 0)
        throw Fault(Fault::Code::Memory, fmt::format("there is no code at {:#x}", address), address);
    auto* bytes = reinterpret_cast<uint8_t*>(address);
    std::array<char, 512> text{};
    Instruction instruction;
    std::memcpy(&instruction.first_word, bytes, 4);
    instruction.bytes = LLVMDisasmInstruction(disassembler(), bytes, range.end - address, 0, text.data(), text.size());
    if (instruction.bytes == 0) unsupported(fmt::format("{:#010x} is no gfx90a instruction", instruction.first_word));
    instruction.text = text.data() + std::strspn(text.data(), " \t");
    parse(instruction);
    return instruction;
}

} // namespace

void unsupported(const std::string& what) { throw Fault(Fault::Code::Instruction, what); }

const Instruction& CodeCache::find(uint64_t address) {
    recent_number = address / page_bytes;
    recent = &pages[recent_number];
    auto& instruction = (*recent)[address % page_bytes / 4];
    if (!instruction) instruction = std::make_unique<Instruction>(decode(memory, address));
    return *instruction;
}

void CodeCache::forget(uint64_t begin, uint64_t end) {
    pages.erase(pages.lower_bound(begin / page_bytes), pages.upper_bound((end - 1) / page_bytes));
    recent = nullptr;
}

} // namespace krn::simulator::gcn
