// A module's children *repeat* if one feeds a later one that computes alike. Its children of about
// that size are then blocks, unless one consists mostly of blocks itself, as a ResNet's stage or an
// encoder beside a decoder does. Experts do not feed each other, so they stay inside their block.
// Single matmuls count as blocks only in a model that has no larger ones.

#include "autopar/Analysis/Blocks.h"

namespace autopar {

namespace {
struct ModuleNode {
  StringRef path;
  /// Its ops and those of its descendants, without sources and views.
  SmallVector<Operation *> ops;
  int64_t matmuls = 0;
  llvm::MapVector<StringRef, std::unique_ptr<ModuleNode>> children;

  void add(Operation *op, ArrayRef<StringRef> modules) {
    ops.push_back(op);
    matmuls += op->hasTrait<LowPrecision>();
    if (modules.empty())
      return;
    std::unique_ptr<ModuleNode> &child = children[modules.front()];
    if (!child)
      child = std::make_unique<ModuleNode>(modules.front());
    child->add(op, modules.drop_front());
  }
};

/// Whether the shorter module's ops make up most of the longer one's, in order. So a block may have
/// a projection on its shortcut, or compute a mask that the others share.
bool areAlike(const ModuleNode &a, const ModuleNode &b) {
  auto [few, many] =
      std::minmax(a, b, [](auto &x, auto &y) { return x.ops.size() < y.ops.size(); });
  size_t matched = 0;
  for (Operation *op : many.ops)
    matched += matched < few.ops.size() && op->getName() == few.ops[matched]->getName();
  return matched == few.ops.size() && 5 * matched > 3 * many.ops.size();
}

bool feeds(const ModuleNode &first, const ModuleNode &second) {
  DenseSet<Operation *> sources(llvm::from_range, first.ops);
  SetVector<Operation *> seen(llvm::from_range, second.ops);
  for (size_t next = 0; next < seen.size(); ++next)
    for (Value operand : seen[next]->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      if (sources.contains(producer))
        return true;
      if (producer && first.ops.front()->isBeforeInBlock(producer))
        seen.insert(producer);
    }
  return false;
}

struct FoundBlocks {
  SmallVector<StringRef> paths;
  int64_t matmuls = 0;
};

/// A block has `fewestMatmuls` or more.
FoundBlocks findBlocksIn(const ModuleNode &parent, int64_t fewestMatmuls) {
  SmallVector<const ModuleNode *> candidates;
  size_t shortestRepeat = SIZE_MAX;
  for (const auto &child : llvm::make_second_range(parent.children)) {
    if (child->matmuls < fewestMatmuls)
      continue;
    auto isRepeatOf = [&](auto *other) {
      return areAlike(*other, *child) && feeds(*other, *child);
    };
    // Where layers of several kinds alternate, each kind recurs within a few layers.
    if (child->ops.size() < shortestRepeat &&
        llvm::any_of(llvm::reverse(ArrayRef(candidates).take_back(8)), isRepeatOf))
      shortestRepeat = child->ops.size();
    candidates.push_back(child.get());
  }

  FoundBlocks found;
  for (const ModuleNode *child : candidates) {
    FoundBlocks inner = findBlocksIn(*child, fewestMatmuls);
    if (2 * child->ops.size() >= shortestRepeat && 2 * inner.matmuls <= child->matmuls)
      inner = {{child->path}, child->matmuls};
    llvm::append_range(found.paths, inner.paths);
    found.matmuls += inner.matmuls;
  }
  return found;
}
} // namespace

DenseSet<StringRef> findBlocks(ModuleOp module) {
  ModuleNode root;
  if (ap::EntryOp step = ap::findStep(module))
    for (Operation &op : *step.getBody())
      if (op.getNumOperands() > 0 && op.getNumResults() > 0 && !op.hasTrait<View>())
        root.add(&op, getEnclosingModules(&op));
  FoundBlocks found = findBlocksIn(root, 2);
  return {llvm::from_range, (found.paths.empty() ? findBlocksIn(root, 1) : found).paths};
}

} // namespace autopar
