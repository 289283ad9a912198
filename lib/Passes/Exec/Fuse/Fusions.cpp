// Each root joins a recent group with which it shares data, or starts one. Each group becomes a
// fusion.

#include "Group.h"
#include "mlir/IR/IRMapping.h"

namespace autopar {
namespace {

using fusion::Group;
using fusion::Root;

constexpr size_t recentGroups = 8;

class Grouping {
public:
  Grouping(Block &block, const Roots &roots, bool isForGpu) : roots(roots) {
    // Groups before a matmul or a collective are closed: joining one would lengthen lifetimes.
    size_t firstOpen = 0;
    for (Operation &op : block) {
      bool isEnd = isa<dist::RepeatOp, dist::SuspendOp, dist::ReceiveOp>(op);
      if (isEnd ||
          (!isa<FusibleOp, CombiningOp>(op) && op.getNumOperands() > 0 && op.getNumResults() > 0))
        firstOpen = groups.size();
      ends += isEnd ? 1 : 0;
      calls += isEnd || isa<LibraryOp>(op) ? 1 : 0;
      if (op.getNumResults() != 1 || !roots.all.contains(op.getResult(0)))
        continue;
      Root root = fusion::describeRoot(op.getResult(0), roots);
      if (!isForGpu || !joinClosed(root, firstOpen))
        join(root, firstOpen);
    }
    for (size_t number = 0; isForGpu && number < groups.size(); ++number)
      mergeSumsOverRows(number);
    std::erase_if(groups, [](const Group &group) { return group.roots.empty(); });
  }

  std::vector<Group> groups;

private:
  void join(Root &root, size_t firstOpen) {
    Value value = root.value;
    size_t earliest = std::max(firstOpen, groups.size() - std::min(groups.size(), recentGroups));
    for (Value leaf : root.leaves.keys())
      earliest = std::max(earliest, groupOf.lookup(leaf));
    size_t number = groups.size();
    while (number > earliest && !groups[number - 1].tryAdd(root))
      --number;
    if (number == earliest) {
      root.stage = 0;
      groups.push_back({{std::move(root)}, 0, value.getDefiningOp(), calls, ends});
      number = groups.size();
    }
    groupOf[value] = number - 1;
  }

  /// Whether the root's leaves exist before `position`, unless the group `own` computes them.
  bool isReady(const Root &root, Operation *position, const Group &own) const {
    return llvm::all_of(root.leaves.keys(), [&](Value leaf) {
      auto source = groupOf.find(leaf);
      Operation *op =
          source == groupOf.end() ? leaf.getDefiningOp() : groups[source->second].position;
      return !op || own.find(leaf) || op->isBeforeInBlock(position);
    });
  }

  /// A closed group takes the last reader of one of its results, which then need not be stored.
  bool joinClosed(Root &root, size_t firstOpen) {
    Value value = root.value;
    Operation *op = value.getDefiningOp();
    for (Value leaf : root.leaves.keys()) {
      auto source = groupOf.find(leaf);
      if (source == groupOf.end() || source->second >= firstOpen || !root.isMap())
        continue;
      size_t number = source->second;
      Group &group = groups[number];
      if (group.ends == ends && group.rows == 0 && number + recentGroups >= groups.size() &&
          getPhase(group.position) == getPhase(op) && !roots.demanded.contains(leaf) &&
          bytesOf(leaf) >= bytesOf(value) && isLastReadBy(leaf, op) &&
          isReady(root, group.position, group) && group.fitsLastStage(root) && group.tryAdd(root)) {
        groupOf[value] = number;
        return true;
      }
    }
    return false;
  }

  static bool isLastReadBy(Value value, Operation *op) {
    return llvm::none_of(value.getUsers(),
                         [&](Operation *user) { return op->isBeforeInBlock(user); });
  }

