# Gives krn::mpi where there is an MPI. It is a header, so it is built with the user's own.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
set(krn_mpi_FOUND ${MPI_CXX_FOUND})
if(krn_mpi_FOUND AND NOT TARGET krn::mpi)
  # In another project's build, krn is a folder of its own, and an imported target would be seen only there.
  if(TARGET krn_runtime)
    add_library(krn::mpi INTERFACE IMPORTED GLOBAL)
  else()
    add_library(krn::mpi INTERFACE IMPORTED)
  endif()
  target_link_libraries(krn::mpi INTERFACE krn::runtime MPI::MPI_CXX)
endif()
