// A bundle is 8 magic bytes, three little-endian 64-bit numbers (the version, and the body's length and FNV-1a hash),
// and the body. In the body a number is LEB128, a list is its length and its items, and a record is its members.
#include "runtime/abi/bundle.hpp"

#include "runtime/abi/text.hpp"
#include "runtime/abi/validate.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

namespace krn::abi {
namespace {

constexpr std::string_view magic = "KRNB\r\n\x1a\n";
constexpr unsigned deepest_nesting = 256;

struct Header {
    uint64_t version;
    uint64_t length;
    uint64_t hash;
};

uint64_t hash_of(std::string_view bytes) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
    return hash;
}

// These lists are the format: changing one needs a new `bundle_version`.
#define KRN_RECORD(Record, ...)                                                                                        \
    template <class T>                                                                                                 \
        requires std::same_as<std::remove_const_t<T>, Record>                                                          \
    auto members(T& record) {                                                                                          \
        auto& [__VA_ARGS__] = record;                                                                                  \
        return std::tie(__VA_ARGS__);                                                                                  \
    }
KRN_RECORD(Excerpt, path, line, column, length, text)
KRN_RECORD(DataType, kind, scalar, name, size, alignment, fields)
KRN_RECORD(Field, name, offset, type, shape)
KRN_RECORD(Layout, dense, unit_dimension, aligned)
KRN_RECORD(Outline::Parameter, name, declaration, access, is_array, element, rank, where, has_default)
KRN_RECORD(Outline, parameters, generics, sizes, where)
KRN_RECORD(Term, coefficient, factors)
KRN_RECORD(Dimension, size, named, text, terms)
KRN_RECORD(Size, name, value)
template <class T>
    requires std::same_as<std::remove_const_t<T>, Parameter>
auto members(T& record) {
    auto& [name, access, is_array, element, dimensions, layout, first, in_place, unstored, where, has_default, preset,
           omitted] = record;
    return std::tie(name, access, is_array, element, dimensions, layout, first, in_place, where, has_default, preset,
                    omitted);
}
KRN_RECORD(Signature, kernel, generics, parameters, where, solved)
KRN_RECORD(Site, where, message, values, indices)
KRN_RECORD(Entry, symbol, parameters, threads, reports, allocates, calls_host, written)
KRN_RECORD(HostCall, name, parameters, result, site)
template <class T>
    requires std::same_as<std::remove_const_t<T>, KernelCall>
auto members(T& record) {
    auto& [callee, site, deferred, unstored] = record;
    return std::tie(callee, site, deferred);
}
KRN_RECORD(Step, kind, op, type, from, result, index, operands)
KRN_RECORD(Plan, signature, registers, steps, shape_steps, sites, entries, host_calls, kernel_calls)
KRN_RECORD(Image::Symbol, name, dynamic_shared_bytes, subgroup_size)
template <class T>
    requires std::same_as<std::remove_const_t<T>, Image>
auto members(T& record) {
    auto& [bytes, symbols, unstored] = record;
    return std::tie(bytes, symbols);
}
KRN_RECORD(Capabilities, family, name, version, subgroup_size, max_group_size, max_shared_bytes, has_f64)
KRN_RECORD(Bundle::Variant, plan, images, callees)
KRN_RECORD(Bundle::Kernel, name, outline, variants)
KRN_RECORD(Bundle::Target, capabilities, kernels, images, callees)
KRN_RECORD(Bundle, targets)
#undef KRN_RECORD

template <class T, class... Others> constexpr bool is_one_of = (std::same_as<T, Others> || ...);

/// How many of a record's last members came after this version.
template <class T> size_t members_since(uint64_t version) {
    if (is_one_of<T, Plan, Bundle::Variant, Bundle::Target>) return version < 2 ? 1 : 0;
    if (is_one_of<T, Outline::Parameter, Dimension, Signature>) return version < 3 ? 1 : 0;
    return std::same_as<T, Parameter> && version < 3 ? 3 : 0;
}

template <class T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

/// A negative number is extended with ones.
uint64_t widened(Number auto value) { return static_cast<uint64_t>(value); } // NOLINT(bugprone-signed-char-misuse)

class Writer {
public:
    std::string bytes;

    void put(Number auto value) {
        uint64_t rest = widened(value);
        for (; rest >= 0x80; rest >>= 7) bytes += static_cast<char>(rest | 0x80);
        bytes += static_cast<char>(rest);
    }
    void put(const std::string& text) {
        put(text.size());
        bytes += text;
    }
    template <class T> void put(const std::optional<T>& value) {
        put(value.has_value());
        if (value) put(*value);
    }
    template <class T> void put(const std::vector<T>& list) {
        put(list.size());
        for (const T& item : list) put(item);
    }
    void put(const std::map<std::string, std::string>& map) {
        put(map.size());
        for (const auto& [key, value] : map) {
            put(key);
            put(value);
        }
    }
    template <class T>
        requires(!Number<T>)
    void put(const T& record) {
        std::apply([this](const auto&... member) { (this->put(member), ...); }, members(record));
    }
};

class Reader {
public:
    template <class T> static T whole(std::string_view bytes, uint64_t version = bundle_version) {
        Reader reader(bytes, version);
        T value;
        reader.get(value);
        if (!reader.rest.empty()) fail("it has bytes left over");
        return value;
    }

private:
    Reader(std::string_view bytes, uint64_t version) : rest(bytes), version(version) {}

