#include "Factor.h"

#include <algorithm>

namespace autopar {

std::optional<std::pair<Factor, Factor>> cutFactor(const Factor &factor, int64_t majorSize) {
  Factor major = {majorSize, {}};
  Factor minor = {factor.size / majorSize, {}};
  // The values of the major digit that a rank still holds.
  int64_t rows = majorSize;
  for (const Axis &axis : factor.axes) {
    if (rows == 1) {
      minor.axes.push_back(axis);
    } else if (axis.isUnequal()) {
      return std::nullopt;
    } else if (rows % axis.size == 0) {
      major.axes.push_back(axis);
      rows /= axis.size;
    } else {
      // The axis cuts through rows. Its major part can pick the row if every row gets equally many
      // ranks, or if each element gets a rank of its own.
      int64_t piece = rows * minor.size;
      bool isEven = axis.size % rows == 0 && piece % axis.size == 0;
      if (!isEven && (piece > axis.size || axis.size % minor.size != 0))
        return std::nullopt;
      auto [high, low] = divide(axis, isEven ? rows : axis.size / minor.size);
      major.axes.push_back(high);
      minor.axes.push_back(low);
      rows = 1;
    }
  }
  return std::pair(std::move(major), std::move(minor));
}

bool FactorChange::keepsPieces() const {
  if (getGroupSize(removed) != getGroupSize(added) || !areEqual(removed) || !areEqual(added))
    return false;
  // Compares the shortest runs of axes that have equally many positions on both sides.
  Axes before = common;
  for (auto left = removed.begin(), right = added.begin(); left != removed.end();) {
    int64_t leftSize = left++->size;
    int64_t rightSize = right++->size;
    bool isAlike = leftSize == rightSize;
    while (leftSize != rightSize) {
      if (leftSize < rightSize)
        leftSize *= left++->size;
      else
        rightSize *= right++->size;
    }
    Axis run = {.size = leftSize};
    if (!isAlike && !canDivide(run, size, before))
      return false;
    before.push_back(run);
  }
  return true;
}

/// Moves the axes that start both lists, or the major part that they share, to `common`.
static void extractCommon(FactorChange &change) {
  while (!change.removed.empty() && !change.added.empty()) {
    bool removesLess = change.removed.front().size < change.added.front().size;
    Axes &narrow = removesLess ? change.removed : change.added;
    Axes &wide = removesLess ? change.added : change.removed;
    Axis shared = narrow.front();
    if (wide.front() == shared) {
      wide.erase(wide.begin());
    } else {
      if (wide.front().size % shared.size != 0 ||
          !canDivide(wide.front(), change.size, change.common))
        return;
      auto [high, low] = divide(wide.front(), shared.size);
      if (high != shared)
        return;
      wide.front() = low;
    }
    narrow.erase(narrow.begin());
    change.common.push_back(shared);
  }
}

std::optional<std::vector<FactorChange>> compareFactors(const DimLayout &source,
                                                        const DimLayout &target) {
  std::vector<FactorChange> changes;
  if (source == target) {
    for (const Factor &factor : source.factors)
      changes.push_back({factor.size, factor.axes, {}, {}});
    return changes;
  }
  auto aligned = alignFactors(source, target);
  if (!aligned)
    return std::nullopt;
  for (size_t i = 0; i < aligned->first.factors.size(); ++i) {
    Factor &from = aligned->first.factors[i];
    changes.push_back(
        {from.size, {}, std::move(from.axes), std::move(aligned->second.factors[i].axes)});
    extractCommon(changes.back());
  }
  return changes;
}

} // namespace autopar
