# Gives krn::jit, krn::runtime, the command krn::krn, and krn_add_kernels.
include(${CMAKE_CURRENT_LIST_DIR}/krn-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/krn-add-kernels.cmake)
