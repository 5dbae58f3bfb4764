find_program(KRN_SPIRV_VAL spirv-val REQUIRED)

krn_test(codegen krn_codegen)
target_include_directories(test_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_definitions(test_codegen PRIVATE KRN_SPIRV_VAL="${KRN_SPIRV_VAL}")
add_dependencies(test_codegen krn-spirv)
