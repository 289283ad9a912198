#ifndef AUTOPAR_RUNTIME_TRAINER_WEIGHTS_H
#define AUTOPAR_RUNTIME_TRAINER_WEIGHTS_H

#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/IO/HostTensor.h"

namespace autopar {

class Device;

/// What becomes of weights whose names the program does not know. Files often hold extra tensors.
enum class UnknownWeights : uint8_t { Refuse, Ignore };

/// For each state tensor, the weight that supplies it, or null if it starts as zero. Throws Error
/// if one is missing or does not fit, or if a tied weight is given with two values. Those that are
/// not in the host's memory are for `device`.
std::vector<const DLTensor *> matchWeights(std::span<const TensorSpec> state,
                                           std::span<const NamedTensor> weights,
                                           UnknownWeights unknown, Device &device);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_TRAINER_WEIGHTS_H
