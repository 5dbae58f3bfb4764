#include "compiler/lower/products/computed.hpp"

#include "compiler/array/products/factors.hpp"
#include "compiler/lower/products/finishes.hpp"
#include "compiler/lower/products/numbers.hpp"
#include "compiler/lower/products/runs.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::lower {
namespace {

using ir::Block;

/// How the library goes through an operand, as in stdlib/linalg/computed/forms.krn.
enum Form : uint8_t { AlongTerms = 0, Across = 1, AlongLines = 2, Copied = 4, Matrix = 8 };

/// Of packed integers that become floats, so that a load is wide even so.
constexpr int64_t longest_run = 16;
/// Of a matrix that a copy engine fetches.
constexpr int64_t longest_stride = int64_t{1} << 38;
/// On the CPU a step stays within a block.
constexpr int64_t longest_step = 4096;

class Caller {
public:
    Caller(Kernel& kernel, Builder& b, const Stage& stage)
        : kernel(kernel), b(b), stage(stage), at_product(std::ranges::find(stage.body(), Kind::Product, &Instr::kind)),
          product(*at_product), store(stage.body().back()), type(static_cast<Scalar>(product->number)),
          formula(kernel.host, stage, {stage.body().begin(), at_product}),
          on_cpu(kernel.settings.target.traits().runs_on_host) {
        const IndexSet outer = (IndexSet{1} << (store->operands[1]->operands.size() - 1)) - 1;
        const IndexSet left = formula.depends(formula(product->operands[0]));
        const IndexSet right = formula.depends(formula(product->operands[1]));
        batch = positions_in(outer & ~(left ^ right));
        lines = {positions_in(outer & left & ~right), positions_in(outer & right & ~left)};
        late = ((IndexSet{1} << stage.indices.size()) - 1) & ~outer;
        terms = positions_in(late);
    }

    void emit() {
        b.where = stage.instr->where;
        if (on_cpu) return call_on_cpu();
        const Reader left = by_whole_runs(0);
        const Reader right = by_whole_runs(1);
        const auto by_runs = [&] {
            with_aligned_rows(kernel, b, stage, [&](const Values& multiples) { call(left, right, true, multiples); });
        };
        b.branch(
            b.both(left.conditions, right.conditions), by_runs,
            [&] { call(by_elements(0), by_elements(1), false, {}); }, "the factors lie in aligned runs");
    }

private:
    /// The functions through which the library gets one factor.
    struct Reader {
        int form = AlongTerms;
        Value conditions = nullptr;
        std::unique_ptr<Piece> read;
        std::unique_ptr<Piece> locate;
    };
    /// Some of the stage's indices, and the parameters of a function that stand for them.
    struct Numbered {
        Positions indices;
        Value number;
        Value step = nullptr;
    };

    Kernel& kernel;
    Builder& b;
    const Stage& stage;
    const Block::const_iterator at_product;
    const Instr* product;
    const Instr* store;
    const Scalar type;
    const Formula formula;
    const bool on_cpu;
    Positions batch;
    std::array<Positions, 2> lines; ///< The rows and the columns.
    Positions terms;
    IndexSet late = 0; ///< The terms.

    Value factor(size_t side) const { return formula(product->operands[side]); }
    Value count(const Positions& indices) { return b.product(picked(stage.extents(), indices)); }
    Value last_extent(const Positions& indices) { return indices.empty() ? b.i64(1) : stage.extents()[indices.back()]; }
    bool is_dense_along(size_t side, const Positions& indices) const {
        return !indices.empty() && (formula.dense_along(factor(side)) >> indices.back() & 1) != 0;
    }
    Scalar sum_type() const { return type == Scalar::I8 ? Scalar::I32 : product->type; }
    int64_t elements_in_piece() const { return piece_bytes / abi::size_of(type); }

    /// Declares a parameter that numbers these indices, and with `has_step` one that goes on along the last of them.
    Numbered declare(Piece& piece, const Positions& indices, const std::string& name, bool has_step = false) {
        Value number = piece.parameter(Scalar::I64, name);
        return {indices, number, has_step ? piece.parameter(Scalar::I64, name + ".step") : nullptr};
    }

