// The first module of each kind is planned, for what recomputing one costs and saves. The sets
// of modules that no other beats on both counts follow from the tree of modules. Savings only
// roughly add up, so the cheapest set that fits is then found by planning candidates exactly,
// and last by trying its neighbours.

#include "autopar/Planner/AutoRecompute.h"

#include "autopar/Analysis/Blocks.h"
#include "autopar/Support/Error.h"
#include "llvm/ADT/SetVector.h"

#include <memory>

namespace autopar {
namespace {

constexpr size_t mostChoices = 512;
/// Neighbours are tried until this many ops have been planned, so a small program gets many trials.
constexpr size_t neighbourOps = 100000;

using Modules = SmallVector<StringRef>;

/// One module, or the union of two sets.
struct ModuleSet {
  StringRef module;
  std::shared_ptr<const ModuleSet> left, right;

  void addTo(Modules &list) const {
    if (!module.empty())
      list.push_back(module);
    for (const ModuleSet *part : {left.get(), right.get()})
      if (part)
        part->addTo(list);
  }
};

struct Choice {
  double flops = 0, savedBytes = 0;
  std::shared_ptr<const ModuleSet> modules;

  Modules list() const {
    Modules all;
    if (modules)
      modules->addTo(all);
    return all;
  }
};
/// Ascending in both cost and saving. The first recomputes nothing.
using Front = std::vector<Choice>;

Front prune(Front choices) {
  llvm::stable_sort(choices, [](const Choice &a, const Choice &b) {
    return std::pair(a.flops, -a.savedBytes) < std::pair(b.flops, -b.savedBytes);
  });
  Front front;
  for (Choice &choice : choices)
    if (front.empty() || choice.savedBytes > front.back().savedBytes)
      front.push_back(std::move(choice));
  if (front.size() <= mostChoices)
    return front;
  Front thinned;
  for (size_t number = 0; number < mostChoices; ++number)
    thinned.push_back(front[number * (front.size() - 1) / (mostChoices - 1)]);
  return thinned;
}

class RecomputeSearch {
public:
  RecomputeSearch(ap::EntryOp train, const proto::Strategy &strategy,
                  function_ref<Footprint(const proto::Strategy &)> measure)
      : strategy(strategy), measure(measure),
        blocks(findBlocks(train->getParentOfType<ModuleOp>())), plain(measure(with({}))),
        mostTrials(neighbourOps / std::max<size_t>(train.getBody()->getOperations().size(), 400)) {
    for (Operation &op : *train.getBody()) {
      if (op.getNumOperands() == 0 || op.getNumResults() == 0 || op.hasTrait<View>())
        continue;
      StringRef parent;
      for (StringRef module : getEnclosingModules(&op))
        children[std::exchange(parent, module)].insert(module);
    }
  }

  proto::Strategy with(ArrayRef<StringRef> modules) const {
    proto::Strategy settled = strategy;
    settled.clear_recompute();
    for (StringRef module : modules)
      settled.mutable_recompute()->add_modules(module.str());
    return settled;
  }

  Modules run(int64_t limit) {
    if (plain.peakBytes <= limit)
      return {};
    Front front = getFront("");
    auto misses = [&](const Choice &choice) {
      return measure(with(choice.list())).peakBytes > limit;
    };
    if (misses(front.back()))
      return lowerCost(lowerPeak(front.back().list(), limit), limit);
    return lowerCost(std::partition_point(front.begin() + 1, front.end() - 1, misses)->list(),
                     limit);
  }

private:
  double getCost(ArrayRef<StringRef> modules) {
    double cost = 0;
    for (StringRef module : modules)
      cost += estimate(module).flops;
    return cost;
  }

  /// The sets that lack one of `modules`, or have one more, or both, or have one's parts instead.
  /// The cheapest first.
  std::vector<std::pair<double, Modules>> getNeighbours(const Modules &modules) {
    auto overlaps = [](StringRef a, StringRef b) {
      if (a.size() < b.size())
        std::swap(a, b);
      return a.consume_front(b) && (a.empty() || a.front() == '.');
    };
    std::vector<std::pair<double, Modules>> neighbours;
    for (size_t position = 0; position <= modules.size(); ++position) {
      Modules rest = modules, parts;
      if (position < modules.size()) {
        rest.erase(rest.begin() + position);
        parts = llvm::filter_to_vector(children.lookup(modules[position]),
                                       [&](StringRef part) { return useful.contains(part); });
      }
      double cost = getCost(rest);
      auto add = [&](ArrayRef<StringRef> more) {
        neighbours.emplace_back(cost + getCost(more), rest);
        llvm::append_range(neighbours.back().second, more);
      };
      add({});
      if (parts.size() > 1)
        add(parts);
      // One of each kind stands for the others, from the front and from the back.
      for (ArrayRef<StringRef> likes : llvm::make_second_range(kinds)) {
        auto isFree = [&](StringRef module) {
          return !llvm::is_contained(modules, module) &&
                 llvm::none_of(rest, [&](StringRef other) { return overlaps(module, other); });
        };
        const auto *first = llvm::find_if(likes, isFree);
        if (first == likes.end())
          continue;
        add(*first);
        if (StringRef last = *llvm::find_if(llvm::reverse(likes), isFree); last != *first)
          add(last);
      }
    }
    llvm::stable_sort(neighbours, llvm::less_first());
    return neighbours;
  }

