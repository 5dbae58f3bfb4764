#include "compiler/targets/wgsl/entry.hpp"

#include "compiler/codegen/gpu/lockstep.hpp"
#include "compiler/codegen/target.hpp"
#include "compiler/targets/wgsl/memory.hpp"
#include "compiler/targets/wgsl/operations.hpp"
#include "compiler/targets/wgsl/shape.hpp"
#include "runtime/abi/targets/wgsl.hpp"

#include <llvm/ADT/StringExtras.h>

namespace krn::codegen::wgsl {
namespace {

using fmt::format;
using ir::Instr;
using ir::Kind;
using Strings = Memory::Strings;

/// WGSL allows 127 levels of statements, of which an `if` or a loop takes two.
constexpr unsigned deepest = 60;
/// What `agreed` takes of the shared memory, as WebGPU counts it.
constexpr uint64_t agreement_bytes = 16;

class Writer {
public:
    Writer(const Job& job, const ir::Function& original, Lines& out)
        : job(job), target(job.settings.target), shaped(shape(original)), function(shaped.function), out(out),
          memory(job, function, out) {}

    void run() {
        const bool uses_lanes = ir::contains(function.body, [](const Instr* instr) {
            return instr->kind == Kind::Shuffle || instr->kind == Kind::Ballot;
        });
        const uint64_t shared_bytes =
            llvm::alignTo(function.shared_bytes, 16) + (shaped.doubted.empty() ? 0 : agreement_bytes);
        if (shared_bytes > target.max_shared_bytes)
            codegen::fail(job, function.where,
                          format("on WebGPU these groups need {} bytes of shared memory, and there are {}",
                                 shared_bytes, target.max_shared_bytes));
        out.where = {};
        out.add("");
        out.add("// Arguments: {}", list_arguments());
        out.add("// Needs {} storage buffers, and {} bytes of workgroup storage.", memory.bindings(), shared_bytes);
        memory.declare();
        out.add("@compute @workgroup_size({})", function.threads);
        out.add("fn {}(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u{}) {{",
                function.name, uses_lanes ? ", @builtin(subgroup_invocation_id) own_lane: u32" : "");
        declare();
        write(function.body);
        out.where = {};
        out.add("}}");
    }

private:
    const Job& job;
    const abi::Capabilities& target;
    const Shaped shaped;
    const ir::Function& function;
    Lines& out;
    Memory memory;

    static std::string name_of(const Instr* value) {
        if (value->kind == Kind::Constant) return literal(value->type, value->number);
        if (value->kind == Kind::Extract) return format("v{}_{}", value->operands[0]->id, value->number);
        return format("v{}", value->id);
    }

    static Strings operands_of(const Instr& instr, size_t first = 0) {
        Strings names;
        for (size_t k = first; k < instr.operands.size(); ++k) names.push_back(name_of(instr.operands[k]));
        return names;
    }

    std::string list_arguments() const {
        std::string list;
        llvm::raw_string_ostream text(list);
        for (const Instr* parameter : function.parameters) {
            text << (parameter->number == 0 ? "" : ", ");
            llvm::printEscapedString(parameter->text.empty() ? "_" : parameter->text, text);
            text << ": " << abi::name_of(parameter->type);
        }
        return list;
    }

    void define(const Instr& instr, const std::string& value) { out.add("let {} = {};", name_of(&instr), value); }

    /// WGSL clears a variable each time that its declaration is reached, so they all stand first.
    void declare() {
        out.add("let zero = arguments.words[0].x;");
        std::vector<bool> used(function.size());
        ir::walk(function.body, [&](const Instr* instr) {
            for (const Instr* operand : instr->operands) used[operand->id] = true;
            if (instr->kind == Kind::Report) used[function.tag->id] = true;
            if (instr->kind != Kind::Variable) return;
            if (instr->number <= 1)
                out.add("var {}: {};", name_of(instr), carrier(instr->type));
            else
                out.add("var {}: array<{}, {}>;", name_of(instr), carrier(instr->type), instr->number);
        });
        for (const Instr* parameter : function.parameters)
            if (used[parameter->id] && parameter->type != Scalar::Pointer)
                define(*parameter, from_bits(parameter->type, argument(parameter->number) +
                                                                  (abi::size_of(parameter->type) < 8 ? ".x" : "")));
    }

    static std::string slot(const Instr& access) {
        const Instr& variable = *access.operands[0];
        const Instr& index = *access.operands[1];
        if (variable.number <= 1) return name_of(&variable);
        // WGSL refuses a constant index that is out of range, even where it is never reached.
        if (index.integer())
            return format("{}[{}]", name_of(&variable), index.number < variable.number ? index.number : 0);
        return format("{}[{}]", name_of(&variable), convert(Scalar::U32, index.type, name_of(&index)));
    }

    /// The operands of an If or a For.
    Strings deciding(const Instr& instr) {
        Strings names = operands_of(instr);
        for (size_t k = 0; k < names.size(); ++k) {
            const Scalar type = instr.operands[k]->type;
            if (!shaped.doubted.contains(&instr) || instr.operands[k]->kind == Kind::Constant) continue;
            const std::string same = format("agreed({}, thread)", convert(Scalar::I64, type, names[k]));
            names[k] = format("{}_agreed{}", name_of(&instr), k);
            out.add("let {} = {};", names[k], convert(type, Scalar::I64, same));
        }
        return names;
    }

    void write(const ir::Block& block) {
        for (const Instr* instr : block) {
            if (out.depth > deepest)
                codegen::fail(job, instr->where,
                              format("WebGPU takes no branches and loops that nest over {} deep", deepest));
            out.where = instr->where;
            require_supported_types(*instr);
            write(*instr);
        }
    }

