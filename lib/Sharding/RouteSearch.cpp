// Dijkstra's search over the layouts between a source and a target.
//
// Both are aligned, and their axes divided wherever the other divides them. The axes that already
// start a factor as they do in the target never move, so a state is just the remaining axes of the
// factors that differ, and the partial axes still to reduce. From [16:y, 16, 16:x] to
// [16, 16:x+y, 16] the states are (y | | x), (y | x | ) and ( | x y | ), two all-to-alls apart.
//
// An axis only ever enters the factor that wants it, which keeps the search to tens of states. A
// step costs the elements that a rank sends, plus a little so that fewer steps win a tie.

#include "RouteSearch.h"

#include "Factor.h"

#include <algorithm>
#include <map>
#include <queue>

namespace autopar {

/// Bounds the time on meshes of many axes. Past it the caller's exchange does the work.
static constexpr size_t maxStates = 4096;

static bool contains(const Axes &axes, const Axis &axis) {
  return std::ranges::find(axes, axis) != axes.end();
}

/// Divides the axes that follow `common` on a factor wherever one of `others` begins or ends.
static void divideLike(Axes &axes, const FactorChange &factor, const Axes &others) {
  Axes before = factor.common;
  for (size_t i = 0; i < axes.size(); before.push_back(axes[i++])) {
    for (const Axis &other : others) {
      for (int64_t bound : {other.stride, other.stride * other.size}) {
        Axis axis = axes[i];
        int64_t top = axis.stride * axis.size;
        if (other.index != axis.index || bound == axis.stride || bound == top ||
            bound % axis.stride != 0 || top % bound != 0 || !canDivide(axis, factor.size, before))
          continue;
        auto [high, low] = divide(axis, top / bound);
        axes[i] = high;
        axes.insert(axes.begin() + static_cast<ptrdiff_t>(i) + 1, low);
      }
    }
  }
}

namespace {
struct State {
  /// For each factor that differs, the axes after the common ones.
  std::vector<Axes> axes;
  Axes pending;

  auto operator<=>(const State &) const = default;
};

struct Arrival {
  double cost = 0;
  StepKind kind = StepKind::Slice;
  const State *previous = nullptr;
};

class RouteSearch {
public:
  RouteSearch(const Layout &source, const Layout &target, Axes reserved);
  std::vector<Step> run(bool onlyReduce);

private:
  void addDim(const DimLayout &from, const DimLayout &to);
  double getShardSize(const State &state) const;
  Layout getLayout(const State &state) const;

  void offer(const State &from, State to, StepKind kind, double traffic);
  void offerSplits(const State &state, size_t factor);
  void offerRemovals(const State &state, size_t factor);
  void offerAllReduces(const State &state);
  void offerPermutes(const State &state);
  void sortForTarget(std::span<Axis> axes, size_t factor) const;

  const Layout &source;
  const Axes &kept;
  Axes reserved;
  std::vector<std::vector<FactorChange>> dims;
  std::vector<FactorChange *> open;
  /// The axes that the target adds to any factor.
  Axes wanted;
  State start, goal;
  bool isAligned = true;
  double bound;

