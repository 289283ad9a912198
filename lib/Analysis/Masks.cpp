#include "autopar/Analysis/Masks.h"

#include "Ramps.h"

namespace autopar {
namespace {

/// The booleans whose conjunction is `value`, each with whether it is negated.
SetVector<std::pair<Value, int>> splitConjunction(Value value) {
  SetVector<std::pair<Value, int>> seen, leaves;
  seen.insert({value, 0});
  for (size_t next = 0; next < seen.size(); ++next) {
    auto [part, isNegated] = seen[next];
    Operation *op = part.getDefiningOp();
    auto select = dyn_cast_if_present<ap::SelectOp>(op);
    if (isa_and_present<ap::NotOp>(op)) {
      seen.insert({op->getOperand(0), 1 - isNegated});
    } else if (isNegated ? isa_and_present<ap::OrOp>(op) : isa_and_present<ap::AndOp>(op)) {
      seen.insert({op->getOperand(0), isNegated});
      seen.insert({op->getOperand(1), isNegated});
    } else if (select && getSplat(op->getOperand(2)) == isNegated) {
      seen.insert({op->getOperand(0), 0});
      seen.insert({op->getOperand(1), isNegated});
    } else if (select && getSplat(op->getOperand(1)) == isNegated) {
      seen.insert({op->getOperand(0), 1});
      seen.insert({op->getOperand(2), isNegated});
    } else {
      leaves.insert(seen[next]);
    }
  }
  return leaves;
}

/// What is at least 0 exactly where the term holds, if it orders two ramps.
std::optional<Ramp> findMargin(const MaskTerm &term, Ramps &ramps) {
  auto test = term.value.getDefiningOp<ap::CompareOp>();
  if (!test || test.getPredicate() == Predicate::Eq || test.getPredicate() == Predicate::Ne)
    return std::nullopt;
  std::optional<Ramp> lhs = ramps.find(test->getOperand(0)), rhs = ramps.find(test->getOperand(1));
  if (!lhs || !rhs)
    return std::nullopt;
  Predicate predicate = test.getPredicate();
  bool isGreater = (predicate == Predicate::Gt || predicate == Predicate::Ge) != term.isNegated;
  bool isStrict = (predicate == Predicate::Gt || predicate == Predicate::Lt) != term.isNegated;
  Ramp margin = isGreater ? lhs->plus(*rhs, -1) : rhs->plus(*lhs, -1);
  margin.low -= isStrict ? 1 : 0;
  margin.high -= isStrict ? 1 : 0;
  return margin;
}

void classify(MaskTerm &term, const MaskTerms &mask, Ramps &ramps) {
  if (std::optional<Ramp> margin = findMargin(term, ramps);
      margin && margin->slopes[BatchDim] == 0 && margin->slopes[HeadDim] == 0 &&
      margin->slopes[KeyDim] != 0 && margin->slopes[QueryDim] != 0 &&
      (margin->slopes[QueryDim] < 0) != (margin->slopes[KeyDim] < 0)) {
    term.perQuery = margin->slopes[QueryDim];
    term.perKey = margin->slopes[KeyDim];
    term.least = margin->low;
    term.most = margin->high;
    term.kind = term.perKey < 0 ? MaskTerm::Kind::Causal : MaskTerm::Kind::Window;
    return;
  }
  if (term.dims[KeyDim] && !term.dims[QueryDim])
    term.kind = MaskTerm::Kind::KeyPadding;
  auto test = term.value.getDefiningOp<ap::CompareOp>();
  if (!test || test.getPredicate() != (term.isNegated ? Predicate::Ne : Predicate::Eq))
    return;
  ScoreDimSet lhs = mask.getDims(test->getOperand(0)), rhs = mask.getDims(test->getOperand(1));
  if (lhs[QueryDim] != rhs[QueryDim] && lhs[KeyDim] != rhs[KeyDim] && lhs[QueryDim] != lhs[KeyDim])
    term.kind = MaskTerm::Kind::SameDocument;
}

} // namespace

StringRef MaskTerm::getName() const {
  return std::array{"causal", "window", "key_padding", "same_document",
                    "other"}[static_cast<size_t>(kind)];
}

MaskTerms::MaskTerms(Operation *attention) {
  auto getInputs = [](auto op) { return std::pair(op.getMaskInputs(), op.getMaskDims()); };
  auto forward = dyn_cast<ap::AttentionOp>(attention);
  auto [inputs, inputDims] =
      forward ? getInputs(forward) : getInputs(cast<ap::AttentionGradOp>(attention));
  ArrayRef<int64_t> query = shapeOf(attention->getOperand(0));
  shape = {query[0], query[2], query[1], shapeOf(attention->getOperand(1))[1]};

  Block &mask = attention->getRegion(0).front();
  Ramps ramps(&mask, shape);
  for (auto [input, list, argument] : llvm::zip_equal(inputs, inputDims, mask.getArguments())) {
    ArrayRef<int64_t> along = cast<DenseI64ArrayAttr>(list).asArrayRef();
    for (int64_t dim : along)
      if (dim >= 0 && shape[dim] > 1)
        dims[argument].set(dim);
    std::optional<Ramp> ramp = ramps.find(input);
    ramps.bind(argument, ramp ? std::optional(ramp->laidAlong(along, NumScoreDims)) : std::nullopt);
  }
  for (Operation &op : mask.without_terminator()) {
    ScoreDimSet all;
    for (Value operand : op.getOperands())
      all |= getDims(operand);
    dims[op.getResult(0)] = all;
  }

  for (auto [value, isNegated] : splitConjunction(mask.getTerminator()->getOperand(0))) {
    if (std::optional<Ramp> ramp = ramps.find(value); ramp && ramp->getConstant() == 1 - isNegated)
      continue;
    terms.push_back({.value = value, .isNegated = isNegated != 0, .dims = getDims(value)});
    classify(terms.back(), *this, ramps);
  }
  findBand();
}

void MaskTerms::findBand() {
  // The bounds on a key's number minus its query's.
  int64_t earliest = 1 - shape[QueryDim], latest = shape[KeyDim];
  for (const MaskTerm &term : terms) {
    if (term.perQuery != -term.perKey)
      continue;
    if (term.kind == MaskTerm::Kind::Causal)
      latest = std::min(latest, llvm::divideFloorSigned(term.most, term.perQuery));
    if (term.kind == MaskTerm::Kind::Window)
      earliest = std::max(earliest, llvm::divideCeilSigned(-term.most, term.perKey));
  }
  causal = shape[QueryDim] == shape[KeyDim] && latest <= 0;
  if (causal && earliest > 1 - shape[QueryDim])
    window = std::max<int64_t>(1 - earliest, 1);
}

bool MaskTerms::followsFromBand(const MaskTerm &term) const {
  if (!causal || term.perQuery != -term.perKey)
    return false;
  if (term.kind == MaskTerm::Kind::Window)
    return window > 0 && term.least >= term.perKey * (window - 1);
  return term.kind == MaskTerm::Kind::Causal && term.least >= 0;
}

std::pair<int64_t, int64_t> MaskTerms::getKeys(int64_t begin, int64_t end) const {
  int64_t first = 0, last = shape[KeyDim] - 1;
  for (const MaskTerm &term : terms) {
    if (term.kind == MaskTerm::Kind::Causal)
      last = std::min(last,
                      llvm::divideFloorSigned(term.perQuery * (end - 1) + term.most, -term.perKey));
    if (term.kind == MaskTerm::Kind::Window)
      first =
          std::max(first, llvm::divideCeilSigned(-term.perQuery * begin - term.most, term.perKey));
  }
  return first <= last ? std::pair(first, last + 1) : std::pair<int64_t, int64_t>();
}

} // namespace autopar
