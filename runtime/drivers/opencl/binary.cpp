#include "runtime/drivers/opencl/binary.hpp"

#include "runtime/drivers/opencl/api.hpp"

#include <cstring>

namespace krn::driver::opencl {
namespace {

constexpr size_t header_words = 5;
constexpr size_t id_bound_word = 3;

} // namespace

Words words_of(std::string_view bytes) {
    Words words(bytes.size() / 4);
    std::memcpy(words.data(), bytes.data(), words.size() * 4);
    return words;
}

Binary::Binary(const Words& words) {
    const auto take = [&](size_t at, size_t count) {
        if (count == 0 || count > words.size() - at) check(CL_INVALID_BINARY, "load the code");
        return Words(words.data() + at, words.data() + at + count);
    };
    header = take(0, header_words);
    for (size_t at = header_words; at < words.size(); at += words[at] >> 16) {
        const Words whole = take(at, words[at] >> 16);
        code.push_back({static_cast<Op>(whole[0] & 0xffff), {whole.begin() + 1, whole.end()}});
    }
}

std::string Binary::bytes() const {
    Words words = header;
    for (const auto& [op, operands] : code) {
        words.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | static_cast<uint32_t>(op));
        words.insert(words.end(), operands.begin(), operands.end());
    }
    return {reinterpret_cast<const char*>(words.data()), words.size() * 4};
}

uint32_t Binary::new_id() { return header[id_bound_word]++; }

} // namespace krn::driver::opencl
