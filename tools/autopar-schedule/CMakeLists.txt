add_executable(autopar-schedule Main.cpp Picture.cpp)
target_link_libraries(autopar-schedule PRIVATE autopar_command_line)

add_custom_target(pictures
  COMMAND ${CMAKE_COMMAND} -DTOOL=$<TARGET_FILE:autopar-schedule>
          -P ${CMAKE_CURRENT_SOURCE_DIR}/Pictures.cmake
  DEPENDS autopar-schedule
  VERBATIM)
