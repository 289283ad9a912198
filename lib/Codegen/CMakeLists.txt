autopar_compiler_part(autopar_codegen)
set_source_files_properties(Cpu/Link.cpp PROPERTIES
  COMPILE_DEFINITIONS AUTOPAR_LLD="${AUTOPAR_LLD}")
