#include "Factor.h"

#include <algorithm>

namespace autopar {

int64_t DimLayout::getSize() const {
  int64_t size = 1;
  for (const Factor &factor : factors)
    size *= factor.size;
  return size;
}

bool DimLayout::isSplit() const {
  return std::ranges::any_of(factors, [](const Factor &factor) { return !factor.axes.empty(); });
}

Axes DimLayout::getAxes() const {
  Axes axes;
  for (const Factor &factor : factors)
    axes.insert(axes.end(), factor.axes.begin(), factor.axes.end());
  return axes;
}

static std::optional<Axis> joinParts(const Axis &major, const Axis &minor) {
  if (major.index != minor.index || major.stride != minor.stride * minor.size)
    return std::nullopt;
  Axis joined = major.getPart(minor.stride, major.size * minor.size);
  return joined.isUnequal() ? std::nullopt : std::optional(joined);
}

/// Drops axes of size 1, and joins neighbouring parts of an axis where that moves no element.
static void simplifyAxes(Factor &factor) {
  Axes &axes = factor.axes;
  size_t count = 0;
  for (Axis axis : axes) {
    if (axis.size == 1)
      continue;
    for (; count > 0; --count) {
      std::optional<Axis> joined = joinParts(axes[count - 1], axis);
      if (!joined || !canDivide(*joined, factor.size, {axes.data(), count - 1}))
        break;
      axis = *joined;
    }
    axes[count++] = axis;
  }
  axes.resize(count);
}

/// With tp=8, `3:tp/2 x 128:tp%2` is `6:tp x 64`: where a part of an axis has a position for every
/// value of its digit, the next part extends that digit. Returns whether it did.
static bool extendDigit(Factor &major, Factor &minor) {
  if (major.axes.empty() || minor.axes.empty())
    return false;
  Axis last = major.axes.back();
  Axis first = minor.axes.front();
  std::optional<Axis> joined = joinParts(last, first);
  int64_t before = getGroupSize(major.axes) / last.size;
  if (!joined || major.size % before != 0 || major.size / before > last.size ||
      major.size == before || minor.size % first.size != 0)
    return false;
  major.size *= first.size;
  major.axes.back() = *joined;
  minor.size /= first.size;
  minor.axes.erase(minor.axes.begin());
  return true;
}

/// Moves as much of `minor` into `major` as leaves every element on its rank. Returns whether that
/// was all of it.
static bool absorb(Factor &major, Factor &minor) {
  if (major.size == 1 || minor.size == 1 || !areEqual(major.axes))
    return false;
  int64_t ranks = getGroupSize(major.axes);
  if (minor.axes.empty() ? major.size % ranks != 0 : major.size != ranks) {
    while (extendDigit(major, minor)) {
    }
    if (minor.size > 1)
      return false;
  }
  major.size *= minor.size;
  major.axes.insert(major.axes.end(), minor.axes.begin(), minor.axes.end());
  simplifyAxes(major);
  return true;
}

DimLayout DimLayout::canonical() const { return flatten({this, 1}); }

DimLayout flatten(std::span<const DimLayout> dims) {
  DimLayout result;
  for (const DimLayout &dim : dims) {
    for (Factor factor : dim.factors) {
      if (factor.size == 0)
        return DimLayout::unsharded(0);
      simplifyAxes(factor);
      if (factor.size == 1 && factor.axes.empty())
        continue;
      if (result.factors.empty() || !absorb(result.factors.back(), factor))
        result.factors.push_back(std::move(factor));
    }
  }
  if (result.factors.empty())
    result.factors.emplace_back();
  return result;
}

namespace {
/// Hands out a dimension's canonical factors from the major end, cutting them on demand.
class FactorReader {
public:
  explicit FactorReader(const DimLayout &dim) : factors(dim.canonical().factors) {
    if (factors.front() == Factor())
      factors.clear();
  }

  bool isDone() const { return next == factors.size(); }
  /// The next factor's size, or 0 at the end.
  int64_t peek() const { return isDone() ? 0 : factors[next].size; }
  Factor take() { return std::move(factors[next++]); }

  /// The major `size` values of the next factor. A size of 1 takes only a factor of that size.
  std::optional<Factor> take(int64_t size) {
    if (peek() == size)
      return take();
    if (size == 1)
      return Factor();
    if (isDone() || peek() % size != 0)
      return std::nullopt;
    auto halves = cutFactor(factors[next], size);
    if (!halves)
      return std::nullopt;
    factors[next] = std::move(halves->second);
    return std::move(halves->first);
  }

  /// With ep=2, `2:ep+micro` is `2:ep x 1:micro`. Puts such a factor of size 1 back from `taken`,
  /// if `other` has it next.
  void putBackUnitFactor(Factor &taken, const FactorReader &other) {
    if (other.peek() != 1 || peek() == 1)
      return;
    const Factor &unit = other.factors[other.next];
    if (taken.axes.size() <= unit.axes.size())
      return;
    Axes major(taken.axes.begin(), taken.axes.end() - std::ssize(unit.axes));
    if (getGroupSize(major) != taken.size || !areEqual(major) ||
        !std::equal(unit.axes.rbegin(), unit.axes.rend(), taken.axes.rbegin()))
      return;
    taken.axes = std::move(major);
    factors.insert(factors.begin() + static_cast<ptrdiff_t>(next), unit);
  }

private:
  std::vector<Factor> factors;
  size_t next = 0;
};
} // namespace

std::optional<std::vector<DimLayout>> unflatten(const DimLayout &dim,
                                                std::span<const int64_t> sizes) {
  int64_t total = 1;
  for (int64_t size : sizes)
    total *= size;
  if (total != dim.getSize())
    return std::nullopt;
  if (total == 0 || !dim.isSplit())
    return Layout::replicated(sizes).dims;

  FactorReader reader(dim);
  std::vector<DimLayout> dims(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    int64_t missing = sizes[i];
    do {
      std::optional<Factor> factor =
          reader.take(reader.isDone() ? missing : std::min(missing, reader.peek()));
      if (!factor || missing % factor->size != 0)
        return std::nullopt;
      missing /= factor->size;
      dims[i].factors.push_back(std::move(*factor));
    } while (missing > 1);
    while (i + 1 == sizes.size() && !reader.isDone())
      dims[i].factors.push_back(reader.take());
    dims[i] = dims[i].canonical();
  }
  if (!reader.isDone())
    return std::nullopt;
  return dims;
}

std::optional<std::pair<DimLayout, DimLayout>> alignFactors(const DimLayout &a,
                                                            const DimLayout &b) {
  if (a.getSize() != b.getSize())
    return std::nullopt;
  if (a.getSize() == 0)
    return std::pair(DimLayout::unsharded(0), DimLayout::unsharded(0));

  FactorReader left(a), right(b);
  std::pair<DimLayout, DimLayout> aligned;
  do {
    int64_t size = std::max<int64_t>(1, std::min(left.peek(), right.peek()));
    std::optional<Factor> first = left.take(size);
    std::optional<Factor> second = right.take(size);
    if (!first || !second)
      return std::nullopt;
    left.putBackUnitFactor(*first, right);
    right.putBackUnitFactor(*second, left);
    aligned.first.factors.push_back(std::move(*first));
    aligned.second.factors.push_back(std::move(*second));
  } while (!left.isDone() || !right.isDone());
  return aligned;
}

} // namespace autopar
