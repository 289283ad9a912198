#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_BINDING_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_BINDING_H

#include "autopar/Runtime/Trainer.h"

// Matches a caller's tensors with an executable's inputs. None of it communicates.

namespace autopar {

/// The index of the tensor with this name, among those that `isEligible` accepts. Throws Error.
int findTensor(std::span<const TensorSpec> specs, std::string_view name, std::string_view kind,
               FunctionRef<bool(const TensorSpec &)> isEligible);

/// The tensors of the `index`-th of this process's `numRanks` ranks. Throws Error if the ranks
/// cannot have as many.
std::span<const NamedTensor> getRankTensors(const Batch &batch, size_t index, size_t numRanks);

/// The shape in which an input is to be given: that of the full tensor, or of a rank's shard.
using InputShapes = FunctionRef<std::span<const int64_t>(int input)>;

/// Whether the tensors have the names and shapes of the batch's inputs among `specs`.
bool matchInputs(std::span<const TensorSpec> specs, InputShapes getInputShape,
                 std::span<const NamedTensor> tensors);

/// Says that no executable takes the batch, and what they take.
std::string describeMismatch(const Executables &executables, const Batch &batch);

/// Checks the tensors, and puts each in `bound` at the index of its input. The other places become
/// empty. Throws Error. Without a `device`, the tensors must be on the host.
void bindTensors(std::span<const TensorSpec> specs, InputShapes getInputShape,
                 std::span<const NamedTensor> tensors, bool isSharded, DeviceTensors *device,
                 std::span<std::optional<DLTensor>> bound);

/// Hashes a host tensor's elements in the program's type, so that neither strides nor the given
/// type matter. `full` covers the tensor.
uint64_t hashInput(const DLTensor &tensor, const Shard &full, proto::DType dtype);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_BINDING_H
