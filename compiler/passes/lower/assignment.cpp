// Array assignment in device code, which reads before it writes without a temporary of run-time size.
#include "compiler/passes/lower/lowering.hpp"
#include "compiler/passes/polynomial.hpp"

#include <algorithm>

namespace krn::passes {
namespace {

constexpr const char* overlap_message =
    "this assignment reads elements of its destination other than the one being written; use a loop";

bool same_storage(const View& a, const View& b) {
    return a.storage == b.storage || (a.storage->pointer && a.storage->pointer == b.storage->pointer);
}

} // namespace

// The lowest and highest offsets of a view that is not empty.
std::pair<Value, Value> Lowering::reach(const Values& shape, const View& view) {
    Value low = view.offset;
    Value high = view.offset;
    for (size_t d = 0; d < shape.size(); ++d) {
        Value distance = b.mul(b.sub(shape[d], b.i64(1)), view.strides[d]);
        low = b.add(low, b.min(distance, b.i64(0)));
        high = b.add(high, b.max(distance, b.i64(0)));
    }
    return {low, high};
}

void Lowering::forbid_overlap(const Operand& place, const Operand::Source& source) {
    const View& to = *place.view;
    const View& from = source.view;
    const bool alike = source.same_position && source.element == place.element && from.strides == to.strides;
    Value harmless = b.boolean(false);
    if (alike) {
        Value apart = b.sub(from.offset, to.offset);
        Polynomials polynomials;
        const Polynomial distance = polynomials.of(apart);
        if (distance.constant() == 0) return;
        const Polynomial stride = polynomials.of(to.strides.back());
        if (distance == stride || (distance + stride).constant() == 0) {
            // Only a destination of one element could escape the failure.
            if (place.rank() == 1 && place.shape[0]->is(Op::Sub)) kernel.fail(b.where, overlap_message);
        }
        harmless = b.eq(apart, b.i64(0));
        if (place.rank() == 1) {
            Value between = b.ne(b.rem(apart, to.strides[0]), b.i64(0));
            Value beyond = b.le(place.shape[0], b.compute(Op::Abs, {b.div(apart, to.strides[0])}));
            if (!context.unchecked) check(b.either(harmless, b.either(between, beyond)), overlap_message);
            return;
        }
    }
    if (context.unchecked) return;

    const auto bytes = [&](Value offset, const Type* element) { return b.mul(offset, b.i64(element->alignment)); };
    const auto precedes = [&](Value first, const Type* first_type, Value second, const Type* second_type) {
        return b.le(b.add(bytes(first, first_type), b.i64(first_type->size)), bytes(second, second_type));
    };
    const auto disjoint = [&](std::pair<Value, Value> written, std::pair<Value, Value> read) {
        return b.either(precedes(written.second, place.element, read.first, source.element),
                        precedes(read.second, source.element, written.first, place.element));
    };
    harmless = b.either(harmless, disjoint(reach(place.shape, to), reach(source.shape, from)));
    // Views that interleave are compared an element at a time.
    b.branch(b.negate(harmless), [&] {
        for_each(place.shape, [&](const Values& written) {
            for_each(source.shape, [&](const Values& read) {
                Value own = b.boolean(source.same_position);
                for (size_t d = 0; d < place.rank() && source.same_position; ++d) {
                    const size_t added = place.rank() - read.size();
                    own = b.both(own, d < added ? b.eq(place.shape[d], b.i64(1)) : b.eq(written[d], read[d - added]));
                }
                Value target = offset_of(to, written);
                Value origin = offset_of(from, read);
                check(b.either(own, disjoint({target, target}, {origin, origin})), overlap_message);
            });
        });
    });
}

void Lowering::assign(const Operand& place, const Operand& value) {
    require_fit(place.shape, value);
    Operand reads;
    add_sources(reads, value, true);
    std::erase_if(reads.sources, [&](const auto& source) { return !same_storage(source.view, *place.view); });
    const auto count = fixed_count(value.shape);
    // Short arrays are read whole even with no overlap, so that their loads and stores can merge.
    const bool copies = count && (*count <= unrolled_elements || !reads.sources.empty());
    if (!copies)
        for (const Operand::Source& source : reads.sources) forbid_overlap(place, source);
    const Operand ready = copies ? snapshot(value, {}) : value;
    const Values& shape = copies && value.rank() == place.rank() ? value.shape : place.shape;
    const auto copy = [&](const Values& indices) { write(place, indices, at(ready, indices)); };
    for_each(shape, copy, ready.is_listed && ready.rank() == place.rank());
}

} // namespace krn::passes
