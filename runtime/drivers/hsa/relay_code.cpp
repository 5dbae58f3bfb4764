#include "runtime/drivers/hsa/loop.hpp"

// The assembler reads the files, since g++ 12 has no #embed.
#define KRN_RELAY(chip)                                                                                                \
    asm(".pushsection .rodata; " #chip "_first: .incbin \"" #chip ".hsaco\"; " #chip "_end: .popsection");             \
    extern "C" __attribute__((visibility("hidden"))) const char chip##_first[], chip##_end[];
#include "relays.inc"
#undef KRN_RELAY

namespace krn::driver::hsa {

std::string_view relay_code(std::string_view chip) {
#define KRN_RELAY(name)                                                                                                \
    if (chip == #name) return {&name##_first[0], &name##_end[0]};
#include "relays.inc"
#undef KRN_RELAY
    return {};
}

} // namespace krn::driver::hsa
