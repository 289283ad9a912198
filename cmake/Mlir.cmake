# Checks the MLIR that was found, and defines how the compiler's libraries are built.

if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "autopar needs MLIR 22, but ${MLIR_DIR} is ${LLVM_PACKAGE_VERSION}; "
                      "set MLIR_DIR to <prefix>/lib/cmake/mlir")
endif()
if(NOT TARGET MLIR OR NOT TARGET LLVM)
  message(FATAL_ERROR "autopar needs the shared libMLIR and libLLVM (LLVM_BUILD_LLVM_DYLIB=ON)")
endif()

add_library(autopar_mlir INTERFACE)
target_include_directories(autopar_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(autopar_mlir INTERFACE MLIR LLVM)
# The compiler spends its time inside LLVM, so its own code gains nothing from more.
target_compile_options(autopar_mlir INTERFACE $<$<NOT:$<CONFIG:Debug>>:-O1>)
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(autopar_mlir INTERFACE -fno-rtti)
endif()

# Runs mlir-tblgen on `source` with the flags that follow, and appends the output to `generated`.
function(autopar_tablegen output source)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${output})
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${AUTOPAR_TBLGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output} -d ${output}.d --write-if-changed
    DEPENDS ${source}
    DEPFILE ${output}.d)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()
