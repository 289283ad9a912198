// Packed sequences come as positions that start again in each document. A model numbers the
// documents by counting the places where the position does not grow by 1, and may then compare
// positions in its causal and window terms:
//
//   positions  0 1 2 0 1      attended = documents[q] == documents[k] and
//   documents  0 0 0 1 1                 positions[q] >= positions[k]
//
// Within a document two positions differ as their indices do, so the second term is q >= k. If the
// positions are 0, 1, 2 and so on throughout, there is one document, and the first term is true.

#include "MaskInputs.h"

#include "Analysis/Ramps.h"
#include "autopar/Analysis/Masks.h"

namespace autopar {
namespace {

/// A tensor whose dimensions lie along `dims` of the scores, and that has the element of key k at
/// the index k + offset.
struct AlongKeys {
  Value value;
  SmallVector<int64_t> dims;
  int64_t offset = 0;

  bool operator==(const AlongKeys &) const = default;
  bool isKeyDim(int64_t dim) const { return dims[dim] == KeyDim; }
};

class DocumentFinder {
public:
  explicit DocumentFinder(ap::AttentionOp op) : op(op), keys(shapeOf(op.getKey())[1]) {}

  /// What both sides of a comparison read, if one reads it for the query and one for the key.
  std::optional<AlongKeys> findCompared(Value lhs, Value rhs) {
    std::optional<AlongKeys> left = findInput(lhs), right = findInput(rhs);
    if (!left || !right)
      return std::nullopt;
    if (!llvm::is_contained(right->dims, KeyDim))
      std::swap(left, right);
    if (llvm::is_contained(left->dims, KeyDim) || !llvm::is_contained(right->dims, KeyDim))
      return std::nullopt;
    llvm::replace(left->dims, int64_t{QueryDim}, int64_t{KeyDim});
    return left == right ? std::optional(trace(*right)) : std::nullopt;
  }

  /// The positions whose breaks are counted by `documents`.
  std::optional<AlongKeys> findPositions(const AlongKeys &documents) const {
    auto scan = documents.value.getDefiningOp<ap::ScanOp>();
    if (!scan || scan.getReverse() || !documents.isKeyDim(scan.getDim()) ||
        !elementOf(scan).isSignlessInteger(64))
      return std::nullopt;
    AlongKeys breaks = getOperand(documents, 0);
    if (!breaks.value.getDefiningOp<ap::ConvertOp>())
      return std::nullopt;
    breaks = getOperand(breaks, 0);
    auto test = breaks.value.getDefiningOp<ap::CompareOp>();
    if (!test || test.getPredicate() != Predicate::Ne || getSplat(test->getOperand(1)) != 1)
      return std::nullopt;
    AlongKeys steps = getOperand(breaks, 0);
    if (!steps.value.getDefiningOp<ap::SubOp>() || !elementOf(steps.value).isSignlessInteger(64))
      return std::nullopt;
    AlongKeys positions = getOperand(steps, 0), before = getOperand(steps, 1);
    ++before.offset;
    return positions == before ? std::optional(positions) : std::nullopt;
  }

private:
  std::optional<AlongKeys> findInput(Value element) {
    auto argument = dyn_cast<BlockArgument>(element);
    if (!argument)
      return std::nullopt;
    auto dims = cast<DenseI64ArrayAttr>(op.getMaskDims()[argument.getArgNumber()]);
    return AlongKeys{op.getMaskInputs()[argument.getArgNumber()],
                     SmallVector<int64_t>(dims.asArrayRef())};
  }

  AlongKeys getOperand(AlongKeys x, unsigned number) const {
    x.value = x.value.getDefiningOp()->getOperand(number);
    return trace(std::move(x));
  }

