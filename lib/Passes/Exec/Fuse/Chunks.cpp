// Cuts the collectives that `hide-collectives` has marked into chunks of rows. Every rank cuts them
// alike. A rank also cuts the matmul that makes or reads the rows, so that one chunk travels while
// the next is multiplied.

#include "ForGpus.h"
#include "Passes/CollectiveChunks.h"

namespace autopar {
namespace {

Tensor takeChunk(const Tensor &x, int64_t stretches, int64_t count, int64_t number) {
  return x.reshape({stretches, count, sizeOf(x) / stretches / count}).slice(1, number, 1);
}

Value joinChunks(TensorBuilder &builder, ValueRange chunks, int64_t stretches, Value like) {
  auto count = static_cast<int64_t>(chunks.size());
  Type type = getTensorType(like).clone({count, stretches, sizeOf(like) / stretches / count});
  Tensor all(builder, exec::JoinOp::create(builder, type, chunks));
  return (stretches > 1 ? all.transpose({1, 0, 2}) : all).reshape(shapeOf(like));
}

StringRef getEquation(Operation *matmul) { return matmul->getAttrOfType<StringAttr>("equation"); }

Matrices getMatrices(Operation *matmul) {
  return {getEquation(matmul), matmul->getOperand(0), matmul->getOperand(1)};
}

/// Whether the op multiplies the rows of its left operand, each on its own, into those of its
/// results.
bool multipliesRows(Operation *op, int64_t stretches) {
  auto dot = dyn_cast_if_present<ap::DotOp>(op);
  auto fused = dyn_cast_if_present<exec::FusedMatmulOp>(op);
  // Both results of GELU go to library calls, which would need them copied back into order.
  if (dot ? dot.getAddend() || dot.getMask()
          : !fused || fused.getEpilogue() != exec::Epilogue::Gelu || stretches > 1)
    return false;
  Matrices matrices = getMatrices(op);
  std::array<std::string, 3> letters = splitEquation(getEquation(op));
  return matrices.batch.empty() && !matrices.m.empty() && letters[0] == matrices.m + matrices.k &&
         letters[2] == matrices.m + matrices.n;
}

/// The matmul on a share of its rows, which `lhs` holds in any shape.
Operation *multiplyChunk(Operation *op, const Tensor &lhs, int64_t count) {
  Matrices matrices = getMatrices(op);
  auto getShape = [&](Value full) {
    SmallVector<int64_t> shape(shapeOf(full));
    std::fill_n(shape.begin(), matrices.m.size(), 1);
    shape[0] = matrices.getSize(matrices.m) / count;
    return shape;
  };
  Value rows = lhs.reshape(getShape(op->getOperand(0)));
  Operation *part = lhs.getBuilder().clone(*op);
  part->setOperand(0, rows);
  for (Value result : part->getResults())
    result.setType(getTensorType(result).clone(getShape(result)));
  return part;
}

void sinkWithViews(Operation *op) {
  for (Operation *user : llvm::to_vector(op->getUsers()))
    if (user->hasTrait<View>())
      sinkWithViews(user);
  Operation *first = ap::findFirstUser(op);
  // A value for another task is put together in its own.
  Operation *place = op;
  while (place != first && !isa<dist::SuspendOp>(place))
    place = place->getNextNode();
  op->moveBefore(place);
}

class Chunker {
public:
  Chunker(dist::RedistributionOp op, dist::Layouts &layouts, int64_t count,
          const CollectiveChunks &plan)
      : op(op), layouts(layouts), plan(plan), count(count), input(op->getOperand(0)),
        result(op->getResult(0)), builder(op, op) {}

  void run() {
    Operation *before = withoutReshapes(input).getDefiningOp();
    bool followsMatmul = multipliesRows(before, plan.sourceStretches) && before->hasOneUse() &&
                         before->getNumResults() == 1 && input.hasOneUse() &&
                         hasRows(before, before->getResult(0));
    SmallVector<Value> chunks;
    for (int64_t number = 0; number < count; ++number) {
      Tensor own(builder, followsMatmul ? before->getOperand(0) : input);
      own = takeChunk(own, plan.sourceStretches, count, number);
      chunks.push_back(start(
          followsMatmul ? Tensor(builder, multiplyChunk(before, own, count)->getResult(0)) : own));
    }
    // The first reader hides the transfers. The others are cut only to save putting the rows in
    // order.
    for (Operation *after = findReadingMatmul(op); after != nullptr;
         after = plan.targetStretches > 1 ? findReadingMatmul(after) : nullptr)
      cutReader(after, chunks);
    result.replaceAllUsesWith(joinChunks(builder, chunks, plan.targetStretches, result));
    op->erase();
  }

private:
  /// Whether a row of the matmul's `tensor` is one of the collective's.
  bool hasRows(Operation *matmul, Value tensor) const {
    Matrices matrices = getMatrices(matmul);
    return sizeOf(tensor) == matrices.getSize(matrices.m) * shapeOf(result).back();
  }

  Value start(const Tensor &chunk) {
    auto getType = [&](const Layout &layout) {
      auto program = op->getParentOfType<dist::ProgramOp>();
      return dist::getLocalType(chunk.element(), layout, layouts.getMesh(),
                                static_cast<int>(program.getRanks().front()));
    };
    Value source = chunk.reshape(getType(plan.source).getShape());
    Operation *part = builder.clone(*op);
    part->setOperand(0, source);
    part->getResult(0).setType(getType(plan.target));
    layouts.setSharding(part, {plan.source, plan.target});
    return part->getResult(0);
  }

  /// The next library call after `previous`, if that multiplies the collective's rows.
  Operation *findReadingMatmul(Operation *previous) const {
    Operation *next = previous->getNextNode();
    while (next != nullptr && !isa<LibraryOp, dist::SuspendOp>(next))
      next = next->getNextNode();
    return multipliesRows(next, plan.targetStretches) &&
                   withoutReshapes(next->getOperand(0)) == result &&
                   hasRows(next, next->getOperand(0))
               ? next
               : nullptr;
  }

  void cutReader(Operation *matmul, ArrayRef<Value> chunks) const {
    TensorBuilder there(matmul, matmul);
    auto parts = llvm::map_to_vector(
        chunks, [&](Value chunk) { return multiplyChunk(matmul, {there, chunk}, count); });
    for (OpResult full : matmul->getResults()) {
      auto pieces = llvm::map_to_vector(
          parts, [&](Operation *part) -> Value { return part->getResult(full.getResultNumber()); });
      full.replaceAllUsesWith(joinChunks(there, pieces, plan.targetStretches, full));
    }
  }

  dist::RedistributionOp op;
  dist::Layouts &layouts;
  const CollectiveChunks &plan;
  int64_t count;
  Value input, result;
  TensorBuilder builder;
};

} // namespace

void cutIntoChunks(Block &block) {
  dist::Layouts layouts(block.getParentOp());
  for (dist::RedistributionOp op : llvm::to_vector(block.getOps<dist::RedistributionOp>())) {
    std::optional<int64_t> count = dist::getNumber(op, dist::chunksName);
    op->removeAttr(dist::chunksName);
    if (auto plan = count > 1 ? CollectiveChunks::plan(layouts.getStep(op), *count) : std::nullopt)
      Chunker(op, layouts, *count, *plan).run();
  }
  ap::eraseDeadOps(block);
  // The rows are put together only where they are needed, and so after the matmuls on the chunks.
  for (exec::JoinOp join : llvm::to_vector(block.getOps<exec::JoinOp>()))
    sinkWithViews(join);
}

} // namespace autopar
