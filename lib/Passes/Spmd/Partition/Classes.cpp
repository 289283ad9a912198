#include "Classes.h"

#include "autopar/Sharding/Shard.h"

namespace autopar {

static std::set<Factor> getSplitFactors(ModuleOp module, dist::Layouts &layouts) {
  DenseSet<const Layout *> all;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    all.insert_range(
        std::array{layouts.get(global), layouts.get(global, dist::gradientLayoutName)});
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    for (Operation *op : dist::getLeafOps(*entry.getBody()))
      for (Value result : op->getResults())
        all.insert(layouts.getGiven(result));

  std::set<Factor> factors;
  for (const Layout *layout : all)
    for (const DimLayout &dim : layout->dims)
      for (const Factor &factor : dim.factors)
        if (!factor.axes.empty())
          factors.insert(factor);
  return factors;
}

Classes::Classes(ModuleOp module, dist::Layouts &layouts) {
  const Mesh &mesh = layouts.getMesh();
  const proto::Strategy &strategy = dist::getStrategy(module);
  Axes time = dist::getTimeAxes(mesh);
  int64_t times = getGroupSize(time);
  numRanks = mesh.getNumRanks() / times;
  std::array<SmallVector<Factor>, 2> factors;
  for (const Factor &factor : getSplitFactors(module, layouts))
    factors[overlap(factor.axes, time)].push_back(factor);
  auto getSizes = [&](ArrayRef<Factor> list, int64_t position) {
    Shape sizes;
    for (const Factor &factor : list)
      sizes.push_back(getRange(factor, mesh, static_cast<int>(position)).size());
    return sizes;
  };

  std::map<Shape, size_t> numbers;
  for (int64_t rank = 0; rank < numRanks; ++rank) {
    Shape signature = getSizes(factors[0], rank), previous;
    signature.push_back(mesh.getStage(static_cast<int>(rank)));
    signature.push_back(isOnGpu(strategy, mesh, static_cast<int>(rank)) ? 1 : 0);
    SmallVector<Run> runs;
    for (int64_t microBatch = 0; microBatch < times; ++microBatch) {
      Shape sizes = getSizes(factors[1], microBatch * numRanks + rank);
      if (runs.empty() || sizes != previous) {
        runs.push_back({microBatch, 0});
        signature.push_back(microBatch);
        llvm::append_range(signature, sizes);
      }
      ++runs.back().count;
      previous = std::move(sizes);
    }
    auto [entry, isNew] = numbers.try_emplace(signature, classes.size());
    if (isNew)
      classes.push_back({{}, runs});
    classes[entry->second].ranks.push_back(rank);
  }
}

SmallVector<int64_t> Classes::getPositions(const Class &owner, const Run &run) const {
  SmallVector<int64_t> positions;
  for (int64_t microBatch : llvm::seq(run.first, run.first + run.count))
    for (int64_t rank : owner.ranks)
      positions.push_back(microBatch * numRanks + rank);
  return positions;
}

} // namespace autopar
