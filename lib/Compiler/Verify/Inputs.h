#ifndef AUTOPAR_LIB_COMPILER_VERIFY_INPUTS_H
#define AUTOPAR_LIB_COMPILER_VERIFY_INPUTS_H

#include "autopar/Compiler/Verify.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/IO/WeightFiles.h"

#include <deque>
#include <random>

namespace autopar {

/// The weights and the batch that both programs get, in the types of the serial one.
class Inputs {
public:
  /// Both must outlive it. Throws Error.
  Inputs(const LoadedExecutable &serial, const VerifyOptions &options, uint64_t seed);

  std::vector<NamedTensor> weights, batch;
  /// Names the tensors of a weights file that the program does not use, or is empty.
  std::string getWarning() const { return weightFiles ? weightFiles->getWarning() : ""; }

private:
  NamedTensor add(const TensorSpec &spec);
  NamedTensor draw(const TensorSpec &spec, int64_t limit);
  void convertBatch(std::span<const NamedTensor> given, std::span<const TensorSpec> inputs);

  std::mt19937_64 random;
  std::optional<WeightFiles> weightFiles;
  std::deque<std::vector<std::byte>> storage;
};

} // namespace autopar

#endif // AUTOPAR_LIB_COMPILER_VERIFY_INPUTS_H
