#include "autopar/Strategy/ShardingAxes.h"

namespace autopar {

std::optional<Axis> findShardingAxis(const Mesh &mesh) {
  for (AxisRole role : {AxisRole::Sharding, AxisRole::Data, AxisRole::Context})
    if (std::optional<Axis> axis = mesh.findAxis(role))
      return axis;
  return std::nullopt;
}

Axes getShardingAxes(const Mesh &mesh, int64_t degree) {
  Axes axes;
  std::optional<Axis> own = findShardingAxis(mesh), context = mesh.findAxis(AxisRole::Context);
  if (own && degree > 1)
    axes.push_back({own->index, 1, degree});
  if (context && context != own && context->size > 1)
    axes.push_back(*context);
  return axes;
}

} // namespace autopar
