// Each member has a partner of the other kind: the one at the same place among that kind's members,
// counted round. With the GPUs g0 g1 g2 and the CPUs c0 c1, the partners are c0 c1 c0 and g0 g1. A
// member's piece crosses only between it and its partner, so every element of a reduce-scatter or
// an all-gather crosses once, however many members there are.

#include "Phases.h"

#include <algorithm>

namespace autopar::mixed {
namespace {

class Splitter {
public:
  Splitter(const ResolvedCollective &collective, std::span<const int> gpuRanks)
      : collective(collective), rank(collective.rank),
        isGpu(std::ranges::binary_search(gpuRanks, rank)) {
    for (int member : collective.group)
      (std::ranges::binary_search(gpuRanks, member) == isGpu ? own : others).push_back(member);
  }

  Phases run() {
    if (own.size() <= 1 && others.size() <= 1)
      phases.across = collective;
    else if (collective.kind == StepKind::AllReduce)
      splitAllReduce();
    else if (collective.kind == StepKind::ReduceScatter)
      splitReduceScatter();
    else if (collective.kind == StepKind::AllGather)
      splitAllGather();
    else
      splitTransfers();
    if (own.size() == 1) {
      phases.before.reset();
      phases.after.reset();
    }
    return std::move(phases);
  }

private:
  bool isOwn(int member) const { return std::ranges::count(own, member) > 0; }

  int getPartner(int member) const {
    const std::vector<int> &same = isOwn(member) ? own : others;
    const std::vector<int> &opposite = isOwn(member) ? others : own;
    return opposite[(std::ranges::find(same, member) - same.begin()) % opposite.size()];
  }

  /// A phase without transfers. Communicator 0 runs in the order of all that use staging memory.
  ResolvedCollective begin(StepKind kind, std::vector<int> group, const Shard &source,
                           const Shard &target) const {
    return {.kind = kind,
            .dtype = collective.dtype,
            .reduction = collective.reduction,
            .rank = rank,
            .group = std::move(group),
            .source = source,
            .target = target,
            .description = collective.description,
            .location = collective.location};
  }

  ResolvedCollective beginWithin(StepKind kind, const Shard &source, const Shard &target) const {
    ResolvedCollective phase = begin(kind, own, source, target);
    phase.description += isGpu ? " among the GPUs" : " among the CPUs";
    return phase;
  }

  /// Has `holder` pass a part of its target to the other members of its kind.
  void forward(int holder, const std::shared_ptr<const Shard> &part) {
    if (!phases.after)
      phases.after = beginWithin(StepKind::Exchange, collective.target, collective.target);
    phases.forwards = true;
    if (holder != rank)
      return phases.after->receives.push_back({holder, part, fullTarget});
    for (int member : own)
      if (member != rank)
        phases.after->sends.push_back({member, part, fullTarget});
  }

  /// The first member of each kind speaks for it.
  void splitAllReduce() {
    const Shard &shard = collective.target;
    if (shard.getNumElements() == 0)
      return;
    phases.before = beginWithin(StepKind::AllReduce, shard, shard);
    if (rank == own.front())
      phases.across =
          begin(StepKind::AllReduce,
                {std::min(rank, others.front()), std::max(rank, others.front())}, shard, shard);
    forward(own.front(), fullTarget);
  }

  /// Every member gets the whole sum of its kind, and so can supply any piece of it.
  void splitReduceScatter() {
    phases.before = beginWithin(StepKind::AllReduce, collective.source, collective.source);
    phases.stagesSum = true;
    ResolvedCollective &across = phases.across.emplace(
        begin(StepKind::ReduceScatter, collective.group, collective.source, collective.target));
    for (const Transfer &send : collective.sends)
      if (send.peer == rank || (!isOwn(send.peer) && getPartner(send.peer) == rank))
        across.sends.push_back(send);
    for (const Transfer &receive : collective.receives)
      if (receive.peer == rank || receive.peer == getPartner(rank))
        across.receives.push_back(receive);
  }

  void splitAllGather() {
    ResolvedCollective &across = phases.across.emplace(
        begin(StepKind::Exchange, collective.group, collective.source, collective.target));
    for (const Transfer &send : collective.sends)
      if (send.peer == rank || send.peer == getPartner(rank))
        across.sends.push_back(send);
    for (const Transfer &piece : collective.receives) {
      int holder = isOwn(piece.peer) ? piece.peer : getPartner(piece.peer);
      if (holder == rank)
        across.receives.push_back(piece);
      forward(holder, piece.part);
    }
  }

  /// Each part has one sender and one receiver, so there is nothing to save.
  void splitTransfers() {
    ResolvedCollective &across = phases.across.emplace(
        begin(StepKind::Exchange, collective.group, collective.source, collective.target));
    ResolvedCollective &within =
        phases.after.emplace(beginWithin(StepKind::Exchange, collective.source, collective.target));
    auto getPhase = [&](const Transfer &transfer) -> ResolvedCollective & {
      return own.size() > 1 && isOwn(transfer.peer) ? within : across;
    };
    for (const Transfer &send : collective.sends)
      getPhase(send).sends.push_back(send);
    for (const Transfer &receive : collective.receives)
      getPhase(receive).receives.push_back(receive);
  }

  const ResolvedCollective &collective;
  int rank;
  bool isGpu;
  /// The group's members of this rank's kind, and of the other, in the group's order.
  std::vector<int> own, others;
  std::shared_ptr<const Shard> fullTarget = std::make_shared<const Shard>(collective.target);
  Phases phases;
};

} // namespace

Phases splitIntoPhases(const ResolvedCollective &collective, std::span<const int> gpuRanks) {
  return Splitter(collective, gpuRanks).run();
}

} // namespace autopar::mixed
