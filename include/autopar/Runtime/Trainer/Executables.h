#ifndef AUTOPAR_RUNTIME_TRAINER_EXECUTABLES_H
#define AUTOPAR_RUNTIME_TRAINER_EXECUTABLES_H

#include "autopar/Executable/LoadedExecutable.h"

#include <map>
#include <memory>

namespace autopar {

/// One executable for each batch shape. They take turns on one state.
struct Executables : std::vector<std::shared_ptr<const LoadedExecutable>> {
  using vector::vector;
  template <typename Loaded>
  Executables(std::shared_ptr<Loaded> only) : vector(1, std::move(only)) {}
};

/// Throws Error unless all hold the same state in the same places and mean the same by it, and no
/// two take the same batch.
void requireSharedState(const Executables &executables);

/// Throws Error unless the last shares the first one's state, or only reads a part of it: it does
/// not train, or its optimizer is of the type "gradients".
void requireAddable(const Executables &executables);
/// For a reader: by the offset of each of its tensors on a rank, the distance to the holder's.
std::map<int64_t, int64_t> findStateShifts(const LoadedExecutable &holder,
                                           const LoadedExecutable &other, int rank);

/// The batch that an executable takes: "input_ids [8, 128], labels [8, 128]".
std::string describeBatch(const LoadedExecutable &executable);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_TRAINER_EXECUTABLES_H