    void split(Piece& piece, Values& point, const Numbered& numbered, int64_t unit = 1) {
        const auto& [indices, number, step] = numbered;
        Values found = split_number(piece, b, picked(stage.extents(), indices), number, unit);
        if (step && !found.empty()) {
            piece.b.emit(Kind::Assume, Scalar::Void, {step, piece.b.i64(0), piece.b.i64(longest_step)});
            found.back() = piece.b.add(found.back(), step);
        }
        for (size_t d = 0; d < indices.size(); ++d) point[indices[d]] = found[d];
    }

    std::array<Numbered, 3> declare_factor(Piece& piece, size_t side) {
        return {declare(piece, batch, "batch"), declare(piece, lines[side], "line", on_cpu),
                declare(piece, terms, "term", on_cpu)};
    }
    std::array<Numbered, 3> declare_result(Piece& piece) {
        return {declare(piece, batch, "batch"), declare(piece, lines[0], "row"),
                declare(piece, lines[1], "column", on_cpu)};
    }

    /// The `length` points from a place on, within the last index of the lines or of the terms.
    std::vector<Values> run_at(Piece& piece, size_t side, bool along_lines, int64_t length) {
        const auto [in_batch, line, term] = declare_factor(piece, side);
        Values first(stage.indices.size());
        split(piece, first, in_batch);
        split(piece, first, line, along_lines ? length : 1);
        split(piece, first, term, along_lines ? 1 : length);
        std::vector<Values> points(length, first);
        for (int64_t e = 1; e < length; ++e) {
            Value& index = points[e][(along_lines ? lines[side] : terms).back()];
            index = piece.b.add(index, piece.b.i64(e));
        }
        return points;
    }

    Reader start(int form) {
        Reader reader{form, b.boolean(true), std::make_unique<Piece>(kernel), std::make_unique<Piece>(kernel)};
        declare_factor(*reader.locate, 0);
        reader.locate->give(Values(2, reader.locate->b.constant(Scalar::U64, 0)));
        return reader;
    }

    /// Of a factor that is a copy. Null unless its lines and its terms are each evenly spaced, and no two of its
    /// elements are one. Otherwise, a Bool of the host's that says that its strides are positive.
    Value is_matrix(size_t side, bool along_lines) {
        Value load = factor(side);
        while (load->is(Op::Cast) || added_to_zero(load))
            load = load->is(Op::Cast) ? load->operands[0] : added_to_zero(load);
        if (load->kind != Kind::Load || formula.guard(load)->integer() != 1 ||
            load->operands[1]->kind != Kind::Subscript)
            return nullptr;
        const Values& subscripts = load->operands[1]->operands;
        const Values strides = Layout::of(subscripts[0]).strides;
        Values slopes(stage.indices.size(), b.i64(0));
        for (size_t d = 0; d < strides.size(); ++d) {
            Value index = subscripts[d + 1];
            if (formula.is_host(index)) continue;
            if (index->kind != Kind::Argument) return nullptr;
            slopes[index->number] = b.add(slopes[index->number], strides[d]);
        }
        const Layout dense{nullptr, nullptr, stage.extents(), slopes};
        if (!follow_on(dense, batch) || !follow_on(dense, lines[side]) || !follow_on(dense, terms)) return nullptr;
        Value pitch = slopes[(along_lines ? terms : lines[side]).back()];
        Value apart = batch.empty() ? b.i64(0) : slopes[batch.back()];
        return b.both(b.both(b.lt(b.i64(0), pitch), b.le(b.i64(0), apart)),
                      b.lt(b.max(pitch, apart), b.i64(longest_stride)));
    }

