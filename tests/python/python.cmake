# The Python package, as it ships: `run` builds the wheel and installs it.
krn_command_test(python tests/python/run)
set_tests_properties(python PROPERTIES COST 1000)
