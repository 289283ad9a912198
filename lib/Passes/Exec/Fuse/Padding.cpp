// Tensor cores need each matrix's contiguous dimension to be a multiple of 16 bytes. A kernel pads
// an operand while it computes it, and the result's users read a slice, so the copies that remain
// are those of weights. Zeros in both operands add nothing to a sum.

#include "ForGpus.h"
#include "autopar/Dialect/Matrices.h"

namespace autopar {
namespace {

/// A long dimension is rounded up further, so that its rows start on a cache line.
int64_t getPaddedSize(int64_t size) {
  return static_cast<int64_t>(llvm::alignTo(size, size >= 1024 ? 64 : 8));
}

/// The letters to pad. None if the matmul is small, or does little with each element to be copied.
std::string findOddLetters(ap::DotOp op) {
  constexpr double leastWork = 1 << 20, leastReuse = 16;
  Matrices matrices(op);
  std::array<std::string, 3> letters = op.getLetters();
  std::array<Value, 3> tensors{op.getLhs(), op.getRhs(), op.getResult()};
  std::string odd;
  for (const std::string &side : {matrices.m, matrices.n, matrices.k})
    if (side.size() == 1 && matrices.getSize(side) > 1 &&
        matrices.getSize(side) * getByteWidth(elementOf(op.getLhs())) % 16 != 0 &&
        llvm::any_of(letters, [&](StringRef own) { return own.ends_with(side); }))
      odd += side;
  double copied = 0;
  for (auto [own, tensor] : llvm::zip_equal(letters, tensors))
    copied += own.find_first_of(odd) == std::string::npos ? 0 : static_cast<double>(sizeOf(tensor));
  double work = op.getFlops() / 2;
  return matrices.batch.empty() && work >= std::max(leastWork, leastReuse * copied) ? odd : "";
}

class Padder {
public:
  /// Returns whether the matmul is padded.
  bool pad(ap::DotOp op) {
    std::string odd = findOddLetters(op);
    if (odd.empty())
      return false;
    std::array<std::string, 3> letters = op.getLetters();
    auto getShape = [&](StringRef own) {
      return llvm::map_to_vector(own, [&](char letter) {
        int64_t size = op.getSize(letter);
        return llvm::is_contained(odd, letter) ? getPaddedSize(size) : size;
      });
    };
    TensorBuilder builder(op, op);
    SmallVector<int64_t> shape = getShape(letters[2]);
    SmallVector<Value> operands{padWithZeros(builder, op.getLhs(), getShape(letters[0])),
                                padWithZeros(builder, op.getRhs(), getShape(letters[1]))};
    if (op.getBias())
      operands.push_back(padWithZeros(builder, op.getBias(), shape.back()));
    if (op.getAddend())
      operands.push_back(padTotal(builder, op.getAddend(), shape));
    op->setOperands(operands);
    enlarge(op->getResult(0), shape);
    return true;
  }

  /// Rows are added to a padded sum where it lies.
  void pad(exec::AddRowsOp op) {
    Value padded = sources.lookup(op.getAddend());
    if (!padded || shapeOf(padded)[1] != shapeOf(op)[1])
      return;
    op.getAddendMutable().assign(padded);
    enlarge(op->getResult(0), shapeOf(padded));
  }

  /// Neighbouring matmuls share a padded operand. Keeping it longer would cost memory.
  void forget() { copies.clear(); }

  /// Lets a loop carry a padded sum, which each iteration would otherwise copy in and out.
  void padTotals(dist::RepeatOp loop) {
    Operation *yield = loop.getBody()->getTerminator();
    for (auto [next, initial, result] :
         llvm::zip_equal(yield->getOpOperands(), loop.getTotalsMutable(), loop->getResults())) {
      BlockArgument carried = loop.getBody()->getArgument(initial.getOperandNumber());
      Value padded = sources.lookup(next.get()), start = totals.lookup(carried);
      if (!padded || !start || start.getType() != padded.getType() || !carried.hasOneUse())
        continue;
      // The loop overwrites each total, so two with the same start must not share a copy.
      forget();
      TensorBuilder builder(loop, loop);
      initial.set(padWithZeros(builder, initial.get(), shapeOf(padded)));
      next.set(padded);
      start.replaceAllUsesWith(carried);
      carried.setType(padded.getType());
      enlarge(result, shapeOf(padded));
    }
  }

private:
  Value padWithZeros(TensorBuilder &builder, Value value, ArrayRef<int64_t> shape) {
    if (shapeOf(value) == shape)
      return value;
    Value &copy = copies[{value, getTensorType(value).clone(shape)}];
    if (copy)
      return copy;
    // A kernel computes the rows in the shape that they have before a reshape.
    Tensor x(builder, withoutReshapes(value));
    if (x.rank() > 0 && x.shape().back() == shapeOf(value).back() &&
        shape.drop_back() == shapeOf(value).drop_back())
      return copy = x.pad(x.rank() - 1, 0, shape.back()).reshape(shape);
    x = {builder, value};
    for (auto [dim, size] : llvm::enumerate(shape))
      if (size != x.shape()[dim])
        x = x.pad(static_cast<int64_t>(dim), 0, size);
    return copy = x;
  }

  /// What a sum holds in its padding is never read.
  Value padTotal(TensorBuilder &builder, Value total, ArrayRef<int64_t> shape) {
    Value padded = sources.lookup(total);
    return padded && shapeOf(padded) == shape ? padded
                                              : totals[total] = padWithZeros(builder, total, shape);
  }

  /// Gives a result a larger shape, and its users a slice of the old one.
  void enlarge(OpResult result, ArrayRef<int64_t> shape) {
    auto builder = TensorBuilder::after(result.getOwner());
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    ArrayRef<int64_t> old = shapeOf(result);
    result.setType(getTensorType(result).clone(shape));
    Tensor x(builder, result);
    for (auto [dim, size] : llvm::enumerate(old))
      if (size != shape[dim])
        x = x.slice(static_cast<int64_t>(dim), 0, size);
    for (OpOperand *use : uses)
      use->set(x);
    if (old != shape)
      sources[x] = result;
  }

  DenseMap<std::pair<Value, Type>, Value> copies;
  /// The padded result behind each slice, and the padded copy of each sum that has none.
  DenseMap<Value, Value> sources, totals;
};

} // namespace

void padMatmuls(Block &block, const Target &target) {
  Padder padder;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    auto matmul = dyn_cast<ap::DotOp>(op);
    Type element = matmul ? elementOf(matmul.getLhs()) : nullptr;
    if (matmul && (getByteWidth(element) == 2 || (element.isF32() && target.allowsTf32)) &&
        padder.pad(matmul))
      continue;
    if (auto rows = dyn_cast<exec::AddRowsOp>(op))
      padder.pad(rows);
    if (isa<LibraryOp, dist::SuspendOp>(op))
      padder.forget();
  }
  // The chunks of a pipeline hand their totals on to each other.
  if (auto loop = dyn_cast<dist::RepeatOp>(block.getParentOp()); loop && !loop.getChunk())
    padder.padTotals(loop);
  ap::eraseDeadOps(block);
}

} // namespace autopar
