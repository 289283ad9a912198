find_program(AUTOPAR_LIT NAMES lit llvm-lit NAMES_PER_DIR HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
foreach(tool FileCheck not split-file)
  if(NOT EXISTS ${LLVM_TOOLS_BINARY_DIR}/${tool})
    message(FATAL_ERROR "The lit suite needs ${tool} in ${LLVM_TOOLS_BINARY_DIR}; install LLVM's "
                        "test tools (Debian: llvm-22-tools), or set AUTOPAR_BUILD_TESTS=OFF")
  endif()
endforeach()

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_test(NAME lit COMMAND ${AUTOPAR_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR})
