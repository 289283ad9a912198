#include "autopar/Planner/ModelWork.h"

#include "Analysis/CustomGradients.h"
#include "autopar/Analysis/Masks.h"
#include "autopar/Dialect/Experts.h"
#include "autopar/Target/Executable/Writer.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace autopar {
namespace {

/// The values of a forward pass that a gradient can pass from to a parameter.
DenseSet<Value> findActiveValues(ap::EntryOp step, const SymbolTable &symbols) {
  DenseSet<Value> active;
  for (Operation &op : *step.getBody()) {
    ap::GlobalOp global = ap::getAccessedGlobal(symbols, &op);
    bool isActive =
        global ? global.getKind() == ap::GlobalKind::Parameter
               : isa<ap::CustomGradientOp>(op) ||
                     llvm::any_of(op.getOperands(), [&](Value x) { return active.contains(x); });
    for (Value result : op.getResults())
      if (isActive && elementOf(result).isFloat() && !isa<ap::StopGradientOp>(op))
        active.insert(result);
  }
  return active;
}

/// Those of them that the loss's gradient reaches.
SetVector<Value> findValuesWithGradient(ap::EntryOp step, const SymbolTable &symbols) {
  DenseSet<Value> active = findActiveValues(step, symbols);
  CustomGradients custom(*step.getBody());
  SetVector<Value> reached;
  auto reach = [&](ValueRange values) {
    reached.insert_range(
        llvm::make_filter_range(values, [&](Value x) { return active.contains(x); }));
  };
  for (ap::OutputOp output : step.getOps<ap::OutputOp>())
    if (step.getLabel() == ap::trainEntry && output.getLabel() == "loss")
      reach(output->getOperands());
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (auto result = dyn_cast<ap::CustomGradientOp>(op)) {
      for (Operation *inner : custom.get(result).backward)
        if (isa<ap::PassGradientOp>(inner))
          reach(inner->getOperands().take_back());
    } else {
      reach(op->getOperands());
    }
  }
  return reached;
}

/// The share of the scores that a causal mask and its window leave.
double getAttendedShare(ap::AttentionOp op) {
  MaskTerms mask(op);
  auto keys = static_cast<double>(shapeOf(op.getKey())[1]);
  if (!mask.isCausal())
    return 1;
  double window = mask.getWindow() > 0 ? std::min<double>(mask.getWindow(), keys) : keys;
  return (window * keys - window * (window - 1) / 2) / (keys * keys);
}

/// Each factor of a matmul that gets a gradient costs the matmul's FLOPs once more.
double countWithGradient(Operation *op, const SetVector<Value> &withGradient) {
  bool isReached =
      llvm::any_of(op->getResults(), [&](Value x) { return withGradient.contains(x); });
  auto gets = [&](Value x) { return isReached && x && withGradient.contains(x) ? 1.0 : 0.0; };
  // The result of one matmul is a factor of the next.
  auto chain = [&](double firstShare, Value lhs, Value rhs, Value third) {
    double first = 1 + gets(lhs) + gets(rhs), second = std::min(first, 2.0) + gets(third);
    return ap::getFlops(op) * (firstShare * first + (1 - firstShare) * second);
  };
  auto getShare = [](int64_t own, int64_t other) {
    return static_cast<double>(own) / static_cast<double>(own + other);
  };
  if (auto attention = dyn_cast<ap::AttentionOp>(op))
    return getAttendedShare(attention) *
           chain(getShare(shapeOf(attention.getKey())[3], shapeOf(attention.getValue())[3]),
                 attention.getQuery(), attention.getKey(), attention.getValue());
  if (auto experts = dyn_cast<ap::ExpertsOp>(op)) {
    ExpertsParts parts(op);
    return chain(getShare(parts.g * parts.h, experts.getDown() ? parts.o : 0), experts.getTokens(),
                 experts.getUp(), experts.getDown());
  }
  return chain(1, op->getOperand(0), op->getOperand(1), nullptr);
}

/// Inputs may disagree, as a broadcast mask or an image's patches do, so the commonest size counts.
int64_t countSamples(ModuleOp module) {
  llvm::MapVector<int64_t, int> inputsWithSize;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (global.getKind() == ap::GlobalKind::Input && global.getType().getRank() > 0)
      ++inputsWithSize[global.getType().getDimSize(0)];
  if (inputsWithSize.empty())
    return 1;
  return llvm::max_element(inputsWithSize,
                           [](const auto &a, const auto &b) {
                             return std::pair(a.second, a.first != 1) <
                                    std::pair(b.second, b.first != 1);
                           })
      ->first;
}

} // namespace

ModelWork findModelWork(ModuleOp decomposed) {
  ap::EntryOp step = ap::findStep(decomposed);
  SymbolTable symbols(decomposed);
  SetVector<Value> withGradient = findValuesWithGradient(step, symbols);
  ModelWork work{.samples = countSamples(decomposed)};
  std::map<proto::DType, double> flopsByType;
  for (Operation &op : *step.getBody()) {
    if (ap::getFlops(&op) == 0 || op.use_empty())
      continue;
    double flops = countWithGradient(&op, withGradient);
    work.flops += flops;
    proto::DType dtype = getDType(elementOf(op.getOperand(0)));
    flopsByType[dtype] += flops;
    if (flopsByType[dtype] > flopsByType[work.dtype])
      work.dtype = dtype;
  }
  return work;
}

} // namespace autopar
