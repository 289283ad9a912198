#include "autopar/Executable/Collective.h"

#include "autopar/Core/Executable.h"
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
  std::shared_ptr<const Shard> source, target;
  /// Whether those shards have any elements.
  bool hasSource, hasTarget;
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
                                 std::shared_ptr<const Shard> Member::*mine,
                                 std::shared_ptr<const Shard> Member::*theirs) {
  if (*self.source == *self.target)
    return self;
  size_t position = 0;
  std::vector<const Member *> partners;
  for (const Member &member : members) {
    if (*member.source == *member.target)
      continue;
    if (&member < &self && *(member.*mine) == *(self.*mine))
      ++position;
    if (*(member.*theirs) == *(self.*mine))
      partners.push_back(&member);
  }
  return *partners.at(position);
}

/// The elements that one member sends to another, or null if there are none.
static std::shared_ptr<const Shard> findPart(StepKind kind, const Member &from, const Member &to) {
  if (!from.hasSource || !to.hasTarget)
    return nullptr;
  // In these two, one shard contains the other.
  if (kind == StepKind::AllGather)
    return from.source;
  if (kind == StepKind::ReduceScatter)
    return to.target;
  Shard part = intersect(*from.source, *to.target);
  return part.getNumElements() > 0 ? std::make_shared<const Shard>(std::move(part)) : nullptr;
}

