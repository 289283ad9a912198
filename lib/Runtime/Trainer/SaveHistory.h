#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_SAVEHISTORY_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_SAVEHISTORY_H

#include "Divergence.h"
#include "Runtime/Checkpoint/Claims.h"
#include "autopar/Support/Paths.h"

namespace autopar {

/// What a trainer remembers, so that its saves destroy nothing of value.
struct SaveHistory {
  DivergenceCheck divergence;
  checkpoint::Claims claims;
  /// The files that the trainer's weights were read from.
  std::vector<NamedPath> sources;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_SAVEHISTORY_H
