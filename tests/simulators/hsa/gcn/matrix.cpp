// The matrix instructions, D = A B + C, which use every lane whatever exec says.
#include "tests/simulators/hsa/gcn/ieee.hpp"

#include <cstring>

namespace krn::simulator::gcn {
namespace {

struct bf16 {
    u16 bits;
};

/// On gfx90a the matrix unit treats 16-bit subnormals as zero.
f64 widen(f16 x) { return flush(x); }
f64 widen(bf16 x) { return flush(from_bits<f32>(u32{x.bits} << 16)); }
template <class T> f64 widen(T x) { return x; }

/// The elements of type T that one lane holds in an operand. A constant stands for every element.
template <class T> T element(const Wave& wave, const Operand& operand, unsigned lane, unsigned index) {
    u64 bits = sizeof(T) == 8 ? operand.as_f64 : operand.as_32;
    if (operand.kind == Operand::Kind::Vector) {
        const unsigned first = operand.index + index * sizeof(T) / 4;
        bits = wave.vectors[first][lane] >> index * sizeof(T) % 4 * 8;
        if (sizeof(T) == 8) bits |= u64{wave.vectors[first + 1][lane]} << 32;
    }
    T value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

/// `blocks` independent products of `size` × `depth` by `depth` × `size`.
struct Shape {
    unsigned size, depth, blocks;
};

struct Position {
    unsigned block, row;
};

/// Where a lane's result number `index` lies. Its column is always the lane modulo the size.
Position position_of(Shape shape, bool is_f64, unsigned lane, unsigned index) {
    const unsigned group = lane / shape.size;
    if (is_f64) return shape.size == 4 ? Position{group % 4, group / 4} : Position{0, 4 * index + group};
    // Runs of four rows go round the groups of lanes, and on into the next block.
    const unsigned row = (index / 4 * (wave_size / shape.size) + group) * 4 + index % 4;
    return {row / shape.size, row % shape.size};
}

template <class In, class Out> void multiply(Wave& wave, const Instruction& instruction, Shape shape) {
    const std::vector<Operand>& operands = instruction.operands;
    constexpr bool is_f64 = std::is_same_v<Out, f64>;
    const unsigned per_lane = shape.size * shape.depth * shape.blocks / wave_size;
    const auto input = [&](const Operand& operand, unsigned block, unsigned line, unsigned k) {
        const unsigned lane = (k / per_lane * shape.blocks + block) * shape.size + line;
        return widen(element<In>(wave, operand, lane, k % per_lane));
    };

    std::vector<Lanes<Out>> results(shape.size * shape.size * shape.blocks / wave_size);
    for (unsigned index = 0; index < results.size(); ++index)
        for (unsigned lane = 0; lane < wave_size; ++lane) {
            const auto [block, row] = position_of(shape, is_f64, lane, index);
            f64 total = element<Out>(wave, operands[3], lane, index);
            for (unsigned k = 0; k < shape.depth; ++k) {
                total =
                    std::fma(input(operands[1], block, row, k), input(operands[2], block, lane % shape.size, k), total);
                if (std::is_same_v<In, f32>) total = static_cast<f32>(total);
            }
            if constexpr (is_float<Out>)
                results[index][lane] = static_cast<Out>(total);
            else
                results[index][lane] = static_cast<Out>(static_cast<i64>(total));
        }

    Operand target = operands[0];
    for (const Lanes<Out>& lanes : results) {
        write(wave, target, lanes, ~u64{0});
        target.index += sizeof(Out) / 4;
    }
}

template <class In, class Out, Shape S> void define(Table& table, const std::string& out, const std::string& in) {
    const std::string size = std::to_string(S.size) + "x";
    table["v_mfma_" + out + "_" + size + size + std::to_string(S.depth) + in] = {
        [](Wave& wave, const Instruction& instruction) { multiply<In, Out>(wave, instruction, S); }};
}

/// The five shapes for inputs of which a lane holds N.
template <class In, class Out, unsigned N>
void define_shapes(Table& table, const std::string& out, const std::string& in) {
    define<In, Out, Shape{32, N, 2}>(table, out, in);
    define<In, Out, Shape{16, N, 4}>(table, out, in);
    define<In, Out, Shape{4, N, 16}>(table, out, in);
    define<In, Out, Shape{32, 2 * N, 1}>(table, out, in);
    define<In, Out, Shape{16, 4 * N, 1}>(table, out, in);
}

} // namespace

void define_matrix(Table& table) {
    define_shapes<f32, f32, 1>(table, "f32", "f32");
    define_shapes<f16, f32, 4>(table, "f32", "f16");
    define_shapes<bf16, f32, 2>(table, "f32", "bf16");
    define_shapes<bf16, f32, 4>(table, "f32", "bf16_1k");
    define_shapes<int8_t, i32, 4>(table, "i32", "i8");
    define<f64, f64, Shape{16, 4, 1}>(table, "f64", "f64");
    define<f64, f64, Shape{4, 4, 4}>(table, "f64", "f64");
}

} // namespace krn::simulator::gcn
