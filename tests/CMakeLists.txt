find_package(GTest REQUIRED)

# One GoogleTest program from the sources in a folder. Tests are not optimised, which keeps the build short.
function(krn_test folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_${folder} ${sources})
  target_compile_options(test_${folder} PRIVATE -O0)
  target_include_directories(test_${folder} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(test_${folder} PRIVATE GTest::gtest_main ${ARGN})
  add_test(NAME ${folder} COMMAND test_${folder})
endfunction()

krn_test(dsl krn_dsl)
krn_test(ir krn_ir)
krn_test(failures krn_passes)
krn_test(cpu krn_codegen krn_driver_cpu)
add_dependencies(test_cpu krn-spirv)

include(runtime/runtime.cmake)
include(command.cmake)
add_subdirectory(fuzz)

add_subdirectory(simulators/hsa)
add_subdirectory(hsa)
add_subdirectory(simulators/ze)
add_subdirectory(level_zero)
include(codegen/codegen.cmake)
include(stdlib/algorithms.cmake)
include(matrix/matrix.cmake)
