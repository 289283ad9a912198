#include "autopar/Compiler/Probe.h"

#include "Command.h"

#include <climits>

namespace autopar {

static int runProbe(const Arguments &arguments) {
  auto nodes = static_cast<int>(arguments.getCount("--machines", 1, INT_MAX).value_or(1));
  writeOutput(arguments.getText("-o", "-"), probeNode(nodes));
  return 0;
}

Command getProbeCommand() {
  std::vector<Flag> flags = {{"-o", "FILE", "Where to write it; default: print it"},
                             {"--machines", "N", "Describe this many nodes like it"}};
  return {"probe", "Measure this machine's CPUs, and write a cluster file", "", flags, runProbe};
}

} // namespace autopar
