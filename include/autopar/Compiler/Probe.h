#ifndef AUTOPAR_COMPILER_PROBE_H
#define AUTOPAR_COMPILER_PROBE_H

#include <string>

namespace autopar {

/// Times matmuls, kernels and collectives on all of this node's cores at once, and returns a
/// cluster file of `nodes` like it. Takes a few seconds. Throws Error.
std::string probeNode(int nodes = 1);

} // namespace autopar

#endif // AUTOPAR_COMPILER_PROBE_H
