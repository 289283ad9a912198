add_executable(autopar Main.cpp)
target_link_libraries(autopar PRIVATE autopar_compiler)
target_compile_definitions(autopar PRIVATE AUTOPAR_VERSION="${PROJECT_VERSION}")
