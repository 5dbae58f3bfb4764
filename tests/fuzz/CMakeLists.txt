# A libFuzzer program, with the sources that it tests, under the address and undefined-behaviour sanitizers. Its seeds
# are in the folder of its name. The test is a short run; for a long one, use `fuzz_NAME NEW_FOLDER tests/fuzz/NAME`.
function(krn_fuzzer name)
  cmake_parse_arguments(FUZZER "" "" "SOURCES;USES" ${ARGN})
  list(TRANSFORM FUZZER_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  add_executable(fuzz_${name} ${name}.cpp ${FUZZER_SOURCES})
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                                                EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(fuzz_${name} PRIVATE -O0 -gline-tables-only ${sanitizers})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(fuzz_${name} PRIVATE ${sanitizers} ${FUZZER_USES})
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME fuzz.${name} COMMAND fuzz_${name} -seed=1 -runs=20000 ${name} ${CMAKE_CURRENT_SOURCE_DIR}/${name})
endfunction()

krn_fuzzer(values USES krn_runtime fmt::fmt
           SOURCES tools/krn/elements.cpp tools/krn/generator.cpp tools/krn/literal.cpp tools/krn/messages.cpp
                   tools/krn/npy.cpp)
