# The tests that go through the `krn` command or the JIT's library.

# Debian's NumPy belongs to Debian's Python, which need not be the first on the PATH.
find_program(KRN_PYTHON python3 HINTS /usr/bin REQUIRED)
set(test_environment KRN=$<TARGET_FILE:krn> KRN_BUILD_DIR=${PROJECT_BINARY_DIR} PYTHONDONTWRITEBYTECODE=1
                     OPENBLAS_NUM_THREADS=1 KRN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

# Status 77 says that the machine lacks what the test needs.
function(krn_command_test name)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_environment}" SKIP_RETURN_CODE 77 TIMEOUT 1500)
endfunction()

set(cases ${KRN_PYTHON} tests/run_cases.py --krn $<TARGET_FILE:krn> tests/cases docs/examples)
krn_command_test(cases.cpu ${cases})
# The cases about groups run at every width, and the widths share out the rest.
set(widths 8 16 32 64)
foreach(width IN LISTS widths)
  list(FIND widths ${width} turn)
  krn_command_test(cases.cpu.width${width} ${cases} --quick --flags=--subgroup-size=${width} --share ${turn}/4
                   --always tests/cases/groups/)
endforeach()
krn_command_test(cases.cpu.plain ${cases} --quick "--flags=--no-fuse --no-optimise")
krn_command_test(cases.cuda ${cases} --device cuda --skip-if-absent)
# These kernels have hundreds of entries, so they are only run, which compiles few of them.
set(schedules ${KRN_PYTHON} tests/run_cases.py --krn $<TARGET_FILE:krn> tests/schedules)
krn_command_test(schedules.cpu ${schedules})
set(candidates ${KRN_PYTHON} tests/schedules/candidates.py --krn $<TARGET_FILE:krn>)
krn_command_test(schedules.candidates ${candidates})
krn_command_test(schedules.cuda ${schedules} --device cuda --skip-if-absent)
krn_command_test(plans ${KRN_PYTHON} tests/plans/run.py --krn $<TARGET_FILE:krn>)
# The heap needs 50 MiB, and cannot double.
krn_command_test(heap_limit env KRN_MEMORY_LIMIT=52M ${KRN_PYTHON} tests/run_cases.py --krn $<TARGET_FILE:krn>
                 tests/cases/core/heap_and_host.krn)
krn_command_test(tensor_ops ${KRN_PYTHON} tests/tensor_ops/run.py --krn $<TARGET_FILE:krn>)
krn_command_test(tensor_ops.edges ${KRN_PYTHON} tests/tensor_ops/edges.py --krn $<TARGET_FILE:krn>)
set(differences ${KRN_PYTHON} tests/gradients/differences.py --krn $<TARGET_FILE:krn>)
krn_command_test(gradients.cpu ${differences} algebra exponentials angles complex_numbers nests recursive_halves offsets periodic windows
                 three_levels --every 3)
krn_command_test(gradients.second ${differences} --second one_value_from_all)
krn_command_test(gradients.hsa tests/simulate hsa ${differences} --device hsa triangle tiles)
krn_command_test(gradients.ze tests/simulate ze ${differences} --device ze breaks tree)
# The language's forms and the gradients are gone before code is generated.
set(thin --thin "tests/cases/(language|gradients)/")
krn_command_test(compile.sm_90 ${cases} ${thin} --target sm_90)
# These chips share a code generator, so they share out the cases.
set(amd_chips gfx90a gfx942 gfx1100 gfx1201)
foreach(target IN LISTS amd_chips)
  list(FIND amd_chips ${target} turn)
  krn_command_test(compile.${target} ${cases} ${thin} --target ${target} --share ${turn}/4)
endforeach()
# Intel's compiler takes seconds for each case. The Level Zero simulator validates and runs many more.
krn_command_test(compile.spirv ${cases} --target spirv --share 0/18)

krn_command_test(bundles.cpu ${KRN_PYTHON} tests/bundles/run.py cpu cpu)
krn_command_test(bundles.hsa tests/simulate hsa ${KRN_PYTHON} tests/bundles/run.py hsa gfx90a)
krn_command_test(bundles.ze tests/simulate ze ${KRN_PYTHON} tests/bundles/run.py ze spirv)
if(TARGET cuda_stand_in)
  krn_command_test(bundles.cuda_stand_in env LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_stand_in> ${KRN_PYTHON}
                   tests/bundles/run.py cuda sm_80 stand-in)
endif()

set(generate ${KRN_PYTHON} tests/generate/run.py --krn $<TARGET_FILE:krn> --shrink 10)
krn_command_test(generated.arrays ${generate} arrays --count 40)
krn_command_test(generated.windows ${generate} windows --first 100 --count 15)
krn_command_test(generated.stencils ${generate} stencils --count 30)
krn_command_test(generated.device ${generate} device --count 40)
krn_command_test(generated.products ${generate} products --count 25)
krn_command_test(generated.chains ${generate} chains --count 8)
krn_command_test(generated.reductions ${generate} reductions --count 40)
krn_command_test(generated.points ${generate} points --count 60)
krn_command_test(generated.swaps ${generate} swaps --count 12)
krn_command_test(generated.lengths tests/simulate hsa ${generate} lengths --device hsa --count 30 --points 40000)
krn_command_test(generated.orders ${generate} orders --count 25)
krn_command_test(generated.gradients ${generate} gradients --count 12)
krn_command_test(generated.portable ${generate} portable --count 16)
foreach(family scatters steps)
  krn_command_test(generated.${family} ${generate} ${family} --count 30)
endforeach()
foreach(family overlaps checks sums)
  krn_command_test(generated.${family} ${generate} ${family} --count 60)
endforeach()

file(GLOB scripts CONFIGURE_DEPENDS cli/test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "cli.\\1" name ${script})
  krn_command_test(${name} ${KRN_PYTHON} ${script})
endforeach()

foreach(name server neovim)
  krn_command_test(editors.${name} ${KRN_PYTHON} tests/editors/test_${name}.py)
endforeach()

krn_command_test(layers ${KRN_PYTHON} tests/layers.py)
krn_command_test(messages ${KRN_PYTHON} tests/messages/audit.py)

krn_test(jit krn_jit ${CMAKE_DL_LIBS})
set_tests_properties(jit PROPERTIES ENVIRONMENT "${test_environment}")
