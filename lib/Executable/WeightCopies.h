#ifndef AUTOPAR_LIB_EXECUTABLE_WEIGHTCOPIES_H
#define AUTOPAR_LIB_EXECUTABLE_WEIGHTCOPIES_H

#include "autopar/Executable/LoadedExecutable.h"

namespace autopar {

/// The optimizer's state that starts as a copy of a weight is named after it: the f32 master of a
/// 16-bit parameter, and what a skipped gradient merge restores.
constexpr std::string_view masterSuffix = ".master", snapshotSuffix = ".before_merge";

/// For each state tensor, the index of the weight that it starts as a copy of, or -1. A copy has
/// the weight's shape, and its dtype or f32 for a 16-bit float.
std::vector<int> findOriginals(std::span<const TensorSpec> state);

} // namespace autopar

#endif // AUTOPAR_LIB_EXECUTABLE_WEIGHTCOPIES_H
