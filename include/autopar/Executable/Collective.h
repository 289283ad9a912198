#ifndef AUTOPAR_EXECUTABLE_COLLECTIVE_H
#define AUTOPAR_EXECUTABLE_COLLECTIVE_H

#include "autopar/Sharding/Redistribution.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/executable.pb.h"

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

namespace autopar {

/// The elements that go to one peer or come from it. Never empty. A group of n ranks has n^2
/// transfers, so they share their shards.
struct Transfer {
  int peer = 0;
  std::shared_ptr<const Shard> part;
  /// The shard that holds `part` at the peer: its target of a send, its source of a receive.
  std::shared_ptr<const Shard> peerShard;
};

/// One rank's side of a collective.
struct ResolvedCollective {
  StepKind kind = StepKind::AllReduce;
  proto::DType dtype = proto::F32;
  /// How an all-reduce or a reduce-scatter combines values.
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

/// Derives the ranks' sides of collectives. It parses each pair of layouts once, and computes a
/// group and its members' shards once for all those members. Any thread may call it.
///
/// Both calls throw Error if the collective cannot turn its source layout into its target, or if
/// its buffers are smaller than the rank's shards or overlap. The caller checks them against its
/// memories. The layouts of a micro-batch's collective are on `mesh.withTime(numMicroBatches)`; the
/// results name ranks of `mesh` all the same.
class CollectiveResolver {
public:
  /// The two fields of a ResolvedCollective on which the members must agree.
  struct Membership {
    std::string description;
    /// It lives as long as the resolver.
    std::span<const int> group;
  };

  /// `mesh` must outlive the resolver.
  CollectiveResolver(const Mesh &mesh, int numMicroBatches)
      : mesh(mesh), numMicroBatches(numMicroBatches) {}

  ResolvedCollective resolve(const proto::Collective &collective, int rank);
  /// Makes the same checks, but lists no transfers, so it is fast enough to call for every rank.
  Membership check(const proto::Collective &collective, int rank);

private:
  class Pattern;

  Pattern &getPattern(const proto::Collective &collective, int rank);

  const Mesh &mesh;
  int numMicroBatches;
  std::mutex mutex;
  /// The patterns by kind, whether they are in a micro-batch, source layout and target layout.
  std::map<std::tuple<int, bool, std::string, std::string>, std::shared_ptr<Pattern>> patterns;
};

/// Resolves one collective for one rank.
inline ResolvedCollective resolveCollective(const proto::Collective &collective, const Mesh &mesh,
                                            int rank, int numMicroBatches = 1) {
  return CollectiveResolver(mesh, numMicroBatches).resolve(collective, rank);
}

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_COLLECTIVE_H
