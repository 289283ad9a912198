# The runtime loads this library when the transport is "mpi", and so runs where MPI is missing.
autopar_declare_folder(Runtime/Collectives/Mpi DEPENDS Runtime/Collectives)
find_package(MPI COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "Building without the MPI transport")
  return()
endif()
find_package(Threads REQUIRED)

add_library(autopar_mpi MODULE ${sources})
set_target_properties(autopar_mpi PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_definitions(autopar_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(autopar_mpi PRIVATE MPI::MPI_C Threads::Threads)
add_dependencies(autopar_runtime autopar_mpi)
