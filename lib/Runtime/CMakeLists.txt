find_package(Threads REQUIRED)
find_package(dlpack REQUIRED)
find_package(nlohmann_json REQUIRED)

autopar_sources(sources)
add_library(autopar_runtime SHARED ${sources})
target_link_libraries(autopar_runtime
  PUBLIC autopar_core dlpack::dlpack Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
