// Each root joins a recent group with which it shares data, or starts one. It joins the group's
// last stage if it loops over the same elements, and becomes a new stage if it needs only its own
// row of what the group computes. A layer norm thus reads its input once: the sum, the variance and
// the result are stages over one row.

#include "Roots.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {
namespace {

constexpr size_t recentGroups = 8, mostRoots = 24;
/// A kernel's limit in vector instructions, since LLVM's time grows faster than a kernel's size.
constexpr int64_t mostCost = 1024;
/// Shorter rows leave too little for the vector lanes.
constexpr int64_t shortestRow = 8;

/// How the elements that a root reads of a tensor relate to its own.
struct Access {
  /// They have the same coordinates on this many leading dimensions.
  int64_t aligned;
  bool isSameElement;

  bool operator==(const Access &) const = default;
};

struct Root {
  Value value;
  ArrayRef<int64_t> shape;
  SmallVector<int64_t> sequentialDims;
  llvm::MapVector<Value, Access> leaves;
  int64_t stage = 0;
  int64_t cost = 0;

  bool isMap() const { return !value.getDefiningOp<CombiningOp>(); }
  /// Scans and scatters have kernels of their own.
  bool canShareKernel() const { return isMap() || value.getDefiningOp<ap::ReduceOp>(); }
  int64_t getParallelPrefix() const {
    return sequentialDims.empty() ? std::ssize(shape) : sequentialDims.front();
  }
  /// Whether it runs along rows, of which there are several.
  bool followsRows() const {
    return isMap() || (getParallelPrefix() > 0 &&
                       getParallelPrefix() + std::ssize(sequentialDims) == std::ssize(shape));
  }
};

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

struct Group {
  SmallVector<Root, 1> roots;
  /// 0 while there is one stage.
  int64_t rows = 0;
  /// The kernel runs before this op, which is usually its first root.
  Operation *position = nullptr;
  /// Counts the library calls before it, and the ends of loops and tasks among those.
  size_t calls = 0, ends = 0;

  const Root *find(Value value) const {
    const auto *root = llvm::find_if(roots, [&](const Root &r) { return r.value == value; });
    return root == roots.end() ? nullptr : root;
  }

  bool sharesData(const Root &root) const {
    return llvm::any_of(root.leaves.keys(), [&](Value leaf) {
      return find(leaf) || (sizeOf(leaf) >= llvm::product_of(root.shape) &&
                            llvm::any_of(roots, [&](auto &r) { return r.leaves.contains(leaf); }));
    });
  }

  bool fitsLastStage(const Root &root) const {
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

  /// The rows that the group would have with `root` as a new stage; 0 if it cannot be one.
  int64_t getRowsWith(const Root &root) const {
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

  bool tryAdd(Root &root) {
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
};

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
      Root root = describeRoot(op.getResult(0), roots);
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
