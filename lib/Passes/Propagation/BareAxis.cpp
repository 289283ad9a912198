#include "BareAxis.h"
#include "autopar/Analysis/TensorSplit.h"
#include "autopar/Support/Text.h"

namespace autopar {

static bool isUsed(ModuleOp module, const Axis &axis, dist::Layouts &layouts) {
  Axes used;
  module.walk([&](Operation *op) {
    if (auto text = op->getAttrOfType<StringAttr>(dist::axesName))
      for (const Axes &axes : dist::parseDimAxes(text, layouts.getMesh()))
        llvm::append_range(used, axes);
    auto constraint = dyn_cast<dist::ConstrainOp>(op);
    if (Attribute layout = constraint ? constraint.getLayout() : op->getAttr(dist::layoutName))
      llvm::append_range(used, layouts.resolve(layout).getSplitAxes());
  });
  return overlap(used, {{axis}});
}

/// The pattern that matches only this name.
static std::string escape(StringRef name) {
  std::string pattern;
  for (char letter : name)
    pattern +=
        StringRef("*?[").contains(letter) ? std::string{'[', letter, ']'} : std::string{letter};
  return pattern;
}

/// One pattern for a weight and its peers in the other blocks, if it would match nothing else.
static void addPatterns(ModuleOp module, const llvm::MapVector<ap::GlobalOp, std::string> &entries,
                        proto::Strategy &strategy) {
  std::vector<std::pair<std::string, std::string>> all;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    for (const std::string &name : global.getUserNames())
      all.emplace_back(name, entries.lookup(global));
  std::map<std::pair<std::string, std::string>, bool> isSafe;
  for (auto [weight, entry] : entries) {
    std::string own = escape(weight.getUserNames().front()), kind = getModuleKind(own);
    auto [known, isNew] = isSafe.try_emplace({kind, entry});
    if (isNew)
      known->second = llvm::all_of(all, [&](const auto &other) {
        return other.second == entry || !matchesPattern(kind, other.first);
      });
    (*strategy.mutable_layouts())[known->second ? kind : own] = entry;
  }
}

LogicalResult splitOverBareAxis(ModuleOp module) {
  dist::Layouts layouts(module);
  std::optional<Axis> axis = layouts.getMesh().findAxis(AxisRole::Tensor);
  if (!axis || axis->size == 1 || isUsed(module, *axis, layouts))
    return success();
  std::string name = layouts.getMesh().str(*axis);
  llvm::MapVector<ap::GlobalOp, std::string> entries;
  for (auto [weight, dim] : findTensorSplit(module).weights) {
    SmallVector<StringRef> dims(weight.getType().getRank(), "_");
    dims[dim] = name;
    entries[weight] = llvm::join(dims, ",");
    weight->setAttr(dist::axesName, StringAttr::get(module.getContext(), entries[weight]));
  }
  if (entries.empty())
    return emitError(module.getLoc())
           << "mesh: no layout uses the tensor-parallel axis '" << name
           << "', and no matmul has a weight to split; name some in 'layouts', or drop the axis";
  if (module->hasAttr(dist::strategyName)) {
    proto::Strategy strategy = dist::getStrategy(module);
    addPatterns(module, entries, strategy);
    dist::setStrategy(module, strategy);
  }
  return success();
}

} // namespace autopar
