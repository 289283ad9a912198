#include "ShareChoices.h"

#include "autopar/Dialect/Dist.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Strategy/Shares.h"

#include <set>

namespace autopar {
namespace {

/// Gives a position's share from its speed and its memory, of which each adds up to 1.
using Rule = std::vector<double> (*)(const std::vector<double> &speeds,
                                     const std::vector<double> &memory);

/// Shares that follow the speeds, but for those that this would take above `cap` times the share of
/// the memory.
std::vector<double> fillUpTo(double cap, const std::vector<double> &speeds,
                             const std::vector<double> &memory) {
  std::vector<double> shares(speeds.size());
  double low = 0, high = 1 / std::ranges::min(speeds);
  for (int round = 0; round < 64; ++round) {
    double level = (low + high) / 2;
    for (size_t i = 0; i < shares.size(); ++i)
      shares[i] = std::min(level * speeds[i], cap * memory[i]);
    (llvm::sum_of(shares) < 1 ? low : high) = level;
  }
  return shares;
}

/// From the fastest to the one that spares small devices most. The last suits replicated weights,
/// which leave a small device less than its share of the room.
constexpr std::array<Rule, 5> rules{
    [](const auto &speeds, const auto &) { return speeds; },
    [](const auto &speeds, const auto &memory) { return fillUpTo(1.5, speeds, memory); },
    [](const auto &speeds, const auto &memory) { return fillUpTo(1.2, speeds, memory); },
    [](const auto &, const auto &memory) { return memory; },
    [](const auto &, const auto &memory) {
      std::vector<double> squares = memory;
      for (double &share : squares)
        share *= share;
      return squares;
    }};

/// For each position on an axis, the least figure of its ranks, as a share of all positions'.
std::vector<double> getWeakest(const std::vector<double> &figures, const Mesh &mesh,
                               const Axis &axis) {
  std::vector<double> weakest(axis.size, INFINITY);
  for (auto [rank, figure] : llvm::enumerate(figures)) {
    double &own = weakest[mesh.getCoordinate(static_cast<int>(rank), axis)];
    own = std::min(own, figure);
  }
  double total = llvm::sum_of(weakest);
  for (double &own : weakest)
    own /= total;
  return weakest;
}

/// Whether the shares of one of the batch's axes move any row.
bool movesRows(const Mesh &mesh, int index, int64_t rows) {
  Factor unequal{rows, dist::getSampleAxes(mesh)}, equal = unequal;
  for (Axis &axis : equal.axes)
    axis.shares = axis.index == index ? nullptr : axis.shares;
  return llvm::any_of(mesh.getGroup(0, equal.axes), [&](int rank) {
    return getRange(unequal, mesh, rank) != getRange(equal, mesh, rank);
  });
}

/// Axis after axis takes up what is left of the differences between the ranks. Stages come first,
/// and tensor parallelism, whose ranks wait for each other most often, last.
proto::Strategy applyRule(Rule rule, proto::Strategy strategy, std::vector<double> speeds,
                          std::vector<double> memory, int64_t rows) {
  Mesh mesh = getMesh(strategy);
  for (AxisRole role : {AxisRole::Pipeline, AxisRole::Data, AxisRole::Sharding, AxisRole::Tensor}) {
    std::optional<Axis> axis = mesh.findAxis(role);
    if (!axis)
      continue;
    bool isGiven = llvm::any_of(strategy.shares(), [&](const auto &entry) {
      return mesh.parseAxis(entry.first).index == axis->index;
    });
    if (!isGiven && (role != AxisRole::Pipeline || strategy.pipeline().cuts().empty())) {
      std::vector<double> sizes =
          rule(getWeakest(speeds, mesh, *axis), getWeakest(memory, mesh, *axis));
      // In tenths of the smallest, which ignores the noise of measured figures.
      double least = std::ranges::min(sizes);
      for (double &size : sizes)
        size = std::round(std::min(size / least, 1e5) * 10) / 10;
      Mesh shared = mesh;
      shared.setShares(axis->index, sizes);
      if (shared.getAxis(axis->index).isUnequal() &&
          (dist::getInputDim(role) != 0 || movesRows(shared, axis->index, rows))) {
        mesh = shared;
        (*strategy.mutable_shares())[mesh.getName(axis->index)].mutable_sizes()->Assign(
            sizes.begin(), sizes.end());
      }
    }
    std::vector<double> shares = getRelativeShares(mesh.getAxis(axis->index));
    for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
      speeds[rank] /= shares[mesh.getCoordinate(rank, *axis)];
      memory[rank] /= shares[mesh.getCoordinate(rank, *axis)];
    }
  }
  return strategy;
}

} // namespace

std::vector<proto::Strategy> proposeShares(const proto::Strategy &strategy, const CostModel &cost,
                                           std::span<const double> speeds, int64_t rows) {
  std::vector<proto::Strategy> all{strategy};
  if (cost.getNumKinds() == 1)
    return all;
  std::vector<double> rankSpeeds, memory;
  for (int rank = 0; rank < cost.getNumRanks(); ++rank) {
    rankSpeeds.push_back(speeds[cost.getKind(rank)]);
    memory.push_back(static_cast<double>(std::max<int64_t>(cost.onRank(rank).getMemoryBytes(), 1)));
  }
  std::set<std::string> seen{getMesh(strategy).strWithShares()};
  for (Rule rule : rules)
    if (proto::Strategy shared = applyRule(rule, strategy, rankSpeeds, memory, rows);
        seen.insert(getMesh(shared).strWithShares()).second)
      all.push_back(std::move(shared));
  return all;
}

} // namespace autopar
