# The math functions against MPFR, at a small sample of the points behind docs/accuracy.md.
set(accuracy ${KRN_PYTHON} tests/accuracy/run.py --krn $<TARGET_FILE:krn>)
krn_command_test(accuracy.cpu ${accuracy})
krn_command_test(accuracy.portable ${accuracy} --fp portable --types f32 f64)
krn_command_test(accuracy.libclc_on_host ${accuracy} --device libclc)
krn_command_test(accuracy.hsa tests/simulate hsa ${accuracy} --device hsa)
krn_command_test(accuracy.ze tests/simulate ze ${accuracy} --device ze --types f32 f64)
krn_command_test(accuracy.cuda ${accuracy} --device cuda)
krn_command_test(accuracy.cuda_without_toolkit env CUDA_HOME=${CMAKE_CURRENT_BINARY_DIR}/no-toolkit ${accuracy}
                 --device cuda)
