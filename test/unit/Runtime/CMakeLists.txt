autopar_unit_test(runtime-tests autopar_runtime)
set_source_files_properties(FixtureTest.cpp PROPERTIES
  COMPILE_DEFINITIONS FIXTURES="${PROJECT_SOURCE_DIR}/test/fixtures")

# Two kernel libraries with the same symbols, which name no other library, like the compiler's.
foreach(variant 1 2)
  set(kernels runtime-test-kernels-${variant})
  add_library(${kernels} MODULE Kernels.c)
  target_compile_definitions(${kernels} PRIVATE VARIANT=${variant})
  target_compile_options(${kernels} PRIVATE -fno-sanitize=all)
  target_link_options(${kernels} PRIVATE -nostdlib -fno-sanitize=all)
  set_target_properties(${kernels} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  add_dependencies(runtime-tests ${kernels})
  target_compile_definitions(runtime-tests PRIVATE KERNELS_${variant}="$<TARGET_FILE:${kernels}>")
endforeach()
# This one stays loaded after it is closed, and so keeps its path taken.
target_link_options(runtime-test-kernels-2 PRIVATE LINKER:-z,nodelete)

add_test(NAME matmuls-without-amx COMMAND runtime-tests --gtest_filter=*MatrixTest*:*MatmulTest*f32)
set_tests_properties(matmuls-without-amx PROPERTIES ENVIRONMENT AUTOPAR_AMX=0)
# Whichever way the processor takes by itself, both run.
foreach(setting 0 1)
  add_test(NAME bf16-operands-${setting} COMMAND runtime-tests --gtest_filter=*MatmulTest*bf16:*AttentionTest*bf16:*ConvolutionTest*bf16)
  set_tests_properties(bf16-operands-${setting} PROPERTIES ENVIRONMENT AUTOPAR_BF16=${setting})
endforeach()
