# Gives krn::jit, krn::runtime, the command krn::krn, and krn_add_kernels.
include(${CMAKE_CURRENT_LIST_DIR}/krn-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/krn-add-kernels.cmake)

if(mpi IN_LIST krn_FIND_COMPONENTS)
  include(${CMAKE_CURRENT_LIST_DIR}/krn-mpi.cmake)
  if(krn_FIND_REQUIRED_mpi AND NOT krn_mpi_FOUND)
    set(krn_FOUND FALSE)
    set(krn_NOT_FOUND_MESSAGE "krn::mpi needs an MPI, such as Debian's libopenmpi-dev")
  endif()
endif()
