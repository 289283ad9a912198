#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_SHAPECHOICE_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_SHAPECHOICE_H

#include "autopar/Runtime/Trainer.h"

namespace autopar {

/// What errors call the processes' first rendezvous in a step or an evaluation.
inline constexpr std::string_view checkingTheBatch = "checking the batch";

/// The tensors of this process's `index`-th rank. Throws Error if the ranks cannot have as many.
std::span<const NamedTensor> getRankTensors(const LocalRanks &ranks, const Batch &batch,
                                            size_t index);

/// The executable whose inputs have the batch's names and shapes, or the only one. All processes
/// call it together, and all choose the same or throw Error.
int chooseShape(const LocalRanks &ranks, const Batch &batch);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_SHAPECHOICE_H
