# These parts stay out of the runtime, which leaves signals and the standard output to its embedder.
autopar_sources(sources)
list(FILTER sources EXCLUDE REGEX "/Main.cpp$")
add_library(autopar_run STATIC ${sources})
target_include_directories(autopar_run PUBLIC .)
target_link_libraries(autopar_run PUBLIC autopar_runtime autopar_command_line
                                  PRIVATE autopar_core_settings)

add_executable(autopar-run Main.cpp)
target_link_libraries(autopar-run PRIVATE autopar_run)
