# libhsakmt.so.1, in a folder of its own so that only tests/simulate puts it on a library path.
find_path(KRN_HSAKMT_HEADERS hsakmt.h REQUIRED)
find_library(KRN_SHARED_LLVM LLVM-22 HINTS ${LLVM_LIBRARY_DIRS} /usr/lib/llvm-22/lib REQUIRED)
find_path(KRN_LLVM_C_HEADERS llvm-c/Disassembler.h HINTS ${LLVM_INCLUDE_DIRS} /usr/lib/llvm-22/include REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp gcn/*.cpp)
add_library(hsa_simulator SHARED ${sources})
target_include_directories(hsa_simulator PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(hsa_simulator SYSTEM PRIVATE ${KRN_HSAKMT_HEADERS} ${KRN_LLVM_C_HEADERS})
target_link_libraries(hsa_simulator PRIVATE fmt::fmt ${KRN_SHARED_LLVM})
krn_precompile(hsa_simulator <fmt/format.h>)
target_link_options(hsa_simulator PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                          LINKER:--no-undefined)
set_target_properties(hsa_simulator PROPERTIES OUTPUT_NAME hsakmt SOVERSION 1
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulators/hsa)

# The interpreter's loops over lanes become the host's own fused multiply-adds and f16 conversions, where it has them.
include(CheckCSourceRuns)
check_c_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-v3\"); }" KRN_HOST_HAS_X86_64_V3)
target_compile_options(hsa_simulator PRIVATE -fno-math-errno $<$<BOOL:${KRN_HOST_HAS_X86_64_V3}>:-march=x86-64-v3>)
