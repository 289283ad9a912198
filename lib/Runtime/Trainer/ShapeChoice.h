#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_SHAPECHOICE_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_SHAPECHOICE_H

#include "autopar/Runtime/Trainer.h"

namespace autopar {

/// What errors call the processes' first rendezvous in a step or an evaluation.
inline constexpr std::string_view checkingTheBatch = "checking the batch";

/// Whether an executable's inputs have the names and shapes of the batch's tensors.
bool takesBatch(const LocalRanks &ranks, int shape, const Batch &batch);

/// The executable that `fits` the batch, or the only one. All processes call it together, and all
/// choose the same or throw Error.
int chooseShape(const LocalRanks &ranks, const Batch &batch, FunctionRef<bool(int shape)> fits);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_SHAPECHOICE_H
