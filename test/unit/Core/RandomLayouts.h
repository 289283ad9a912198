#ifndef AUTOPAR_TEST_UNIT_CORE_RANDOMLAYOUTS_H
#define AUTOPAR_TEST_UNIT_CORE_RANDOMLAYOUTS_H

#include "autopar/Sharding/Layout.h"
#include "autopar/Sharding/Shares.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

namespace autopar {

/// How many seeds a property test tries: AUTOPAR_TEST_CASES, or else `usual`.
inline int getCaseCount(int usual) {
  const char *text = std::getenv("AUTOPAR_TEST_CASES");
  return text ? std::max(1, std::atoi(text)) : usual;
}

/// The position that gets the next element, given how many each has.
inline size_t findNextInLine(const std::vector<int64_t> &counts, const Axis &axis) {
  size_t next = std::ranges::min_element(counts) - counts.begin();
  if (!axis.isUnequal() || counts[next] == 0)
    return next;
  std::span<const int64_t> weights = axis.shares->getWeights();
  next = 0;
  for (size_t i = 1; i < counts.size(); ++i)
    if ((counts[i] + 1) * weights[next] < (counts[next] + 1) * weights[i])
      next = i;
  return next;
}

/// The indices that `rank` holds, by dealing them out one at a time. Shares no arithmetic with the
/// code under test.
inline std::vector<int64_t> getOwnedIndices(const DimLayout &dim, const Mesh &mesh, int rank) {
  std::vector<int64_t> indices = {0};
  for (const Factor &factor : dim.factors) {
    std::vector<int64_t> digits(factor.size);
    std::iota(digits.begin(), digits.end(), 0);
    for (const Axis &axis : factor.axes) {
      std::vector<int64_t> counts(axis.size);
      for (size_t i = 0; i < digits.size(); ++i)
        ++counts[findNextInLine(counts, axis)];
      auto own = counts.begin() + mesh.getCoordinate(rank, axis);
      auto first = digits.begin() + std::accumulate(counts.begin(), own, int64_t{0});
      digits = std::vector(first, first + *own);
    }
    std::vector<int64_t> longer;
    for (int64_t index : indices)
      for (int64_t digit : digits)
        longer.push_back(index * factor.size + digit);
    indices = longer;
  }
  return indices;
}

/// The row-major indices of the elements that `rank` holds, ascending.
inline std::vector<int64_t> getOwnedElements(const Layout &layout, const Mesh &mesh, int rank) {
  if (!layout.isOnStage(mesh.getStage(rank)))
    return {};
  DimLayout flat;
  for (const DimLayout &dim : layout.dims)
    flat.factors.insert(flat.factors.end(), dim.factors.begin(), dim.factors.end());
  return getOwnedIndices(flat, mesh, rank);
}

/// Draws a mesh of 1 to 3 axes, and layouts on it. Every fourth seed gives its axes shares.
class RandomLayouts {
public:
  explicit RandomLayouts(int seed, int maxRanks = 32) : engine(seed) {
    do {
      std::vector<std::string> names = {"x", "y", "pp"};
      shuffle(names);
      std::string text;
      for (int64_t i = 0, count = 1 + below(3); i < count; ++i)
        text += (i == 0 ? "" : ",") + names[i] + "=" +
                std::to_string(pick({1, 2, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8, 12}));
      mesh = Mesh::parse(text);
    } while (mesh.getNumRanks() > maxRanks);
    for (int index = 0; seed % 4 == 3 && index < mesh.getNumAxes(); ++index) {
      std::vector<double> sizes(mesh.getAxis(index).size);
      for (double &size : sizes)
        size = static_cast<double>(pick({1, 1, 2, 3, 7}));
      if (below(4) > 0)
        mesh.setShares(index, sizes);
    }
  }

  bool hasShares() const { return mesh.strWithShares() != mesh.str(); }

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine() % limit); }

  Shape drawShape() {
    bool isEven = below(2) == 0;
    Shape shape(pick({0, 1, 1, 1, 2, 2, 2, 2, 3, 3}));
    for (int64_t &size : shape)
      size = isEven ? pick({4, 8, 12, 16, 24}) : pick({1, 2, 3, 4, 5, 6, 7, 9, 10, 12, 13, 18});
    if (!shape.empty() && below(100) == 0)
      shape.back() = 0;
    return shape;
  }

  /// Sizes whose product is `size`, now and then with a 1 among them.
  Shape drawFactors(int64_t size) {
    Shape sizes;
    while (size > 0 && below(3) == 0) {
      int64_t divisor = drawDivisor(size);
      sizes.push_back(divisor);
      size /= divisor;
    }
    sizes.push_back(size);
    return sizes;
  }

  /// Not canonical.
  Layout drawSplit(const Shape &shape) { return draw(shape, false); }
  /// Not canonical; may be partial and have stages.
  Layout drawAny(const Shape &shape) { return draw(shape, true); }

  Mesh mesh;

private:
  int64_t pick(const std::vector<int64_t> &values) { return values[below(std::ssize(values))]; }

  /// std::shuffle differs between standard libraries, and with it the meaning of a seed.
  template <typename T>
  void shuffle(std::vector<T> &values) {
    for (int64_t i = std::ssize(values); i > 1; --i)
      std::swap(values[i - 1], values[below(i)]);
  }

  int64_t drawDivisor(int64_t size) {
    std::vector<int64_t> divisors;
    for (int64_t i = 1; i <= size; ++i)
      if (size % i == 0)
        divisors.push_back(i);
    return pick(divisors);
  }

  Axes drawParts(Layout &layout, bool isGeneral) {
    Axes parts;
    for (int index = 0; index < mesh.getNumAxes(); ++index) {
      Axis axis = mesh.getAxis(index);
      if (isGeneral && mesh.getRole(index) == AxisRole::Pipeline && below(3) > 0) {
        for (int stage = 0; stage < axis.size; ++stage)
          if (below(2) == 0)
            layout.stages.push_back(stage);
        if (std::ssize(layout.stages) == axis.size)
          layout.stages.clear();
        if (below(3) == 0)
          layout.partial.push_back(axis);
        continue;
      }
      int64_t top = axis.size;
      for (int64_t size : drawFactors(axis.size))
        parts.push_back(axis.getPart(top /= size, size));
    }
    if (below(3) > 0)
      shuffle(parts);
    return parts;
  }

  Layout draw(const Shape &shape, bool isGeneral) {
    Layout layout;
    for (int64_t size : shape) {
      DimLayout &dim = layout.dims.emplace_back();
      for (int64_t factor : drawFactors(size))
        dim.factors.push_back({factor, {}});
    }
    for (const Axis &axis : drawParts(layout, isGeneral)) {
      int64_t use = below(5);
      if (use == 0 && isGeneral) {
        layout.partial.push_back(axis);
      } else if (use > 1 && !shape.empty()) {
        std::vector<Factor> &factors = layout.dims[below(std::ssize(shape))].factors;
        factors[below(std::ssize(factors))].axes.push_back(axis);
      }
    }
    if (!layout.partial.empty())
      layout.reduction = static_cast<Reduction>(pick({0, 0, 0, 0, 1, 1, 2}));
    return layout;
  }

  std::mt19937_64 engine;
};

} // namespace autopar

#endif // AUTOPAR_TEST_UNIT_CORE_RANDOMLAYOUTS_H
