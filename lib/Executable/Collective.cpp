#include "autopar/Executable/Collective.h"

#include "autopar/Core/Executable.h"
#include "autopar/Core/Topology.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <cstdlib>

namespace autopar {

static StepKind getStepKind(proto::Collective::Kind kind) {
  switch (kind) {
  case proto::Collective::ALL_REDUCE:
    return StepKind::AllReduce;
  case proto::Collective::ALL_GATHER:
    return StepKind::AllGather;
  case proto::Collective::REDUCE_SCATTER:
    return StepKind::ReduceScatter;
  case proto::Collective::ALL_TO_ALL:
    return StepKind::AllToAll;
  case proto::Collective::PERMUTE:
    return StepKind::Permute;
  case proto::Collective::EXCHANGE:
    return StepKind::Exchange;
  default:
    throw Error("unknown kind of collective " + std::to_string(kind));
  }
}

/// The rank that runs `rank` of a mesh that may have a time axis.
static int getRealRank(const Mesh &mesh, int rank) {
  std::optional<Axis> time = mesh.findAxis(AxisRole::Time);
  return time ? mesh.withCoordinate(rank, *time, 0) : rank;
}

/// Returns the bytes of the rank's shard.
static int64_t checkBuffer(const proto::Buffer &buffer, const std::string &name,
                           const Layout &layout, int64_t width, const Mesh &mesh, int rank) {
  int64_t bytes = layout.isOnStage(mesh.getStage(rank)) ? width : 0;
  for (int64_t size : getLocalShape(layout, mesh, rank))
    bytes *= size;
  if (buffer.bytes() < bytes)
    throw Error("its " + name + " buffer has " + std::to_string(buffer.bytes()) +
                " bytes, but rank " + std::to_string(getRealRank(mesh, rank)) + " needs " +
                std::to_string(bytes));
  if (buffer.offset() < 0 || (bytes > 0 && buffer.offset() % width != 0))
    throw Error("its " + name + " buffer cannot start at offset " +
                std::to_string(buffer.offset()));
  return bytes;
}

static void checkBuffers(const proto::Collective &collective, const Step &step, const Mesh &mesh,
                         int rank) {
  const proto::Buffer &source = collective.source();
  const proto::Buffer &target = collective.target();
  int64_t width = getByteWidth(collective.dtype());
  int64_t sourceBytes = checkBuffer(source, "source", step.source, width, mesh, rank);
  int64_t targetBytes = checkBuffer(target, "target", step.target, width, mesh, rank);
  int64_t distance = target.offset() - source.offset();
  bool isInPlace = step.kind == StepKind::AllReduce && distance == 0;
  if (source.space() == target.space() && sourceBytes > 0 && targetBytes > 0 && !isInPlace &&
      distance < sourceBytes && -distance < targetBytes)
    throw Error("its source and target buffers overlap");
}

namespace {
struct Member {
  int rank;
  int stage;
  Shard source, target;
};
} // namespace

/// A stage takes the value from the nearest stage that holds it.
static bool isSupplier(const Layout &source, int supplier, int stage) {
  return source.stages.empty() ||
         supplier == *std::ranges::min_element(source.stages, {}, [&](int candidate) {
           return std::abs(candidate - stage);
         });
}

/// The peer in a permutation that has on side `theirs` what `self` has on side `mine`. Ranks that
/// already hold their target keep it, and the others pair up in order, so each sends at most once.
static const Member &findPartner(const std::vector<Member> &members, const Member &self,
                                 Shard Member::*mine, Shard Member::*theirs) {
  if (self.source == self.target)
    return self;
  size_t position = 0;
  std::vector<const Member *> partners;
  for (const Member &member : members) {
    if (member.source == member.target)
      continue;
    if (&member < &self && member.*mine == self.*mine)
      ++position;
    if (member.*theirs == self.*mine)
      partners.push_back(&member);
  }
  return *partners.at(position);
}

static void addTransfers(ResolvedCollective &resolved, const Step &step, const Mesh &mesh) {
  std::vector<Member> members;
  members.reserve(resolved.group.size());
  for (int rank : resolved.group)
    members.push_back({rank, mesh.getStage(rank), getShard(step.source, mesh, rank),
                       getShard(step.target, mesh, rank)});
  const Member &self = *std::ranges::find(members, resolved.rank, &Member::rank);

  auto add = [](std::vector<Transfer> &transfers, int peer, const Shard &own, const Shard &other) {
    if (Shard part = intersect(own, other); part.getNumElements() > 0)
      transfers.push_back({peer, std::move(part), other});
  };
  auto send = [&](const Member &to) { add(resolved.sends, to.rank, self.source, to.target); };
  auto receive = [&](const Member &from) {
    add(resolved.receives, from.rank, self.target, from.source);
  };

  if (step.kind == StepKind::Permute) {
    if (self.source.getNumElements() > 0)
      send(findPartner(members, self, &Member::source, &Member::target));
    if (self.target.getNumElements() > 0)
      receive(findPartner(members, self, &Member::target, &Member::source));
    return;
  }
  // Within one stage of the group, each element or each of its partial sums has exactly one holder.
  for (const Member &member : members) {
    if (isSupplier(step.source, self.stage, member.stage))
      send(member);
    if (isSupplier(step.source, member.stage, self.stage))
      receive(member);
  }
}

static void addPeers(ResolvedCollective &resolved, const Step &step, Axes axes, const Mesh &mesh) {
  // An exchange's axes only bound where its boxes lie, so it may find them all at its own time.
  std::optional<Axis> time = mesh.findAxis(AxisRole::Time);
  bool spansTime =
      time && std::erase_if(axes, [&](const Axis &axis) { return axis.index == time->index; }) > 0;
  const char *error = "it would run along the time axis";
  if (spansTime && step.kind != StepKind::Exchange)
    throw Error(error);

  if (!resolved.source.present && !resolved.target.present)
    return;
  for (int member : Topology(mesh).getGroup(resolved.rank, axes))
    if (int stage = mesh.getStage(member);
        step.source.isOnStage(stage) || step.target.isOnStage(stage))
      resolved.group.push_back(member);
  if (step.kind != StepKind::AllReduce)
    addTransfers(resolved, step, mesh);

  int64_t received = 0;
  for (const Transfer &receive : resolved.receives)
    received += receive.part.getNumElements();
  if (spansTime && received != resolved.target.getNumElements())
    throw Error(error);
}

static std::string describe(const proto::Collective &collective, const Step &step,
                            const Mesh &mesh) {
  std::string text = std::string(getName(step.kind)) + " of " +
                     std::string(getName(collective.dtype())) + " from " + step.source.str(mesh) +
                     " to " + step.target.str(mesh);
  if (collective.has_micro_batch())
    text += " in micro-batch " + std::to_string(collective.micro_batch());
  if (collective.communicator() != 0)
    text += " on communicator " + std::to_string(collective.communicator());
  return text;
}

/// `mesh` is the one that the layouts are on.
static ResolvedCollective resolve(const proto::Collective &collective, const Mesh &mesh, int rank) {
  Step step = {getStepKind(collective.kind()), Layout::parse(collective.source_layout(), mesh),
               Layout::parse(collective.target_layout(), mesh)};
  ResolvedCollective resolved = {step.kind, collective.dtype(), step.source.reduction, rank};
  resolved.description = describe(collective, step, mesh);
  resolved.communicator = collective.communicator();
  try {
    std::optional<Axes> axes = getStepAxes(step, mesh);
    if (!axes)
      throw Error("no step of that kind connects these layouts");
    if (collective.communicator() < 0)
      throw Error("its communicator is negative");
    bool reduces = step.kind == StepKind::AllReduce || step.kind == StepKind::ReduceScatter;
    if (reduces && resolved.dtype == proto::BOOL && resolved.reduction == Reduction::Sum)
      throw Error("booleans are reduced with max and min only");
    checkBuffers(collective, step, mesh, rank);
    resolved.source = getShard(step.source, mesh, rank);
    resolved.target = getShard(step.target, mesh, rank);
    addPeers(resolved, step, std::move(*axes), mesh);
  } catch (const Error &error) {
    throw Error(resolved.description + ": " + error.what());
  }
  return resolved;
}

ResolvedCollective resolveCollective(const proto::Collective &collective, const Mesh &mesh,
                                     int rank, int numMicroBatches) {
  if (rank < 0 || rank >= mesh.getNumRanks())
    throw Error("the mesh has no rank " + std::to_string(rank));
  if (!collective.has_micro_batch())
    return resolve(collective, mesh, rank);

  Mesh timed = mesh.withTime(numMicroBatches);
  if (collective.micro_batch() < 0 || collective.micro_batch() >= numMicroBatches)
    throw Error("a collective is in micro-batch " + std::to_string(collective.micro_batch()) +
                " of " + std::to_string(numMicroBatches));
  int first = collective.micro_batch() * mesh.getNumRanks();
  ResolvedCollective resolved = resolve(collective, timed, first + rank);
  resolved.rank = rank;
  for (int &member : resolved.group)
    member -= first;
  for (std::vector<Transfer> *transfers : {&resolved.sends, &resolved.receives})
    for (Transfer &transfer : *transfers)
      transfer.peer -= first;
  return resolved;
}

} // namespace autopar
