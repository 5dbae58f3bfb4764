#include "compiler/jit/digest.hpp"

#include <llvm-c/blake3.h>

#include <cstdint>
#include <link.h>
#include <span>

// The linker puts this at the ELF header of the library that it is making.
extern "C" const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden"))); // NOLINT(bugprone-reserved-identifier)

namespace krn::compiler {

std::string digest(std::initializer_list<std::string_view> parts) {
    llvm_blake3_hasher hasher;
    llvm_blake3_hasher_init(&hasher);
    for (const std::string_view part : parts) {
        const uint64_t size = part.size();
        llvm_blake3_hasher_update(&hasher, &size, sizeof size);
        llvm_blake3_hasher_update(&hasher, part.data(), part.size());
    }
    uint8_t bytes[digest_length / 2];
    llvm_blake3_hasher_finalize(&hasher, bytes, sizeof bytes);
    std::string text;
    for (const uint8_t byte : bytes) text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return text;
}

std::string_view build_id() {
    const char* base = reinterpret_cast<const char*>(&__ehdr_start);
    const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(base + __ehdr_start.e_phoff), __ehdr_start.e_phnum);
    for (const ElfW(Phdr) & segment : segments) {
        if (segment.p_type != PT_NOTE) continue;
        const auto aligned = [&](size_t offset) { return (offset + segment.p_align - 1) & -segment.p_align; };
        for (size_t at = segment.p_vaddr; at < segment.p_vaddr + segment.p_memsz;) {
            const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(base + at);
            const size_t contents = aligned(at + sizeof *note + note->n_namesz);
            if (note->n_type == NT_GNU_BUILD_ID) return {base + contents, note->n_descsz};
            at = aligned(contents + note->n_descsz);
        }
    }
    return {};
}

} // namespace krn::compiler
