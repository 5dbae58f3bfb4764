# krn_codegen, with the parts of LLVM and lld that it needs, all linked statically.

find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_library(KRN_LLD_ELF liblldELF.a HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(KRN_LLD_COMMON liblldCommon.a HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_program(KRN_LLVM_EXTRACT llvm-extract PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/codegen)

# Neither Polly nor Z3 is ever called.
set_property(TARGET LLVMExtensions PROPERTY INTERFACE_LINK_LIBRARIES LLVMSupport)
get_target_property(support_libraries LLVMSupport INTERFACE_LINK_LIBRARIES)
list(FILTER support_libraries EXCLUDE REGEX z3)
set_property(TARGET LLVMSupport PROPERTY INTERFACE_LINK_LIBRARIES ${support_libraries})

# For KRN_EMBED(name) in the source file `user`. It keeps only the math functions whose symbols match `pattern`, where
# NAME stands for their names in C. That makes the library quick to open.
function(krn_embed_bitcode name user source pattern)
  set(math "fmod|rsqrt|cbrt|hypot|exp(2|m1)?|log(2|10|1p)?|pow|a?(sin|cos|tan)h?|atan2|erfc?|[lt]gamma")
  string(REPLACE NAME "(${math})" pattern "${pattern}")
  add_custom_command(OUTPUT ${generated}/${name}.bc DEPENDS ${source} VERBATIM
                     COMMAND ${KRN_LLVM_EXTRACT} --recursive --keep-const-init --rfunc=${pattern} ${source}
                             -o ${generated}/${name}.bc)
  # The compiler cache does not look into embedded files.
  file(SHA1 ${source} digest)
  string(SHA1 digest "${digest}${pattern}")
  set_property(SOURCE ${user} APPEND PROPERTY OBJECT_DEPENDS ${generated}/${name}.bc)
  set_property(SOURCE ${user} APPEND PROPERTY COMPILE_DEFINITIONS KRN_DIGEST_${name}=${digest})
  set_property(SOURCE ${user} APPEND PROPERTY COMPILE_OPTIONS -Wa,-I,${generated})
endfunction()

find_file(KRN_LIBCLC nvptx64--.bc PATHS /usr/lib/clc /usr/share/clc REQUIRED)
krn_embed_bitcode(libclc ${CMAKE_CURRENT_LIST_DIR}/math/libclc.cpp ${KRN_LIBCLC} "^_Z[0-9]NAME(f+|d+)$")

# Each target.cmake adds to `back_ends`, and to `llvm_libraries` what it needs beside the code generator.
set(back_ends "")
set(llvm_libraries LLVMPasses LLVMLinker LLVMLTO LLVMDTLTO LLVMOption)
file(GLOB families CONFIGURE_DEPENDS compiler/targets/*/target.cmake)
foreach(family IN LISTS families)
  include(${family})
endforeach()
foreach(back_end IN LISTS back_ends)
  list(PREPEND llvm_libraries LLVM${back_end}CodeGen)
endforeach()

set(unused_back_ends ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_back_ends ${back_ends})
set(stand_ins "")
foreach(back_end ${unused_back_ends})
  foreach(part Target TargetInfo TargetMC AsmPrinter AsmParser)
    string(APPEND stand_ins "extern \"C\" void LLVMInitialize${back_end}${part}() {} // NOLINT\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${generated}/unused_back_ends.inc CONTENT "${stand_ins}")

krn_layer(krn_codegen
          FOLDERS compiler/codegen compiler/codegen/* compiler/targets compiler/targets/* compiler/targets/*/*
          USES krn_ir ${KRN_LLD_ELF} ${KRN_LLD_COMMON} ${llvm_libraries})
target_include_directories(krn_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_include_directories(krn_codegen PRIVATE ${generated})
krn_precompile(krn_codegen <fmt/format.h> <llvm/IR/IRBuilder.h> <llvm/IR/Module.h> <llvm/Target/TargetMachine.h>)

# The helper program. It borrows its code from libkrn_jit, so that one copy of LLVM ships.
add_executable(krn-spirv tools/spirv-helper.cpp)
target_include_directories(krn-spirv PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_libraries(krn-spirv PRIVATE $<IF:$<TARGET_EXISTS:krn_jit>,krn_jit,krn_codegen>)
