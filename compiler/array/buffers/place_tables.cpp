#include "compiler/array/passes.hpp"
#include "compiler/array/steps.hpp"
#include "compiler/ir/cloner.hpp"

#include <algorithm>

namespace krn::array {
namespace {

/// Up to this many values, a tree of selects costs less than the launch that would store them.
constexpr size_t most_selected = 16;

class Tables {
public:
    Tables(Kernel& kernel, Builder& b, Stage& stage) : kernel(kernel), b(b), stage(stage) {}

    void place() {
        for (const Block& part : stage.instr->blocks) survey(part);
        std::erase_if(tables, [](const auto& entry) {
            const Table& table = entry.second;
            return !table.is_searched || table.changes || std::ranges::count(table.values, nullptr) != 0;
        });
        if (tables.empty()) return;
        ir::walk({stage.instr}, [&](Instr* instr) {
            if (const auto found = tables.find(instr); found != tables.end()) store(found->second);
        });
        for (Block& part : stage.instr->blocks) rewrite(part);
    }

private:
    /// A thread's array that holds nothing but the host's values.
    struct Table {
        Values values;
        const Block* block = nullptr;
        bool is_read = false;
        bool is_searched = false; ///< By an index that no unrolling makes constant.
        bool changes = false;
        Value memory = nullptr;
    };

    Kernel& kernel;
    Builder& b;
    Stage& stage;
    std::unordered_map<const Instr*, Table> tables;
    std::map<Values, Value> stored;
    std::unordered_set<Value> on_device;
    std::unordered_set<Value> varying;

    bool varies(Value value) const {
        if (value->kind != Kind::Argument) return varying.contains(value);
        return value->number < stage.outer || !value->target || !stage.extents()[value->number]->integer();
    }

    void note_use(const Instr* instr, const Block& block) {
        const auto found = tables.find(instr->operands[0]);
        if (found == tables.end()) return;
        Table& table = found->second;
        if (instr->kind == Kind::Get) {
            table.is_read = true;
            table.is_searched |= varies(instr->operands[1]);
            return;
        }
        const auto index = static_cast<uint64_t>(instr->operands[1]->integer().value_or(-1));
        Value value = instr->operands[2];
        table.changes |= table.is_read || table.block != &block || index >= table.values.size() ||
                         on_device.contains(value) || value->kind == Kind::Argument;
        if (!table.changes) table.values[index] = value;
    }

    void survey(const Block& block) {
        for (Instr* instr : block) {
            on_device.insert(instr);
            const auto is_unknown = [&](Value operand) {
                return varies(operand) || (instr->kind == Kind::For && !operand->integer());
            };
            if ((instr->kind != Kind::Compute && instr->kind != Kind::For) ||
                std::ranges::any_of(instr->operands, is_unknown))
                varying.insert(instr);
            if (instr->kind == Kind::Variable && instr->number > 1 && instr->number <= block.size())
                tables[instr] = {Values(instr->number), &block};
            if (instr->kind == Kind::Get || instr->kind == Kind::Set) note_use(instr, block);
            for (const Block& inner : instr->blocks) survey(inner);
        }
    }

    void store(Table& table) {
        if (table.values.size() <= most_selected) return;
        Value& memory = stored[table.values];
        if (!memory) {
            const uint64_t bytes = abi::size_of(table.values[0]->type);
            b.where = stage.instr->where;
            memory = kernel.allocate(b, "table", {b.i64(std::ssize(table.values))}, bytes, bytes);
            Stage& writer = kernel.derive_stage(Stage::Role::Forall, {}, stage);
            writer.has_effects = true;
            b.inside(writer.instr->blocks[Stage::Body], [&] {
                for (int64_t k = 0; Value value : table.values) b.store(memory, b.i64(k++), value);
            });
            b.append(writer.instr);
        }
        table.memory = memory;
    }

    Value pick(Values values, Value index) {
        for (int64_t bit = 1; values.size() > 1; bit *= 2) {
            Value is_odd = b.ne(b.both(index, b.constant(index->type, bit)), b.constant(index->type, 0));
            Values halved;
            for (size_t k = 0; k < values.size(); k += 2)
                halved.push_back(k + 1 < values.size() ? b.select(is_odd, values[k + 1], values[k]) : values[k]);
            values = std::move(halved);
        }
        return values[0];
    }

    void rewrite(Block& part) {
        Block rewritten;
        b.inside(rewritten, [&] {
            Cloner cloner(b);
            cloner.intercept = [&](Cloner& self, const Instr* instr) {
                const bool uses = instr->kind == Kind::Get || instr->kind == Kind::Set;
                const auto found = tables.find(uses ? instr->operands[0] : instr);
                if (found == tables.end()) return false;
                if (instr->kind != Kind::Get) return true;
                const Table& table = found->second;
                Value index = self(instr->operands[1]);
                self.copies[instr] = table.memory ? b.load(instr->type, table.memory, b.cast(index, Scalar::I64))
                                                  : pick(table.values, index);
                return true;
            };
            cloner.copy(part);
            if (!part.empty() && part.back()->kind == Kind::Yield) b.emit(Kind::Yield, Scalar::Void, cloner.yielded);
        });
        part = std::move(rewritten);
    }
};

} // namespace

void place_tables(Kernel& kernel) {
    if (!kernel.settings.fuse) return;
    Builder b(kernel.host);
    rebuild_steps(b, kernel.host.body, [&](Instr* step, const Block&) {
        if (step->kind == Kind::Stage && !kernel.stage(step).indices.empty() &&
            kernel.stage(step).role != Stage::Role::Product)
            Tables(kernel, b, kernel.stage(step)).place();
        b.append(step);
    });
}

} // namespace krn::array
