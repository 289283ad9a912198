# Draws each schedule into docs/pictures with TOOL. With CHECK it writes nothing, and fails if a
# picture is stale.
cmake_minimum_required(VERSION 3.25)

foreach(schedule gpipe 1f1b interleaved zb-h1 zb-v)
  execute_process(COMMAND ${TOOL} ${schedule} --stages=4 --micro-batches=8 --svg
                  OUTPUT_VARIABLE picture COMMAND_ERROR_IS_FATAL ANY)
  get_filename_component(path ${CMAKE_CURRENT_LIST_DIR}/../../docs/pictures/${schedule}.svg ABSOLUTE)
  if(NOT CHECK)
    file(WRITE ${path} "${picture}")
    continue()
  endif()
  set(stored "")
  if(EXISTS ${path})
    file(READ ${path} stored)
  endif()
  if(NOT "${stored}" STREQUAL "${picture}")
    message(SEND_ERROR "${path} is out of date; run: cmake --build build --target pictures")
  endif()
endforeach()
