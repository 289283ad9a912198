// A module is a block if it *repeats*: it feeds a sibling that computes alike, or is about as large
// as siblings that do. So is each member of a *list*, a module that only runs its children one
// after another. A module that consists mostly of blocks, as a ResNet's stage or an encoder does,
// is none itself. Experts do not feed each other, so they stay inside their block. The only member
// of a list is a block if it is like the others in the model, or if there are none and it has parts
// of its own, as a transformer's layer does. Single matmuls count only in a model that has no
// larger blocks.

#include "autopar/Analysis/Blocks.h"

namespace autopar {

namespace {
struct ModuleNode {
  StringRef path;
  /// Its matmuls, convolutions and attention ops, and those of its descendants.
  SmallVector<Operation *> matmuls;
  /// Whether it computes anything outside its children, as a list of modules does not.
  bool hasOwnOps = false;
  llvm::MapVector<StringRef, std::unique_ptr<ModuleNode>> children;

  void add(Operation *op, ArrayRef<StringRef> modules) {
    if (op->hasTrait<LowPrecision>())
      matmuls.push_back(op);
    hasOwnOps |= modules.empty();
    if (modules.empty())
      return;
    std::unique_ptr<ModuleNode> &child = children[modules.front()];
    if (!child)
      child = std::make_unique<ModuleNode>(modules.front());
    child->add(op, modules.drop_front());
  }

  SmallVector<const ModuleNode *> getChildren(size_t fewestMatmuls) const {
    SmallVector<const ModuleNode *> large;
    for (const auto &child : llvm::make_second_range(children))
      if (child->matmuls.size() >= fewestMatmuls)
        large.push_back(child.get());
    return large;
  }
};

using ModuleNodes = SmallVector<const ModuleNode *>;

size_t countMatmuls(ArrayRef<const ModuleNode *> modules) {
  return llvm::sum_of(llvm::map_range(modules, [](auto *own) { return own->matmuls.size(); }));
}

/// Whether both have the same kinds of matmul, and nearly as many. So a block may have a projection
/// on its shortcut.
bool areAlike(const ModuleNode &a, const ModuleNode &b) {
  auto getKinds = [](const ModuleNode &module) {
    return DenseSet<OperationName>(
        llvm::from_range, llvm::map_range(module.matmuls, std::mem_fn(&Operation::getName)));
  };
  size_t x = a.matmuls.size(), y = b.matmuls.size();
  return 5 * std::min(x, y) > 3 * std::max(x, y) && getKinds(a) == getKinds(b);
}

bool feeds(const ModuleNode &first, const ModuleNode &second) {
  DenseSet<Operation *> sources(llvm::from_range, first.matmuls);
  SetVector<Operation *> seen(llvm::from_range, second.matmuls);
  for (size_t next = 0; next < seen.size(); ++next)
    for (Value operand : seen[next]->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      if (sources.contains(producer))
        return true;
      if (producer && first.matmuls.front()->isBeforeInBlock(producer))
        seen.insert(producer);
    }
  return false;
}

struct BlockSearch {
  struct Found {
    ModuleNodes blocks;
    bool hasRepeats = false;
  };

  Found run(const ModuleNode &parent) const {
    ModuleNodes children = parent.getChildren(fewestMatmuls);
    size_t smallestRepeat = SIZE_MAX;
    for (auto [number, child] : llvm::enumerate(children))
      // Layers of several kinds take turns within a few.
      for (const ModuleNode *other : ArrayRef(children).take_front(number).take_back(8))
        if (child->matmuls.size() < smallestRepeat && areAlike(*other, *child) &&
            feeds(*other, *child))
          smallestRepeat = child->matmuls.size();
    bool isList =
        !parent.hasOwnOps && !children.empty() && countMatmuls(children) == parent.matmuls.size() &&
        (children.size() > 1 ? feeds(*children[0], *children[1]) : isLoneBlock(*children[0]));

    Found found{.hasRepeats = smallestRepeat != SIZE_MAX};
    for (const ModuleNode *child : children) {
      Found inner = run(*child);
      bool isRepeat = 2 * child->matmuls.size() >= smallestRepeat;
      bool isStack = (inner.hasRepeats || !isRepeat) && consistsOf(*child, inner.blocks);
      if ((isRepeat || isList) && !isStack)
        inner = {{child}};
      llvm::append_range(found.blocks, inner.blocks);
      found.hasRepeats |= inner.hasRepeats;
    }
    return found;
  }

  /// A layer that has two attentions among its own children does not.
  static bool consistsOf(const ModuleNode &module, ArrayRef<const ModuleNode *> blocks) {
    if (2 * countMatmuls(blocks) <= module.matmuls.size())
      return false;
    return !module.children.contains(blocks.front()->path) ||
           (!module.hasOwnOps && countMatmuls(blocks) == module.matmuls.size());
  }

  size_t fewestMatmuls;
  /// Whether the only module of a list is a block.
  function_ref<bool(const ModuleNode &)> isLoneBlock;
};
} // namespace

DenseSet<StringRef> findBlocks(ModuleOp module) {
  ModuleNode root;
  if (ap::EntryOp step = ap::findStep(module))
    for (Operation &op : *step.getBody())
      if (op.getNumOperands() > 0 && op.getNumResults() > 0 && !op.hasTrait<View>())
        root.add(&op, getEnclosingModules(&op));

  auto never = [](const ModuleNode &) { return false; };
  ModuleNodes certain = BlockSearch{2, never}.run(root).blocks;
  auto isLoneBlock = [&](const ModuleNode &lone) {
    if (certain.empty())
      return llvm::any_of(lone.getChildren(2), std::mem_fn(&ModuleNode::hasOwnOps));
    return llvm::any_of(certain, [&](auto *block) { return areAlike(*block, lone); });
  };
  ModuleNodes blocks = BlockSearch{2, isLoneBlock}.run(root).blocks;
  if (blocks.empty())
    blocks = BlockSearch{1, never}.run(root).blocks;
  return {llvm::from_range, llvm::map_range(blocks, std::mem_fn(&ModuleNode::path))};
}

} // namespace autopar
