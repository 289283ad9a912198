#include "../Core/RandomLayouts.h"
#include "TransportSupport.h"

#include <map>
#include <set>

namespace autopar {
namespace {

using Values = std::vector<int32_t>;

/// What the ranks that hold the same partial sum have in common.
Shape getPartialIndex(const Layout &layout, const Mesh &mesh, int rank) {
  Shape partial;
  for (const Axis &axis : layout.partial)
    partial.push_back(mesh.getCoordinate(rank, axis));
  return partial;
}

/// Gives every partial sum of every element its own value, of either sign.
std::vector<Values> scatter(const Layout &layout, const Mesh &mesh) {
  std::vector<Values> shards(mesh.getNumRanks());
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
    for (uint64_t hash : getOwnedElements(layout, mesh, rank)) {
      for (int64_t coordinate : getPartialIndex(layout, mesh, rank))
        hash = hash * 31 + coordinate;
      hash = (hash + 1) * 0x9e3779b97f4a7c15;
      hash = (hash ^ (hash >> 29)) * 0xbf58476d1ce4e5b9;
      shards[rank].push_back(static_cast<int32_t>(hash >> 44) - (1 << 19));
    }
  }
  return shards;
}

/// The global tensor that the shards stand for. Fails the test if replicas disagree.
std::map<int64_t, int32_t> gather(const std::vector<Values> &shards, const Layout &layout,
                                  const Mesh &mesh) {
  std::map<Shape, std::map<int64_t, int32_t>> partials;
  int disagreements = 0;
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
    std::map<int64_t, int32_t> &partial = partials[getPartialIndex(layout, mesh, rank)];
    std::vector<int64_t> owned = getOwnedElements(layout, mesh, rank);
    for (size_t i = 0; i < owned.size(); ++i)
      if (partial.try_emplace(owned[i], shards[rank].at(i)).first->second != shards[rank][i])
        ++disagreements;
  }
  EXPECT_EQ(disagreements, 0);

  std::map<int64_t, int32_t> tensor;
  for (const auto &partial : partials) {
    for (auto [index, value] : partial.second) {
      auto [entry, isFirst] = tensor.try_emplace(index, value);
      int32_t &total = entry->second;
      if (layout.reduction == Reduction::Sum)
        total += isFirst ? 0 : value;
      else
        total =
            layout.reduction == Reduction::Max ? std::max(total, value) : std::min(total, value);
    }
  }
  return tensor;
}

void runLocalStep(const Step &step, const Mesh &mesh, int rank, Values &source, Values &target) {
  if (step.kind == StepKind::Unreduce) {
    target = keepsValue(step, mesh, rank) ? source : Values(target.size(), 0);
    return;
  }
  Shard from = getShard(step.source, mesh, rank);
  Shard to = getShard(step.target, mesh, rank);
  ASSERT_EQ(intersect(from, to).getNumElements(), to.getNumElements());
  copyShard(to, from, getBytes(source), to, getBytes(target), sizeof(int32_t));
}

void runStep(const Step &step, const Mesh &mesh, int rank, ThreadRanks &ranks, Values &source,
             Values &target) {
  static const std::map<StepKind, proto::Collective::Kind> kinds = {
      {StepKind::AllReduce, proto::Collective::ALL_REDUCE},
      {StepKind::AllGather, proto::Collective::ALL_GATHER},
      {StepKind::ReduceScatter, proto::Collective::REDUCE_SCATTER},
      {StepKind::AllToAll, proto::Collective::ALL_TO_ALL},
      {StepKind::Permute, proto::Collective::PERMUTE},
      {StepKind::Exchange, proto::Collective::EXCHANGE}};
  if (!kinds.contains(step.kind))
    return runLocalStep(step, mesh, rank, source, target);
  Request &request =
      ranks.prepare(rank, makeCollective(kinds.at(step.kind), proto::I32, step.source.str(mesh),
                                         step.target.str(mesh)));
  request.start(getBytes(source), getBytes(target));
  request.wait();
}

size_t getShardSize(const std::vector<Values> &shards) {
  return std::ranges::max(shards, {}, &Values::size).size();
}

void checkPlan(const Layout &source, const Layout &target, const std::vector<Step> &steps,
               const Mesh &mesh) {
  // The shards before and after each step. Targets start as a value that no element has.
  std::vector<std::vector<Values>> shards = {scatter(source, mesh)};
  for (const Step &step : steps) {
    shards.emplace_back();
    for (int rank = 0; rank < mesh.getNumRanks(); ++rank)
      shards.back().emplace_back(getOwnedElements(step.target, mesh, rank).size(), 1 << 25);
  }
  auto expected = gather(shards.front(), source, mesh);

  ThreadRanks ranks(mesh);
  auto errors = ranks.run([&](int rank) {
    for (size_t i = 0; i < steps.size(); ++i)
      runStep(steps[i], mesh, rank, ranks, shards[i][rank], shards[i + 1][rank]);
  });
  ASSERT_THAT(errors, testing::Each(""));
  EXPECT_TRUE(gather(shards.back(), target, mesh) == expected);
  for (const std::vector<Values> &between : shards)
    EXPECT_LE(getShardSize(between),
              std::max(getShardSize(shards.front()), getShardSize(shards.back())));
}

TEST(TransportReshard, RandomLayoutsKeepTheirValueWithinTheMemoryBound) {
  constexpr int usualCount = 1000;
  std::set<StepKind> kinds;
  for (int seed = 0; seed < getCaseCount(usualCount) && !HasFailure(); ++seed) {
    RandomLayouts random(seed);
    const Mesh &mesh = random.mesh;
    Shape shape = random.drawShape();
    Layout source = random.drawAny(shape).canonical();
    Layout target = random.drawAny(shape).canonical();
    SCOPED_TRACE("seed " + std::to_string(seed) + " on " + mesh.str() + ": " + source.str(mesh) +
                 " to " + target.str(mesh));
    std::vector<Step> steps = planRedistribution(source, target, mesh);
    checkPlan(source, target, steps, mesh);
    for (const Step &step : steps)
      kinds.insert(step.kind);
  }
  if (getCaseCount(usualCount) >= usualCount)
    EXPECT_EQ(kinds.size(), static_cast<size_t>(StepKind::Exchange) + 1);
}

} // namespace
} // namespace autopar