  /// Moves to the first neighbour that `accepts`, for as long as there is one and trials are left.
  Modules descend(Modules best, function_ref<bool(double cost)> isCandidate,
                  function_ref<bool(const Footprint &, double cost)> accepts) {
    for (size_t trials = mostTrials; trials > 0;) {
      auto neighbours = getNeighbours(best);
      auto next = llvm::find_if(neighbours, [&](const auto &neighbour) {
        if (trials == 0 || !isCandidate(neighbour.first))
          return false;
        --trials;
        return accepts(measure(with(neighbour.second)), neighbour.first);
      });
      if (next == neighbours.end())
        break;
      best = next->second;
    }
    return best;
  }

  Modules lowerPeak(Modules start, int64_t limit) {
    int64_t least = measure(with(start)).peakBytes;
    Modules best = descend(
        std::move(start), [&](double) { return least > limit; },
        [&](const Footprint &trial, double) {
          return std::exchange(least, std::min(least, trial.peakBytes)) > trial.peakBytes;
        });
    if (least > limit)
      throw Error("recompute.memory_limit: " + std::to_string(limit) +
                  " bytes is too little memory; a rank needs " + std::to_string(least) +
                  " with the most recomputation that helps. Try sharding or micro_batches");
    return best;
  }

  Modules lowerCost(Modules start, int64_t limit) {
    double least = getCost(start);
    return descend(
        std::move(start), [&](double cost) { return cost < least; },
        [&](const Footprint &trial, double cost) {
          least = trial.peakBytes <= limit ? cost : least;
          return trial.peakBytes <= limit;
        });
  }

  /// Equal for the same module of sibling blocks.
  std::string getKind(StringRef module) const {
    for (StringRef block = module; !block.empty();) {
      StringRef parent = block.contains('.') ? block.rsplit('.').first : "";
      if (blocks.contains(block))
        return getModuleKind((parent + ".*" + module.drop_front(block.size())).str());
      block = parent;
    }
    return getModuleKind(module);
  }

  Choice estimate(StringRef module) {
    std::string kind = getKind(module);
    auto [entry, isNew] = estimates.try_emplace(kind);
    if (isNew) {
      Footprint footprint = plain;
      try {
        footprint = measure(with(module));
      } catch (const Error &) {
        // All the module's ops were folded away, so it saves nothing.
      }
      // Ops that the report does not count are not quite free.
      entry->second = {1 + footprint.flops - plain.flops,
                       static_cast<double>(plain.peakBytes - footprint.peakBytes)};
    }
    Choice choice = entry->second;
    choice.modules = std::make_shared<ModuleSet>(ModuleSet{module});
    return choice;
  }

  Front getFront(StringRef module) {
    Front front(1);
    for (StringRef child : children.lookup(module)) {
      Front sums;
      for (const Choice &own : getFront(child))
        for (const Choice &before : front)
          sums.push_back(
              {before.flops + own.flops, before.savedBytes + own.savedBytes,
               own.modules ? std::make_shared<ModuleSet>(ModuleSet{"", before.modules, own.modules})
                           : before.modules});
      front = prune(std::move(sums));
    }
    if (!module.empty()) {
      front.push_back(estimate(module));
      if (front.back().flops > 1 || front.back().savedBytes > 0) {
        useful.insert(module);
        kinds[getKind(module)].push_back(module);
      }
    }
    return prune(std::move(front));
  }

  const proto::Strategy &strategy;
  function_ref<Footprint(const proto::Strategy &)> measure;
  DenseSet<StringRef> blocks;
  Footprint plain;
  DenseMap<StringRef, SetVector<StringRef>> children;
  llvm::StringMap<Choice> estimates;
  /// The modules whose recomputation changes anything, also by kind.
  DenseSet<StringRef> useful;
  std::map<std::string, Modules> kinds;
  size_t mostTrials;
};

} // namespace

void settleRecompute(ModuleOp module, proto::Strategy &strategy,
                     function_ref<Footprint(const proto::Strategy &)> measure) {
  ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
  if (!train)
    throw Error("recompute: the program has no @train");
  RecomputeSearch search(train, strategy, measure);
  strategy = search.with(search.run(strategy.recompute().memory_limit()));
}

} // namespace autopar
