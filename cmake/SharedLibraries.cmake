# The shared objects that the libraries of lib/ become part of, and how each one's code is compiled.

find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)

# Compiles the schemas that follow, in proto/autopar, into the object library `target`.
function(autopar_messages target)
  foreach(name ${ARGN})
    set(stem ${PROJECT_BINARY_DIR}/include/autopar/${name}.pb)
    set(schema ${PROJECT_SOURCE_DIR}/proto/autopar/${name}.proto)
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/include
      COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto
              --cpp_out ${PROJECT_BINARY_DIR}/include ${schema}
      DEPENDS ${schema})
    list(APPEND sources ${stem}.cc)
    list(APPEND headers ${stem}.h)
  endforeach()
  add_custom_target(${target}_headers DEPENDS ${headers})
  add_library(${target} OBJECT ${sources})
  add_dependencies(${target} ${target}_headers)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_compile_options(${target} PRIVATE -w ${AUTOPAR_CHEAP_LEVEL})
  target_link_libraries(${target} PRIVATE protobuf::libprotobuf)
endfunction()

# Shared, because the compiler and the runtime meet in one process and Protocol Buffers registers
# each message once.
autopar_messages(autopar_messages strategy report executable)
add_library(autopar_core SHARED)
target_link_libraries(autopar_core PUBLIC protobuf::libprotobuf Threads::Threads
                                   PRIVATE autopar_messages)
add_library(autopar_core_settings INTERFACE)
add_dependencies(autopar_core_settings autopar_messages_headers)
target_link_libraries(autopar_core_settings
  INTERFACE protobuf::libprotobuf nlohmann_json::nlohmann_json)

add_library(autopar_runtime SHARED)
add_library(autopar_runtime_settings INTERFACE)
# `omp simd` lets a loop's sums be reordered. It needs no OpenMP library. The loops stay scalar
# where they call the f64 exponential, which is no cause for a warning.
set(simd -fopenmp-simd $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
target_compile_options(autopar_runtime INTERFACE ${simd})
target_link_libraries(autopar_runtime PUBLIC autopar_core dlpack::dlpack PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(autopar_runtime_settings INTERFACE ${simd} -fvisibility-inlines-hidden)
target_include_directories(autopar_runtime_settings SYSTEM INTERFACE
  ${AUTOPAR_DNNL_INCLUDE} ${AUTOPAR_XXHASH_INCLUDE})
# oneDNN is loaded when first used, not linked: see OneDnn.h.
cmake_path(GET AUTOPAR_DNNL_LIBRARY PARENT_PATH dnnl_folder)
target_compile_definitions(autopar_runtime_settings INTERFACE AUTOPAR_DNNL_FOLDER="${dnnl_folder}")
target_link_libraries(autopar_runtime_settings INTERFACE
  autopar_core_settings dlpack::dlpack $<TARGET_NAME_IF_EXISTS:autopar_cuda_headers>)

if(AUTOPAR_BUILD_COMPILER)
  autopar_messages(autopar_import_messages onnx paddle)
  add_library(autopar_compiler SHARED)
  target_link_libraries(autopar_compiler PUBLIC autopar_mlir autopar_core
                                         PRIVATE autopar_runtime autopar_import_messages)
  add_library(autopar_compiler_settings INTERFACE)
  add_dependencies(autopar_compiler_settings autopar_generated autopar_import_messages_headers)
  target_compile_definitions(autopar_compiler_settings INTERFACE AUTOPAR_LLD="${AUTOPAR_LLD}")
  target_link_libraries(autopar_compiler_settings
    INTERFACE autopar_mlir autopar_core_settings dlpack::dlpack)

  # The generated code of each dialect's attributes has the same local names.
  set_source_files_properties(Dialect/Dist/Attributes.cpp Dialect/Exec/Dialect.cpp
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  add_library(autopar_precompiled OBJECT ${PROJECT_BINARY_DIR}/Empty.cpp)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Empty.cpp CONTENT "")
  target_link_libraries(autopar_precompiled PRIVATE autopar_compiler_settings)
  target_precompile_headers(autopar_precompiled PRIVATE Dialect/Precompiled.h)
endif()

# Applies the settings that a library cannot inherit, once all libraries exist.
function(autopar_finish_shared_libraries)
  if(AUTOPAR_BUILD_COMPILER)
    get_target_property(parts autopar_compiler autopar_parts)
    foreach(part ${parts})
      target_precompile_headers(${part} REUSE_FROM autopar_precompiled)
    endforeach()
  endif()
  if(AUTOPAR_SANITIZE STREQUAL "address")
    # The coverage that guides the fuzzers. Other programs ignore it.
    target_compile_options(autopar_core_settings INTERFACE -fsanitize=fuzzer-no-link)
  endif()
endfunction()
