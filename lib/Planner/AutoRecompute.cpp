// Each kind of module is planned once, for what recomputing one of them costs and saves. The sets
// of modules that no other beats on both counts follow from the tree of modules. Savings only
// roughly add up, so the cheapest set that fits is then found by planning candidates exactly.

#include "autopar/Planner/AutoRecompute.h"

#include "autopar/Core/Error.h"
#include "autopar/Dialect/Location.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <memory>

namespace autopar {
namespace {

constexpr size_t mostChoices = 512;

/// One module, or the union of two sets.
struct ModuleSet {
  StringRef module;
  std::shared_ptr<const ModuleSet> left, right;

  void addTo(proto::Recompute &options) const {
    if (!module.empty())
      options.add_modules(module.str());
    for (const ModuleSet *part : {left.get(), right.get()})
      if (part)
        part->addTo(options);
  }
};

struct Choice {
  double flops = 0, savedBytes = 0;
  std::shared_ptr<const ModuleSet> modules;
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

class Search {
public:
  Search(ap::EntryOp train, const proto::Strategy &strategy,
         function_ref<Footprint(const proto::Strategy &)> measure)
      : strategy(strategy), measure(measure), plain(measure(with({}))) {
    for (Operation &op : *train.getBody()) {
      if (op.getNumOperands() == 0 || op.getNumResults() == 0 || op.hasTrait<View>())
        continue;
      StringRef parent;
      for (StringRef module : getEnclosingModules(op.getLoc()))
        if (children[std::exchange(parent, module)].insert(module))
          kinds[getModuleKind(module)].push_back(module);
    }
  }

  proto::Strategy with(const Choice &choice) const {
    proto::Strategy settled = strategy;
    settled.clear_recompute();
    if (choice.modules)
      choice.modules->addTo(*settled.mutable_recompute());
    return settled;
  }

  Choice run(int64_t limit) {
    if (plain.peakBytes <= limit)
      return {};
    Front front = getFront("");
    auto getPeak = [&](const Choice &choice) { return measure(with(choice)).peakBytes; };
    if (int64_t least = getPeak(front.back()); least > limit)
      throw Error("recompute.memory_limit: " + std::to_string(limit) +
                  " bytes is too little memory; a rank needs " + std::to_string(least) +
                  " with the most recomputation that helps. Try sharding or micro_batches");
    return *std::partition_point(front.begin() + 1, front.end() - 1,
                                 [&](const Choice &choice) { return getPeak(choice) > limit; });
  }

private:
  Choice estimate(StringRef module) {
    std::string kind = getModuleKind(module);
    auto [entry, isNew] = estimates.try_emplace(kind);
    if (isNew) {
      proto::Strategy trial = with({});
      trial.mutable_recompute()->add_modules(kind);
      Footprint footprint = plain;
      try {
        footprint = measure(trial);
      } catch (const Error &) {
        // All the module's ops were folded away, so it saves nothing.
      }
      auto count = static_cast<double>(kinds[kind].size());
      // Ops that the report does not count are not quite free.
      entry->second = {1 + (footprint.flops - plain.flops) / count,
                       static_cast<double>(plain.peakBytes - footprint.peakBytes) / count};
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
    if (!module.empty())
      front.push_back(estimate(module));
    return prune(std::move(front));
  }

  const proto::Strategy &strategy;
  function_ref<Footprint(const proto::Strategy &)> measure;
  Footprint plain;
  DenseMap<StringRef, SetVector<StringRef>> children;
  llvm::StringMap<SmallVector<StringRef>> kinds;
  llvm::StringMap<Choice> estimates;
};

} // namespace

void settleRecompute(ModuleOp module, proto::Strategy &strategy,
                     function_ref<Footprint(const proto::Strategy &)> measure) {
  ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
  if (!train)
    throw Error("recompute: the program has no @train");
  Search search(train, strategy, measure);
  strategy = search.with(search.run(strategy.recompute().memory_limit()));
}

} // namespace autopar
