#ifndef AUTOPAR_LIB_PLANNER_ESTIMATOR_H
#define AUTOPAR_LIB_PLANNER_ESTIMATOR_H

#include "Space.h"

namespace autopar {

struct Estimate {
  double seconds = 0, peakBytes = 0;
};

/// A candidate's time and memory from formulas, in about a microsecond. It only ranks candidates;
/// those that matter are then compiled.
class Estimator {
public:
  /// All must outlive it.
  Estimator(const proto::Strategy &given, const Profile &profile, const Space &space,
            const CostModel &cost)
      : given(given), profile(profile), space(space), cost(cost) {}

  Estimate estimate(const Candidate &candidate);

private:
  /// What some pieces take on one rank, in one micro-batch.
  struct Load {
    double forward = 0, backward = 0, sums = 0;
    double pieces = 0;
    /// Activations, in bytes: of blocks, of the other pieces, and the blocks' outputs.
    double inBlocks = 0, elsewhere = 0, outputs = 0;
    /// The most of any one piece, and what one layer of experts needs while it runs.
    double mostActivations = 0, mostOutput = 0, mostForExperts = 0;
    /// In elements. `most` is of any one piece.
    struct Weights {
      double trained = 0, frozen = 0, most = 0;
    };
    std::array<Weights, Profile::NumWeightKinds> weights;
  };

  Load getLoad(const Profile::Piece &piece, const Candidate &candidate) const;
  /// `share` is the rank's part of the tokens in one micro-batch.
  void addExperts(const Profile::Experts &experts, const Space::MeshChoice &mesh, double share,
                  Load &load) const;
  /// The time in which one attention's tensors travel along `sep`, forward and backward.
  double getContextSeconds(const Profile::Attention &attention, const Space::MeshChoice &mesh,
                           double share) const;
  /// The load of each stage.
  const std::vector<Load> &getLoads(const Candidate &candidate);
  /// For each stage, how many pieces of each kind it has.
  const std::vector<std::map<int, int>> &getStages(const PipelineShape &shape);
  double getStateBytes(const Load::Weights &weights, int shards, int stage) const;
  double getPeakBytes(const Load &load, const Candidate &candidate, int stage) const;
  /// The time of the replicas' collectives and the update: per micro-batch, and once per step.
  std::pair<double, double> getStateSeconds(const Load &load, const Candidate &candidate) const;

  const proto::Strategy &given;
  const Profile &profile;
  const Space &space;
  const CostModel &cost;
  std::map<std::tuple<ScheduleKind, int, int>, std::vector<std::map<int, int>>> stages;
  std::map<Candidate, std::vector<Load>> loads;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PLANNER_ESTIMATOR_H
