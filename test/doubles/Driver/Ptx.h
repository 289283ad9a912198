#ifndef AUTOPAR_TEST_DOUBLES_DRIVER_PTX_H
#define AUTOPAR_TEST_DOUBLES_DRIVER_PTX_H

#include "Double.h"
#include "Lowered.h"

namespace autopar::doubles {

struct Entry {
  std::string name;
  size_t numParameters = 0;
  /// Whether they are the elements of one array.
  bool isPacked = false;
  unsigned maxThreads = 1024, requiredThreads = 0;
};

/// Why a module cannot be loaded, which is no fault of the caller's.
struct JitError {
  std::string log;
  CUresult result = CUDA_ERROR_INVALID_PTX;
};

/// Reads the directives of PTX, not its instructions. Throws JitError if the machine would refuse
/// them.
std::vector<Entry> readEntries(const std::string &ptx, const Settings &settings);

/// Loads what gpu-to-host makes of the MLIR that the compiler dumped for `ptx`, and finds `name`
/// there. Throws a Violation if it cannot.
void *loadLowered(std::string_view ptx);
const LoweredKernel &findLowered(void *library, const std::string &name);

} // namespace autopar::doubles

#endif // AUTOPAR_TEST_DOUBLES_DRIVER_PTX_H
