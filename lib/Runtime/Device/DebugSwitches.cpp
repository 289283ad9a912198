#include "autopar/Runtime/Device/DebugSwitches.h"

#include "autopar/Support/Launcher.h"

namespace autopar {

DebugSwitches DebugSwitches::fromEnvironment() {
  return {isSwitchedOn("AUTOPAR_POISON"),
          isSwitchedOn("AUTOPAR_EAGER_WAIT"),
          isSwitchedOn("AUTOPAR_CUDA_GRAPHS", /*byDefault=*/true),
          isSwitchedOn("AUTOPAR_CUDNN", /*byDefault=*/true),
          isSwitchedOn("AUTOPAR_AMX", /*byDefault=*/true),
          isSwitchedOn("AUTOPAR_GROUPED_MATMUL", /*byDefault=*/true),
          isSwitchedOn("AUTOPAR_EPILOGUES", /*byDefault=*/true)};
}

} // namespace autopar
