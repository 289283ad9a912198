#ifndef AUTOPAR_LIB_PLANNER_ESTIMATOR_H
#define AUTOPAR_LIB_PLANNER_ESTIMATOR_H

#include "Load.h"
#include "autopar/Planner/Search.h"

namespace autopar {

struct Estimate {
  double seconds = 0;
  /// The memory of the rank that comes nearest to its limit, and that limit.
  double peakBytes = 0, limit = 1;
};

/// A candidate's time and memory from formulas, in about a microsecond. It only ranks candidates;
/// those that matter are then compiled.
class Estimator {
public:
  /// The first three must outlive it.
  Estimator(const proto::Strategy &given, const Profile &profile, const Space &space,
            const CostModel &cost, const MemoryLimit &limit);

  Estimate estimate(Candidate candidate);

private:
  /// The load of each of the mesh's workers.
  const std::vector<Load> &getLoads(const Candidate &candidate);
  /// For each stage, how many pieces of each kind it has.
  const std::vector<std::map<int, int>> &getStages(const PipelineShape &shape,
                                                   const std::vector<double> &shares);
  double getStateBytes(const Load::Weights &weights, double shards, int stage) const;
  double getPeakBytes(const Load &load, const Candidate &candidate, const Worker &worker) const;
  /// The time of the replicas' collectives and the update: per micro-batch, and once per step.
  std::pair<double, double> getStateSeconds(const Load &load, const Candidate &candidate,
                                            const Worker &worker) const;

  const proto::Strategy &given;
  const Profile &profile;
  const Space &space;
  /// By the kind of rank.
  std::vector<CostModel> costs;
  std::vector<double> limits;
  std::map<std::tuple<ScheduleKind, std::vector<double>, int>, std::vector<std::map<int, int>>>
      stages;
  std::map<Candidate, std::vector<Load>> loads;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PLANNER_ESTIMATOR_H
