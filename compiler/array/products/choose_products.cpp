// Puts each product of matrices under a branch of the host: the library where the sizes suit it and no check of a
// factor can fail, and otherwise the stages as they were written, which then also report what is wrong. The library
// takes its factors either as arrays, or as code that it runs for each element that it fetches.
#include "compiler/array/dependences.hpp"
#include "compiler/array/passes.hpp"
#include "compiler/array/products/complex.hpp"
#include "compiler/array/products/readers.hpp"
#include "compiler/array/products/rewriter.hpp"

#include <algorithm>
#include <utility>

namespace krn::array {
namespace {

class Chooser {
public:
    explicit Chooser(Kernel& kernel) : kernel(kernel), b(kernel.host), accesses(kernel), users(find_users(kernel)) {}

    void rebuild(Block& block) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            // By the stage that is to be the epilogue.
            std::unordered_map<const Instr*, Waiting> waiting;
            for (auto at = block.begin(); at != block.end(); ++at) {
                Instr* instr = *at;
                if (const auto found = waiting.find(instr); found != waiting.end()) {
                    Waiting& ready = found->second;
                    ready.sums.push_back(instr);
                    ready.rewriter->emit(ready.epilogue, ready.sums);
                    continue;
                }
                if (instr->kind != Kind::Stage) rebuild_within(*instr);
                std::unique_ptr<Rewriter> rewriter;
                const bool multiplies = instr->kind == Kind::Stage && kernel.stage(instr).multiplies_matrices;
                if (multiplies && instr->results.size() == 2) {
                    multiply_complex(kernel.stage(instr));
                    continue;
                }
                if (multiplies) rewriter = std::make_unique<Rewriter>(kernel, b, kernel.stage(instr));
                if (!rewriter || !rewriter->prepare()) {
                    b.append(instr);
                    continue;
                }
                const Epilogue epilogue = find_epilogue(kernel.stage(instr), *rewriter, {at + 1, block.end()});
                const auto first = epilogue.stage ? waiting.find(epilogue.stage->instr) : waiting.end();
                if (epilogue.stage && first == waiting.end())
                    waiting.emplace(epilogue.stage->instr, Waiting{{instr}, std::move(rewriter), epilogue});
                else if (epilogue.stage && epilogue.indices == first->second.epilogue.indices &&
                         first->second.rewriter->pair_with(rewriter, *epilogue.stage))
                    first->second.sums.push_back(instr);
                else
                    rewriter->emit({}, {instr});
            }
        });
        block = std::move(rebuilt);
    }

private:
    struct Waiting {
        Block sums;
        std::unique_ptr<Rewriter> rewriter;
        Epilogue epilogue;
    };

    Kernel& kernel;
    Builder b;
    Accesses accesses;
    const Users users;
    std::unordered_set<const Instr*> bypassed; ///< In the other arms of the branches around the block at hand.

    void rebuild_within(Instr& instr) {
        for (size_t k = 0; k < instr.blocks.size(); ++k) {
            std::vector<const Instr*> others;
            if (instr.kind == Kind::If && instr.blocks.size() == 2)
                ir::walk(instr.blocks[1 - k], [&](const Instr* each) { others.push_back(each); });
            bypassed.insert(others.begin(), others.end());
            rebuild(instr.blocks[k]);
            for (const Instr* each : others) bypassed.erase(each);
        }
    }

    void multiply_complex(Stage& sum) {
        const auto as_written = [&] { b.append(sum.instr); };
        b.where = sum.instr->where;
        if (Factors(kernel, sum).imaginary.empty()) {
            sum.note = explain_plain_product("its terms are not plain products of two complex numbers");
            return as_written();
        }
        RealProduct real(kernel, b, sum);
        Rewriter rewriter(kernel, b, real.stage);
        if (!rewriter.prepare()) {
            sum.note = real.stage.note;
            return as_written();
        }
        const Stage& split = real.redirect();
        rewriter.emit({}, {sum.instr});
        b.append(split.instr);
    }

    /// The reader's index for each of the sum's, if it reads just the element at its own point.
    static std::optional<Positions> point_read(const Stage& sum, const Stage& reader) {
        std::optional<Positions> found;
        const bool strays = ir::contains(reader.body(), [&](const Instr* instr) {
            if (instr->kind != Kind::Load || instr->operands[0] != result_of(sum)) return false;
            const Instr* position = instr->operands[1];
            if (position->kind != Kind::Subscript) return true;
            const auto subscripts = std::span(position->operands).subspan(1);
            if (!std::ranges::is_permutation(subscripts, reader.indices)) return true;
            Positions own;
            for (Value index : subscripts) own.push_back(index->number);
            return std::exchange(found, own).value_or(own) != own;
        });
        return strays ? std::nullopt : found;
    }

    bool suits_library(const Stage& reader) {
        return suits_epilogue(reader, accesses.of(reader)) &&
               Foresight(b, reader).affine(reader.body().back()->operands[1]);
    }

    Epilogue find_epilogue(const Stage& sum, const Rewriter& rewriter, std::span<Instr* const> later) {
        std::unordered_set<Instr*> all = users.at(result_of(sum));
        std::erase_if(all, [&](const Instr* user) { return bypassed.contains(user); });
        if (!kernel.settings.fuse || all.size() != 2) return {};
        const auto reader = std::ranges::find_if(later, [&](Instr* instr) { return all.contains(instr); });
        if (reader == later.end() || (*reader)->kind != Kind::Stage) return {};
        const Stage& stage = kernel.stage(*reader);
        const std::optional<Positions> indices = point_read(sum, stage);
        if (!indices || !suits_library(stage)) return {};
        const Effects own(kernel, sum.instr);
        // The library keeps only arrays apart from the main result.
        Effects written(kernel, *reader);
        if (written.writes.size() > 1 && !rewriter.has_narrow_factors()) return {};
        if (!rewriter.may_compute_factors()) written.writes.erase(stage.body().back()->operands[0]);
        if (written.overwrites(own)) return {};
        const auto stands_between = [&](Instr* instr) {
            const Effects other(kernel, instr);
            return other.is_barrier || other.overwrites(own);
        };
        return std::any_of(later.begin(), reader, stands_between) ? Epilogue() : Epilogue{&stage, *indices};
    }
};

} // namespace

void choose_products(Kernel& kernel) {
    if (std::ranges::none_of(kernel.stages, &Stage::multiplies_matrices)) return;
    join_readers(kernel);
    Chooser(kernel).rebuild(kernel.host.body);
}

} // namespace krn::array
