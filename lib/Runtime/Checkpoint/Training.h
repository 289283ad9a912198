#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_TRAINING_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_TRAINING_H

#include "Manifest.h"
#include "autopar/Executable/LoadedExecutable.h"

// What the state that the compiler adds means. Its names are part of the checkpoint format.

namespace autopar::checkpoint {

constexpr std::string_view callsName = "ap.calls";
constexpr std::string_view dgcCallsName = "ap.dgc_calls";
constexpr std::string_view lossScaleName = "ap.loss_scale";
/// In the place of each weight's step, version 1 and its executables have this one count.
constexpr std::string_view updatesName = "ap.updates";

/// What checkpoints need to know of an executable's strategy.
struct Training {
  explicit Training(const LoadedExecutable &executable);

  int64_t getReplica(int rank) const { return mesh.getIndex(rank, localAxes); }

  const Mesh &mesh;
  MergeSettings merge;
  /// Under local SGD, the axes along which state may differ although its layout says otherwise.
  Axes localAxes;
};

/// Whether the tensor's first dimension gives each replica one row, and the rows add up.
bool hasPartialSums(const TensorSpec &spec);

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_TRAINING_H