static void addTransfers(ResolvedCollective &resolved, const Step &step,
                         const std::vector<Member> &members) {
  const Member &self = *std::ranges::find(members, resolved.rank, &Member::rank);
  auto send = [&](const Member &to) {
    if (std::shared_ptr<const Shard> part = findPart(step.kind, self, to))
      resolved.sends.push_back({to.rank, std::move(part), to.target});
  };
  auto receive = [&](const Member &from) {
    if (std::shared_ptr<const Shard> part = findPart(step.kind, from, self))
      resolved.receives.push_back({from.rank, std::move(part), from.source});
  };

  if (step.kind == StepKind::Permute) {
    if (self.hasSource)
      send(findPartner(members, self, &Member::source, &Member::target));
    if (self.hasTarget)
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

/// All ranks of a ring have the same shard, as far as its layout says.
static void addShift(ResolvedCollective &resolved, int shift) {
  if (resolved.source.getNumElements() == 0)
    return;
  const std::vector<int> &ring = resolved.group;
  size_t position = std::ranges::find(ring, resolved.rank) - ring.begin();
  auto shard = std::make_shared<const Shard>(resolved.source);
  resolved.sends.push_back({ring[(position + shift) % ring.size()], shard, shard});
  resolved.receives.push_back({ring[(position + ring.size() - shift) % ring.size()], shard, shard});
}

/// What the collectives of one kind between two layouts share. In its calls, `rank` is a real rank,
/// and `rank + offset` is that rank in the collective's micro-batch.
class CollectiveResolver::Pattern {
public:
  /// `on` is the mesh that the layouts are on.
  Pattern(const proto::Collective &collective, Mesh on, int numRealRanks)
      : mesh(std::move(on)), numRealRanks(numRealRanks),
        step{getStepKind(collective.kind()), Layout::parse(collective.source_layout(), mesh),
             Layout::parse(collective.target_layout(), mesh)},
        layoutsText(" from " + step.source.str(mesh) + " to " + step.target.str(mesh)),
        axes(getStepAxes(step, mesh)) {
    std::optional<Axis> time = mesh.findAxis(AxisRole::Time);
    if (!time || !axes)
      return;
    auto isTime = [&](const Axis &axis) { return axis.index == time->index; };
    spansTime = std::erase_if(*axes, isTime) > 0;
    variesInTime = std::ranges::any_of(step.source.getSplitAxes(), isTime) ||
                   std::ranges::any_of(step.target.getSplitAxes(), isTime);
  }

  Membership check(const proto::Collective &collective, int rank) {
    std::string description = describe(collective);
    withContext(description, [&] {
      if (!axes)
        throw Error("no step of that kind connects these layouts");
      if (int shift = collective.shift();
          step.kind == StepKind::Permute && step.source == step.target
              ? shift < 1 || shift >= getGroupSize(*axes)
              : shift != 0)
        throw Error("a permute between equal layouts, and nothing else, needs a shift within its "
                    "ring");
      if (collective.communicator() < 0)
        throw Error("its communicator is negative");
      bool reduces = step.kind == StepKind::AllReduce || step.kind == StepKind::ReduceScatter;
      if (reduces && collective.dtype() == proto::BOOL && step.source.reduction == Reduction::Sum)
        throw Error("booleans are reduced with max and min only");
      checkBuffers(collective, step, mesh, rank + getTimeOffset(collective));
      if (spansTime && !staysInItsTime(collective, rank))
        throw Error("it would run along the time axis");
    });
    return {std::move(description), getGroup(rank)};
  }

  /// The collective must have passed `check`.
  ResolvedCollective resolve(const proto::Collective &collective, int rank) {
    int offset = getTimeOffset(collective);
    std::span<const int> group = getGroup(rank);
    ResolvedCollective resolved = {.kind = step.kind,
                                   .dtype = collective.dtype(),
                                   .reduction = step.source.reduction,
                                   .rank = rank,
                                   .group = {group.begin(), group.end()},
                                   .source = getShard(step.source, mesh, rank + offset),
                                   .target = getShard(step.target, mesh, rank + offset),
                                   .description = describe(collective),
                                   .communicator = collective.communicator()};
    if (!group.empty() && collective.shift() != 0)
      addShift(resolved, collective.shift());
    else if (!group.empty() && step.kind != StepKind::AllReduce)
      addTransfers(resolved, step, getMembers(group, offset));
    return resolved;
  }

private:
  int getTimeOffset(const proto::Collective &collective) const {
    return variesInTime ? collective.micro_batch() * numRealRanks : 0;
  }

  std::string describe(const proto::Collective &collective) const {
    std::string text = std::string(getName(step.kind)) + " of " +
                       std::string(getName(collective.dtype())) + layoutsText;
    if (collective.shift() != 0)
      text += " shifted by " + std::to_string(collective.shift());
    if (collective.has_micro_batch())
      text += " in micro-batch " + std::to_string(collective.micro_batch());
    if (collective.communicator() != 0)
      text += " on communicator " + std::to_string(collective.communicator());
    return text;
  }

  /// An exchange's axes only bound where its boxes lie, so it may find them all at its own time.
  bool staysInItsTime(const proto::Collective &collective, int rank) {
    if (step.kind != StepKind::Exchange)
      return false;
    ResolvedCollective resolved = resolve(collective, rank);
    int64_t received = 0;
    for (const Transfer &receive : resolved.receives)
      received += receive.part->getNumElements();
    return received == resolved.target.getNumElements();
  }

  bool takesPart(int rank) const {
    int stage = mesh.getStage(rank);
    return step.source.isOnStage(stage) || step.target.isOnStage(stage);
  }

  std::span<const int> getGroup(int rank) {
    if (!takesPart(rank))
      return {};
    for (const Axis &axis : axes.value())
      rank = mesh.withCoordinate(rank, axis, 0);
    std::vector<int> &group = groups[rank];
    if (group.empty()) {
      group = mesh.getGroup(rank, axes.value());
      std::erase_if(group, [&](int member) { return !takesPart(member); });
    }
    return group;
  }

  const std::vector<Member> &getMembers(std::span<const int> group, int offset) {
    std::vector<Member> &members = membersOfGroups[group.front() + offset];
    for (int rank : group.subspan(members.size())) {
      auto source = std::make_shared<const Shard>(getShard(step.source, mesh, rank + offset));
      auto target = std::make_shared<const Shard>(getShard(step.target, mesh, rank + offset));
      members.push_back({rank, mesh.getStage(rank), source, target, source->getNumElements() > 0,
                         target->getNumElements() > 0});
    }
    return members;
  }

  Mesh mesh;
  int numRealRanks;
  Step step;
  std::string layoutsText;
  /// The step's axes without the time axis, or nothing if the step is invalid.
  std::optional<Axes> axes;
  /// Whether the step's axes had the time axis, and whether the shards depend on the micro-batch.
  bool spansTime = false, variesInTime = false;
  /// The groups so far, by the rank that is at 0 on their axes.
  std::map<int, std::vector<int>> groups;
  /// The members of the groups so far, by the first one's rank in its micro-batch.
  std::map<int, std::vector<Member>> membersOfGroups;
};

CollectiveResolver::Pattern &CollectiveResolver::getPattern(const proto::Collective &collective,
                                                            int rank) {
  if (rank < 0 || rank >= mesh.getNumRanks())
    throw Error("the mesh has no rank " + std::to_string(rank));
  bool isTimed = collective.has_micro_batch();
  if (isTimed && (collective.micro_batch() < 0 || collective.micro_batch() >= numMicroBatches))
    throw Error("a collective is in micro-batch " + std::to_string(collective.micro_batch()) +
                " of " + std::to_string(numMicroBatches));
  std::shared_ptr<Pattern> &pattern = patterns[{
      collective.kind(), isTimed, collective.source_layout(), collective.target_layout()}];
  if (!pattern)
    pattern = std::make_shared<Pattern>(collective, isTimed ? mesh.withTime(numMicroBatches) : mesh,
                                        mesh.getNumRanks());
  return *pattern;
}

CollectiveResolver::Membership CollectiveResolver::check(const proto::Collective &collective,
                                                         int rank) {
  std::scoped_lock lock(mutex);
  return getPattern(collective, rank).check(collective, rank);
}

ResolvedCollective CollectiveResolver::resolve(const proto::Collective &collective, int rank) {
  std::scoped_lock lock(mutex);
  Pattern &pattern = getPattern(collective, rank);
  pattern.check(collective, rank);
  return pattern.resolve(collective, rank);
}

} // namespace autopar
