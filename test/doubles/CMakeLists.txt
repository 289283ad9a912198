# Stand-ins for NVIDIA's libraries. Each has the real one's soname, so LD_LIBRARY_PATH=build/doubles
# puts it in that one's place. A test that includes Double.h links to `cuda_double`.

find_package(Threads REQUIRED)
add_custom_target(doubles)

# Builds lib<name>.so.<version> from the sources in `folder`, as the target <name>_double.
function(autopar_double folder name version)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  set(target ${name}_double)
  add_library(${target} SHARED ${sources})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${version} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/doubles)
  target_include_directories(${target} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC autopar_cuda_headers PRIVATE Threads::Threads ${ARGN})
  # They have threads and state that must outlive a dlclose.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  add_dependencies(doubles ${target})
endfunction()

autopar_double(Driver cuda 1 ${CMAKE_DL_LIBS})
set_source_files_properties(Driver/Fiber.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(Driver/Ptx.cpp PROPERTIES
  COMPILE_DEFINITIONS AUTOPAR_GPU_TO_HOST="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/gpu-to-host")

autopar_double(CublasLt cublasLt 13 cuda_double)
autopar_double(Nccl nccl 2 cuda_double)
autopar_double(Cudnn cudnn 9 cuda_double)
target_include_directories(cudnn_double PRIVATE ${PROJECT_SOURCE_DIR}/include)

if(AUTOPAR_BUILD_COMPILER)
  file(GLOB sources CONFIGURE_DEPENDS GpuToHost/*.cpp)
  add_executable(gpu-to-host ${sources})
  target_link_libraries(gpu-to-host PRIVATE autopar_compiler)
  add_dependencies(doubles gpu-to-host)
endif()