  /// Goes back through the ops that only move the elements of all keys but the first.
  AlongKeys trace(AlongKeys x) const {
    Operation *producer = x.value.getDefiningOp();
    if (!producer)
      return x;
    if (std::optional<SmallVector<int64_t>> map = ap::getDimMap(producer)) {
      for (int64_t &dim : *map)
        dim = dim < 0 ? dim : x.dims[dim];
      return getOperand({x.value, *map, x.offset}, 0);
    }
    if (auto slice = dyn_cast<ap::SliceOp>(producer); slice && x.isKeyDim(slice.getDim()))
      return getOperand({x.value, x.dims, x.offset + slice.getStart()}, 0);
    if (auto concat = dyn_cast<ap::ConcatOp>(producer); concat && x.isKeyDim(concat.getDim())) {
      int64_t offset = x.offset;
      for (Value piece : concat.getInputs()) {
        int64_t size = shapeOf(piece)[concat.getDim()];
        if (offset + 1 >= 0 && offset + keys <= size)
          return trace({piece, x.dims, offset});
        offset -= size;
      }
    }
    return x;
  }

  ap::AttentionOp op;
  int64_t keys;
};

/// What is left of a value when the constants that were added to it are taken away.
Value withoutShifts(Value value) {
  while (isa_and_present<ap::AddOp, ap::SubOp>(value.getDefiningOp()) &&
         getSplat(value.getDefiningOp()->getOperand(1)))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Whether the mask depends on two of its arguments only through their difference.
bool usesOnlyDifference(Block &mask, Value first, Value second) {
  auto isOwn = [&](Value x) { return llvm::is_contained({first, second}, withoutShifts(x)); };
  return llvm::all_of(mask, [&](Operation &op) {
    if (isa<ap::CompareOp>(op))
      return isOwn(op.getOperand(0)) == isOwn(op.getOperand(1));
    return llvm::none_of(op.getOperands(), isOwn) || llvm::any_of(op.getResults(), isOwn);
  });
}

bool countPositionsThroughDocuments(ap::AttentionOp op, Operation *sameDocument) {
  DocumentFinder finder(op);
  std::optional<AlongKeys> documents =
      finder.findCompared(sameDocument->getOperand(0), sameDocument->getOperand(1));
  std::optional<AlongKeys> positions = documents ? finder.findPositions(*documents) : std::nullopt;
  if (!positions)
    return false;
  Block &mask = op.getMask().front();
  for (ap::CompareOp test : mask.getOps<ap::CompareOp>()) {
    Value lhs = withoutShifts(test->getOperand(0)), rhs = withoutShifts(test->getOperand(1));
    if (finder.findCompared(lhs, rhs) != positions || !usesOnlyDifference(mask, lhs, rhs))
      continue;
    TensorBuilder builder(op, op);
    for (Value side : {lhs, rhs}) {
      unsigned number = cast<BlockArgument>(side).getArgNumber();
      ArrayRef<int64_t> dims = cast<DenseI64ArrayAttr>(op.getMaskDims()[number]).asArrayRef();
      const auto *along = llvm::find_if(dims, [](int64_t dim) { return dim >= QueryDim; });
      OpOperand &input = op.getMaskInputsMutable()[number];
      input.set(Tensor::iota(builder, shapeOf(input.get()), along - dims.begin()));
    }
    return true;
  }
  return false;
}

} // namespace

bool simplifyMaskInputs(ap::AttentionOp op) {
  bool hasChanged = false;
  MaskTerms mask(op);
  for (const MaskTerm &term : mask.getTerms())
    if (term.kind == MaskTerm::Kind::SameDocument)
      hasChanged |= countPositionsThroughDocuments(op, term.value.getDefiningOp());

  Ramps ramps;
  TensorBuilder builder(op, op);
  for (OpOperand &input : op.getMaskInputsMutable()) {
    std::optional<Ramp> ramp = ramps.find(input.get());
    if (std::optional<int64_t> number = ramp ? ramp->getConstant() : std::nullopt) {
      input.set(Tensor::splat(builder, getTensorType(input.get()), static_cast<double>(*number)));
      hasChanged = true;
    }
  }
  return hasChanged;
}

} // namespace autopar