    /// Whether these indices go through the layout as one would.
    bool follow_on(const Layout& layout, const Positions& indices) {
        Polynomials polynomials;
        for (size_t d = 1; d < indices.size(); ++d) {
            Value next = b.mul(layout.strides[indices[d]], layout.shape[indices[d]]);
            if ((polynomials.of(layout.strides[indices[d - 1]]) - polynomials.of(next)).constant() != 0) return false;
        }
        return true;
    }

    /// Runs that the last index never cuts. One along the lines is good only if it is a wide load.
    Reader by_whole_runs(size_t side, bool may_follow_lines = true) {
        const bool along_terms = is_dense_along(side, terms);
        const bool along_lines =
            may_follow_lines && !along_terms && abi::size_of(type) > 1 && is_dense_along(side, lines[side]);
        Value load = formula.main_load(factor(side));
        const bool unpacks = along_terms && abi::is_integer(load->type) && abi::is_float(type);
        const int64_t length = unpacks ? longest_run : elements_in_piece();
        Reader reader = start(along_lines ? AlongLines : along_terms ? AlongTerms : Across);
        Run run(kernel, *reader.read, b, formula, run_at(*reader.read, side, along_lines, length), late);
        reader.read->give(run.elements(factor(side), type));
        if (along_lines && !run.is_wide(load)) return by_whole_runs(side, false);
        Value is_whole = b.eq(b.rem(last_extent(along_lines ? lines[side] : terms), b.i64(length)), b.i64(0));
        reader.conditions = b.both(is_whole, run.conditions);
        auto locate = std::make_unique<Piece>(kernel);
        Run again(kernel, *locate, b, formula, run_at(*locate, side, along_lines, length), late);
        if (const Values source = again.locate(factor(side), type); !source.empty()) {
            locate->give(source);
            reader.form |= Copied;
            if (Value holds = is_matrix(side, along_lines)) {
                reader.form |= Matrix;
                reader.conditions = b.both(reader.conditions, holds);
            }
            reader.locate = std::move(locate);
        } else if (run.is_wide(load)) {
            locate->give({again.address_of(load), locate->b.constant(Scalar::U64, 0)});
            reader.locate = std::move(locate);
        }
        return reader;
    }

    /// Runs of terms of which each is found by itself, and is 0 if it lies past the last.
    Reader by_elements(size_t side) {
        Reader reader = start(is_dense_along(side, terms) ? AlongTerms : Across);
        Piece& piece = *reader.read;
        const auto [in_batch, line, first_term] = declare_factor(piece, side);
        Values first(stage.indices.size());
        split(piece, first, in_batch);
        split(piece, first, line);
        std::vector<Values> points(elements_in_piece(), first);
        Value last = piece.copy(b.sub(count(terms), b.i64(1)));
        const auto term = [&](size_t e) {
            return piece.b.add(first_term.number, piece.b.i64(static_cast<int64_t>(e)));
        };
        for (size_t e = 0; e < points.size(); ++e) split(piece, points[e], {terms, piece.b.min(term(e), last)});
        Values elements = Run(kernel, piece, b, formula, points, late).elements(factor(side), type);
        for (size_t e = 1; e < elements.size(); ++e)
            elements[e] = piece.b.select(piece.b.le(term(e), last), elements[e], piece.b.constant(type, 0));
        piece.give(elements);
        return reader;
    }

    /// The rest of the stage, for a total and its place in the result.
    void write_finish(Piece& piece, const Values& multiples) {
        Value total = piece.parameter(sum_type(), "total");
        const std::array<Numbered, 3> place = declare_result(piece);
        assume_multiples(piece, b, multiples);
        Values point(stage.indices.size(), piece.b.i64(0));
        for (const Numbered& each : place) split(piece, point, each);
        for (size_t d = 0; d < point.size(); ++d) piece.copy.copies[stage.indices[d]] = point[d];
        piece.copy.copies[product] = piece.b.cast(total, product->type);
        Block body(stage.body().begin(), stage.body().end() - 1);
        std::erase(body, product);
        piece.copy.copy(body);
        piece.give(piece.copy(store->operands[2]));
    }

