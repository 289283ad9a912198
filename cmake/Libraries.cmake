# Defines the project's libraries: one for each folder of lib/, with the edges that it declares.

# Sets `variable` to every .cpp file in and below the current folder.
function(autopar_sources variable)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# "Runtime/Device" gives the target autopar_runtime_device.
function(autopar_target_of variable folder)
  string(MAKE_C_IDENTIFIER "autopar_${folder}" name)
  string(TOLOWER ${name} name)
  set(${variable} ${name}_objects PARENT_SCOPE)
endfunction()

# Declares that the code in lib/<folder> and include/autopar/<folder> may include that of the folders
# in DEPENDS, and what those may. HEADERS are further files of include/autopar that belong to it.
# A folder inside it that has been declared before is a library of its own. Sets `sources`.
function(autopar_declare_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 own "" "" "DEPENDS;HEADERS")
  list(JOIN own_DEPENDS " " edges)
  list(JOIN own_HEADERS " " headers)
  set_property(GLOBAL APPEND_STRING PROPERTY autopar_edges
               "library(${folder} \"${edges}\" \"${headers}\")\n")

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/${folder}/*.cpp)
  get_property(taken GLOBAL PROPERTY autopar_taken_sources)
  list(REMOVE_ITEM sources ${taken})
  set_property(GLOBAL APPEND PROPERTY autopar_taken_sources ${sources})
  set(sources ${sources} PARENT_SCOPE)
endfunction()

# Declares a folder, and builds it as an object library that becomes part of the shared library
# `shared`. It is compiled with the settings of the interface library <shared>_settings.
function(autopar_library shared folder)
  autopar_declare_folder(${folder} ${ARGN})
  if(NOT TARGET ${shared} OR NOT sources)
    return()
  endif()
  autopar_target_of(target ${folder})
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE ${shared}_settings)
  target_link_libraries(${shared} PRIVATE ${target})
  set_property(TARGET ${shared} APPEND PROPERTY autopar_parts ${target})
endfunction()

# Makes the build fail on an include that no declared edge allows.
function(autopar_check_includes)
  get_property(edges GLOBAL PROPERTY autopar_edges)
  set(table ${PROJECT_BINARY_DIR}/edges.cmake)
  file(CONFIGURE OUTPUT ${table} CONTENT "${edges}")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/*.cpp
       ${PROJECT_SOURCE_DIR}/lib/*.h ${PROJECT_SOURCE_DIR}/include/autopar/*.h)
  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  add_custom_command(
    OUTPUT includes.checked
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DEDGES=${table} -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch includes.checked
    DEPENDS ${files} ${table} ${script}
    COMMENT "Checking the includes between libraries")
  add_custom_target(autopar_includes ALL DEPENDS includes.checked)
endfunction()
