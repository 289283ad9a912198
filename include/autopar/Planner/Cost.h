#ifndef AUTOPAR_PLANNER_COST_H
#define AUTOPAR_PLANNER_COST_H

#include "autopar/Planner/GpuConstants.h"
#include "autopar/Planner/RankDevices.h"
#include "autopar/Sharding/Redistribution.h"
#include "autopar/executable.pb.h"
#include "autopar/strategy.pb.h"

namespace autopar {

/// The strategy's cluster file or built-in cluster, or else this node's cores or nodes of A100s. A
/// built-in cluster has as many nodes as the strategy needs. Throws Error.
Cluster findCluster(const proto::Strategy &strategy);

/// How many processes mpirun, srun or torchrun has started, if this is one of several.
std::optional<int> findLauncherSize();

/// The seconds that work takes on one kind of a job's ranks, which at first is that of rank 0.
class CostModel {
public:
  /// The cluster must outlive it. These throw Error if that has too few GPUs. The first is for a
  /// cluster whose devices are all of one type.
  CostModel(const Cluster &cluster, int numRanks, const GpuConstants &gpu = fittedGpuConstants);
  /// For the strategy's mesh and targets.
  CostModel(const Cluster &cluster, const proto::Strategy &strategy);

  int getNumRanks() const { return static_cast<int>(ranks->kindOf.size()); }
  int getNumKinds() const { return static_cast<int>(ranks->kinds.size()); }
  int getKind(int rank) const { return ranks->kindOf[rank]; }
  CostModel ofKind(int number) const;
  CostModel onRank(int rank) const { return ofKind(getKind(rank)); }
  /// The first of some ranks of each kind among them.
  std::vector<int> pickOneOfEachKind(const google::protobuf::RepeatedField<int32_t> &among) const;

  bool isGpu() const { return devices->isGpu; }
  int getDevice(int rank) const { return ranks->deviceOf[rank]; }
  /// What a rank may use of its device's memory.
  int64_t getMemoryBytes() const;
  /// The FLOP/s of all ranks together at their nominal rate.
  double getPeakFlops(proto::DType dtype, bool tf32) const;
  /// The share of its speed that computation loses while a collective runs beside it.
  double getInterference() const { return isGpu() ? gpu.interference : 0; }

  struct Matmul {
    proto::DType dtype;
    double batch, m, n, k;
    bool tf32 = false;
    /// What a GPU moves besides the three matrices in `dtype`, as when it adds to an f32 result.
    double extraBytes = 0;
  };
  struct Attention {
    proto::DType dtype;
    /// The number of heads times the batch size.
    double heads;
    double queries, keys, keyWidth, valueWidth;
    bool isCausal, isGradient;
  };
  double getSeconds(const Matmul &matmul) const;
  /// On a GPU, this is the time of cuDNN's attention.
  double getSeconds(const Attention &attention) const;
  double getKernelSeconds(double bytes, double operations) const;

  /// The links that a group's collectives use.
  struct Route {
    int size = 1, nodes = 1;
    /// The slowest link of a ring. On a GPU each member on a node adds a way out of it.
    double ringBandwidth = INFINITY;
    /// The slowest link of the first member.
    double directBandwidth = INFINITY;
    /// The mean of a ring's steps.
    double latency = 0;
    /// Whether the group has both CPUs and GPUs. Its collectives then overlap with nothing.
    bool isMixed = false;
    bool operator==(const Route &) const = default;
  };
  Route getRoute(std::span<const int> group) const;
  /// `bytes` is the larger of a rank's input and output.
  double getSeconds(StepKind kind, const Route &route, double bytes) const;

private:
  double getFlops(proto::DType dtype, bool tf32) const;
  double getTrafficSeconds(double bytes) const;
  double getSustainedFlops(proto::DType dtype, bool tf32) const;
  double getGpuSeconds(const Matmul &matmul, double trafficSeconds) const;
  double getSpeedUp(double serialSeconds) const;

  const Cluster &cluster;
  GpuConstants gpu;
  std::shared_ptr<const RankDevices> ranks;
  const RankDevices::Kind *devices;
};

} // namespace autopar

#endif // AUTOPAR_PLANNER_COST_H