    /// Where that element goes. Indices that follow on in memory need not be told apart.
    void write_place(Piece& piece) {
        const std::array<Numbered, 3> place = declare_result(piece);
        const Layout result = Layout::of(store->operands[1]->operands[0]);
        Value position = piece.copy(result.offset);
        for (const auto& [indices, number, step] : place) {
            if (indices.empty()) continue;
            Values extents = picked(result.shape, indices);
            Values strides = picked(result.strides, indices);
            if (follow_on(result, indices)) {
                extents = {count(indices)};
                strides = {strides.back()};
            }
            Values found = split_number(piece, b, extents, number);
            if (step) found.back() = piece.b.add(found.back(), step);
            position = Layout{nullptr, position, {}, piece.copy(strides)}.position(piece.b, found);
        }
        piece.give(position);
    }

    /// Whether each run of columns is dense in the result, and starts at a multiple of its length.
    Value has_runs() {
        const Layout result = Layout::of(store->operands[1]->operands[0]);
        const auto is_whole = [&](Value value) { return b.eq(b.rem(value, b.i64(finished_run)), b.i64(0)); };
        Positions dense = lines[1];
        while (!follow_on(result, dense)) dense.erase(dense.begin());
        const size_t outer = dense.front();
        Value holds =
            b.both(b.eq(result.strides.back(), b.i64(1)), b.both(is_whole(count(dense)), is_whole(result.offset)));
        for (size_t d = 0; d < outer; ++d) holds = b.both(holds, is_whole(result.strides[d]));
        return holds;
    }

    Handover start_call(const std::string& module, int left_form, int right_form) {
        b.where = stage.instr->where;
        Handover call(kernel, b, module, "multiply");
        call.set("LEFT", std::to_string(left_form));
        call.set("RIGHT", std::to_string(right_form));
        call.set("A", std::string(abi::name_of(sum_type())));
        return call;
    }

    void end_call(Handover& call, const Values& multiples = {}) {
        Piece finish(kernel);
        write_finish(finish, multiples);
        call.pass(finish);
        Piece place(kernel);
        write_place(place);
        call.pass(place);
        call.pass_scalar(count(batch));
        for (const Positions& indices : {lines[0], terms, lines[1]}) {
            call.pass_scalar(count(indices));
            if (on_cpu) call.pass_scalar(last_extent(indices));
        }
        if (!on_cpu) call.pass_scalar(has_runs());
        call.pass_array(Layout{store->operands[0], b.i64(0), {b.i64(1)}, {b.i64(1)}}.array(b), store->operands[2]->type,
                        true);
        KernelCall& made = call.emit();
        made.terms = stage.extents();
        made.factor = type;
    }

    void call(const Reader& left, const Reader& right, bool has_whole_runs, const Values& multiples) {
        Handover call = start_call("std.linalg.computed", left.form, right.form);
        call.set("WHOLE_RUNS", has_whole_runs ? "true" : "false");
        call.set("ROUGH", product->fast && type == Scalar::F32 ? "true" : "false");
        for (const Reader* reader : {&left, &right}) {
            call.pass(*reader->read);
            call.pass(*reader->locate);
        }
        end_call(call, multiples);
    }

    /// Each lane takes one element. The right operand is packed line by line, which decides where its memory does not.
    void call_on_cpu() {
        const auto form = [&](size_t side) {
            return !is_dense_along(side, terms) && (side == 1 || is_dense_along(side, lines[side])) ? AlongLines
                                                                                                    : AlongTerms;
        };
        Handover call = start_call("std.linalg.computed.caches", form(0), form(1));
        for (size_t side = 0; side < 2; ++side) {
            Piece read(kernel);
            read.give(
                Run(kernel, read, b, formula, run_at(read, side, false, 1), late).elements(factor(side), type)[0]);
            call.pass(read);
        }
        end_call(call);
    }
};

} // namespace

void call_computed(Kernel& kernel, Builder& b, const Stage& stage) { Caller(kernel, b, stage).emit(); }

} // namespace krn::lower
