#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIALOPERANDS_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIALOPERANDS_H

#include "Trial.h"

namespace autopar::cudnn {

/// A row of an operand: its sample, its head, and its query or key.
struct Row {
  int64_t sample, head, position;
};

/// The tensors of a trial. The inputs repeat short tables of random numbers, so that the host knows
/// every element without holding it, and filling gigabytes takes a few copies on the GPU.
class TrialOperands {
public:
  using Operand = FusedAttentionCall::Operand;

  /// Fills the inputs, and the outputs with NaN.
  TrialOperands(cuda::GpuContext &context, const FusedAttentionCall &op, Addresses addresses);

  const Addresses &getAddresses() const { return addresses; }
  /// Up to `longestRun` elements of an input's row, from a column on.
  const float *getInput(Operand operand, const Row &row, int64_t column = 0) const;
  /// Waits for the GPU.
  std::vector<float> downloadOutput(Operand operand, const Row &row) const;
  void zero() const;

  static constexpr int64_t longestRun = 256;

private:
  /// A prime, so that rows of no usual length repeat.
  static constexpr int64_t period = 16381;

  std::byte *getAddress(int operand) const { return static_cast<std::byte *>(addresses[operand]); }
  void fillInput(Operand operand);

  cuda::GpuContext &context;
  const FusedAttentionCall &op;
  Addresses addresses;
  std::vector<std::shared_ptr<std::byte>> ownMemory;
  /// For each input, its first period + longestRun elements.
  std::array<std::vector<float>, FusedAttentionCall::NumOperands> tables;
};

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIALOPERANDS_H
