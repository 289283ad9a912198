#include "Workers.h"

#include "autopar/Dialect/Dist.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Strategy/ShardingAxes.h"
#include "autopar/Strategy/Shares.h"

#include <numeric>
#include <set>

namespace autopar {

double Worker::Place::getShare(int64_t size) const {
  return static_cast<double>(axis.getStart(size, position + 1) - axis.getStart(size, position)) /
         static_cast<double>(size);
}

std::vector<Worker> findWorkers(const Mesh &mesh, const CostModel &cost, int64_t rows) {
  Factor batch{rows, dist::getSampleAxes(mesh)};
  auto find = [&](AxisRole role) { return mesh.findAxis(role).value_or(Axis()); };
  Axis tensor = find(AxisRole::Tensor), context = find(AxisRole::Context);
  Axis sharding = findShardingAxis(mesh).value_or(Axis());
  std::vector<double> scales = getRelativeShares(sharding);
  // Between equal ranks, those of a stage that hold the most decide.
  bool areRanksEqual =
      cost.getNumKinds() == 1 && areEqual(batch.axes) && areEqual({{tensor, context}});
  std::vector<int> ranks = mesh.getGroup(0, dist::getPipelineAxes(mesh));
  if (!areRanksEqual) {
    ranks.resize(mesh.getNumRanks());
    std::iota(ranks.begin(), ranks.end(), 0);
  }

  std::set<Worker> workers;
  for (int rank : ranks) {
    auto place = [&](const Axis &axis) {
      return Worker::Place{{.size = axis.size, .shares = axis.shares},
                           axis.isUnequal() ? mesh.getCoordinate(rank, axis) : 0};
    };
    workers.insert({mesh.getStage(rank), cost.getKind(rank), getRange(batch, mesh, rank).size(),
                    place(tensor), place(context), scales[place(sharding).position]});
  }
  return {workers.begin(), workers.end()};
}

} // namespace autopar
