// A decoded gfx90a instruction, and the table that gives each mnemonic its meaning.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace krn::simulator::gcn {

constexpr unsigned wave_size = 64;
constexpr uint32_t max_shared_bytes = 64 << 10;
/// Flat addresses with these upper halves reach shared and private memory.
constexpr uint64_t shared_aperture = uint64_t{1} << 48;
constexpr uint64_t private_aperture = uint64_t{2} << 48;

// Scalar registers with names, by their encodings.
constexpr unsigned flat_scratch_register = 102;
constexpr unsigned vcc_register = 106;
constexpr unsigned m0_register = 124;
constexpr unsigned exec_register = 126;
constexpr unsigned scalar_registers = 128;
/// The accumulation registers follow the ordinary vector ones.
constexpr unsigned first_accumulator = 256;
constexpr unsigned vector_registers = 512;

constexpr uint32_t field(uint64_t word, unsigned shift, unsigned width) {
    return static_cast<uint32_t>(word >> shift & ((uint64_t{1} << width) - 1));
}

struct Operand {
    enum class Kind : uint8_t { None, Scalar, Vector, Constant };
    /// What a write of a byte or a half does to the rest of the register.
    enum class Rest : uint8_t { Zero, SignExtend, Preserve };

    Kind kind = Kind::None;
    uint8_t count = 0;
    uint16_t index = 0;
    /// The bits that SDWA or `op_sel` selects.
    uint8_t shift = 0;
    uint8_t width = 32;
    Rest rest = Rest::Zero;
    bool sign_extend = false;
    bool absolute = false;
    bool negate = false;
    /// A constant's bits depend on the type that it is read as.
    uint32_t as_f16 = 0;
    uint32_t as_32 = 0;
    uint64_t as_i64 = 0;
    uint64_t as_f64 = 0;
};

/// How the first source moves between lanes.
struct Dpp {
    static constexpr int8_t no_lane = -1;
    std::array<int8_t, wave_size> source{};
    uint64_t enabled = 0;
    bool zero_if_missing = false;
};

enum class Space : uint8_t { None, Constant, Global, Flat, Scratch, Buffer, Shared };

struct Wave;
struct Instruction;
using Handler = void (*)(Wave&, const Instruction&);

struct Instruction {
    Handler run = nullptr;
    uint32_t bytes = 0;
    uint32_t first_word = 0;
    /// In the assembler's order, unless the definition rearranges them.
    std::vector<Operand> operands;
    uint32_t vectors_needed = 0; ///< One more than the highest vector register.
    Space space = Space::None;
    int32_t offset = 0;
    int32_t second_offset = 0;
    bool clamp = false;
    bool returns_old = false;
    float output_scale = 1;
    /// One bit for each source.
    uint8_t op_sel = 0;
    uint8_t op_sel_hi = 0;
    uint8_t neg_lo = 0;
    uint8_t neg_hi = 0;
    bool has_op_sel_hi = false;
    bool has_dpp = false;
    Dpp dpp;
    std::string text;
};

struct Definition {
    Handler run = nullptr;
    /// Runs once, after decoding.
    void (*prepare)(Instruction&) = nullptr;
    Space space = Space::None;
};

using Table = std::unordered_map<std::string, Definition>;

void define_scalar(Table& table);
void define_control(Table& table);
void define_integer(Table& table);
void define_float(Table& table);
void define_division(Table& table);
void define_compare(Table& table);
void define_packed(Table& table);
void define_cross_lane(Table& table);
void define_memory(Table& table);
void define_matrix(Table& table);

[[noreturn]] void unsupported(const std::string& what);

} // namespace krn::simulator::gcn
