find_program(KRN_CLANG clang-22 REQUIRED)
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels.spv)
add_custom_command(
  OUTPUT ${kernels}
  COMMAND ${KRN_CLANG} --target=spirv64v1.2 -O2 -c ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cl -o ${kernels}
  DEPENDS kernels.cl)

add_executable(test_level_zero driver_test.cpp ${kernels})
target_compile_options(test_level_zero PRIVATE -O0)
target_compile_definitions(test_level_zero PRIVATE KRN_TEST_KERNELS="${kernels}")
target_link_libraries(test_level_zero PRIVATE GTest::gtest_main krn_driver_level_zero)
add_dependencies(test_level_zero krn_ze_simulator)

# A test that runs COMMAND on the test driver, with the variables in WITH. It passes if it prints EXPECT, where given.
function(krn_ze_test name)
  cmake_parse_arguments(TEST "" "EXPECT" "WITH;COMMAND" ${ARGN})
  krn_command_test(ze_${name} env ${TEST_WITH} tests/simulate ze ${TEST_COMMAND})
  set_tests_properties(ze_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${TEST_EXPECT}")
endfunction()

set(driver_test $<TARGET_FILE:test_level_zero>)
krn_ze_test(driver COMMAND ${driver_test} --gtest_filter=-*Wrap)
krn_ze_test(timer COMMAND ${driver_test} --gtest_filter=*Wrap)
krn_ze_test(needs_barriers WITH KRN_ZE_IGNORE_BARRIERS=1 COMMAND ${driver_test} --gtest_filter=*KeepsOrder
            EXPECT "the commands ran out of order")

set(krn $<TARGET_FILE:krn>)
set(run_cases ${KRN_PYTHON} tests/run_cases.py --krn ${krn} --device ze --quick)
krn_ze_test(conformance WITH KRN_TEST_DEVICE=ze COMMAND $<TARGET_FILE:test_conformance>)
krn_ze_test(beside_hsa COMMAND tests/simulate hsa $<TARGET_FILE:test_conformance> --gtest_filter=AllDevices.*
            EXPECT "It came through.* hsa:0 ze:0.* cpu")
krn_ze_test(cases COMMAND ${run_cases} tests/cases docs/examples --share 0/3 --always tests/cases/groups/
            --thin tests/cases/language/)
set(widths 8 32)
foreach(width IN LISTS widths)
  list(FIND widths ${width} turn)
  krn_ze_test(cases_width${width} WITH KRN_SIMULATOR_SEED=${width}
              COMMAND ${run_cases} --flags=--subgroup-size=${width} tests/cases/groups --share ${turn}/2)
endforeach()
krn_ze_test(without_f64 WITH KRN_ZE_NO_F64=1
            COMMAND ${run_cases} tests/drivers/level_zero/without_f64.krn)
foreach(kind shared host)
  krn_ze_test(concurrent_${kind} WITH KRN_TEST_DEVICE=ze KRN_ZE_CONCURRENT=${kind}
              COMMAND $<TARGET_FILE:test_conformance> --gtest_filter=*Atomics.*:*Host*)
endforeach()
krn_ze_test(no_room_to_stage WITH KRN_TEST_DEVICE=ze KRN_MEMORY_LIMIT=32M
            COMMAND $<TARGET_FILE:test_conformance> --gtest_filter=*Atomics.SayWhen*)
krn_ze_test(without_host_calls WITH KRN_ZE_NO_CONCURRENT_ACCESS=1
            COMMAND ${krn} run tests/cases/core/heap_and_host.krn unbound --device ze y=[0]
            EXPECT "ze:0 cannot call host function `lookup`: its kernels cannot share memory with the host while they run")
krn_ze_test(tensor_ops COMMAND ${KRN_PYTHON} tests/tensor_ops/run.py --krn ${krn} --device ze --types f32 --share 0/4)
krn_ze_test(extern WITH KRN_DEVICE=ze COMMAND ${KRN_PYTHON} tests/cli/test_extern.py)
krn_ze_test(generated_arrays COMMAND ${generate} arrays --device ze --first 200 --count 5)
krn_ze_test(generated_device COMMAND ${generate} device --device ze --first 200 --count 8)
krn_ze_test(generated_portable COMMAND ${generate} portable --device cpu,ze --first 88 --count 4 --points 30000)
