autopar_sources(sources)
add_executable(autopar ${sources})
target_link_libraries(autopar PRIVATE autopar_compiler autopar_runtime autopar_command_line
                                      nlohmann_json::nlohmann_json)
