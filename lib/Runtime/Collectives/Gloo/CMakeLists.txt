# The runtime loads this library when the transport is "gloo", and so runs where Gloo is missing.
autopar_declare_folder(Runtime/Collectives/Gloo DEPENDS Runtime/Collectives)
find_package(Gloo QUIET CONFIG)
if(NOT Gloo_FOUND)
  message(STATUS "Building without the Gloo transport")
  return()
endif()
find_package(Threads REQUIRED)

add_library(autopar_gloo MODULE ${sources})
set_target_properties(autopar_gloo PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(autopar_gloo PRIVATE gloo Threads::Threads)
add_dependencies(autopar_runtime autopar_gloo)
