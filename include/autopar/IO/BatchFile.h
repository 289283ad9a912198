#ifndef AUTOPAR_IO_BATCHFILE_H
#define AUTOPAR_IO_BATCHFILE_H

#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/IO/Safetensors.h"

namespace autopar {

/// A safetensors file that holds every input of a program for a number of batches: one after the
/// other along dimension 0, or along an extra leading dimension.
class BatchFile {
public:
  /// Throws Error, naming the file and the input. `inputs` must outlive this object.
  BatchFile(const std::string &path, std::span<const TensorSpec> inputs);

  /// The number of batches, which is at least 1.
  int64_t getNumBatches() const { return numBatches; }
  /// The batch's tensors, which are valid until the next call.
  std::span<const NamedTensor> getBatch(int64_t index);

private:
  void addInput(const NamedTensor &stored, const TensorSpec &spec);

  SafetensorsFile file;
  int64_t numBatches = 0;
  std::vector<NamedTensor> batch;
  /// For each input, the bytes from one batch to the next.
  std::vector<int64_t> strides;
};

} // namespace autopar

#endif // AUTOPAR_IO_BATCHFILE_H
