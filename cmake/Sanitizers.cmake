# What AUTOPAR_SANITIZE does. scripts/sanitize makes and tests both builds.

if(AUTOPAR_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  # ASan misses an index that is past a container's end but inside its allocation.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(AUTOPAR_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
  # With this macro protobuf's maps have members that its installed library lacks.
  add_compile_options(-U__SANITIZE_THREAD__)
  # TSan's operator new cannot be replaced, as tests that count allocations do. It still sees malloc.
  add_link_options(-fno-sanitize-link-c++-runtime)
else()
  message(FATAL_ERROR "AUTOPAR_SANITIZE is '${AUTOPAR_SANITIZE}'; it takes address or thread")
endif()
if(AUTOPAR_BUILD_COMPILER OR NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "AUTOPAR_SANITIZE needs clang and AUTOPAR_BUILD_COMPILER=OFF")
endif()
add_compile_options(${sanitizers} -gline-tables-only -fno-omit-frame-pointer)
add_link_options(${sanitizers})
set(AUTOPAR_CHEAP_LEVEL -O0)
