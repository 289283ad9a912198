# Looks for everything that the build needs, so that one error names all that is missing.

set(missing_names "")
set(missing_packages "")

# Notes `name` and its Debian package unless the variable `found` is true.
macro(autopar_require found name package)
  if(NOT ${found})
    list(APPEND missing_names "${name}")
    list(APPEND missing_packages ${package})
  endif()
endmacro()

# protoc must be of the headers' version, and an active conda environment puts its own first on
# the PATH.
find_path(Protobuf_INCLUDE_DIR google/protobuf/message.h)
find_program(Protobuf_PROTOC_EXECUTABLE protoc HINTS ${Protobuf_INCLUDE_DIR}/../bin)
autopar_require(Protobuf_INCLUDE_DIR "Protocol Buffers" libprotobuf-dev)
autopar_require(Protobuf_PROTOC_EXECUTABLE protoc protobuf-compiler)

find_package(nlohmann_json 3 QUIET)
autopar_require(nlohmann_json_FOUND nlohmann/json nlohmann-json3-dev)
find_package(CLI11 2 QUIET)
autopar_require(CLI11_FOUND CLI11 libcli11-dev)
find_package(dlpack QUIET)
autopar_require(dlpack_FOUND DLPack libdlpack-dev)
# Used as a header only.
find_path(AUTOPAR_XXHASH_INCLUDE xxhash.h)
autopar_require(AUTOPAR_XXHASH_INCLUDE xxHash libxxhash-dev)

find_path(AUTOPAR_DNNL_INCLUDE oneapi/dnnl/dnnl.h)
find_library(AUTOPAR_DNNL_LIBRARY dnnl)
autopar_require(AUTOPAR_DNNL_INCLUDE "oneDNN's headers" libdnnl-dev)
autopar_require(AUTOPAR_DNNL_LIBRARY oneDNN libdnnl-dev)

if(AUTOPAR_BUILD_COMPILER)
  find_package(MLIR QUIET CONFIG HINTS /usr/lib/llvm-22)
  autopar_require(MLIR_FOUND "MLIR 22" "libmlir-22-dev llvm-22-dev")
  find_program(AUTOPAR_TBLGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} /usr/lib/llvm-22/bin)
  autopar_require(AUTOPAR_TBLGEN mlir-tblgen mlir-22-tools)
  find_program(AUTOPAR_LLD NAMES ld.lld ld.lld-22 HINTS ${LLVM_TOOLS_BINARY_DIR})
  autopar_require(AUTOPAR_LLD ld.lld lld-22)
endif()

if(missing_names)
  list(JOIN missing_names ", " missing_names)
  list(REMOVE_DUPLICATES missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "autopar cannot find ${missing_names}. On Debian:\n"
                      "  apt-get install ${missing_packages}\n"
                      "Elsewhere, add their prefixes to CMAKE_PREFIX_PATH.")
endif()
