function(krn_wgpu_test name)
  krn_command_test(wgpu_${name} tests/simulate wgpu ${ARGN})
endfunction()

set(krn $<TARGET_FILE:krn>)
set(run_cases ${KRN_PYTHON} tests/run_cases.py --krn ${krn} --quick)
# The limits in docs/devices.md.
set(limits "--may-refuse=WebGPU|this device has no|wgsl has no f64|of shared memory|cannot call host|sub-groups of|sanitizer works only")

krn_wgpu_test(conformance env KRN_TEST_DEVICE=wgpu $<TARGET_FILE:test_conformance>)
krn_wgpu_test(driver ${KRN_PYTHON} tests/drivers/webgpu/test_driver.py)
krn_wgpu_test(emulated ${run_cases} --device wgpu tests/drivers/webgpu)
# Vectors this narrow make sub-groups too small to use.
krn_wgpu_test(no_subgroups env LP_NATIVE_VECTOR_WIDTH=128 ${run_cases} --device wgpu ${limits} tests/cases/groups
              tests/drivers/webgpu --share 0/10 --always "halves|rounds")
# lavapipe takes up to a minute to compile one of the library's transforms.
krn_wgpu_test(cases ${run_cases} --device wgpu ${limits} tests/cases --only "^(?!tests/cases/stdlib)" --share 0/14)
krn_wgpu_test(library tests/if-slow ${run_cases} --device wgpu ${limits} tests/cases/stdlib docs/examples)
krn_wgpu_test(algorithms tests/if-slow ${KRN_PYTHON} tests/stdlib/algorithms.py --krn ${krn} --device wgpu --quick
              scan_sums scan_keeps_order scan_select sort_keys sort_is_stable sort_rows sort_top)
krn_wgpu_test(operations env KRN_DEVICE=wgpu $<TARGET_FILE:test_codegen> --gtest_filter=OnDevice.Every*:OnDevice.Pro*:OnDevice.Shu*)
krn_wgpu_test(accuracy ${KRN_PYTHON} tests/accuracy/run.py --krn ${krn} --device wgpu --types f32 f64)
krn_wgpu_test(generated_arrays ${generate} arrays --device wgpu --first 300 --count 4)
krn_wgpu_test(generated_device ${generate} device --device wgpu --first 300 --count 6)
krn_command_test(compile.wgsl ${run_cases} --target wgsl ${limits} tests/drivers/webgpu tests/cases/groups --share 0/4
                 --always tests/drivers/webgpu)
krn_command_test(compile.wgsl.all tests/if-slow ${run_cases} --target wgsl ${limits} tests/cases docs/examples)
