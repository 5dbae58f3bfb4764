# The HSA back end and its simulator, with kernels that Clang builds from OpenCL C.
find_program(KRN_CLANG clang-22 REQUIRED)
find_path(KRN_AMD_BITCODE ocml.bc PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/amdgcn/bitcode REQUIRED)
find_library(KRN_ROCR hsa-runtime64 REQUIRED)

set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels.hsaco)
add_custom_command(
  OUTPUT ${kernels}
  COMMAND ${KRN_CLANG} -target amdgcn-amd-amdhsa -mcpu=gfx90a -mcode-object-version=5 -cl-std=CL2.0 -O2
          -cl-fp32-correctly-rounded-divide-sqrt -mllvm -amdgpu-internalize-symbols
          --rocm-device-lib-path=${KRN_AMD_BITCODE}
          ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cl -o ${kernels}
  DEPENDS kernels.cl)

add_executable(test_hsa driver_test.cpp failure_test.cpp interpreter_test.cpp loop_test.cpp start_test.cpp
                        stores_test.cpp ${kernels})
target_compile_options(test_hsa PRIVATE -O0)
target_compile_definitions(test_hsa PRIVATE KRN_TEST_KERNELS="${kernels}" KRN_ROCR="${KRN_ROCR}")
target_link_libraries(test_hsa PRIVATE GTest::gtest_main krn_driver_hsa)
krn_precompile(test_hsa <gtest/gtest.h>)
add_dependencies(test_hsa hsa_simulator)

# A test that runs a command on the simulated AMD GPU.
function(krn_hsa_test name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/simulate hsa ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT KRN_BUILD_DIR=${PROJECT_BINARY_DIR})
endfunction()

krn_hsa_test(hsa $<TARGET_FILE:test_hsa>)

# The test of ordering is itself tested: it must fail when the barrier bit has no effect.
krn_hsa_test(hsa_without_barriers env KRN_SIMULATOR_IGNORE_BARRIERS=1 $<TARGET_FILE:test_hsa>
             --gtest_filter=Hsa.LaunchesRunInOrder)
set_tests_properties(hsa_without_barriers PROPERTIES PASS_REGULAR_EXPRESSION "the launches ran out of order")

krn_hsa_test(hsa_conformance env KRN_TEST_DEVICE=hsa ${test_environment} $<TARGET_FILE:test_conformance>)
krn_hsa_test(hsa_without_pcie_atomics env KRN_TEST_DEVICE=hsa KRN_SIMULATOR_NO_PCIE_ATOMICS=1 ${test_environment}
             $<TARGET_FILE:test_conformance> --gtest_filter=*Atomics.*)

set(on_hsa ${PROJECT_SOURCE_DIR}/tests/simulate hsa)
krn_command_test(hsa_cases ${on_hsa} ${cases} tests/drivers/hsa/held_rows.krn --quick --device hsa)
krn_command_test(hsa_loops ${on_hsa} ${KRN_PYTHON} tests/drivers/hsa/loops.py)
krn_command_test(hsa_schedules ${on_hsa} ${schedules} --device hsa)
krn_command_test(hsa_candidates ${on_hsa} ${candidates} --device hsa --target gfx90a --every 2 --changed 40)
krn_command_test(hsa_operations ${on_hsa} ${KRN_PYTHON} tests/operations/compare.py --krn $<TARGET_FILE:krn>
                 --device hsa)
krn_command_test(compile.gfx942.beside_hip ${KRN_PYTHON} tools/bench/amd/compare --krn $<TARGET_FILE:krn>)
krn_command_test(hsa_extern ${on_hsa} env KRN_DEVICE=hsa ${KRN_PYTHON} tests/cli/test_extern.py)
krn_command_test(hsa_generated_arrays ${on_hsa} ${generate} arrays --device hsa --first 100 --count 40)
krn_command_test(hsa_generated_stencils ${on_hsa} ${generate} stencils --device hsa --count 12 --points 70000)
krn_command_test(hsa_generated_windows ${on_hsa} ${generate} windows --device hsa --count 40)
krn_command_test(hsa_generated_reductions ${on_hsa} ${generate} reductions --device hsa --count 30 --points 100000)
krn_command_test(hsa_generated_scatters ${on_hsa} ${generate} scatters --device hsa --count 30 --points 12000)
krn_command_test(hsa_generated_portable ${on_hsa} ${generate} portable --device cpu,hsa --first 100 --count 12 --points 30000)
krn_command_test(hsa_generated_steps ${on_hsa} ${generate} steps --device hsa --count 30)
krn_command_test(hsa_generated_device ${on_hsa} ${generate} device --device hsa --first 100 --count 30)
