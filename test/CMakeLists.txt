add_subdirectory(unit)
if(AUTOPAR_BUILD_COMPILER)
  add_subdirectory(lit)
endif()
