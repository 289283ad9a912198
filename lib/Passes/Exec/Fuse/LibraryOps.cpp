#include "ForGpus.h"
#include "autopar/Dialect/Experts.h"

namespace autopar {

/// Mixed precision adds an f32 bias to the widened matmul. If the sum is narrowed again, the bias
/// is narrowed instead, as PyTorch's autocast has it.
static void foldBias(LibraryOp op) {
  Value result = op->getResult(0);
  auto widened = getOnlyUser<ap::ConvertOp>(result);
  Value matmul = widened ? widened.getResult() : result;
  auto sum = getOnlyUser<ap::AddOp>(matmul);
  if (!sum)
    return;
  auto spread = sum->getOperand(sum->getOperand(0) == matmul).getDefiningOp<ap::BroadcastOp>();
  if (!spread || spread.getDims() != ArrayRef<int64_t>(rankOf(result) - 1) ||
      shapeOf(spread.getInput()) != shapeOf(result).take_back())
    return;
  Operation *last = sum;
  if (widened) {
    auto narrowed = getOnlyUser<ap::ConvertOp>(sum);
    if (!narrowed || narrowed.getType() != result.getType() ||
        elementOf(sum) != getAccumulatorType(elementOf(result)))
      return;
    last = narrowed;
  }
  TensorBuilder builder(op, last);
  Value bias = Tensor(builder, spread.getInput()).to(elementOf(result));
  Operation *biased = builder.clone(*op);
  biased->insertOperands(biased->getNumOperands(), bias);
  last->replaceAllUsesWith(biased);
}

bool isGradientSum(Value value) {
  return llvm::all_of(value.getUsers(), [](Operation *user) {
    if (isa<ap::YieldOp, ap::WriteOp, dist::BucketOp>(user) || getPhase(user) == Phase::Update)
      return true;
    return (user->hasTrait<View>() ||
            isa<ap::AddOp, ap::ConvertOp, dist::RedistributionOp>(user)) &&
           isGradientSum(user->getResult(0));
  });
}

/// Gives the matmul the type of the conversion that widens it, if that is its only user.
static Value absorbWidening(Value value) {
  auto widened = value.getDefiningOp<ap::ConvertOp>();
  auto matmul = widened ? widened.getInput().getDefiningOp<ap::DotOp>() : nullptr;
  if (!matmul || !matmul->hasOneUse() || matmul.getBias() || matmul.getAddend() ||
      elementOf(widened) != getAccumulatorType(elementOf(matmul)))
    return value;
  matmul.getResult().setType(widened.getType());
  widened.replaceAllUsesWith(matmul.getResult());
  return matmul;
}

/// Lets a matmul add to a gradient's running sum, as over micro-batches or the blocks of a loss. A
/// kernel would need the matmul's result in memory, and would add all blocks at once.
static bool foldAddend(ap::DotOp op) {
  auto widened = getOnlyUser<ap::ConvertOp>(op);
  Value term = widened ? widened.getResult() : op.getResult();
  auto sum = getOnlyUser<ap::AddOp>(term);
  if (!sum || getPhase(op) != Phase::Backward || op.getBias() || op.getAddend() ||
      elementOf(sum) != getAccumulatorType(elementOf(op.getLhs())) || !isGradientSum(sum))
    return false;
  Value total = sum->getOperand(sum->getOperand(0) == term);
  if (Operation *before = total.getDefiningOp(); before && !before->isBeforeInBlock(op)) {
    // The first term of a sum is widened only when the second is added.
    Operation *first = isa<ap::ConvertOp>(before) ? before->getOperand(0).getDefiningOp() : nullptr;
    if (!first || !first->isBeforeInBlock(op))
      return false;
    before->moveBefore(op);
  }
  op.getResult().setType(sum.getType());
  op.getExtrasMutable().append(absorbWidening(total));
  sum.replaceAllUsesWith(op.getResult());
  return true;
}

/// On a GPU a matmul also adds to another one's result, as when several layers read one activation.
static bool foldOtherMatmul(ap::DotOp op) {
  Value term = op;
  while (auto reshape = getOnlyUser<ap::ReshapeOp>(term))
    term = reshape;
  auto sum = getOnlyUser<ap::AddOp>(term);
  if (!sum || !op.isPlain() || getPhase(op) != Phase::Backward)
    return false;
  Value total = sum->getOperand(sum->getOperand(0) == term);
  auto other = withoutReshapes(total).getDefiningOp<ap::DotOp>();
  if (!other || !other->hasOneUse() || !total.hasOneUse() || !other->isBeforeInBlock(op) ||
      getPhase(other) != Phase::Backward)
    return false;
  TensorBuilder builder(op, op);
  op.getExtrasMutable().append(Value(Tensor(builder, other.getResult()).reshape(shapeOf(op))));
  sum.replaceAllUsesWith(term);
  sum.erase();
  return true;
}

/// Where library calls add up a gradient, as over the blocks of a loss, the first of them starts
/// from the running sum of the micro-batches.
static void startFromTotal(ap::AddOp sum) {
  for (unsigned side : {0, 1}) {
    Value total = sum->getOperand(side), last = sum->getOperand(1 - side), first = last;
    if (!isa<BlockArgument>(total) || getPhase(sum) != Phase::Backward)
      continue;
    auto getTotal = [](Value x) {
      auto call = x.getDefiningOp<LibraryOp>();
      return call && x.hasOneUse() ? call.getTotal(cast<OpResult>(x)) : nullptr;
    };
    while (OpOperand *earlier = getTotal(first))
      first = earlier->get();
    auto matmul = first.getDefiningOp<ap::DotOp>();
    if (!matmul || !first.hasOneUse() || !matmul.getExtras().empty())
      continue;
    // In a pipeline, another micro-batch's task may run between two of this one's.
    for (Operation *op = matmul; op != sum; op = op->getNextNode())
      if (isa<dist::SuspendOp>(op))
        return;
    matmul.getExtrasMutable().append(total);
    sum.replaceAllUsesWith(last);
    sum.erase();
    return;
  }
}

/// On a GPU a matmul writes the f32 gradient that a collective wants, which saves a kernel.
static void widenForCollective(ap::DotOp op) {
  auto widened = getOnlyUser<ap::ConvertOp>(op);
  if (widened &&
      llvm::all_of(widened->getUsers(), llvm::IsaPred<dist::RedistributionOp, dist::BucketOp>))
    absorbWidening(widened);
}

/// Converts before a reshape, so that the kernel which computes the rows has their shape.
static void convertBeforeReshapes(Block &block) {
  for (ap::ConvertOp op : llvm::to_vector(block.getOps<ap::ConvertOp>())) {
    auto reshape = op.getInput().getDefiningOp<ap::ReshapeOp>();
    if (!reshape || op.isWidening() || !reshape->hasOneUse())
      continue;
    TensorBuilder builder(op, op);
    op.replaceAllUsesWith(
        Value(Tensor(builder, reshape.getInput()).to(elementOf(op)).reshape(shapeOf(op))));
  }
}

/// Gives a result of the experts the wide type that they sum in. Returns the last of the values
/// that only reshape or widen it.
static Value widenSum(OpResult result) {
  auto builder = TensorBuilder::after(result.getOwner());
  Type wide = getAccumulatorType(elementOf(result));
  Value last = result;
  while (last.hasOneUse() && (isa<ap::ReshapeOp>(*last.user_begin()) ||
                              (isa<ap::ConvertOp>(*last.user_begin()) &&
                               elementOf(last.user_begin()->getResult(0)) == wide)))
    last = last.user_begin()->getResult(0);
  if (elementOf(result) == wide)
    return last;
  Type narrow = result.getType();
  bool isWidened = elementOf(last) == wide;
  result.setType(getTensorType(result).clone(wide));
  if (!isWidened) {
    auto narrowed = ap::ConvertOp::create(builder, narrow, result);
    result.replaceAllUsesExcept(narrowed, narrowed);
    return narrowed;
  }
  Value direct = Tensor(builder, result).reshape(shapeOf(last));
  last.replaceAllUsesWith(direct);
  while (last != result) {
    Operation *passed = last.getDefiningOp();
    last = passed->getOperand(0);
    passed->erase();
  }
  return direct;
}

/// Lets the experts add a matrix's gradient, which `term` is in another shape, to its running sum.
static void foldTotal(ap::ExpertsGradOp op, Value term, Value gradient, MutableOperandRange total) {
  auto sum = getOnlyUser<ap::AddOp>(term);
  if (!sum || elementOf(sum) != elementOf(gradient) || !isGradientSum(sum))
    return;
  Value before = sum->getOperand(sum->getOperand(0) == term);
  if (before.getDefiningOp() && !before.getDefiningOp()->isBeforeInBlock(op))
    return;
  TensorBuilder builder(op, op);
  total.assign(Tensor(builder, before).reshape(shapeOf(gradient)));
  sum.replaceAllUsesWith(term);
}

static void fitExperts(Operation *op, const Target &target) {
  op->setAttr("capacity", Builder(op).getI64IntegerAttr(ExpertsParts(op).chooseCapacity(target)));
  auto gradient = dyn_cast<ap::ExpertsGradOp>(op);
  for (OpResult result : op->getResults()) {
    Value term = widenSum(result);
    if (gradient && result == gradient.getUpGradient())
      foldTotal(gradient, term, result, gradient.getUpTotalMutable());
    else if (gradient && result == gradient.getDownGradient())
      foldTotal(gradient, term, result, gradient.getDownTotalMutable());
  }
}

static void widen(LibraryOp op) {
  auto isNarrow = [](Value x) { return getAccumulatorType(elementOf(x)) != elementOf(x); };
  TensorBuilder builder(op, op);
  // Not folded, since an operand that was narrowed must stay rounded.
  for (OpOperand &operand : op->getOpOperands())
    if (Value x = operand.get(); isNarrow(x))
      operand.set(ap::ConvertOp::create(builder, getTensorType(x).clone(builder.getF32Type()), x));
  builder.setInsertionPointAfter(op);
  for (Value result : llvm::make_filter_range(op->getResults(), isNarrow)) {
    auto narrowed = ap::ConvertOp::create(builder, result.getType(), result);
    result.replaceAllUsesExcept(narrowed, narrowed);
    result.setType(getTensorType(result).clone(builder.getF32Type()));
  }
}

void fitLibraryOps(Block &block, const Target &target) {
  for (LibraryOp op : llvm::to_vector(block.getOps<LibraryOp>())) {
    TensorBuilder builder(op, op);
    if (auto matmul = dyn_cast<ap::DotOp>(*op);
        matmul && (foldAddend(matmul) || (target.isGpu && foldOtherMatmul(matmul))))
      continue;
    if (ExpertsParts::isExperts(op))
      fitExperts(op, target);
    if (Tensors results = op.expand(builder, target); !results.empty())
      op->replaceAllUsesWith(llvm::to_vector_of<Value>(results));
    else if (op.takesBias(target))
      foldBias(op);
    else if (!op.takes16Bits(target))
      widen(op);
  }
  if (target.isGpu)
    convertBeforeReshapes(block);
  ap::eraseDeadOps(block);
  if (target.isGpu) {
    llvm::for_each(block.getOps<ap::DotOp>(), widenForCollective);
    sortScatters(block);
    llvm::for_each(llvm::to_vector(block.getOps<ap::AddOp>()), startFromTotal);
    padMatmuls(block, target);
    takeEpilogues(block);
  }
  // All programs must have the same collectives, so CPUs beside GPUs cut theirs too.
  if (target.jobHasGpus)
    cutIntoChunks(block);
}

} // namespace autopar
