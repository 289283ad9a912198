#ifndef AUTOPAR_LIB_PLANNER_SPACE_H
#define AUTOPAR_LIB_PLANNER_SPACE_H

#include "Profile.h"
#include "Workers.h"

#include <random>

namespace autopar {

/// One value for each key that the planner fills in.
struct Candidate {
  /// Indices into the space's lists.
  int mesh = 0, schedule = 0;
  int microBatches = 1;
  /// The ZeRO stage, or 0.
  int stage = 0;
  /// How many quarters of the repeated blocks are recomputed.
  int recomputedQuarters = 0;
  int sequenceParallel = 0;

  auto operator<=>(const Candidate &) const = default;
};

/// The strategies that agree with the keys that the user has set.
class Space {
public:
  struct MeshChoice {
    std::string text;
    /// The ranks that divide the rows and the tokens, the stages, and the ranks that divide
    /// tensors.
    int data = 1, context = 1, stages = 1, tensor = 1;
    /// Those of the `data` ranks that divide the experts.
    int experts = 1;
    CostModel::Route contextRoute, stageRoute, tensorRoute, expertRoute;
    /// The ranks that hold the same weights.
    struct Replicas {
      /// Those over which ZeRO would shard.
      int shards = 1;
      /// Gradients are summed over it. It includes the ranks that divide the tokens.
      CostModel::Route route;
      bool operator==(const Replicas &) const = default;
    };
    std::array<Replicas, Profile::NumWeightKinds> replicas;
    /// The strategy's `shares`, and what follows from them.
    google::protobuf::Map<std::string, proto::Shares> shares;
    std::vector<double> stageShares;
    std::vector<Worker> workers;
  };
  struct ScheduleChoice {
    ScheduleKind kind;
    int chunks;
  };

  /// The first three must outlive it. `speeds` has the relative speed of each kind of rank. Throws
  /// Error if no mesh suits the keys that are set.
  Space(const proto::Strategy &given, const Profile &profile, const CostModel &cost,
        std::vector<double> speeds);

  const MeshChoice &getMesh(const Candidate &candidate) const { return meshes[candidate.mesh]; }
  const ScheduleChoice &getSchedule(const Candidate &candidate) const {
    return schedules[candidate.schedule];
  }
  /// Of equally good ones, the simpler comes first.
  std::vector<Candidate> getAll() const;
  /// Draws one or two keys anew, and then those that no longer suit the mesh.
  Candidate getNeighbour(Candidate candidate, std::mt19937_64 &random) const;
  /// The candidate's complete strategy, without `auto`. Throws Error if the keys conflict.
  proto::Strategy getStrategy(const Candidate &candidate) const;

private:
  using Key = int Candidate::*;
  static constexpr std::array<Key, 6> keys = {
      &Candidate::mesh,  &Candidate::schedule,           &Candidate::microBatches,
      &Candidate::stage, &Candidate::recomputedQuarters, &Candidate::sequenceParallel};

  void addMeshes(int numRanks);
  void addOrders(std::vector<std::string> axes, int experts);
  bool isWorthSplittingTokens(int data, int context) const;
  void addMesh(const std::string &text);
  MeshChoice describe(const proto::Strategy &strategy) const;
  /// Throws Error if it conflicts with the keys that are set.
  void add(MeshChoice choice);
  /// The values that `key` may take. They depend on the keys before it, and there is at least one.
  SmallVector<int> getValues(Key key, const Candidate &candidate) const;
  void addRecompute(int quarters, proto::Strategy &strategy) const;

  const proto::Strategy &given;
  const Profile &profile;
  const CostModel &cost;
  std::vector<double> speeds;
  std::vector<MeshChoice> meshes;
  std::vector<ScheduleChoice> schedules;
  bool choosesSchedule;
  /// The pieces that a pipeline can be cut into.
  int numPieces = 0;
  std::string firstRefusal;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PLANNER_SPACE_H
