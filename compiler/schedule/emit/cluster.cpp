#include "compiler/schedule/emit/cluster.hpp"

namespace krn::schedule {
namespace {

int64_t words_in(Scalar type) { return abi::size_of(type) > 4 ? 2 : 1; }

Scalar bits_of(Scalar type) {
    constexpr Scalar by_size[] = {Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64};
    return abi::is_float(type) ? by_size[std::countr_zero(abi::size_of(type))] : type;
}

Value as(Builder& b, Value value, Scalar type) {
    return value->type == type ? value : b.convert(Op::Bitcast, value, type);
}

} // namespace

Cluster::Cluster(Emitter& e, int64_t size, const std::vector<std::vector<Scalar>>& exchanges)
    : rank(e.b.rem(e.group(0), e.b.i64(size))), e(e), b(e.b), size(size),
      counters(e.share(exchanges.size() * sizeof(uint64_t), "counters")) {
    e.function.cluster = size;
    Values operands{counters};
    for (const std::vector<Scalar>& types : exchanges) {
        int64_t words = 0;
        for (const Scalar type : types) words += words_in(type);
        operands.push_back(b.i64(words * size));
    }
    b.emit(Kind::ClusterStart, Scalar::Void, operands);
}

Values Cluster::exchange(const Values& own) {
    Value half = b.constant(Scalar::U64, 32);
    Values words;
    for (Value value : own) {
        Value bits = as(b, value, bits_of(value->type));
        words.push_back(b.cast(bits, Scalar::U32));
        if (words_in(value->type) == 2) words.push_back(b.cast(b.compute(Op::Shr, {bits, half}), Scalar::U32));
    }
    Value inbox = e.share(words.size() * size * sizeof(uint32_t), "inbox");
    if (made == 0) b.emit(Kind::ClusterWait, Scalar::Void);
    Value number = b.i64(made++);
    b.branch(b.lt(e.thread(), b.i64(size)), [&] {
        for (int64_t k = 0; Value word : words)
            b.emit(Kind::ClusterSend, Scalar::Void,
                   {counters, number, e.thread(), inbox, b.add(rank, b.i64(size * k++)), word});
    });
    b.emit(Kind::ClusterWait, Scalar::Void, {counters, number});
    Value sender = b.rem(e.thread(), b.i64(size));
    int64_t taken = 0;
    const auto take = [&] { return b.load(Scalar::U32, inbox, b.add(sender, b.i64(size * taken++))); };
    Values theirs;
    for (Value value : own) {
        Value bits = take();
        if (words_in(value->type) == 2)
            bits = b.either(b.cast(bits, Scalar::U64), b.compute(Op::Shl, {b.cast(take(), Scalar::U64), half}));
        theirs.push_back(as(b, b.cast(bits, bits_of(value->type)), value->type));
    }
    return theirs;
}

} // namespace krn::schedule
