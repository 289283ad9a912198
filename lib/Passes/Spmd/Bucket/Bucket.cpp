#include "Chain.h"
#include "Reductions.h"
#include "WeightGathers.h"
#include "autopar/Passes/Passes.h"
#include "autopar/Strategy/Strategy.h"

namespace autopar {

#define GEN_PASS_DEF_BUCKETPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

using Bucket = SmallVector<const Chain *>;

/// The op before which a chain must have ended: its first user, or else the end of its region.
Operation *getDeadline(const Chain &chain) {
  Block &block = *chain.ops.back()->getBlock();
  return ap::findFirstUser(chain.ops.back(),
                           isa<ap::YieldOp>(block.back()) ? &block.back() : nullptr);
}

class Bucketing {
public:
  Bucketing(Block &block, dist::Layouts &layouts)
      : layouts(layouts), chains(findChains(block, layouts)) {
    for (const Chain &chain : chains)
      deadlines[&chain] = getDeadline(chain);
  }

  /// Fills buckets from the end: nothing hides the last one's time, so that one is small.
  void fill(int64_t bytes, int64_t lastBytes) {
    // For each key, the bucket that is filling and its room.
    llvm::StringMap<std::pair<size_t, int64_t>> open;
    for (const Chain &chain : llvm::reverse(chains)) {
      auto [entry, isFirst] = open.try_emplace(chain.key);
      auto &[number, room] = entry->second;
      if (isFirst || chain.bytes > room || !isDueAfter(chain, getStart(buckets[number]))) {
        number = buckets.size();
        room = isFirst && chain.isGradient ? lastBytes : bytes;
        buckets.emplace_back();
      }
      buckets[number].insert(buckets[number].begin(), &chain);
      room -= chain.bytes;
    }
    std::ranges::reverse(buckets);
  }

  /// Starts each bucket where its last reduction stood. The ops that finish it wait for the next
  /// bucket's start if they can, so that it travels meanwhile.
  void arrange(int64_t communicators) {
    SmallVector<Operation *> finishes;
    for (auto [number, bucket] : llvm::enumerate(buckets)) {
      Operation *finish = number + 1 < buckets.size() ? getStart(buckets[number + 1]) : nullptr;
      if (finish && finish->getBlock() != getStart(bucket)->getBlock())
        finish = nullptr;
      for (const Chain *chain : bucket)
        if (!finish || !isDueAfter(*chain, finish))
          finish = deadlines[chain];
      finishes.push_back(finish);
    }
    // Placeholders hold the places, since the ops that stand there may move.
    auto hold = [](Operation *op, bool after) {
      OpBuilder builder(op);
      if (after)
        builder.setInsertionPointAfter(op);
      return UnrealizedConversionCastOp::create(builder, op->getLoc(), TypeRange(), ValueRange());
    };
    SmallVector<std::array<Operation *, 2>> places;
    for (auto [bucket, finish] : llvm::zip_equal(buckets, finishes)) {
      Operation *start = hold(getStart(bucket), /*after=*/true);
      places.push_back(
          {start, finish ? hold(finish, /*after=*/false) : hold(start, /*after=*/true)});
    }

    for (auto [number, bucket, place] : llvm::enumerate(buckets, places)) {
      for (size_t step = 0; step < bucket.front()->ops.size(); ++step) {
        auto ops =
            llvm::map_to_vector(bucket, [&](const Chain *chain) { return chain->ops[step]; });
        for (Operation *op : ops)
          op->moveBefore(place[step == 0 ? 0 : 1]);
        auto collective = dyn_cast<dist::RedistributionOp>(ops.front());
        if (!collective || !dist::communicates(collective.getStepKind()) ||
            layouts.isAccumulation(collective))
          continue;
        for (auto [chain, op] : llvm::zip_equal(bucket, ops))
          if (communicators > 1 && chain->isGradient)
            dist::setNumber(op, dist::communicatorName,
                            static_cast<int64_t>(number) % communicators);
        if (ops.size() > 1)
          dist::formBucket(ops);
      }
      for (Operation *placeholder : place)
        placeholder->erase();
    }
  }

  bool hasGradients() const { return llvm::any_of(chains, std::mem_fn(&Chain::isGradient)); }

private:
  static Operation *getStart(const Bucket &bucket) { return bucket.back()->ops.front(); }

  bool isDueAfter(const Chain &chain, Operation *op) {
    Operation *deadline = deadlines[&chain];
    return !deadline || (op != deadline && op->isBeforeInBlock(deadline));
  }

  dist::Layouts &layouts;
  std::vector<Chain> chains;
  DenseMap<const Chain *, Operation *> deadlines;
  /// In the order of their starts.
  std::vector<Bucket> buckets;
};

/// The 16-bit type that the model's gradients have, if any.
Type getLowPrecision(ModuleOp module, const proto::Strategy &strategy) {
  Builder builder(module.getContext());
  if (strategy.has_amp())
    return strategy.amp().dtype() == "f16" ? Type(builder.getF16Type()) : builder.getBF16Type();
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (Type element = global.getType().getElementType();
        global.getTrained() && getAccumulatorType(element) != element)
      return element;
  return nullptr;
}

LogicalResult formBuckets(ModuleOp module, const proto::Strategy &strategy) {
  if (failed(requireResharded(module)))
    return failure();
  const proto::Communication &options = strategy.communication();
  auto warn = [&](StringRef key, StringRef why) {
    emitWarning(module.getLoc()) << "communication" << key << " has no effect: " << why;
  };
  dist::Layouts layouts(module);
  const Mesh &mesh = layouts.getMesh();
  int64_t ranks = mesh.getNumRanks() / getGroupSize(dist::getTimeAxes(mesh));
  bool spansNodes = options.has_ranks_per_machine() && options.ranks_per_machine() < ranks;
  bool wantsNarrow = options.has_fp32_allreduce() && !options.fp32_allreduce();
  Type narrow = wantsNarrow ? getLowPrecision(module, strategy) : nullptr;

  bool hasGradients = false, isHierarchical = false;
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
    Block &block = *entry.getBody();
    convertReductions(block, layouts, narrow ? narrow : Float32Type::get(module.getContext()));
    if (spansNodes && options.hierarchical_allreduce())
      isHierarchical |= splitByNode(block, layouts, options.ranks_per_machine());
    Bucketing bucketing(block, layouts);
    bucketing.fill(getBucketBytes(strategy), getLastBucketBytes(strategy));
    bucketing.arrange(spansNodes ? options.nccl_comm_num() : 1);
    hasGradients |= bucketing.hasGradients();
    if (Target(strategy).isGpu)
      groupWeightGathers(block, layouts);
  }

  StringRef oneNode = "all ranks are on one node; ranks_per_machine says otherwise";
  if (strategy.has_communication() && !hasGradients && !options.has_local_sgd() &&
      !options.has_dgc())
    warn("", "no gradient is reduced over data-parallel ranks");
  if (wantsNarrow && !narrow)
    warn(".fp32_allreduce", "without amp, the gradients are not in low precision");
  if (options.hierarchical_allreduce() && !isHierarchical)
    warn(".hierarchical_allreduce",
         spansNodes ? "no gradient's all-reduce runs both within and across nodes" : oneNode);
  if (options.nccl_comm_num() > 1 && !spansNodes)
    warn(".nccl_comm_num", oneNode);
  return success();
}

struct BucketPass : impl::BucketPassBase<BucketPass> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    return formBuckets(module, strategy);
  }
};

} // namespace
} // namespace autopar
