#include "Training.h"

namespace autopar::checkpoint {

Training::Training(const LoadedExecutable &executable) : mesh(executable.getMesh()) {
  const proto::Strategy &strategy = executable.getMessage().strategy();
  merge.steps = std::max<int64_t>(strategy.gradient_merge().k_steps(), 1);
  if (strategy.amp().has_init_loss_scaling())
    merge.initialLossScale = strategy.amp().init_loss_scaling();
  if (strategy.communication().has_local_sgd())
    for (int axis = 0; axis < mesh.getNumAxes(); ++axis)
      if (AxisRole role = mesh.getRole(axis); role == AxisRole::Data || role == AxisRole::Sharding)
        localAxes.push_back(mesh.getAxis(axis));
}

bool hasPartialSums(const TensorSpec &spec) {
  return (spec.slot == proto::Tensor::GRADIENT_SUM || spec.slot == proto::Tensor::VELOCITY ||
          spec.slot == proto::Tensor::HELD) &&
         !spec.shape.empty() &&
         spec.shape.front() == getGroupSize(spec.layout.dims.front().getAxes());
}

} // namespace autopar::checkpoint
