#include "runtime/abi/signature.hpp"

namespace krn::abi {

DataType DataType::of(Scalar scalar) {
    return {Kind::Scalar, scalar, std::string(name_of(scalar)), size_of(scalar), size_of(scalar), {}};
}

DataType DataType::complex_of(Scalar part) {
    const uint64_t size = 2 * size_of(part);
    return {Kind::Complex, part, part == Scalar::F32 ? "c64" : "c128", size, size, {}};
}

std::vector<Leaf> leaves_of(const DataType& type) {
    if (type.kind == DataType::Kind::Scalar) return {{type.scalar, 0}};
    if (type.kind == DataType::Kind::Complex) return {{type.scalar, 0}, {type.scalar, size_of(type.scalar)}};
    std::vector<Leaf> leaves;
    for (const Field& field : type.fields) {
        const std::vector<Leaf> inner = leaves_of(field.type);
        uint64_t count = 1;
        for (const int64_t size : field.shape) count *= size;
        for (uint64_t k = 0; k < count && !inner.empty(); ++k)
            for (const Leaf& leaf : inner)
                leaves.push_back({leaf.type, field.offset + k * field.type.size + leaf.offset});
    }
    return leaves;
}

} // namespace krn::abi
