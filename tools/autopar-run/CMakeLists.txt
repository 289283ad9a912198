add_executable(autopar-run main.cpp)
target_compile_definitions(autopar-run PRIVATE AUTOPAR_RUN_VERSION="${PROJECT_VERSION}")
target_link_libraries(autopar-run PRIVATE autopar_run)
