// Rewrites one sum of real products as stages that the library runs.
#pragma once

#include "compiler/array/products/orders.hpp"
#include "compiler/array/products/safety.hpp"
#include "compiler/array/products/turning.hpp"

namespace krn::array {

inline Value result_of(const Stage& sum) { return sum.instr->blocks[Stage::Finish].back()->operands[0]; }

/// The stage that can take each element of a product as the library makes it.
struct Epilogue {
    const Stage* stage = nullptr;
    Positions indices; ///< Its own, for each outer index of the sum.
};

class Rewriter {
public:
    Rewriter(Kernel& kernel, Builder& b, Stage& sum);

    /// Works out how the library would get the factors. If it cannot, the sum's note says why.
    bool prepare();
    /// A Bool of the host's.
    Value suits_library() { return b.either(as_arrays, as_code); }
    /// Whether the library may read the factors' arrays while it writes the result, with no copy in case they overlap.
    bool may_compute_factors() const { return as_code->integer() != 0; }
    /// Of 16 bits or fewer, on a GPU.
    bool has_narrow_factors() const { return !on_cpu && abi::size_of(type) <= 2; }
    /// Takes over another product for the same epilogue, if the library can make the two in one go: they share their
    /// left factor, or else the epilogue only adds them.
    bool pair_with(std::unique_ptr<Rewriter>& other, const Stage& epilogue);
    /// `as_written` has the sums, and its epilogue if there is one.
    void emit(const Epilogue& epilogue, const Block& as_written);

private:
    struct Side {
        Value factor = nullptr;
        Value value = nullptr;                       ///< The factor, or what it widens.
        std::optional<Foresight::Affine> place = {}; ///< Set if it is a load that the library can make itself.
    };

    Kernel& kernel;
    Builder& b;
    Stage& sum;
    const Factors factors;
    const Formula formula;
    const bool on_cpu;
    Foresight foresight;          ///< For factors as arrays.
    std::optional<Safety> safety; ///< For factors as code.
    std::array<Side, 2> sides;
    Scalar type = Scalar::Void; ///< Of the factors as arrays.
    /// When the library is to take the factors in each way. The first is tried first.
    Value as_arrays;
    Value as_code;
    std::unique_ptr<Rewriter> partner;
    bool adds_partner = false;

    std::string_view prepare_arrays();
    std::string_view prepare_code();
    bool belongs_to(const Side& side, Value step) const;
    std::optional<Foresight::Affine> find_in_memory(Value value);
    bool account_for(Instr* step, bool is_guarded);
    Value count(const Positions& indices, Value& holds, int64_t extent_limit);
    Value suits(Value rows, Value columns, Value terms);
    bool is_rough() const;
    std::string why_no_unit() const;

    Value store(const Side& side, const Positions& indices, Scalar stored, const std::function<void(Cloner&)>& copy);
    Value matrices(const Side& side, bool is_left);
    void multiply_arrays(const Epilogue& epilogue);
    void multiply_turned(const Epilogue& epilogue, const Turn& turn);
    void multiply_code(const Epilogue& epilogue, bool follows_lines);
    void multiply(const Positions& result, const Positions& terms, const Epilogue& epilogue,
                  const std::function<Values(const Stage&)>& totals_in);
};

} // namespace krn::array
