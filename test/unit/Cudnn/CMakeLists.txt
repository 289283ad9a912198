# These ask the real cuDNN, which plans without a GPU if it finds the toolkit's stub of the driver.
find_library(AUTOPAR_CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${AUTOPAR_CUDNN_INCLUDE}/..
             PATH_SUFFIXES lib64 lib)
find_library(AUTOPAR_DRIVER_STUB cuda HINTS ${AUTOPAR_CUDA_INCLUDE}/..
             PATH_SUFFIXES lib64/stubs lib/stubs)
autopar_unit_test(cudnn-tests autopar_compiler autopar_runtime autopar_cuda_headers)
target_compile_definitions(cudnn-tests PRIVATE
  CUDNN_LIBRARY="${AUTOPAR_CUDNN_LIBRARY}" DRIVER_STUB="${AUTOPAR_DRIVER_STUB}")
set_tests_properties(cudnn-tests PROPERTIES SKIP_REGULAR_EXPRESSION "cuDNN is not installed")
