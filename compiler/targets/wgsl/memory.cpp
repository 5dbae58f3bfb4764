#include "compiler/targets/wgsl/memory.hpp"

#include "compiler/codegen/llvm/atomics.hpp"
#include "compiler/ir/atomics.hpp"
#include "compiler/targets/wgsl/operations.hpp"
#include "runtime/abi/status.hpp"
#include "runtime/abi/targets/wgsl.hpp"

#include <cstring>

namespace krn::codegen::wgsl {
namespace {

using fmt::format;
using ir::AtomicOp;
using ir::Instr;
using ir::Kind;

/// Dawn's limit on the elements of an array that is written out.
constexpr size_t most_table_words = 32767;

size_t count_of(const Instr& access) {
    return access.kind == Kind::Store ? access.operands.size() - 2 : std::max<size_t>(access.results.size(), 1);
}

/// The words in each of the aligned pieces that make up an access, or 0 if it has parts of words.
unsigned piece_of(const Instr& access) {
    const size_t size = abi::size_of(accessed_type(access));
    const size_t all = (size * count_of(access)) | std::max<size_t>(access.alignment, size) | 16;
    return (size_t{1} << std::countr_zero(all)) / 4;
}

std::string vector_type(unsigned words) { return words == 1 ? "u32" : format("vec{}u", words); }
std::string plus(const std::string& at, size_t offset) { return offset == 0 ? at : format("({} + {})", at, offset); }
std::string shift_in_word(const std::string& at) { return format("(({} & 3) * 8)", at); }
uint32_t mask_of(Scalar type) { return UINT32_MAX >> (32 - 8 * abi::size_of(type)); }

std::string_view function_for(AtomicOp atomic) {
    constexpr std::string_view names[] = {"atomicAdd", "atomicSub", "atomicMin", "atomicMax",
                                          "atomicAnd", "atomicOr",  "atomicXor", "atomicExchange"};
    return atomic == AtomicOp::Store ? "atomicExchange" : names[static_cast<size_t>(atomic)];
}

} // namespace

std::string argument(size_t position) {
    return format("arguments.words[{}].{}", (position + 1) / 2, position % 2 == 0 ? "zw" : "xy");
}

Memory::Memory(const Job& job, const ir::Function& function, Lines& out) : job(job), function(function), out(out) {
    bool has_subgroup_barrier = false;
    ir::walk(function.body, [&](const Instr* instr) {
        if (instr->kind == Kind::Load || instr->kind == Kind::Store || instr->kind == Kind::Atomic) note(*instr);
        if (instr->kind == Kind::Report)
            array_of(function.status).is_written = array_of(function.status).is_atomic = true;
        has_subgroup_barrier |= instr->kind == Kind::SubgroupBarrier;
    });
    // By WGSL's rules, a store to one part of a vector may write the others too.
    const bool stores_parts = (job.settings.target.version & abi::wgsl::Native) != 0;
    for (auto& [id, array] : arrays) {
        // wgpu's barrier for a sub-group names no memory, so plain accesses might be moved across it.
        array.is_atomic |= array.is_written && has_subgroup_barrier;
        if (array.is_atomic || array.pointer->kind == Kind::Table) continue;
        array.width = stores_parts ? array.widest : std::min(array.widest, array.narrowest);
    }
}

Memory::Array& Memory::array_of(const Instr* pointer) {
    const auto [found, is_new] = arrays.try_emplace(pointer->kind == Kind::Shared ? -1 : int64_t{pointer->id});
    if (is_new)
        found->second = {pointer->kind == Kind::Parameter ? abi::wgsl::binding_name(function.name, pointer->number)
                         : pointer->kind == Kind::Shared  ? function.name + "_shared"
                                                          : format("{}_table{}", function.name, pointer->id),
                         pointer};
    return found->second;
}

void Memory::note(const Instr& access) {
    Array& array = array_of(access.operands[0]);
    const unsigned piece = piece_of(access);
    array.widest = std::max(array.widest, piece);
    if (access.operands[0]->kind == Kind::Table && access.operands[0]->text.size() > 4 * most_table_words)
        codegen::fail(job, access.where, "WebGPU takes no constant of 128 KiB or more; pass this one as an array");
    if (access.kind == Kind::Load) return;
    array.is_written = true;
    array.is_atomic |= access.kind == Kind::Atomic || piece == 0;
    array.narrowest = std::min(array.narrowest, piece);
}

size_t Memory::bindings() const {
    return std::ranges::count_if(arrays, [](const auto& each) { return each.second.pointer->kind == Kind::Parameter; });
}

void Memory::declare() const {
    for (const auto& [id, array] : arrays) {
        const Instr& pointer = *array.pointer;
        const std::string element = array.is_atomic ? "atomic<u32>" : vector_type(array.width);
        if (pointer.kind == Kind::Parameter) {
            out.add("@group(0) @binding({}) {}{}: array<{}>;", abi::wgsl::binding_of(pointer.number),
                    array.is_written ? abi::wgsl::written_space : abi::wgsl::read_space, array.name, element);
        } else if (pointer.kind == Kind::Shared) {
            const uint64_t count = std::max<uint64_t>(llvm::divideCeil(function.shared_bytes, 4 * array.width), 1);
            out.add("var<workgroup> {}: array<{}, {}>;", array.name, element, count);
        } else {
            std::vector<uint32_t> words(std::max<size_t>(llvm::divideCeil(pointer.text.size(), 4), 1));
            std::memcpy(words.data(), pointer.text.data(), pointer.text.size());
            out.add("var<private> {} = array<u32, {}>({});", array.name, words.size(), fmt::join(words, ", "));
        }
    }
}

/// Names the access's distance in bytes from the start of its array. No binding reaches 4 GiB, so it may wrap on the
/// way.
std::string Memory::locate(const Instr& access, const std::string& name, const std::string& index) {
    const Instr& pointer = *access.operands[0];
    const Instr& counter = *access.operands[1];
    const unsigned size = abi::size_of(accessed_type(access));
    const std::string start = pointer.kind == Kind::Parameter
                                  ? argument(pointer.number) + ".x"
                                  : literal(Scalar::U32, pointer.kind == Kind::Shared ? pointer.number : 0);
    // A `let` is no constant to WGSL, which would refuse an index that is out of range where it is never reached.
    if (counter.integer())
        out.add("let {}_at = {} + {}u;", name, start,
                pointer.kind != Kind::Parameter && counter.number > INT32_MAX / size
                    ? 0
                    : static_cast<uint32_t>(counter.number * size));
    else
        out.add("let {}_at = {} + {} * {};", name, start, convert(Scalar::U32, counter.type, index), size);
    return name + "_at";
}

std::string Memory::word(const Array& array, const std::string& at, unsigned offset) {
    const std::string place = plus(at, offset);
    const std::string element = format("{}[{} >> {}]", array.name, place, std::countr_zero(4 * array.width));
    return array.width == 1 ? element : format("{}[({} >> 2) & {}]", element, place, array.width - 1);
}

std::string Memory::read(const Array& array, const std::string& at, unsigned offset) {
    return array.is_atomic ? format("atomicLoad(&{})", word(array, at, offset)) : word(array, at, offset);
}

void Memory::load(const Instr& instr, const std::string& name, const Strings& operands) {
    const Array& array = array_of(instr.operands[0]);
    const std::string at = locate(instr, name, operands[0]);
    const Scalar type = accessed_type(instr);
    const unsigned size = abi::size_of(type);
    const unsigned piece = piece_of(instr);
    const bool in_vectors = array.width > 1 && piece >= array.width;
    Strings words;
    for (unsigned offset = 0; piece != 0 && offset < size * count_of(instr);
         offset += in_vectors ? 4 * array.width : 4) {
        const std::string held = format("{}_from{}", name, offset);
        if (in_vectors) {
            out.add("let {} = {}[{} >> {}];", held, array.name, plus(at, offset), std::countr_zero(4 * array.width));
            for (unsigned k = 0; k < array.width; ++k) words.push_back(held + '.' + "xyzw"[k]);
        } else {
            out.add("let {} = {};", held, read(array, at, offset));
            words.push_back(held);
        }
    }
    for (unsigned k = 0; k < count_of(instr); ++k) {
        const unsigned offset = k * size;
        const std::string bits = piece == 0
                                     ? format("({} >> {})", read(array, at, offset), shift_in_word(plus(at, offset)))
                                 : size == 8 ? format("vec2u({}, {})", words[offset / 4], words[offset / 4 + 1])
                                 : size == 4 ? words[k]
                                             : format("({} >> {})", words[offset / 4], offset % 4 * 8);
        out.add("let {} = {};", instr.results.empty() ? name : format("{}_{}", name, k), from_bits(type, bits));
    }
}

/// Other threads may be storing the rest of the word. If one stores this same value, neither step undoes its work.
void Memory::store_part(const Array& array, Scalar type, const std::string& at, const std::string& value) {
    const std::string bits = to_bits(type, value);
    out.add("atomicAnd(&{}, ~(({} ^ {:#x}) << {}));", word(array, at), bits, mask_of(type), shift_in_word(at));
    out.add("atomicOr(&{}, {} << {});", word(array, at), bits, shift_in_word(at));
}

void Memory::store(const Instr& instr, const std::string& name, const Strings& operands) {
    const Array& array = array_of(instr.operands[0]);
    const std::string at = locate(instr, name, operands[0]);
    const Scalar type = accessed_type(instr);
    const unsigned size = abi::size_of(type);
    const unsigned piece = piece_of(instr);
    Strings words;
    for (unsigned k = 0; k < count_of(instr); ++k) {
        const std::string bits = to_bits(type, operands[k + 1]);
        if (piece == 0)
            store_part(array, type, plus(at, k * size), operands[k + 1]);
        else if (size == 8)
            words.insert(words.end(), {bits + ".x", bits + ".y"});
        else if (k * size % 4 == 0)
            words.push_back(bits);
        else
            words.back() += format(" | ({} << {})", bits, k * size % 4 * 8);
    }
    const bool in_vectors = array.width > 1 && piece >= array.width;
    for (unsigned k = 0; k < words.size(); k += in_vectors ? array.width : 1) {
        if (in_vectors)
            out.add("{}[{} >> {}] = {}({});", array.name, plus(at, 4 * k), std::countr_zero(4 * array.width),
                    vector_type(array.width), fmt::join(std::span(words).subspan(k, array.width), ", "));
        else if (array.is_atomic)
            out.add("atomicStore(&{}, {});", word(array, at, 4 * k), words[k]);
        else
            out.add("{} = {};", word(array, at, 4 * k), words[k]);
    }
}

/// Any update of a scalar within one word. It is tried again only if another thread's update came first.
void Memory::update_by_exchange(const Instr& instr, const std::string& name, const std::string& at,
                                const Strings& operands) {
    const Scalar type = accessed_type(instr);
    const std::string place = word(array_of(instr.operands[0]), at);
    const bool is_part = abi::size_of(type) < 4;
    const std::string seen = name + "_seen";
    const std::string old = from_bits(type, is_part ? format("({} >> {})", seen, shift_in_word(at)) : seen);
    const bool computes = instr.atomic < AtomicOp::Exchange;
    out.add("var {} = atomicLoad(&{});", seen, place);
    out.add("loop {{");
    out.add("let old = {};", old);
    if (instr.atomic == AtomicOp::CompareExchange)
        out.add("if {} != {} {{ break; }}", to_bits(type, "old"), to_bits(type, operands[1]));
    const std::string next =
        to_bits(type, computes ? compute(ir::operation_of(instr.atomic), type, Strings{"old", operands.back()})
                               : operands.back());
    out.add("let tried = atomicCompareExchangeWeak(&{}, {}, {});", place, seen,
            is_part ? format("{} ^ (({} ^ {}) << {})", seen, to_bits(type, "old"), next, shift_in_word(at)) : next);
    out.add("if tried.exchanged {{ break; }}");
    out.add("{} = tried.old_value;", seen);
    out.add("}}");
    out.add("let {} = {};", name, old);
}

/// A 64-bit integer is updated a word at a time. That is atomic while its high word stays as it is, and sums, bitwise
/// updates and what they leave in memory are right regardless. `guard_wide_atomics` has seen to the other cases.
void Memory::update_pair(const Instr& instr, const std::string& name, const std::string& at, const Strings& operands) {
    const Array& array = array_of(instr.operands[0]);
    const std::string low = word(array, at);
    const std::string high = word(array, at, 4);
    const std::string& value = operands.back();
    const std::string_view update = instr.atomic == AtomicOp::CompareExchange ? "" : function_for(instr.atomic);
    out.add("var {}_old = vec2u(atomicLoad(&{}), atomicLoad(&{}));", name, low, high);
    const std::string old = name + "_old";
    switch (instr.atomic) {
    case AtomicOp::Add:
    case AtomicOp::Sub:
        out.add("{}.x = {}(&{}, {}.x);", old, update, low, value);
        out.add("let {}_carry = {}.y + u32({}{}.x < {}.x);", name, value, instr.atomic == AtomicOp::Add ? "~" : "", old,
                value);
        out.add("if {0}_carry != 0 {{ {1}.y = {2}(&{3}, {0}_carry); }}", name, old, update, high);
        break;
    case AtomicOp::Min:
    case AtomicOp::Max:
        out.add("if {}.y == {}.y {{", old, value);
        out.add("{}.x = {}(&{}, {}.x);", old, update, low, value);
        out.add("}} else if {} {{",
                compute(instr.atomic == AtomicOp::Min ? Op::Lt : Op::Gt, instr.type, Strings{value, old}));
        out.add("atomicStore(&{}, {}.x);", low, value);
        out.add("atomicStore(&{}, {}.y);", high, value);
        out.add("}}");
        break;
    case AtomicOp::CompareExchange:
        out.add("while all({} == {}) {{", old, operands[1]);
        out.add("let tried = atomicCompareExchangeWeak(&{}, {}.x, {}.x);", low, old, value);
        out.add("if tried.exchanged {{ atomicStore(&{}, {}.y); break; }}", high, value);
        out.add("{}.x = tried.old_value;", old);
        out.add("}}");
        break;
    default: out.add("{0} = vec2u({1}(&{2}, {4}.x), {1}(&{3}, {4}.y));", old, update, low, high, value);
    }
    out.add("let {} = {};", name, old);
}

void Memory::atomic(const Instr& instr, const std::string& name, const Strings& operands) {
    const Scalar type = accessed_type(instr);
    if (instr.order != ir::Order::Relaxed)
        codegen::fail(job, instr.where,
                      "WebGPU's atomics order no other memory; use `relaxed`, and a barrier or another launch");
    if (type == Scalar::F64) codegen::fail(job, instr.where, "WebGPU has no atomics of f64; use f32, or a reduction");
    if (instr.atomic == AtomicOp::Load) return load(instr, name, operands);
    const std::string at = locate(instr, name, operands[0]);
    if (abi::size_of(type) == 8) return update_pair(instr, name, at, operands);
    // The words are unsigned.
    const bool orders = instr.atomic == AtomicOp::Min || instr.atomic == AtomicOp::Max;
    const bool is_native = abi::is_float(type) ? instr.atomic >= AtomicOp::Exchange : !orders || type == Scalar::U32;
    if (!is_native || abi::size_of(type) < 4 || instr.atomic == AtomicOp::CompareExchange)
        return update_by_exchange(instr, name, at, operands);
    const std::string place = word(array_of(instr.operands[0]), at);
    out.add("let {} = {};", name,
            from_bits(type, format("{}(&{}, {})", function_for(instr.atomic), place, to_bits(type, operands.back()))));
}

void Memory::report(const Instr& instr, const std::string& tag, const Strings& values) {
    const Array& status = array_of(function.status);
    const auto field = [&](size_t offset) { return word(status, argument(function.status->number) + ".x", offset); };
    out.add("if atomicExchange(&{}, 1u) == 0 {{", field(offsetof(abi::Status, failed)));
    out.add("atomicStore(&{}, {});", field(offsetof(abi::Status, tag)), tag);
    out.add("atomicStore(&{}, {}u);", field(offsetof(abi::Status, site)), instr.number);
    for (size_t k = 0; k < values.size() && k < abi::max_failure_values; ++k) {
        const Scalar type = instr.operands[k + 1]->type;
        const std::string bits = !abi::is_float(type)     ? convert(Scalar::I64, type, values[k])
                                 : abi::size_of(type) < 8 ? format("vec2u({}, 0)", to_bits(type, values[k]))
                                                          : to_bits(type, values[k]);
        for (const size_t half : {0, 1})
            out.add("atomicStore(&{}, {}.{});", field(offsetof(abi::Status, values) + 8 * k + 4 * half), bits,
                    "xy"[half]);
    }
    out.add("}}");
}

std::string Memory::address(const Instr& instr, const std::string& offset) {
    const Instr& pointer = *instr.operands[0];
    // Only those of shared memory are below 2^32.
    const uint64_t own = pointer.kind == Kind::Shared ? pointer.number : uint64_t{pointer.id + 1} << 32;
    return format("add_64({}, {})",
                  pointer.kind == Kind::Parameter ? argument(pointer.number) : literal(Scalar::U64, own),
                  convert(Scalar::I64, instr.operands[1]->type, offset));
}

} // namespace krn::codegen::wgsl
