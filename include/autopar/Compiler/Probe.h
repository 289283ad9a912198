#ifndef AUTOPAR_COMPILER_PROBE_H
#define AUTOPAR_COMPILER_PROBE_H

#include <string>

namespace autopar {

/// Times matmuls, kernels and collectives on all of this machine's cores at once, and returns a
/// cluster file of `machines` like it. Takes a few seconds. Throws Error.
std::string probeMachine(int machines = 1);

} // namespace autopar

#endif // AUTOPAR_COMPILER_PROBE_H
