// A root joins a group's last stage if it loops over the same elements, and becomes a new stage if
// it needs only its own row of what the group computes. A layer norm thus reads its input once: the
// sum, the variance and the result are stages over one row.

#include "Group.h"

namespace autopar::fusion {
namespace {

constexpr size_t mostRoots = 24;
/// A kernel's limit in vector instructions, since LLVM's time grows faster than a kernel's size.
constexpr int64_t mostCost = 1024;
/// Shorter rows leave too little for the vector lanes.
constexpr int64_t shortestRow = 8;

Access getAccess(OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (isa<ElementwiseOp, CombiningOp>(op))
    return {rankOf(operand.get()), true};
  ShardingRule rule = cast<ShardableOp>(op).getShardingRule();
  auto linesUp = [&](int64_t dim) {
    return llvm::any_of(rule.getIndices(), [&](const ShardingRule::Index &index) {
      return llvm::count_if(index, [&](const ShardingRule::Dims &dims) {
               return (dims.tensor == operand.getOperandNumber() || rule.isResult(dims)) &&
                      dims.first == dim && dims.count == 1;
             }) == 2;
    });
  };
  int64_t aligned = 0;
  while (linesUp(aligned))
    ++aligned;
  return {aligned, false};
}

} // namespace

Root describeRoot(Value value, const Roots &roots) {
  Root root{value, shapeOf(value)};
  if (auto loop = value.getDefiningOp<CombiningOp>()) {
    root.shape = shapeOf(loop->getOperand(0));
    root.sequentialDims = loop.getSequentialDims();
  }
  auto meet = [](Access a, Access b) {
    return Access{std::min(a.aligned, b.aligned), a.isSameElement && b.isSameElement};
  };
  llvm::MapVector<Value, Access> inlined;
  SmallVector<std::pair<Value, Access>> work{{value, {std::ssize(root.shape), true}}};
  while (!work.empty()) {
    auto [user, reach] = work.pop_back_val();
    for (OpOperand &operand : user.getDefiningOp()->getOpOperands()) {
      Access access = meet(reach, getAccess(operand));
      bool isInlined = roots.isInlined(operand.get());
      auto [entry, isNew] = (isInlined ? inlined : root.leaves).try_emplace(operand.get(), access);
      Access before = std::exchange(entry->second, meet(entry->second, access));
      if (isInlined && (isNew || before != entry->second))
        work.push_back(*entry);
    }
  }
  for (Value part : inlined.keys())
    root.cost += part.getDefiningOp<FusibleOp>().getCost();
  return root;
}

const Root *Group::find(Value value) const {
  const auto *root = llvm::find_if(roots, [&](const Root &r) { return r.value == value; });
  return root == roots.end() ? nullptr : root;
}

bool Group::sharesData(const Root &root) const {
  return llvm::any_of(root.leaves.keys(), [&](Value leaf) {
    return find(leaf) || (sizeOf(leaf) >= llvm::product_of(root.shape) &&
                          llvm::any_of(roots, [&](auto &r) { return r.leaves.contains(leaf); }));
  });
}

bool Group::fitsLastStage(const Root &root) const {
  int64_t last = roots.back().stage;
  for (const Root &other : roots) {
    bool loopsAlike =
        root.sequentialDims == other.sequentialDims ||
        ((root.isMap() || other.isMap()) && root.followsRows() && other.followsRows());
    if (other.stage == last && (other.shape != root.shape || !loopsAlike))
      return false;
  }
  return root.getParallelPrefix() >= rows && llvm::all_of(root.leaves, [&](const auto &leaf) {
           const Root *source = find(leaf.first);
           if (!source)
             return true;
           return source->stage == last ? source->isMap() && leaf.second.isSameElement
                                        : leaf.second.aligned >= rows;
         });
}

int64_t Group::getRowsWith(const Root &root) const {
  int64_t common = rows > 0 ? std::min(rows, root.getParallelPrefix()) : root.getParallelPrefix();
  int64_t longest = llvm::product_of(root.shape);
  for (const Root &other : roots) {
    int64_t equal = std::ranges::mismatch(root.shape, other.shape).in1 - root.shape.begin();
    common = std::min({common, equal, other.getParallelPrefix()});
    longest = std::max(longest, llvm::product_of(other.shape));
  }
  for (auto [leaf, access] : root.leaves)
    if (find(leaf))
      common = std::min(common, access.aligned);
  int64_t count = llvm::product_of(root.shape.take_front(common));
  return common >= rows && count > 1 && longest / count >= shortestRow ? common : 0;
}

bool Group::tryAdd(Root &root) {
  int64_t cost = root.cost;
  for (const Root &other : roots)
    cost += other.cost;
  if (roots.size() >= mostRoots || cost > mostCost || !root.canShareKernel() ||
      !roots.front().canShareKernel() || !sharesData(root))
    return false;
  root.stage = roots.back().stage;
  if (!fitsLastStage(root)) {
    int64_t common = getRowsWith(root);
    if (common == 0)
      return false;
    rows = common;
    ++root.stage;
  }
  roots.push_back(std::move(root));
  return true;
}

} // namespace autopar::fusion
