#include "compiler/codegen/embedded.hpp"

#pragma clang diagnostic ignored "-Wc23-extensions"

namespace krn::codegen {
namespace {

alignas(8) constexpr unsigned char libclc[] = {
#embed "libclc.bc"
};

alignas(8) constexpr unsigned char ocml[] = {
#embed "ocml.bc"
};

} // namespace

std::string_view embedded_libclc() { return {reinterpret_cast<const char*>(libclc), sizeof libclc}; }

std::string_view embedded_ocml() { return {reinterpret_cast<const char*>(ocml), sizeof ocml}; }

} // namespace krn::codegen
