#ifndef AUTOPAR_EXECUTABLE_COLLECTIVE_H
#define AUTOPAR_EXECUTABLE_COLLECTIVE_H

#include "autopar/Sharding/Redistribution.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// The elements that go to one peer or come from it. Never empty.
struct Transfer {
  int peer = 0;
  Shard part;
  /// The shard that holds `part` at the peer: its target of a send, its source of a receive.
  Shard peerShard;
};

/// One rank's side of a collective.
struct ResolvedCollective {
  StepKind kind = StepKind::AllReduce;
  proto::DType dtype = proto::F32;
  /// Of an all-reduce or a reduce-scatter.
  Reduction reduction = Reduction::Sum;
  int rank = 0;
  /// The ranks along the step's axes that hold its source or target, first axis major. Empty if
  /// this rank holds neither.
  std::vector<int> group;
  /// What this rank's two buffers hold.
  Shard source, target;
  /// In the group's order, a rank's transfer to itself included. An all-reduce has none.
  std::vector<Transfer> sends, receives;
  /// The kind, type, layouts, micro-batch and communicator in words: the same on all ranks.
  std::string description;
  /// Which of the group's communicators to use, on a transport that has several. Not negative.
  int communicator = 0;
  /// The module and source line, for a transport whose errors come after the instruction has run.
  std::string location;
};

/// Throws Error if the collective cannot turn its source layout into its target, or if its buffers
/// are smaller than the rank's shards or overlap. The caller checks them against its memories.
/// The layouts of a micro-batch's collective are on `mesh.withTime(numMicroBatches)`; the result
/// names ranks of `mesh` all the same.
ResolvedCollective resolveCollective(const proto::Collective &collective, const Mesh &mesh,
                                     int rank, int numMicroBatches = 1);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_COLLECTIVE_H