  std::map<State, Arrival> arrivals;
  /// Cost, then a serial number that makes the order of equal costs reproducible.
  using Entry = std::tuple<double, size_t, const State *>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  size_t serial = 0;
};
} // namespace

RouteSearch::RouteSearch(const Layout &source, const Layout &target, Axes reserved)
    : source(source), kept(target.partial), reserved(std::move(reserved)),
      bound(static_cast<double>(std::max(countLargestShard(source), countLargestShard(target)))) {
  start.pending = subtract(source.partial, kept);
  for (size_t i = 0; i < source.dims.size(); ++i)
    addDim(source.dims[i], target.dims[i]);

  Axes all = start.pending;
  for (std::vector<FactorChange> &dim : dims) {
    for (FactorChange &factor : dim) {
      if (factor.isChanged())
        open.push_back(&factor);
      append(all, factor.removed);
      append(all, factor.added);
    }
  }
  for (FactorChange *factor : open) {
    divideLike(factor->removed, *factor, all);
    divideLike(factor->added, *factor, all);
    start.axes.push_back(factor->removed);
    goal.axes.push_back(factor->added);
    append(wanted, factor->added);
  }
}

void RouteSearch::addDim(const DimLayout &from, const DimLayout &to) {
  auto changes = compareFactors(from, to);
  if (!changes) {
    isAligned = false;
    append(reserved, from.getAxes());
    return addDim(from, from);
  }
  std::vector<FactorChange> &dim = dims.emplace_back();
  for (FactorChange &factor : *changes) {
    // From `8` partial(x) to `8:x+y`, seeing the factor as `2:x x 4:y` lets y slice before x
    // reduces.
    auto isPending = [&](const Axis &axis) { return overlap({&axis, 1}, start.pending); };
    auto firstPending = std::ranges::find_if(factor.added, isPending);
    auto rest = std::find_if_not(firstPending, factor.added.end(), isPending);
    int64_t ranks = getGroupSize(factor.common) * getGroupSize({factor.added.begin(), rest});
    if (factor.removed.empty() && rest != factor.added.end() && factor.size % ranks == 0 &&
        factor.size > ranks && areEqual(factor.common) && areEqual({factor.added.begin(), rest})) {
      dim.push_back({ranks, factor.common, {}, {factor.added.begin(), rest}});
      dim.push_back({factor.size / ranks, {}, {}, {rest, factor.added.end()}});
    } else {
      dim.push_back(std::move(factor));
    }
  }
}

double RouteSearch::getShardSize(const State &state) const {
  double elements = 1;
  auto axes = state.axes.begin();
  for (const std::vector<FactorChange> &dim : dims) {
    for (const FactorChange &factor : dim) {
      int64_t piece = getLargestPiece(factor.size, factor.common);
      elements *= static_cast<double>(factor.isChanged() ? getLargestPiece(piece, *axes++) : piece);
    }
  }
  return elements;
}

Layout RouteSearch::getLayout(const State &state) const {
  Layout layout = {{}, state.pending, source.reduction, source.stages};
  append(layout.partial, kept);
  auto axes = state.axes.begin();
  for (const std::vector<FactorChange> &dim : dims) {
    std::vector<Factor> &factors = layout.dims.emplace_back().factors;
    for (const FactorChange &factor : dim) {
      factors.push_back({factor.size, factor.common});
      if (factor.isChanged())
        append(factors.back().axes, *axes++);
    }
  }
  return layout.canonical();
}

/// `traffic` is the fraction of the larger of the step's two shards that a rank sends.
void RouteSearch::offer(const State &from, State to, StepKind kind, double traffic) {
  double elements = getShardSize(to);
  if (elements > bound)
    return;
  double overhead = (bound + 1) / (kind == StepKind::Slice ? 1 << 20 : 1 << 10);
  double cost =
      arrivals.at(from).cost + traffic * std::max(elements, getShardSize(from)) + overhead;
  auto [entry, isNew] = arrivals.try_emplace(std::move(to));
  if (isNew || cost < entry->second.cost) {
    entry->second = {cost, kind, &from};
    queue.emplace(cost, serial++, &entry->first);
  }
}

/// The fraction of a shard that belongs to the other ranks along `axes`.
static double getRemoteShare(std::span<const Axis> axes) {
  return 1 - 1 / static_cast<double>(getGroupSize(axes));
}

/// Offers slices and reduce-scatters over any run of the axes that the factor lacks.
void RouteSearch::offerSplits(const State &state, size_t factor) {
  Axes missing = goal.axes[factor];
  std::erase_if(missing, [&](const Axis &axis) { return contains(state.axes[factor], axis); });
  for (size_t first = 0; first < missing.size(); ++first) {
    for (size_t count = 1; first + count <= missing.size(); ++count) {
      std::span<const Axis> run(&missing[first], count);
      if (overlap(run, reserved) ||
          std::ranges::any_of(state.axes, [&](const Axes &axes) { return overlap(run, axes); }))
        break;
      State next = state;
      append(next.axes[factor], run);
      if (!overlap(run, state.pending)) {
        offer(state, std::move(next), StepKind::Slice, 0);
        continue;
      }
      Axes scattered(run.begin(), run.end());
      if (unite(state.pending, scattered) != state.pending)
        break;
      next.pending = subtract(state.pending, scattered);
      offer(state, std::move(next), StepKind::ReduceScatter, getRemoteShare(run));
    }
  }
}

/// Puts the factor's own axes first, in the target's order, then those to gather, then those that
/// move on.
void RouteSearch::sortForTarget(std::span<Axis> axes, size_t factor) const {
  const Axes &own = goal.axes[factor];
  std::ranges::sort(axes, {}, [&](const Axis &axis) {
    return std::tuple(std::ranges::find(own, axis) - own.begin(), contains(wanted, axis),
                      axis.index, -axis.stride);
  });
}

/// Offers all-gathers and all-to-alls over any run of the factor's minor-most axes that are out of
/// place.
void RouteSearch::offerRemovals(const State &state, size_t factor) {
  const Axes &axes = state.axes[factor];
  size_t settled = std::ranges::mismatch(axes, goal.axes[factor]).in1 - axes.begin();
  for (size_t first = settled; first < axes.size(); ++first) {
    std::span<const Axis> run = std::span(axes).subspan(first);
    State gathered = state;
    gathered.axes[factor].resize(first);
    for (size_t other = 0; other < open.size(); ++other) {
      if (other == factor || !overlap(run, goal.axes[other]))
        continue;
      State moved = gathered;
      append(moved.axes[other], run);
      sortForTarget(std::span(moved.axes[other]).last(run.size()), other);
      offer(state, std::move(moved), StepKind::AllToAll, getRemoteShare(run));
    }
    offer(state, std::move(gathered), StepKind::AllGather, getRemoteShare(run));
  }
}

/// Offers an all-reduce over all partial axes, or over those that no reduce-scatter can take.
void RouteSearch::offerAllReduces(const State &state) {
  for (const Axes &axes : {state.pending, subtract(state.pending, wanted)})
    if (!axes.empty())
      offer(state, {state.axes, subtract(state.pending, axes)}, StepKind::AllReduce,
            2 * getRemoteShare(axes));
}

/// Offers a permute straight to the goal, or to each factor's axes in the order in which they can
/// leave.
void RouteSearch::offerPermutes(const State &state) {
  auto keepsPieces = [&](size_t factor, const Axes &axes) {
    return FactorChange{open[factor]->size, open[factor]->common, state.axes[factor], axes}
        .keepsPieces();
  };
  State sorted = state;
  Axes present;
  bool reachesGoal = state.pending.empty() && !overlap(wanted, reserved);
  for (size_t factor = 0; factor < open.size(); ++factor) {
    append(present, state.axes[factor]);
    reachesGoal = reachesGoal && keepsPieces(factor, goal.axes[factor]);
    sortForTarget(sorted.axes[factor], factor);
    if (!keepsPieces(factor, sorted.axes[factor]))
      sorted.axes[factor] = state.axes[factor];
  }
  if (reachesGoal && unite(present, wanted))
    offer(state, goal, StepKind::Permute, 1);
  offer(state, std::move(sorted), StepKind::Permute, 1);
}

std::vector<Step> RouteSearch::run(bool onlyReduce) {
  const State *end = nullptr;
  queue.emplace(0, serial++, &arrivals.try_emplace(start).first->first);
  while (!queue.empty() && (!end || arrivals.size() < maxStates)) {
    auto [cost, order, state] = queue.top();
    queue.pop();
    if (cost > arrivals.at(*state).cost)
      continue;
    if (*state == goal || (!end && state->pending.empty())) {
      end = state;
      if (*state == goal || onlyReduce || !isAligned)
        break;
    }
    offerAllReduces(*state);
    if (arrivals.size() >= maxStates)
      continue;
    for (size_t factor = 0; factor < open.size(); ++factor) {
      offerSplits(*state, factor);
      offerRemovals(*state, factor);
    }
    offerPermutes(*state);
  }

  std::vector<Step> steps;
  for (const State *state = end; arrivals.at(*state).previous;) {
    const Arrival &arrival = arrivals.at(*state);
    steps.push_back({arrival.kind, getLayout(*arrival.previous), getLayout(*state)});
    state = arrival.previous;
  }
  std::ranges::reverse(steps);
  return steps;
}

std::vector<Step> findRoute(const Layout &source, const Layout &target, const Axes &reserved,
                            bool onlyReduce) {
  return RouteSearch(source, target, reserved).run(onlyReduce);
}

} // namespace autopar
