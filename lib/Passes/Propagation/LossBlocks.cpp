#include "Passes/LossBlocks.h"

#include "Analysis/Heads.h"
#include "IgnoredRows.h"
#include "Sharding/Factor.h"
#include "autopar/Dialect/Matrices.h"
#include "autopar/Passes/Passes.h"

#include <deque>

namespace autopar {

#define GEN_PASS_DEF_LOSSBLOCKSPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// A block has enough tokens for its matmuls to run at their best rate, and enough logits to be
/// worth its launches. The number of blocks bounds the program's size.
constexpr int64_t cpuBlockTokens = 1024, gpuBlockTokens = 2048, fewestBlockLogits = 1 << 22;
constexpr int64_t mostBlocks = 64;
/// A smaller weight is multiplied faster than the rows are picked.
constexpr int64_t fewestMaskedWeights = 1 << 14;

/// Builds one block's copy of a region, without layouts.
class BlockBuilder {
public:
  BlockBuilder(const HeadRegion &region, ap::DotOp head, int64_t start, int64_t count,
               std::optional<int64_t> number)
      : head(head), builder(head, head), start(start), count(count), number(number) {
    for (const auto &[op, digits] : region.ops)
      copies[op->getResult(0)] = build(op, digits);
  }

  Value get(Value value) const { return copies.at(value); }

private:
  Value build(Operation *op, const OpDigits &digits) {
    SmallVector<Value> operands;
    for (auto [operand, digit] : llvm::zip(op->getOperands(), digits)) {
      builder.setSite(op);
      operands.push_back(copies.contains(operand) ? get(operand)
                         : digit                  ? getPart(operand, *digit)
                                                  : copyWeight(operand));
    }
    Value result = copy(op, operands);
    if (const std::optional<Digit> &digit = digits.back())
      result.setType(digit->resize(getTensorType(result), count));
    return mark(result);
  }

  Value copy(Operation *op, ValueRange operands) {
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    copy->removeAttr(dist::shardingName);
    return copy->getResult(0);
  }

  Value mark(Value value) {
    if (number)
      dist::setNumber(value.getDefiningOp(), lossBlockName, *number);
    return value;
  }

  /// What is as wide as the logits, such as the comparison with the labels, is computed for the
  /// block alone.
  Value getPart(Value value, const Digit &digit) {
    Operation *op = value.getDefiningOp();
    RankedTensorType type = digit.resize(getTensorType(value), count);
    if (auto constant = dyn_cast<ap::ConstantOp>(op); constant && ap::isFree(value))
      return ap::ConstantOp::create(builder,
                                    cast<DenseElementsAttr>(constant.getValue()).resizeSplat(type));
    if (auto iota = dyn_cast<ap::IotaOp>(op); iota && iota.getDim() != digit.dim)
      return Tensor::iota(builder, type.getShape(), iota.getDim());

    std::pair key{value.getImpl(), digit};
    if (!parts.contains(key)) {
      std::optional<OpDigits> digits = isWide(value, head) && isRowWise(op)
                                           ? followDigit(op, op->getNumOperands(), digit)
                                           : std::nullopt;
      parts[key] =
          digits ? build(op, *digits) : mark(sliceDigit({builder, value}, digit, start, count));
    }
    return parts[key];
  }

  /// With a read and a conversion of its own, each block's gradient is widened before they add up.
  Value copyWeight(Value value) {
    Operation *op = value.getDefiningOp();
    if (isa<ap::ReadOp>(op))
      return builder.clone(*op)->getResult(0);
    if (!isa<ap::ConvertOp>(op) && !(isRowWise(op) && op->hasTrait<View>()))
      return value;
    Operation *copy = builder.clone(*op);
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(copy);
    copy->setOperand(0, copyWeight(op->getOperand(0)));
    return copy->getResult(0);
  }

  ap::DotOp head;
  TensorBuilder builder;
  int64_t start, count;
  std::optional<int64_t> number;
  DenseMap<Value, Value> copies;
  std::map<std::pair<void *, Digit>, Value> parts;
};

/// Moves what the region reads before its first head.
void hoistInputs(const HeadRegion &region, ap::DotOp head) {
  for (Operation *op : region.ops.keys())
    for (Value operand : op->getOperands())
      if (!region.ops.contains(operand.getDefiningOp()))
        hoistBefore(operand, head);
}

/// If the head's rows are sliced before anything else looks at them, as when a loss shifts the
/// logits, slices the head's input instead. Returns whether it did.
bool sliceRowsFirst(ap::DotOp head) {
  SmallVector<Operation *> chain{head};
  while (chain.back()->hasOneUse() &&
         isa<ElementwiseOp, ap::SliceOp>(*chain.back()->user_begin())) {
    Operation *user = *chain.back()->user_begin();
    auto slice = dyn_cast<ap::SliceOp>(user);
    if (!slice || slice.getDim() >= std::ssize(Matrices(head).m)) {
      chain.push_back(user);
      continue;
    }
    HeadRegion region;
    Digit digit{slice.getDim(), 1, shapeOf(head)[slice.getDim()]};
    for (Operation *op : chain) {
      std::optional<OpDigits> digits = followDigit(op, op->getNumOperands(), digit);
      if (!digits)
        return false;
      region.ops[op] = *digits;
    }
    hoistInputs(region, head);
    BlockBuilder part(region, head, slice.getStart(), shapeOf(slice)[digit.dim], std::nullopt);
    slice.replaceAllUsesWith(part.get(slice.getInput()));
    return true;
  }
  return false;
}

class LossBlocking {
public:
  LossBlocking(ModuleOp module, const proto::Strategy &strategy)
      : layouts(module), strategy(strategy), target(strategy) {}

