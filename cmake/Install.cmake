# What `cmake --install` and CPack give. The components are `runtime`, which is all that a worker
# needs; `development`, for programs that embed it; and `compiler`.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Installed files find each other wherever the prefix moves, and LLVM where it was.
function(autopar_install component)
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  foreach(target ${ARGN})
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES
        INSTALL_RPATH "$ORIGIN;$ORIGIN/${libraries}" INSTALL_RPATH_USE_LINK_PATH ON)
      install(TARGETS ${target} COMPONENT ${component}
              LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT ${component})
    endif()
  endforeach()
endfunction()

autopar_install(runtime autopar_core autopar_runtime autopar_mpi autopar_gloo autopar-run)
install(FILES LICENSE TYPE DOC COMPONENT runtime)

install(DIRECTORY include/autopar-c TYPE INCLUDE COMPONENT development)
# The C++ headers that the docs show, and those that they include.
set(headers Core/Executable.h Core/File.h Core/Means.h Core/Topology.h Runtime/Checkpoint.h
            Runtime/Trainer.h Runtime/Wire.h report.pb.h strategy.pb.h)
while(headers)
  list(POP_FRONT headers header)
  if(header IN_LIST installed_headers)
    continue()
  endif()
  list(APPEND installed_headers ${header})
  set(file ${PROJECT_SOURCE_DIR}/include/autopar/${header})
  if(EXISTS ${file})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(STRINGS ${file} included REGEX "^#include \"autopar/")
    list(TRANSFORM included REPLACE "^#include \"autopar/(.*)\"$" "\\1")
    list(APPEND headers ${included})
  else()
    set(file ${PROJECT_BINARY_DIR}/include/autopar/${header})
  endif()
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${file} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/autopar/${folder}
          COMPONENT development)
endwhile()
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/autopar)
configure_package_config_file(cmake/autoparConfig.cmake.in autoparConfig.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(autoparConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/autoparConfig.cmake
              ${PROJECT_BINARY_DIR}/autoparConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT development)

if(AUTOPAR_BUILD_COMPILER)
  autopar_install(compiler autopar_compiler autopar autopar-opt autopar-schedule)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
include(CPack)
