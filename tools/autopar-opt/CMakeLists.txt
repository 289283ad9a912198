add_executable(autopar-opt Main.cpp)
target_link_libraries(autopar-opt PRIVATE autopar_compiler)
