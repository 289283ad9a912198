#ifndef AUTOPAR_PLANNER_MODELWORK_H
#define AUTOPAR_PLANNER_MODELWORK_H

#include "autopar/Passes/Passes.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// What one step does for the model, whatever the strategy.
struct ModelWork {
  int64_t samples = 1;
  /// The FLOPs of the matmuls, convolutions, attention and experts, and of the gradients that they
  /// need. Nothing is recomputed, repeated or padded, and scores that a causal mask hides are free.
  double flops = 0;
  /// The type that most of those are in.
  proto::DType dtype = proto::F32;
};

/// The passes up to `decompose` must have run on the module, and none after it.
ModelWork findModelWork(ModuleOp decomposed);

} // namespace autopar

#endif // AUTOPAR_PLANNER_MODELWORK_H
