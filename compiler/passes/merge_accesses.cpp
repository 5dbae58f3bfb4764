#include "compiler/ir/polynomial.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <unordered_set>
#include <utility>

namespace krn::passes {
namespace {

constexpr unsigned widest_access = 16;
constexpr int64_t most_components = 16;

Scalar type_accessed(const Instr* access) {
    return access->kind == Kind::Store ? access->operands[2]->type : access->type;
}

/// How far an index moves from lane to lane. A wrong guess only wastes the joining.
int64_t likely_step(const Polynomial& index) {
    int64_t common = 0;
    for (const auto& [factors, coefficient] : index.terms) {
        if (factors.empty()) continue;
        const auto step = static_cast<int32_t>(coefficient);
        Value only = factors[0]->is(Op::Cast) ? factors[0]->operands[0] : factors[0];
        if (factors.size() == 1 && only->kind == Kind::ThreadId) return step;
        common = std::gcd(common, int64_t{step});
    }
    return common;
}

class Merger {
public:
    Merger(ir::Function& function, bool by_components) : function(function), by_components(by_components) {}

    void rebuild(Block& block) {
        for (Instr* instr : block)
            for (Block& inner : instr->blocks) rebuild(inner);
        for (size_t k = 0; k < block.size(); ++k) note(block[k], k);
        close([](const Run&) { return true; });
        Block rebuilt;
        for (Instr* instr : block) {
            if (const auto added = before.find(instr); added != before.end())
                rebuilt.insert(rebuilt.end(), added->second.begin(), added->second.end());
            if (!dropped.contains(instr)) rebuilt.push_back(instr);
        }
        block = std::move(rebuilt);
    }

private:
    struct Member {
        Instr* instr;
        size_t position;
    };
    /// Loads or stores that differ only by a constant, with nothing between them that they cannot pass.
    struct Run {
        Kind kind;
        Value pointer;
        Scalar type;
        Polynomial base;
        std::map<int64_t, Member> members;
        std::set<int64_t> changed; ///< Of a run of loads: by stores that come, or may be moved, after its first.
    };

    ir::Function& function;
    const bool by_components;
    Polynomials polynomials;
    std::vector<Run> open;
    std::unordered_map<Instr*, Block> before;
    std::unordered_set<Instr*> dropped;

    /// A number of low bits that are surely zero.
    unsigned zero_bits(const Polynomial& sum, unsigned depth = 0) {
        unsigned least = 64;
        for (const auto& [factors, coefficient] : sum.terms) {
            unsigned bits = std::countr_zero(coefficient);
            for (Value factor : factors) {
                const bool picks = factor->is(Op::Min) || factor->is(Op::Max) || factor->is(Op::Select);
                if (depth > 4 || (!picks && factor->kind != Kind::For)) continue;
                const Values& parts = factor->operands;
                bits += std::min(zero_bits(polynomials.of(parts[factor->is(Op::Select) ? 1 : 0]), depth + 1),
                                 zero_bits(polynomials.of(parts.back()), depth + 1));
            }
            least = std::min(least, bits);
        }
        return least;
    }

    void note(Instr* instr, size_t position) {
        if (instr->kind != Kind::Load && instr->kind != Kind::Store) {
            const bool passes = ir::effect_of(instr->kind) <= ir::Effect::Reads || instr->kind == Kind::Set ||
                                instr->kind == Kind::Assume;
            if (!passes) close([](const Run&) { return true; });
            return;
        }
        const Polynomial& index = polynomials.of(instr->operands[1]);
        const int64_t offset = index.constant_term();
        Run own{instr->kind, instr->operands[0], type_accessed(instr), index - Polynomial::of(offset)};
        const auto alike = [&](const Run& run) {
            return run.pointer == own.pointer && run.type == own.type && run.base == own.base;
        };
        if (by_components && instr->kind == Kind::Load && reuse(instr, offset, alike)) return;
        close([&](const Run& run) {
            if (run.pointer != own.pointer || (by_components && run.kind != own.kind && alike(run))) return false;
            if (alike(run) && run.changed.contains(offset)) return true;
            if (run.kind == Kind::Load && own.kind == Kind::Load) return alike(run) && run.members.contains(offset);
            return run.kind != own.kind || !alike(run) || run.members.contains(offset);
        });
        if (open.size() > 64) close([](const Run&) { return true; });
        Run* run = find(own.kind, alike);
        if (!run) run = &open.emplace_back(own);
        run->members.emplace(offset, Member{instr, position});
        // A point that is updated one component at a time keeps a run of each kind open.
        Run* const loads = find(Kind::Load, alike);
        const Run* const stores = find(Kind::Store, alike);
        if (!loads || !stores) return;
        if (run == stores) loads->changed.insert(offset);
        if (run == loads && run->members.size() == 1)
            for (const auto& member : stores->members) loads->changed.insert(member.first);
    }

