#ifndef AUTOPAR_TEST_UNIT_GPU_SUPPORT_H
#define AUTOPAR_TEST_UNIT_GPU_SUPPORT_H

#include "../Core/Support.h"
#include "Runtime/Device/Cuda/Context.h"
#include "autopar/IO/HostTensor.h"
#include "autopar/Runtime/Trainer.h"

#define REQUIRE_GPUS(count)                                                                        \
  if (autopar::test::countGpus() < (count))                                                        \
  GTEST_SKIP() << "it needs " << (count) << " GPUs"

namespace autopar::test {

int countGpus();

/// Runs `body` on a thread for each rank, with options that join them. Returns each one's error, or
/// "".
std::vector<std::string> runJob(int numRanks,
                                const std::function<void(int rank, WorldOptions)> &body);

/// A model with no kernels on dp=`numRanks`. Each rank multiplies its row of the input `x`, f32
/// [numRanks, 2], by the weight `w`, f32 [2, 2]. The output `y` is the sum of those matmuls.
std::shared_ptr<const LoadedExecutable> makeMatmulModel(int numRanks, int64_t scratchBytes = 1024);

/// A trainer of that model, with w = [[1, 2], [3, 4]].
class MatmulTrainer {
public:
  MatmulTrainer(int numRanks, const TrainerOptions &options);

  std::vector<float> evaluate(const Batch &batch);
  std::vector<float> evaluate(const DLTensor &x);
  /// Row r of x is [number, r].
  std::vector<float> evaluate(int number);
  std::vector<float> predict(int number) const;
  std::unique_ptr<BatchBuffer> createBuffer() { return trainer.value().createBatchBuffer(); }
  /// With the same x.
  void fill(BatchBuffer &buffer, int number) const;

private:
  std::vector<float> makeRows(int number) const;

  int numRanks;
  std::optional<Trainer> trainer;
  Outputs outputs;
};

} // namespace autopar::test

#endif // AUTOPAR_TEST_UNIT_GPU_SUPPORT_H
