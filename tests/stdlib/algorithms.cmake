# std.scan, std.sort, std.random and std.fft on every back end.
set(algorithms ${KRN_PYTHON} tests/stdlib/algorithms.py --krn $<TARGET_FILE:krn>)
krn_command_test(algorithms.cpu ${algorithms})
krn_command_test(algorithms.cuda ${algorithms} --device cuda --skip-if-absent)
foreach(device hsa ze)
  krn_command_test(algorithms.${device} tests/simulate ${device} ${algorithms} --device ${device} --quick)
endforeach()
krn_command_test(algorithms.sanitized ${algorithms} --quick "--flags=--sanitize --subgroup-size=32")
foreach(width 8 64)
  krn_command_test(algorithms.width${width} ${algorithms} --quick --flags=--subgroup-size=${width}
                   scan_keeps_order scan_select sort_in_portions)
endforeach()