    Run* find(Kind kind, const auto& alike) {
        const auto found = std::ranges::find_if(open, [&](const Run& run) { return run.kind == kind && alike(run); });
        return found == open.end() ? nullptr : &*found;
    }

    /// Gives a load the value that an open run has stored or loaded there, if one has.
    bool reuse(Instr* load, int64_t offset, const auto& alike) {
        for (const Kind kind : {Kind::Store, Kind::Load}) {
            const Run* run = find(kind, alike);
            if (!run || !run->members.contains(offset) || run->changed.contains(offset)) continue;
            Instr* earlier = run->members.at(offset).instr;
            Value value = kind == Kind::Store ? earlier->operands[2] : earlier;
            load->kind = Kind::Compute;
            load->op = Op::Select;
            load->operands = {function.constant(Scalar::Bool, 1), value, value};
            return true;
        }
        return false;
    }

    void close(const std::function<bool(const Run&)>& ends) {
        std::erase_if(open, [&](const Run& run) {
            if (!ends(run)) return false;
            by_components ? merge_components(run) : merge(run);
            return true;
        });
    }

    void merge(const Run& run) {
        const unsigned size = abi::size_of(run.type);
        const bool is_aligned = run.pointer->kind != Kind::Parameter || run.pointer->alignment >= widest_access;
        if (!is_aligned || run.members.size() < 2) return;
        const int64_t widest = std::min<int64_t>(widest_access / size, int64_t{1} << std::min(zero_bits(run.base), 4U));
        for (auto next = run.members.begin(); next != run.members.end();) {
            int64_t count = widest;
            const auto is_whole = [&] {
                for (int64_t k = 0; k < count; ++k)
                    if (!run.members.contains(next->first + k)) return false;
                return next->first % count == 0;
            };
            while (!is_whole()) count /= 2;
            const auto end = std::next(next, count);
            if (count > 1) join(run, {next, end});
            next = end;
        }
    }

    /// Where each lane has a whole point of an array such as `f32[n, 3]`, the lanes together have a run with no gaps.
    void merge_components(const Run& run) {
        const int64_t count = likely_step(run.base);
        if (count < 2 || count > most_components) return;
        std::vector<std::pair<int64_t, Member>> parts;
        for (const auto& member : run.members) {
            if (!parts.empty() && parts.back().first + 1 != member.first) parts.clear();
            parts.emplace_back(member);
            if (std::ssize(parts) == count) join(run, std::exchange(parts, {}));
        }
    }

    // A wide load stands where the first of its parts did, and a wide store where the last did.
    void join(const Run& run, const std::vector<std::pair<int64_t, Member>>& parts) {
        const auto position = [](const auto& part) { return part.second.position; };
        const bool loads = run.kind == Kind::Load;
        const auto& [offset, anchor] =
            *(loads ? std::ranges::min_element(parts, {}, position) : std::ranges::max_element(parts, {}, position));
        Block& added = before[anchor.instr];
        Value index = (loads ? anchor : parts[0].second).instr->operands[1];
        if (loads && offset != parts[0].first) {
            index =
                function.create(Kind::Compute, index->type,
                                {index, function.constant(index->type, parts[0].first - offset)}, anchor.instr->where);
            added.push_back(index);
        }
        Instr* wide = function.create(run.kind, Scalar::Void, {run.pointer, index}, anchor.instr->where);
        wide->alignment = (by_components ? 1 : parts.size()) * abi::size_of(run.type);
        added.push_back(wide);
        for (const auto& [at, part] : parts) {
            if (loads) {
                part.instr->kind = Kind::Extract;
                part.instr->operands = {wide};
                part.instr->number = wide->results.size();
                wide->results.push_back(run.type);
            } else {
                wide->operands.push_back(part.instr->operands[2]);
                dropped.insert(part.instr);
            }
        }
    }
};

} // namespace

void merge_accesses(ir::Function& function) { Merger(function, false).rebuild(function.body); }

void merge_components(ir::Function& function) { Merger(function, true).rebuild(function.body); }

} // namespace krn::passes
