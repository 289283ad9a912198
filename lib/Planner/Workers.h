#ifndef AUTOPAR_LIB_PLANNER_WORKERS_H
#define AUTOPAR_LIB_PLANNER_WORKERS_H

#include "autopar/Planner/Cost.h"

namespace autopar {

/// Stands for the ranks of a mesh that have one stage, devices that are alike, and equal shares.
struct Worker {
  /// A place on an axis. Where the shares are equal it is the first, which has the largest pieces.
  struct Place {
    Axis axis;
    int64_t position = 0;

    /// The share of a factor that the rank there has.
    double getShare(int64_t size) const;
    auto operator<=>(const Place &) const = default;
  };

  int stage = 0, kind = 0;
  /// Its rows of the batch.
  int64_t rows = 1;
  Place tensor, context;
  /// The size of its ZeRO shards, relative to equal ones.
  double shardScale = 1;

  auto operator<=>(const Worker &) const = default;
};

/// The distinct workers of a mesh, for a batch of that many rows. Each stage has at least one.
std::vector<Worker> findWorkers(const Mesh &mesh, const CostModel &cost, int64_t rows);

} // namespace autopar

#endif // AUTOPAR_LIB_PLANNER_WORKERS_H
