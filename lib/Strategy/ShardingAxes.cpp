#include "autopar/Strategy/ShardingAxes.h"

namespace autopar {

std::optional<Axis> findShardingAxis(const Mesh &mesh) {
  for (AxisRole role : {AxisRole::Sharding, AxisRole::Data, AxisRole::Context, AxisRole::Expert})
    if (std::optional<Axis> axis = mesh.findAxis(role))
      return axis;
  return std::nullopt;
}

Axes getShardingAxes(const Mesh &mesh, int64_t degree) {
  Axes axes;
  std::optional<Axis> own = findShardingAxis(mesh);
  if (own && degree > 1)
    axes.push_back(own->getPart(1, degree));
  for (AxisRole role : {AxisRole::Context, AxisRole::Expert})
    if (std::optional<Axis> other = mesh.findAxis(role); other && other != own && other->size > 1)
      axes.push_back(*other);
  return axes;
}

} // namespace autopar
