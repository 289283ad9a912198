# Two programs that embed an installed runtime:
#
#   cmake -S examples/embed -B /tmp/embed -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/embed

cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES C CXX)

if(NOT TARGET autopar::runtime)
  find_package(autopar 0.1 REQUIRED)
endif()

add_executable(embed-c train.c)
target_link_libraries(embed-c PRIVATE autopar::c)

add_executable(embed-cpp executor.cpp)
target_link_libraries(embed-cpp PRIVATE autopar::runtime)
