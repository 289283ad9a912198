autopar_unit_test(core-tests autopar_core)
