#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_PLAN_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_PLAN_H

#include "Boxes.h"
#include "autopar/Runtime/Collectives/Transport.h"

namespace autopar::nccl {

/// One of NCCL's three collectives, as all members call it.
struct Operation {
  StepKind kind = StepKind::AllReduce;
  proto::DType dtype = proto::U8;
  Reduction reduction = Reduction::Sum;
  /// The elements of an all-reduce, or else those of one member's piece.
  int64_t count = 0;

  auto operator<=>(const Operation &) const = default;
};

/// A send or a receive.
struct Message {
  /// A position in the group.
  int peer = 0;
  /// Whether it lies in the staging memory, and not in the source or the target.
  bool isStaged = false;
  int64_t offset = 0, bytes = 0;
};

/// How one rank runs a collective with NCCL's calls and the driver's copies, in the fields' order.
struct Plan {
  /// The communicator's ranks in its order. Empty if the collective needs none, on any member.
  std::vector<int> group;
  int64_t stagingBytes = 0;

  bool clearsStaging = false;
  /// From the source to the target.
  std::vector<Box> keeps;
  /// From the source to the staging memory.
  std::vector<Box> packs;
  /// If there is staging memory, it runs there in place.
  std::optional<Operation> operation;
  /// These progress together.
  std::vector<Message> sends, receives;
  /// From the staging memory to the target.
  std::vector<Box> unpacks;
};

Plan makePlan(const ResolvedCollective &collective);

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_PLAN_H