    void close(const Instr& instr, std::string_view text = "}") {
        out.where = instr.where;
        out.add("{}", text);
    }

    void branch(const Instr& instr) {
        out.add("if {} {{", deciding(instr)[0]);
        write(instr.blocks[0]);
        if (!instr.blocks[1].empty()) close(instr, "} else {");
        write(instr.blocks[1]);
        close(instr);
    }

    void counted_loop(const Instr& instr) {
        const Strings range = deciding(instr);
        const std::string index = name_of(&instr);
        const Scalar bits = instr.type == Scalar::I32 ? Scalar::U32 : Scalar::U64;
        std::string next = compute(Op::Add, instr.type, Strings{index, range[2]});
        if (!instr.plain && instr.operands[2]->integer() != 1) {
            const std::string left = convert(bits, instr.type, compute(Op::Sub, instr.type, Strings{range[1], index}));
            next = format("select({}, {}, {})", range[1], next,
                          compute(Op::Gt, bits, Strings{left, convert(bits, instr.type, range[2])}));
        }
        out.add("for (var {0} = {1}; {2}; {0} = {3}) {{", index, range[0],
                compute(Op::Lt, instr.type, Strings{index, range[1]}), next);
        write(instr.blocks[0]);
        close(instr);
    }

    void shuffle(const Instr& instr) {
        const std::string name = name_of(&instr);
        const uint32_t lanes = function.subgroup_size;
        const Instr& wanted = *instr.operands[1];
        const std::string lane = wanted.type == Scalar::I64 ? format("saturated({})", name_of(&wanted))
                                                            : convert(Scalar::U32, wanted.type, name_of(&wanted));
        out.add("let {}_lane = {};", name,
                instr.plain ? lane : format("select(own_lane, {0}, {0} < {1})", lane, lanes));
        const auto moved = [&](const std::string& word) {
            return format("shuffled({}, {}_lane, own_lane, {})", word, name, lanes);
        };
        const std::string bits = to_bits(instr.type, name_of(instr.operands[0]));
        define(instr, from_bits(instr.type, abi::size_of(instr.type) < 8
                                                ? moved(bits)
                                                : format("vec2u({}, {})", moved(bits + ".x"), moved(bits + ".y"))));
    }

    void require_supported_types(const Instr& instr) const {
        const auto is_f64 = [](const Instr* value) { return value->type == Scalar::F64; };
        if (!target.has_f64 &&
            (is_f64(&instr) || llvm::any_of(instr.operands, is_f64) || llvm::is_contained(instr.results, Scalar::F64)))
            codegen::fail(job, instr.where, "this device has no f64 arithmetic; use f32");
    }

    void write(const Instr& instr) {
        const std::string name = name_of(&instr);
        switch (instr.kind) {
        case Kind::Compute:
            return define(instr, compute(instr, operands_of(instr), (target.version & abi::wgsl::UnfusedFma) == 0));
        case Kind::Extract:
        case Kind::Variable:
        case Kind::Shared: return;
        case Kind::ThreadId: return define(instr, "i32(thread)");
        case Kind::GroupId: return define(instr, format("group.{}", "xyz"[instr.number]));
        case Kind::Get: return define(instr, slot(instr));
        case Kind::Set: return out.add("{} = {};", slot(instr), name_of(instr.operands[2]));
        case Kind::Load: return memory.load(instr, name, operands_of(instr, 1));
        case Kind::Store: return memory.store(instr, name, operands_of(instr, 1));
        case Kind::Atomic: return memory.atomic(instr, name, operands_of(instr, 1));
        case Kind::Address: return define(instr, Memory::address(instr, name_of(instr.operands[1])));
        case Kind::Report: return memory.report(instr, name_of(function.tag), operands_of(instr, 1));
        case Kind::Barrier:
            if (shaped.orders_storage.contains(&instr)) out.add("storageBarrier();");
            return out.add("workgroupBarrier();");
        case Kind::SubgroupBarrier: return out.add("subgroupBarrier();");
        case Kind::Shuffle: return shuffle(instr);
        case Kind::Ballot:
            return define(instr, format("votes({}, own_lane, {})", name_of(instr.operands[0]), function.subgroup_size));
        case Kind::If: return branch(instr);
        case Kind::For: return counted_loop(instr);
        case Kind::Loop:
            out.add("while true {{");
            write(instr.blocks[0]);
            return close(instr);
        case Kind::Scope:
            out.add("switch 0 {{ default {{");
            write(instr.blocks[0]);
            return close(instr, "} }");
        case Kind::Exit: return out.add("{};", instr.target != nullptr ? "break" : "return");
        case Kind::Fence: codegen::fail(job, instr.where, "WebGPU has no fences; use a barrier or another launch");
        case Kind::Intrinsic:
        case Kind::Assembly:
        case Kind::Extern:
            codegen::fail(job, instr.where,
                          "WebGPU runs no C, assembly or LLVM intrinsic; put this under `const if` on the target");
        default: fail_internally("`" + std::string(ir::name_of(instr.kind)) + "` reached code generation");
        }
    }
};

} // namespace

void write_entry(const Job& job, const ir::Function& function, Lines& out) {
    if ((job.settings.target.version & abi::wgsl::Subgroups) == 0 && has_subgroup_operations(function))
        Writer(job, in_lockstep(function), out).run();
    else
        Writer(job, function, out).run();
}

} // namespace krn::codegen::wgsl
