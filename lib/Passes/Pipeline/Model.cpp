#include "Model.h"

namespace autopar {

Model::Model(ap::EntryOp entry, const SymbolTable &symbols) {
  DenseSet<Operation *> activations = findActivationOps(entry, symbols);
  // The weights behind each value that is no activation, and the values that get a gradient.
  DenseMap<Operation *, SmallVector<ap::GlobalOp, 1>> weights;
  DenseSet<Operation *> trained;
  // Each name of a tied weight means the use in its own module, if there is one.
  llvm::StringMap<size_t> otherUses;
  for (Operation &op : *entry.getBody()) {
    SmallVector<ap::GlobalOp, 1> own;
    if (ap::GlobalOp global = ap::getAccessedGlobal(symbols, &op); global && global.isWeight()) {
      own.push_back(global);
      if (global.getKind() == ap::GlobalKind::Parameter && entry.getLabel() == ap::trainEntry)
        trained.insert(&op);
    }
    int gradients = 0;
    for (Value operand : op.getOperands()) {
      gradients += trained.contains(operand.getDefiningOp());
      for (ap::GlobalOp weight : weights.lookup(operand.getDefiningOp()))
        if (!llvm::is_contained(own, weight))
          own.push_back(weight);
    }
    if (gradients > 0)
      trained.insert(&op);
    if (!activations.contains(&op)) {
      weights[&op] = std::move(own);
      continue;
    }

    // An element that is written counts as one operation, so that an embedding is not free.
    double cost = (ap::getFlops(&op) + static_cast<double>(sizeOf(op.getResult(0)))) *
                  (1 + std::min(gradients, 2));
    for (StringRef module : getEnclosingModules(&op))
      starts.try_emplace(module, ops.size());
    for (ap::GlobalOp weight : own)
      for (const std::string &name : weight.getUserNames())
        (StringRef(name).rsplit('.').first == getModulePath(&op) ? starts : otherUses)
            .try_emplace(name, ops.size());
    if (!own.empty())
      usedWeights[&op] = own.front().getUserNames().front();
    ops.push_back(&op);
    costs.push_back(costs.back() + cost);
  }
  for (const auto &[name, position] : otherUses)
    starts.try_emplace(name, position);
}

std::optional<size_t> Model::find(StringRef name) const {
  auto start = starts.find(name);
  return start == starts.end() ? std::nullopt : std::optional(start->second);
}

bool Model::hasMatmuls(size_t begin, size_t end) const {
  return llvm::any_of(getOps().slice(begin, end - begin),
                      [](Operation *op) { return ap::getFlops(op) > 0; });
}

/// The start of each module that uses weights. A module that is no repeated block may also be cut
/// before each of its own matmuls.
std::vector<Model::Cut> Model::getWeightedStarts(bool cutsBlocks) const {
  std::vector<Cut> cuts;
  auto add = [&](StringRef name) {
    std::optional<size_t> position = find(name);
    if (!position || (!cuts.empty() && *position <= cuts.back().position))
      return false;
    cuts.push_back({name.str(), *position});
    return true;
  };
  for (Operation *op : ops) {
    auto weight = usedWeights.find(op);
    if (weight == usedWeights.end())
      continue;
    if (StringRef block = getBlock(op); !block.empty() && (add(block) || !cutsBlocks))
      continue;
    if (!add(getModulePath(op)) && ap::getFlops(op) > 0)
      add(weight->second);
  }
  return cuts;
}

std::vector<Model::Cut> Model::getNaturalCuts(int chunks) const {
  std::vector<Cut> cuts = keepUseful(getWeightedStarts(/*cutsBlocks=*/false));
  return std::ssize(cuts) + 1 >= chunks ? cuts : keepUseful(getWeightedStarts(/*cutsBlocks=*/true));
}

std::vector<Model::Cut> Model::keepUseful(ArrayRef<Cut> all) const {
  std::vector<Cut> cuts;
  for (auto [number, cut] : llvm::enumerate(all)) {
    size_t begin = cuts.empty() ? 0 : cuts.back().position;
    size_t next = number + 1 < all.size() ? all[number + 1].position : ops.size();
    bool endsEmbeddings = cuts.empty() && cut.position > 0 && hasMatmuls(cut.position, next);
    if (endsEmbeddings || (hasMatmuls(begin, cut.position) && hasMatmuls(cut.position, ops.size())))
      cuts.push_back(cut);
  }
  return cuts;
}

} // namespace autopar