  /// Makes sums over the leading dimensions the last stage of a neighbour that has those as its
  /// rows. A norm's input, weight and bias then get their gradients in one pass.
  void mergeSumsOverRows(size_t number) {
    Group &sums = groups[number];
    if (sums.roots.empty() || sums.rows > 0)
      return;
    ArrayRef<int64_t> shape = sums.roots.front().shape;
    int64_t rows = std::ssize(shape) - 1;
    if (rows < 1 || !llvm::all_of(
                        sums.roots,
                        [&](const Root &root) {
                          return root.value.getDefiningOp<ap::ReduceOp>() &&
                                 root.sequentialDims == dimRange(0, rows);
                        }))
      return;
    for (size_t other = number - std::min(number, recentGroups);
         other < std::min(number + recentGroups, groups.size()); ++other) {
      Group &host = groups[other];
      if (host.rows != rows || host.calls != sums.calls ||
          llvm::none_of(host.roots, [&](const Root &root) { return root.shape == shape; }))
        continue;
      Operation *position = other < number ? host.position : sums.position;
      auto fits = [&](const Root &root) {
        return host.sharesData(root) && isReady(root, position, host) &&
               llvm::all_of(root.leaves, [&](const auto &leaf) {
                 const Root *source = host.find(leaf.first);
                 return !source || (source->getParallelPrefix() > 0 && leaf.second.aligned >= rows);
               });
      };
      if (!llvm::all_of(sums.roots, fits) || !llvm::all_of(host.roots, [&](const Root &root) {
            return isReady(root, position, host) &&
                   (root.getParallelPrefix() > 0 || root.shape == shape);
          }))
        continue;
      host.position = position;
      const Root &last = host.roots.back();
      int64_t stage = last.stage + (last.getParallelPrefix() == 0 ? 0 : 1);
      for (Root &root : std::exchange(sums.roots, {})) {
        root.stage = stage;
        groupOf[root.value] = other;
        host.roots.push_back(std::move(root));
      }
      return;
    }
  }

  const Roots &roots;
  DenseMap<Value, size_t> groupOf;
  size_t calls = 0, ends = 0;
};

/// Returns the fusion, whose results stand for `results`.
ap::FusionOp buildFusion(const Group &group, ArrayRef<const Root *> results) {
  SetVector<Value> inputs;
  for (const Root &root : group.roots)
    for (Value leaf : root.leaves.keys())
      if (!group.find(leaf))
        inputs.insert(leaf);
  TensorBuilder builder(group.roots.front().value.getDefiningOp(), group.position);
  auto fusion = ap::FusionOp::create(
      builder, llvm::map_to_vector(results, [](const Root *root) { return root->value.getType(); }),
      inputs.getArrayRef(), group.rows,
      llvm::map_to_vector(results, [](const Root *root) { return root->stage; }));

  Block *body = builder.createBlock(&fusion.getRegion());
  IRMapping mapping;
  for (Value input : inputs)
    mapping.map(input, body->addArgument(input.getType(), input.getLoc()));
  auto copy = [&](auto &self, Value value) -> Value {
    if (!mapping.contains(value)) {
      for (Value operand : value.getDefiningOp()->getOperands())
        self(self, operand);
      builder.clone(*value.getDefiningOp(), mapping);
    }
    return mapping.lookup(value);
  };
  auto values = llvm::map_to_vector(results, [&](const Root *r) { return copy(copy, r->value); });
  ap::YieldOp::create(builder, values);
  return fusion;
}

} // namespace

void formFusions(Block &block, const Roots &roots, bool isForGpu) {
  std::vector<Group> groups = Grouping(block, roots, isForGpu).groups;

  // A root that only its own stage uses stays in registers.
  DenseSet<Value> stored = roots.demanded;
  for (const Group &group : groups)
    for (const Root &root : group.roots)
      for (Value leaf : root.leaves.keys())
        if (const Root *source = group.find(leaf); !source || source->stage != root.stage)
          stored.insert(leaf);

  SmallVector<std::pair<Value, Value>> replacements;
  for (const Group &group : groups) {
    auto results =
        llvm::filter_to_vector(llvm::make_pointer_range(group.roots),
                               [&](const Root *root) { return stored.contains(root->value); });
    for (auto [root, result] : llvm::zip_equal(results, buildFusion(group, results).getResults()))
      replacements.emplace_back(root->value, result);
  }
  for (auto [value, result] : replacements)
    value.replaceAllUsesWith(result);
  ap::eraseDeadOps(block);
}

} // namespace autopar
