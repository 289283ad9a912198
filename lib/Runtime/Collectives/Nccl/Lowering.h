#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_LOWERING_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_LOWERING_H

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
  /// How often it is called. Each call has the next piece, and the next stretch of the full buffer.
  int64_t repeats = 1;

  auto operator<=>(const Operation &) const = default;
};

/// A send or a receive.
struct Message {
  /// The peer's position in the group.
  int peer = 0;
  /// Whether it lies in the staging memory, and not in the source or the target.
  bool isStaged = false;
  int64_t offset = 0, bytes = 0;
};

/// How one rank runs a collective with NCCL's calls and the driver's copies, in the fields' order.
struct LoweredCollective {
  /// The communicator's ranks in its order. Empty if the collective needs none, on any member.
  std::vector<int> group;
  int64_t stagingBytes = 0;

  bool clearsStaging = false;
  /// The copies from the source to the target.
  std::vector<Box> keeps;
  /// The copies from the source to the staging memory.
  std::vector<Box> packs;
  /// NCCL's collective. If there is staging memory, it runs there in place.
  std::optional<Operation> operation;
  /// The point-to-point messages, which progress together.
  std::vector<Message> sends, receives;
  /// The copies from the staging memory to the target.
  std::vector<Box> unpacks;
};

LoweredCollective lowerCollective(const ResolvedCollective &collective);

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_LOWERING_H
