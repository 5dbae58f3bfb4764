#include "runtime/api/fields.hpp"

#include "runtime/abi/text.hpp"
#include "runtime/api/types.hpp"
#include "runtime/queue/fork.hpp"

#include <bit>
#include <cstring>

namespace krn {
namespace detail {
namespace {

using abi::Scalar;

/// Numbers of one type with no gap between them. `Void` is for bytes of which nothing is known.
struct Run {
    uint64_t offset;
    uint64_t bytes;
    Scalar scalar;
    auto operator<=>(const Run&) const = default;
};

struct Record : Fields {
    Type type;
    uint32_t number;
    std::vector<Run> runs; ///< In order of offset.
};

struct Registry {
    BriefMutex mutex;
    std::map<std::tuple<uint32_t, uint16_t, std::vector<Run>>, Record> records;
    std::vector<const Record*> by_number;
};

/// Never destroyed, since types may outlive every static object.
Registry& known = *new Registry;

const Record* record_of(Type type) { return static_cast<const Record*>(canonical(type).fields); }

void append(std::vector<Run>& runs, Run run) {
    if (!runs.empty() && runs.back().scalar == run.scalar && runs.back().offset + runs.back().bytes == run.offset)
        runs.back().bytes += run.bytes;
    else if (run.bytes > 0)
        runs.push_back(run);
}

/// What the record has in place of a `wanted` at `offset`, or nothing if it may be that.
std::string instead_of(Scalar wanted, uint64_t offset, const Record& record) {
    const auto run = std::ranges::upper_bound(record.runs, offset, {}, [](Run r) { return r.offset + r.bytes; });
    if (run == record.runs.end() || run->offset > offset) return "padding";
    if (run->scalar == Scalar::Void) return {};
    const bool starts = (offset - run->offset) % abi::size_of(run->scalar) == 0;
    if (starts && run->scalar == wanted) return {};
    return abi::concatenate(starts ? "" : "part of ", abi::name_of(run->scalar));
}

std::string first_difference(const Record& given, const abi::DataType& wanted, uint64_t offset,
                             const std::string& path) {
    if (is_callers_struct(wanted)) return {};
    if (wanted.kind != abi::DataType::Kind::Struct) {
        for (const abi::Leaf& leaf : abi::leaves_of(wanted))
            if (const std::string found = instead_of(leaf.type, offset + leaf.offset, given); !found.empty())
                return abi::concatenate("field `", path, "` is ", wanted.name, ", where the struct given has ", found,
                                        ", at byte ", offset + leaf.offset);
        return {};
    }
    for (const abi::Field& field : wanted.fields) {
        const std::string name = path.empty() ? field.name : path + "." + field.name;
        uint64_t count = 1;
        for (const int64_t size : field.shape) count *= size;
        for (uint64_t k = 0; k < count && field.type.size > 0; ++k) {
            std::string found = first_difference(given, field.type, offset + field.offset + k * field.type.size, name);
            if (!found.empty()) return found;
        }
    }
    return {};
}

/// Of the numbers of `one`, the first that `other` lacks.
std::string first_lacking(const Record& one, const Record& other) {
    for (const Run& run : one.runs) {
        if (run.scalar == Scalar::Void) continue;
        for (uint64_t at = run.offset; at < run.offset + run.bytes; at += abi::size_of(run.scalar))
            if (const std::string found = instead_of(run.scalar, at, other); !found.empty())
                return abi::concatenate("one struct has ", abi::name_of(run.scalar), " where the other has ", found,
                                        ", at byte ", at);
    }
    return {};
}

} // namespace

const Fields* read_marks(Type type, bool complete, void (*initialise)(void*, std::vector<Type>&)) {
    std::vector<unsigned char> storage(type.size + type.alignment);
    const uint64_t past = reinterpret_cast<uint64_t>(storage.data()) % type.alignment;
    unsigned char* const room = storage.data() + type.alignment - past;
    std::vector<Type> leaves;
    initialise(room, leaves);
    const auto next_mark = [&](uint64_t at) {
        while (at < type.size && room[at] == 0) ++at;
        return at;
    };
    std::vector<Type::Field> fields;
    uint64_t end = 0;
    for (const Type leaf : leaves) {
        const uint64_t offset = next_mark(end);
        end = offset + leaf.size;
        if (end > type.size || room[offset] != 1) return nullptr;
        fields.push_back({leaf, offset});
    }
    if (complete && next_mark(end) != type.size) return nullptr;
    if (!complete) fields.push_back({Type::structure(1, 1), end, type.size - end});
    return Type::structure(type.size, type.alignment, fields).fields;
}

uint32_t number_of_fields(Type type) {
    const Record* record = record_of(type);
    return record == nullptr ? 0 : record->number;
}

std::optional<Type> struct_with_number(uint32_t number) {
    const std::lock_guard lock(known.mutex);
    if (number == 0 || number > known.by_number.size()) return std::nullopt;
    return known.by_number[number - 1]->type;
}

bool is_callers_struct(const abi::DataType& type) {
    return type.kind == abi::DataType::Kind::Opaque || type.name == to_data_type(Type::structure(type.size, 1)).name;
}

std::string difference(Type given, const abi::DataType& wanted) {
    const Record* record = record_of(given);
    return record == nullptr || given.size != wanted.size ? "" : first_difference(*record, wanted, 0, "");
}

// Either may name what is padding in the other.
std::string difference(Type one, Type other) {
    const Record* first = record_of(one);
    const Record* second = record_of(other);
    if (first == nullptr || second == nullptr || first == second || one.size != other.size) return {};
    return first_lacking(*second, *first).empty() ? "" : first_lacking(*first, *second);
}

} // namespace detail

Type Type::structure(uint32_t size, uint16_t alignment, std::span<const Field> fields) {
    using namespace detail;
    if (!std::has_single_bit(alignment) || size % alignment != 0)
        abi::fail("a struct cannot have size ", size, " and alignment ", alignment);
    std::vector<Field> sorted(fields.begin(), fields.end());
    std::erase_if(sorted, [](const Field& field) { return field.count == 0 || field.type.size == 0; });
    std::ranges::sort(sorted, {}, &Field::offset);
    std::vector<Run> runs;
    uint64_t end = 0;
    for (const auto& [type, offset, count] : sorted) {
        if (offset > size || count > (size - offset) / type.size)
            abi::fail("the field at byte ", offset, " does not fit in a struct of ", abi::counted(size, "byte"));
        if (offset < end) abi::fail("the field at byte ", offset, " overlaps the one before it");
        end = offset + count * type.size;
        const Record* inner = record_of(type);
        if (inner == nullptr) append(runs, {offset, end - offset, to_data_type(type).scalar});
        for (uint64_t at = offset; inner != nullptr && at < end; at += type.size)
            for (const Run& run : inner->runs) append(runs, {at + run.offset, run.bytes, run.scalar});
    }
    const std::lock_guard lock(known.mutex);
    const auto [entry, is_new] = known.records.try_emplace({size, alignment, runs});
    Record& record = entry->second;
    if (is_new) {
        known.by_number.push_back(&record);
        record = {{[](const Fields* self) { return self; }},
                  structure(size, alignment),
                  static_cast<uint32_t>(known.by_number.size()),
                  std::move(runs)};
        record.type.fields = &record;
    }
    return record.type;
}

} // namespace krn