    uint64_t number() {
        uint64_t value = 0;
        for (unsigned shift = 0; shift < 64 && !rest.empty(); shift += 7) {
            const auto byte = static_cast<uint8_t>(rest.front());
            rest.remove_prefix(1);
            value |= uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80) return value;
        }
        fail("a number has no end");
    }
    /// Of items that each take at least a byte.
    uint64_t length() {
        const uint64_t count = number();
        if (count > rest.size()) fail("a list has no end");
        return count;
    }

    template <Number T> void get(T& value) {
        const uint64_t raw = number();
        value = static_cast<T>(raw);
        bool fits = widened(value) == raw;
        if constexpr (std::is_same_v<T, Scalar>) fits &= value <= last_scalar;
        if (!fits) fail("a number is out of range");
    }
    void get(std::string& text) {
        const uint64_t count = length();
        text = rest.substr(0, count);
        rest.remove_prefix(count);
    }
    template <class T> void get(std::optional<T>& value) {
        if (number() != 0) get(value.emplace());
    }
    template <class T> void get(std::vector<T>& list) {
        for (uint64_t left = length(); left > 0; --left) get(list.emplace_back());
    }
    void get(std::map<std::string, std::string>& map) {
        for (uint64_t left = length(); left > 0; --left) {
            std::string key;
            get(key);
            get(map[key]);
        }
    }
    template <class T>
        requires(!Number<T>)
    void get(T& record) {
        if (++depth > deepest_nesting) fail("its types nest too deeply");
        const size_t stored = std::tuple_size_v<decltype(members(record))> - members_since<T>(version);
        size_t position = 0;
        std::apply([&](auto&... member) { ((position++ < stored ? this->get(member) : void()), ...); },
                   members(record));
        --depth;
    }

    std::string_view rest;
    uint64_t version;
    unsigned depth = 0;
};

void validate(const Bundle::Variant& variant, const Bundle::Target& target) {
    const Plan& plan = variant.plan;
    validate(plan);
    const auto all_below = [](const auto& list, size_t end, auto... member) {
        return std::ranges::all_of(list, [&](uint32_t position) { return position < end; }, member...);
    };
    if (variant.images.size() != plan.entries.size() || !all_below(variant.images, target.images.size()) ||
        !all_below(variant.callees, target.callees.size()) ||
        !all_below(plan.kernel_calls, variant.callees.size(), &KernelCall::callee))
        fail("some code of `", plan.signature.kernel, "` is missing");
}

void validate(const Bundle::Target& target) {
    for (const Bundle::Variant& callee : target.callees) validate(callee, target);
    for (const Bundle::Kernel& kernel : target.kernels) {
        if (kernel.variants.empty()) fail("some code of `", kernel.name, "` is missing");
        for (const Bundle::Variant& variant : kernel.variants) {
            validate(variant, target);
            validate(kernel.outline, variant.plan);
        }
    }
}

} // namespace

bool is_bundle(std::string_view bytes) { return bytes.starts_with(magic); }

std::string write_bundle(const Bundle& bundle) {
    Writer body;
    body.put(bundle);
    const Header header{bundle_version, body.bytes.size(), hash_of(body.bytes)};
    return concatenate(magic, std::string_view(reinterpret_cast<const char*>(&header), sizeof header), body.bytes);
}

Bundle read_bundle(std::string_view bytes, std::string_view path) {
    if (!is_bundle(bytes)) fail(path, " is not a krn bundle");
    Header header{};
    if (bytes.size() < magic.size() + sizeof header) fail(path, " is damaged: it is cut short");
    std::memcpy(&header, bytes.data() + magic.size(), sizeof header);
    if (header.version > bundle_version)
        fail(path, " is a bundle of version ", header.version, ", which is newer than this krn: it reads version ",
             bundle_version);
    const std::string_view body = bytes.substr(magic.size() + sizeof header);
    try {
        if (header.version == 0) fail("it has no version");
        if (body.size() != header.length) fail(body.size() < header.length ? "it is cut short" : "it is too long");
        if (hash_of(body) != header.hash) fail("its checksum is wrong");
        auto bundle = Reader::whole<Bundle>(body, header.version);
        for (const Bundle::Target& target : bundle.targets) validate(target);
        return bundle;
    } catch (const Error& error) {
        fail(path, " is damaged: ", reason_of(error));
    }
}

std::string encode_image(const Image& image) {
    Writer writer;
    writer.put(image);
    return std::move(writer.bytes);
}

Image decode_image(std::string_view bytes) { return Reader::whole<Image>(bytes); }

} // namespace krn::abi
