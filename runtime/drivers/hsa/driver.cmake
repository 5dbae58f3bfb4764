# relay.cl for each chip that Clang knows, built into the runtime so that a bundle's loops need no compiler.
find_program(KRN_CLANG clang-22 REQUIRED)
set(clang_for_amd ${KRN_CLANG} --target=amdgcn-amd-amdhsa -nogpulib)
execute_process(COMMAND ${clang_for_amd} -print-supported-cpus OUTPUT_VARIABLE listed ERROR_VARIABLE listed
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "gfx(9|1[0-9])[0-9a-f][0-9a-f]" chips "${listed}")
list(REMOVE_DUPLICATES chips)

set(source ${CMAKE_CURRENT_LIST_DIR}/relay.cl)
set(made ${PROJECT_BINARY_DIR}/relays)
set(rows "")
foreach(chip IN LISTS chips)
  add_custom_command(OUTPUT ${made}/${chip}.hsaco DEPENDS ${source} VERBATIM
                     COMMAND ${clang_for_amd} -mcpu=${chip} -mcode-object-version=5 -cl-std=CL2.0 -O2 -Wall
                             -Werror ${source} -o ${made}/${chip}.hsaco)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/relay_code.cpp APPEND PROPERTY OBJECT_DEPENDS ${made}/${chip}.hsaco)
  string(APPEND rows "KRN_RELAY(${chip})\n")
endforeach()
file(CONFIGURE OUTPUT ${made}/relays.inc CONTENT "${rows}")

# The compiler cache does not look into embedded files.
file(SHA1 ${source} digest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/relay_code.cpp PROPERTIES INCLUDE_DIRECTORIES ${made}
                            COMPILE_DEFINITIONS KRN_DIGEST=${digest} COMPILE_OPTIONS -Wa,-I,${made})