  /// Returns whether it changed the program.
  bool run(MutableArrayRef<ap::DotOp> heads, bool trains) {
    Layout layout = *layouts.getGiven(heads.front());
    bool isChanged = false;
    for (ap::DotOp &head : heads)
      if (!target.isGpu && sizeOf(head.getRhs()) >= fewestMaskedWeights)
        isChanged |= std::exchange(head, maskIgnoredRows(head)) != head;

    size_t rank = Matrices(heads.front()).m.size();
    Shape local;
    for (const DimLayout &dim : layout.dims)
      local.push_back(countLargestShard({{dim}}));
    int64_t tokens = llvm::product_of(ArrayRef(local).take_front(rank));
    int64_t most = getBlockTokens(llvm::product_of(ArrayRef(local).drop_front(rank)));
    if (tokens <= most)
      return isChanged;
    for (const Digit &digit : getUnsplitDigits(ArrayRef(layout.dims).take_front(rank)))
      if (std::optional<HeadRegion> region = HeadRegion::find(heads, digit)) {
        int64_t length = std::max<int64_t>(most / (tokens / digit.size), 1);
        int64_t count = std::min(llvm::divideCeilSigned(digit.size, length), mostBlocks);
        divide(*region, heads.front(), digit.size, llvm::divideCeilSigned(digit.size, count),
               trains);
        return true;
      }
    if (strategy.has_loss_block_tokens() && trains)
      emitWarning(heads.front().getLoc())
          << "loss_block_tokens has no effect on '" << getModulePath(heads.front())
          << "': the loss needs its logits of several tokens at once, or no factor of the tokens "
             "is left that the mesh does not split";
    return isChanged;
  }

private:
  int64_t getBlockTokens(int64_t width) const {
    if (strategy.has_loss_block_tokens())
      return strategy.loss_block_tokens();
    return std::max(target.isGpu ? gpuBlockTokens : cpuBlockTokens, fewestBlockLogits / width);
  }

  /// The digits along which every rank can slice its own shard, the longest first.
  static SmallVector<Digit> getUnsplitDigits(ArrayRef<DimLayout> dims) {
    SmallVector<Digit> digits;
    for (auto [dim, layout] : llvm::enumerate(dims)) {
      int64_t inner = layout.getSize();
      for (const Factor &factor : layout.factors) {
        inner /= factor.size;
        int64_t ranks = getGroupSize(factor.axes);
        if (divideEvenly(factor.axes, factor.size) && factor.size > ranks)
          digits.push_back({static_cast<int64_t>(dim), inner, factor.size / ranks});
      }
    }
    llvm::stable_sort(digits, [](const Digit &a, const Digit &b) { return a.size > b.size; });
    return digits;
  }

  void divide(const HeadRegion &region, ap::DotOp head, int64_t size, int64_t length, bool trains) {
    hoistInputs(region, head);
    std::deque<BlockBuilder> blocks;
    for (int64_t start = 0; start < size; start += length)
      blocks.emplace_back(region, head, start, std::min(length, size - start),
                          trains ? std::optional(numBlocks++) : std::nullopt);
    for (Value exit : region.exits) {
      TensorBuilder builder(exit.getDefiningOp(), head);
      auto parts = llvm::map_to_vector(
          blocks, [&](const BlockBuilder &block) { return Tensor(builder, block.get(exit)); });
      Tensor full = parts.front();
      if (std::optional<Digit> digit = region.ops.lookup(exit.getDefiningOp()).back()) {
        full = joinDigit(parts, *digit, getTensorType(exit));
      } else {
        for (const Tensor &part : llvm::drop_begin(parts))
          full = full.widened() + part.widened();
      }
      exit.replaceAllUsesWith(full.to(elementOf(exit)));
    }
  }

  dist::Layouts layouts;
  const proto::Strategy &strategy;
  Target target;
  int64_t numBlocks = 0;
};

struct LossBlocks : impl::LossBlocksPassBase<LossBlocks> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (failed(requireLayouts(module)))
      return failure();
    SymbolTable symbols(module);
    LossBlocking blocking(module, strategy);
    bool hasHeads = false;
    // Each rewrite leaves its new ops to sharding propagation.
    auto rewriteHeads = [&](function_ref<bool(MutableArrayRef<ap::DotOp>, bool)> rewrite) {
      bool isChanged = false;
      for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
        for (SmallVector<ap::DotOp> &heads : findHeads(entry, symbols)) {
          hasHeads = true;
          isChanged |= rewrite(heads, entry.getLabel() == ap::trainEntry);
        }
        if (isChanged)
          ap::eraseDeadOps(*entry.getBody());
      }
      OpPassManager complete(module->getName());
      complete.addPass(createCompletePass());
      return isChanged ? runPipeline(complete, module) : success();
    };

    auto sliceRows = [&](MutableArrayRef<ap::DotOp> heads, bool) {
      return llvm::count_if(heads, [&](ap::DotOp head) {
               return (strategy.has_loss_block_tokens() ||
                       sizeOf(head.getRhs()) >= fewestMaskedWeights) &&
                      sliceRowsFirst(head);
             }) > 0;
    };
    auto divide = [&](MutableArrayRef<ap::DotOp> heads, bool trains) {
      return blocking.run(heads, trains);
    };
    if (failed(rewriteHeads(sliceRows)) || (hasHeads && failed(rewriteHeads(divide))))
      return failure();
    if (strategy.has_loss_block_tokens() && !hasHeads)
      emitWarning(module.getLoc(), "loss_block_tokens has no effect: no matmul gives logits that "
                                   "only a loss reads");
    return success();
  }
};

} // namespace

} // namespace autopar
