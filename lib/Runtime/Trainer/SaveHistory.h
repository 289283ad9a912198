#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_SAVEHISTORY_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_SAVEHISTORY_H

#include "Divergence.h"
#include "Runtime/Checkpoint/Claims.h"
#include "autopar/Support/Paths.h"

namespace autopar {

class SaveThread;

/// What a trainer remembers, so that its saves destroy nothing of value.
struct SaveHistory {
  /// Waits for a background save.
  ~SaveHistory();

  /// Waits in all processes for a background save, and returns its number if there was one. Throws
  /// Error if it has failed.
  std::optional<int64_t> finishBackgroundSave(World &world);

  DivergenceCheck divergence;
  /// A background save uses these, so finish it first.
  checkpoint::Claims claims;
  /// The files that the trainer's weights were read from.
  std::vector<NamedPath> sources;
  /// The save that `finishBackgroundSave` has yet to wait for. All processes have one, or none has.
  std::shared_ptr<SaveThread> background;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_SAVEHISTORY_H
