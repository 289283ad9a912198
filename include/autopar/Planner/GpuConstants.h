#ifndef AUTOPAR_PLANNER_GPUCONSTANTS_H
#define AUTOPAR_PLANNER_GPUCONSTANTS_H

namespace autopar {

/// The constants of the cost model for GPUs that are fitted to published measurements.
struct GpuConstants {
  /// The share of a link's nominal bandwidth that NCCL reaches, within a node and between two.
  double intraLinkShare, interLinkShare;
  /// The share that an all-reduce reaches if the switch adds.
  double switchShare;

  /// The softmax of one attention score takes as long as these FLOPs, on an H100.
  double scoreFlops;
  /// Loading a query and storing its output takes as long as attending to these keys.
  double queryKeys;

  /// Power keeps even a GPU's best matmul below the peak. Training loses this many times as much.
  double throttling;
  /// Starting and storing a matmul's tile takes as long as this much more of its inner dimension.
  double tileDepth;
  /// The share of the memory's bandwidth that kernels reach.
  double memoryShare;
  /// The share of its speed that computation loses while a collective runs beside it.
  double interference;
};

extern const GpuConstants fittedGpuConstants;

} // namespace autopar

#endif // AUTOPAR_PLANNER_GPUCONSTANTS_H
