find_program(KRN_SPIRV_VAL spirv-val REQUIRED)
find_program(KRN_OCLOC ocloc)

krn_test(codegen krn_codegen krn_driver_cuda krn_driver_hsa krn_driver_level_zero krn_driver_opencl krn_driver_webgpu)
target_include_directories(test_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_definitions(test_codegen PRIVATE KRN_SPIRV_VAL="${KRN_SPIRV_VAL}" KRN_OCLOC="${KRN_OCLOC}"
                                                KRN_SCRATCH="${CMAKE_CURRENT_BINARY_DIR}/ocloc")
add_dependencies(test_codegen krn-spirv)

set(on_device $<TARGET_FILE:test_codegen> --gtest_filter=OnDevice.*)
krn_hsa_test(hsa_codegen env KRN_DEVICE=hsa ${on_device})
krn_ze_test(codegen WITH KRN_DEVICE=ze COMMAND ${on_device})
add_test(NAME codegen_without_toolkit COMMAND test_codegen --gtest_filter=*TakesEveryOperation/sm_90)
set_tests_properties(codegen_without_toolkit PROPERTIES ENVIRONMENT CUDA_HOME=${CMAKE_CURRENT_BINARY_DIR}/no-toolkit)
