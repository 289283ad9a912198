autopar_unit_test(compiler-tests autopar_compiler autopar_runtime)
target_compile_definitions(compiler-tests PRIVATE EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
