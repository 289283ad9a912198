// A convolution works with its channels last, and so stands between two transposes. When the one
// behind it has sunk through the norm, the activation and the residual sum, it cancels the one
// before the next convolution:
//   convolve, transpose, relu, transpose, convolve  ->  convolve, relu, convolve

#include "ChannelsLast.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace autopar {

/// Builds `op` on operands whose dimension order[i] is its own dimension i, and returns what stands
/// for its result. Null if the op depends on the order.
static Tensor reorder(TensorBuilder &builder, Operation *op, ArrayRef<int64_t> order) {
  SmallVector<int64_t> inverse = invertPermutationVector(order);
  if (auto reduce = dyn_cast<ap::ReduceOp>(op)) {
    auto dims = pick(order, reduce.getDims()), kept = pick(order, reduce.getKeptDims());
    llvm::sort(dims);
    auto ranks = llvm::map_to_vector(kept, [&](int64_t dim) -> int64_t {
      return llvm::count_if(kept, [&](int64_t other) { return other < dim; });
    });
    Tensor x = Tensor(builder, reduce.getInput()).transpose(inverse);
    return x.reduce(reduce.getCombiner(), dims).transpose(ranks);
  }
  if (!isa<ElementwiseOp, ap::SliceOp, ap::PadOp, ap::ConcatOp>(op))
    return {};
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value x) { return Value(Tensor(builder, x).transpose(inverse)); });
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  Value result = copy->getResult(0);
  result.setType(getTensorType(result).clone(pick(shapeOf(result), inverse)));
  TypeSwitch<Operation *>(copy).Case<ap::SliceOp, ap::PadOp, ap::ConcatOp>(
      [&](auto along) { along.setDim(order[along.getDim()]); });
  return Tensor(builder, result).transpose(order);
}

void sinkTransposes(Block &block, DenseSet<Value> pending) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    auto operand = llvm::find_if(op.getOperands(), [&](Value x) { return pending.contains(x); });
    if (operand == op.getOperands().end())
      continue;
    TensorBuilder builder(&op, &op);
    Value result = reorder(builder, &op, (*operand).getDefiningOp<ap::TransposeOp>().getDims());
    if (!result)
      continue;
    op.getResult(0).replaceAllUsesWith(result);
    op.erase();
    if (result.getDefiningOp<ap::TransposeOp>())
      pending.insert(result);
  }
}

} // namespace autopar
