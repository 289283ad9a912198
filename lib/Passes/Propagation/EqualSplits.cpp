#include "EqualSplits.h"

namespace autopar {

/// `x` with dimension `dim` as [pieces, the rest].
static Tensor divide(const Tensor &x, int64_t dim, int64_t pieces) {
  SmallVector<int64_t> shape(x.shape());
  shape[dim] /= pieces;
  shape.insert(shape.begin() + dim, pieces);
  return x.reshape(shape);
}

/// Whether the slice and its siblings cover the dimension with equal pieces. One slice alone does
/// not count, or a table's factors would depend on how much of it a batch reads.
static bool isEqualSplit(ap::SliceOp op) {
  int64_t piece = shapeOf(op)[op.getDim()], size = shapeOf(op.getInput())[op.getDim()];
  if (piece <= 1 || size % piece != 0 || op.getStart() % piece != 0)
    return false;
  DenseSet<int64_t> starts;
  for (Operation *user : op.getInput().getUsers())
    if (auto sibling = dyn_cast<ap::SliceOp>(user))
      if (sibling.getType() == op.getType() && sibling.getStart() % piece == 0)
        starts.insert(sibling.getStart());
  return starts.size() == size / piece;
}

static Tensor rewrite(TensorBuilder &builder, ap::SliceOp op) {
  int64_t dim = op.getDim(), piece = shapeOf(op)[dim];
  Tensor pieces = divide({builder, op.getInput()}, dim, shapeOf(op.getInput())[dim] / piece);
  return pieces.slice(dim, op.getStart() / piece, 1).reshape(shapeOf(op));
}

static Tensor rewrite(TensorBuilder &builder, ap::ConcatOp op) {
  int64_t dim = op.getDim();
  auto pieces = llvm::map_to_vector(
      op.getInputs(), [&](Value input) -> Value { return divide({builder, input}, dim, 1); });
  RankedTensorType type = resize(getTensorType(pieces.front()), dim, std::ssize(pieces));
  return Tensor(builder, ap::ConcatOp::create(builder, type, pieces, dim)).reshape(shapeOf(op));
}

void exposeEqualSplits(Block &block) {
  auto replaceAll = [](auto ops) {
    for (auto op : ops) {
      TensorBuilder builder(op, op);
      op.getResult().replaceAllUsesWith(rewrite(builder, op));
      op.erase();
    }
  };
  replaceAll(llvm::filter_to_vector(block.getOps<ap::SliceOp>(), isEqualSplit));
  replaceAll(llvm::filter_to_vector(block.getOps<ap::ConcatOp>(), [](ap::ConcatOp op) {
    return op.getNumOperands() > 1 && llvm::all_equal(op.getOperandTypes()) &&
           shapeOf(op.getOperand(0))[op.getDim()] > 1;
  }));
}

} // namespace autopar
