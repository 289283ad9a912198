autopar_unit_test(compiler-tests autopar_compiler autopar_runtime)
target_precompile_headers(compiler-tests PRIVATE <autopar/Passes/Passes.h>)
