find_package(GTest REQUIRED)

# One GoogleTest binary from the current folder's sources, linked to the libraries that follow.
function(autopar_unit_test name)
  autopar_sources(sources)
  add_executable(${name} ${sources})
  target_compile_options(${name} PRIVATE ${AUTOPAR_CHEAP_LEVEL})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# The environment that keeps Open MPI on shared memory and loopback.
file(STRINGS ../loopback.env loopback)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../loopback.env)

add_subdirectory(Core)
add_subdirectory(Runtime)
add_subdirectory(Transport)
add_subdirectory(Run)
if(AUTOPAR_CUDA)
  add_subdirectory(Gpu)
  add_subdirectory(GpuDoubles)
endif()
if(AUTOPAR_BUILD_COMPILER)
  add_subdirectory(Compiler)
endif()
