#ifndef AUTOPAR_LIB_PLANNER_LOAD_H
#define AUTOPAR_LIB_PLANNER_LOAD_H

#include "Space.h"

namespace autopar {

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

/// Formulas for the load of a worker, whose device `cost` describes.
struct LoadModel {
  Load getLoad(const Profile::Piece &piece, const Candidate &candidate) const;
  /// `share` is the rank's part of the tokens in one micro-batch.
  void addExperts(const Profile::Experts &experts, double share, Load &load) const;
  /// The time in which one attention's tensors travel along `sep`, forward and backward.
  double getContextSeconds(const Profile::Attention &attention, double share) const;

  const proto::Strategy &given;
  const Profile &profile;
  const Space::MeshChoice &mesh;
  const Worker &worker;
  const CostModel &cost;
};

/// For each kind of rank, how fast it computes an equal part of the batch, in steps a second.
std::vector<double> estimateSpeeds(const proto::Strategy &given, const Profile &profile,
                                   const CostModel &cost);

} // namespace autopar

#endif // AUTOPAR_LIB_PLANNER_LOAD_H
